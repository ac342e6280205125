"""Permission to run one call: a held claim or, under `mode: Observe`, a call with no claim."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from kubeffect.api.base import Json
from kubeffect.api.effect import AttemptSpec, Effect
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.concurrency import NoThread
from kubeffect.core.effects.reports import NEVER_STARTED, Report
from kubeffect.core.messages.subject import Subject
from kubeffect.engine import outbox
from kubeffect.engine.context import LedgerContext

T = TypeVar("T")


class Permit(ABC):
    """Whoever gets one must `finish` it."""

    def __init__(
        self,
        context: LedgerContext,
        subject: Subject,
        attempt: AttemptSpec,
        policy: EffectPolicySpec,
    ) -> None:
        self.context = context
        self.subject = subject
        self.attempt = attempt
        self.policy = policy
        self.kept_facts: Json = {}
        """Those that an earlier attempt left for this one."""

    @abstractmethod
    def keep_alive(self) -> None:
        """Renew its lease in the background, until it is finished."""

    @abstractmethod
    def abandon(self) -> None:
        """As if this process had died: it will neither renew nor report."""

    @abstractmethod
    def may_send(self) -> bool: ...

    @abstractmethod
    def bind(self, facts: Json) -> bool:
        """Store facts for the verifier, and say whether the call may still send."""

    @abstractmethod
    def finish(self, report: Report) -> Effect | None:
        """Gives the record, if the outcome is now in it."""


async def claim_in_thread(claim: Callable[[], T]) -> T:
    """For an event loop. If the waiting task is cancelled, a permit is given back."""

    def hold() -> T:
        if isinstance(claimed := claim(), Permit):
            with suppress(NoThread):  # Its holder tries again, or finds that it may not send.
                claimed.keep_alive()  # The loop may be slow to come back for it.
        return claimed

    def release(claimed: T) -> None:
        if isinstance(claimed, Permit):
            claimed.finish(NEVER_STARTED)

    return await outbox.wait_for(hold, undo=release)
