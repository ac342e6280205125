"""Everything that kubeffect raises at its users."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

AgentOutcome = Literal["done", "needs_review", "not_sure_if_saved", "did_not_run"]
PERMANENTLY_REFUSED = "PermanentlyRefused"


def is_safe_to_retry(outcome: AgentOutcome, reason: str) -> bool:
    """What was refused for good did not run either, but a loop that retried it would never end."""
    return outcome == "did_not_run" and reason != PERMANENTLY_REFUSED


# Celery's JSON backend, like other task queues, sends an error as its class and its `args`, and
# makes it again as `cls(*args)`. So whatever must survive that is the last of the `args`.
_ARGS: Any = vars(BaseException)["args"]
_FIELDS = ("reason", "key", "name", "namespace", "command", "agent_outcome")
_PASSED_ON = {"kubeffect": "passed on"}


class NotExecuted(Exception):
    """Raise this in an executor only when it is certain that nothing was done.

    The Effect becomes `FAILED`, which lets the call run again. The text is stored. With
    `permanent=True`, these arguments are not tried again.
    """

    permanent = False

    # When it last ended an executor, by `ticks`. It speaks for no executor around that.
    _left_at: float = -math.inf

    def __init__(self, *args: object, permanent: bool | None = None, **options: object) -> None:
        if permanent is not None:  # A subclass may set it for all of its errors.
            self.permanent = bool(permanent)
        if args and type(args[-1]) is dict and args[-1] == _PASSED_ON:
            args, self._left_at = args[:-1], math.inf
        super().__init__(*args, **options)

    @property
    def args(self) -> tuple[Any, ...]:
        given: tuple[Any, ...] = _ARGS.__get__(self)
        # A subclass of the application's may take other parameters.
        is_ours = (type(self).__module__, type(self).__qualname__) == (__name__, "NotExecuted")
        return (*given, dict(_PASSED_ON)) if is_ours and self._left_at > -math.inf else given

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        _ARGS.__set__(self, args)

    def __setstate__(self, state: dict[str, Any] | None) -> None:
        super().__setstate__(state)
        if self._left_at > -math.inf:
            self._left_at = math.inf  # Another machine's clock says nothing here.


class SetupError(Exception):
    """The machine or the cluster is not set up for this. The text says how to mend it."""


class EffectError(Exception):
    """A protected call gave no result."""

    agent_outcome: AgentOutcome = "not_sure_if_saved"
    _kind = "Effect"

    def __init__(
        self,
        message: str,
        _fields: Mapping[str, Any] | None = None,
        *,
        reason: str = "",
        key: str | None = None,
        name: str | None = None,
        namespace: str | None = None,
        command: str | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.key = key
        self.name = name
        self.namespace = namespace
        self.command = command
        if _fields:
            vars(self).update({field: _fields[field] for field in _FIELDS if field in _fields})

    @property
    def args(self) -> tuple[Any, ...]:
        return (_ARGS.__get__(self)[0], {field: getattr(self, field) for field in _FIELDS})

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        _ARGS.__set__(self, args[:1])

    @property
    def safe_to_retry(self) -> bool:
        return is_safe_to_retry(self.agent_outcome, self.reason)

    def __str__(self) -> str:
        subject = f"{self._kind} {self.namespace}/{self.name}: " if self.name else ""
        next_step = f"\nNext: {self.command}" if self.command else ""
        return f"{subject}{self.args[0]}{next_step}"

    def __repr__(self) -> str:
        fields = ((field, getattr(self, field)) for field in ("reason", "key", "name", "namespace"))
        known = "".join(f", {field}={value!r}" for field, value in fields if value)
        return f"{type(self).__name__}({self.args[0]!r}{known})"


class AlreadyCommitted(EffectError):
    """It happened before, and there is no result to replay."""

    agent_outcome: AgentOutcome = "done"


class EffectInProgress(EffectError):
    """Another caller holds a live lease on this key."""


class AmbiguousEffect(EffectError):
    """Nobody knows whether it happened. A verifier or a person must say."""


class ArgumentsMismatch(EffectError):
    """The key belongs to another action, or to other arguments."""

    agent_outcome: AgentOutcome = "needs_review"


class PolicyDenied(EffectError):
    """No policy allows this attempt. The key is not used up."""

    agent_outcome: AgentOutcome = "did_not_run"


class ApprovalRequired(EffectError):
    """It is stored as a request, and has not run. Call again once a person has approved it."""

    agent_outcome: AgentOutcome = "needs_review"


class EffectPaused(EffectError):
    """The policy has paused new attempts. The key is not used up: call again later."""

    agent_outcome: AgentOutcome = "did_not_run"


class LedgerUnavailable(EffectError):
    """The record could not be read or written, so this call did not run."""

    agent_outcome: AgentOutcome = "did_not_run"


class RunRefused(EffectError):
    """The run did not start: it is held, finished or in doubt. `reason` says which."""

    _kind = "EffectRun"


class RunStopped(EffectError):
    """A check did not confirm this step, or the run takes no more. `reason` says why."""

    _kind = "EffectRun"


class ChangeRefused(EffectError, ValueError):
    """A resolution, an approval, a denial or a check was not recorded. `reason` says why."""


class OperatorTimeout(EffectError):
    """It was written, and the operator has not answered yet. It is safe to ask again."""


class InvalidCall(EffectError, ValueError):
    """The action, the key or an argument cannot be used. Nothing ran."""

    agent_outcome: AgentOutcome = "did_not_run"


@contextmanager
def may_have_run(kind: type[EffectError] = EffectError) -> Iterator[None]:
    """Such an error in this block does not show that the call it is about never ran."""
    try:
        yield
    except kind as error:
        error.agent_outcome = "not_sure_if_saved"
        raise
