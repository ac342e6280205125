"""The exit codes of `kubeffect exec`. The command's own passes only under `mode: Observe`."""

from enum import IntEnum

from kubeffect import errors


class ExitCode(IntEnum):
    """`kubeffect wait` shares those that name a state, and has 7 to itself."""

    COMMITTED = 0
    ERROR = 1
    USAGE = 2
    FAILED = 3
    AMBIGUOUS = 4
    IN_PROGRESS = 5
    AWAITING_APPROVAL = 6
    DENIED = 8
    PAUSED = 9
    MISMATCH = 10
    LEDGER_UNAVAILABLE = 11
    RUN_STOPPED = 12


_REFUSALS: dict[type[errors.EffectError], ExitCode] = {
    errors.InvalidCall: ExitCode.USAGE,
    errors.AmbiguousEffect: ExitCode.AMBIGUOUS,
    errors.EffectInProgress: ExitCode.IN_PROGRESS,
    errors.ApprovalRequired: ExitCode.AWAITING_APPROVAL,
    errors.PolicyDenied: ExitCode.DENIED,
    errors.EffectPaused: ExitCode.PAUSED,
    errors.ArgumentsMismatch: ExitCode.MISMATCH,
    errors.LedgerUnavailable: ExitCode.LEDGER_UNAVAILABLE,
    errors.RunStopped: ExitCode.RUN_STOPPED,
}

HELP = "\b\nExit codes:\n" + "\n".join(
    [
        *(f"  {code.value:>3}  {code.name.lower().replace('_', ' ')}" for code in ExitCode),
        "  126  the command cannot be started",
        "  127  the command was not found",
        "Under mode: Observe, the code of a command that ran is its own.",
    ]
)


def of_refusal(error: errors.EffectError) -> ExitCode:
    return next(
        (code for kind, code in _REFUSALS.items() if isinstance(error, kind)), ExitCode.ERROR
    )
