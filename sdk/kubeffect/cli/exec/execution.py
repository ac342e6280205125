"""One command as the executor of one protected call."""

import signal
from collections.abc import Collection

from kubeffect.cli import child
from kubeffect.cli.exec.codes import ExitCode
from kubeffect.client.attempt import running
from kubeffect.engine.permit import Permit
from kubeffect.engine.processes import ATTEMPT_ID_VARIABLE
from kubeffect.errors import NotExecuted


class Stopped(BaseException):
    """A signal came before the command had started."""


class UnknownOutcome(Exception):
    """The command ran, and did not say what it had done."""


class Execution:
    def __init__(
        self, command: child.Child, not_executed: Collection[int], permanent: Collection[int]
    ) -> None:
        self._command = command
        self._not_executed = {*not_executed, *permanent}
        self._permanent = permanent
        self.permit: Permit | None = None
        self.ending: child.ExitStatus | None = None
        self.exit_code: int | None = None
        """`None` until the command has been tried."""
        self.summary = ""
        self.stopped_by: signal.Signals | None = None

    def stop(self, number: signal.Signals) -> None:
        """Handles signals while no command runs. Its outcome is recorded whatever comes."""
        is_first, self.stopped_by = self.stopped_by is None, self.stopped_by or number
        if is_first and self.was_stopped_early:
            raise Stopped

    @property
    def was_stopped_early(self) -> bool:
        """`Stopped` alone cannot be relied on: Python drops it if a finalizer was running."""
        return self.stopped_by is not None and self.exit_code is None

    def execute(self, /, **arguments: object) -> object:
        """The arguments are only the call's identity. There is never a result."""
        if self.was_stopped_early:
            raise NotExecuted("A signal came before the command had started.")
        frame = running.get()
        assert frame is not None
        attempt, self.permit = frame.attempt, frame.held
        variables = {
            "KUBEFFECT_IDEMPOTENCY_KEY": attempt.idempotency_key,
            "KUBEFFECT_ATTEMPT": str(attempt.number),
            ATTEMPT_ID_VARIABLE: attempt.id,
        }
        try:
            self.ending = ending = self._command.run(variables)
        except child.CommandNotStarted as error:
            self.exit_code, self.summary = error.exit_code, str(error)
            raise NotExecuted(f"The command could not be started: {error.why}.") from None
        self.exit_code, self.summary = ExitCode.AMBIGUOUS, f"The command {ending}."
        self.stopped_by = ending.interrupted_by
        if ending.succeeded:
            self.exit_code = ExitCode.COMMITTED
            return None
        if ending.interrupted_by is None and ending.status in self._not_executed:
            self.exit_code = ExitCode.FAILED
            raise NotExecuted(self.summary, permanent=ending.status in self._permanent)
        # Of an exception, history keeps only the type's name.
        raise type(_name_of(ending), (UnknownOutcome,), {})


def _name_of(ending: child.ExitStatus) -> str:
    if ending.status < 0:
        return f"KilledBySignal{-ending.status}"
    after = f"After{ending.interrupted_by.name}" if ending.interrupted_by else ""
    return f"ExitCode{ending.status}{after}"
