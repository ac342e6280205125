import os
import signal
import sys
from pathlib import Path
from typing import Any, Unpack

import click

from kubeffect.api.run import Profile, StopKind, TransactionOutcome
from kubeffect.api.times import format_duration
from kubeffect.cli import child
from kubeffect.cli.options import duration, namespace_option, stacked, target_options
from kubeffect.cli.output import warn
from kubeffect.cli.report import print_summary, run_dir_option
from kubeffect.cli.typed_keys import require_key
from kubeffect.client.run import Run, RunOptions
from kubeffect.concurrency import poll
from kubeffect.core.runs.outcomes import StopReason
from kubeffect.core.runs.writes import PROFILE_MISMATCH
from kubeffect.engine import processes
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.runs.membership import RUN_VARIABLE
from kubeffect.errors import LedgerUnavailable, RunRefused, SetupError
from kubeffect.services.reports import build
from kubeffect.services.reports.directory import ReportDirectory, ReportNotWritten
from kubeffect.services.reports.model import RunReport
from kubeffect.signals import STOP_SIGNALS, handling
from kubeffect.store.target import Target, environment

_DONE, _NOT_DONE, _GATED, _NOT_RESUMED = 0, 1, 2, 3
_SUCCESSES = (TransactionOutcome.VERIFIED, TransactionOutcome.COMPLETED_UNVERIFIED)


class _KeyThenCommand(click.Command):
    """Only what follows `--` is the command, so a forgotten key is never taken from it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:end])
            ctx.params["command"] = args[end + 1 :]
            if not ctx.resilient_parsing:
                if not ctx.params["command"]:
                    ctx.fail("Give the command after --, as in: KEY -- python job.py")
                require_key(ctx.params["key"])
        except click.UsageError as error:
            # click's code for wrong usage is 2, which here tells a scheduler that a gate refused.
            error.show()
            sys.exit(_NOT_DONE)
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


# No --as: the command could not be made to follow it.
_holder_options = stacked(
    click.argument("key"),
    click.option(
        "--profile",
        type=click.Choice([str(each) for each in Profile], case_sensitive=False),
        help="The evidence that each step needs. Default: the run's own, or else Standard.",
    ),
    run_dir_option,
    click.option(
        "--confirm-within",
        metavar="DURATION",
        type=duration,
        help="How long each step waits for its verifier. Default: 2m.",
    ),
    click.option(
        "--lease",
        metavar="DURATION",
        type=duration,
        help="How long the run stays held after this process dies. Default: 1m.",
    ),
    namespace_option,
    target_options,
)


@click.command(cls=_KeyThenCommand)
@_holder_options
def run(**given: Any) -> None:
    """Run COMMAND as the run KEY, write its report, and print its execution outcome last.

    It exits 0 if the run is VERIFIED or a finished Demo run, 2 if a gate refused it and nothing
    landed, and 1 otherwise.
    """
    _hold(resume=False, **{name: value for name, value in given.items() if value is not None})


@click.command(cls=_KeyThenCommand)
@_holder_options
def resume(**given: Any) -> None:
    """Run COMMAND again as the run KEY. Committed steps replay, and are not sent again.

    It exits as `run` does, and with 3 if resuming is refused.
    """
    _hold(resume=True, **{name: value for name, value in given.items() if value is not None})


def _hold(
    key: str,
    command: list[str],
    target: Target,
    run_dir: Path | None = None,
    namespace: str | None = None,
    **options: Unpack[RunOptions],
) -> None:
    if os.environ.get(RUN_VARIABLE):
        raise SetupError(
            "This process is already in a run, and runs do not nest. Start the command directly, "
            f"or unset {RUN_VARIABLE} to keep its steps out of that run."
        )
    directory = ReportDirectory(key, run_dir, target.flags)
    ledger = LedgerContext(target, namespace)
    held, stops, was_refused = Run(ledger, key, **options), list[signal.Signals](), False
    with handling(STOP_SIGNALS, stops.append), environment(target) as variables:
        directory.check()
        try:
            with held:
                variables |= held.environment()
                stop = _execute(command, variables, directory, _report(ledger, key), stops)
                if stop := stop or _await_background(variables[RUN_VARIABLE], held, stops):
                    held._stop(*stop)
            found = _report(ledger, key)
        except RunRefused as error:
            warn(error)
            found, was_refused = build.refused(_report(ledger, key), error.reason, error), True
        except LedgerUnavailable as error:
            warn(error)
            found = build.refused(
                build.not_read(key, error), StopReason.API_PATH_UNAVAILABLE, error
            )
        try:
            directory.write(found)
        except ReportNotWritten as error:
            warn(f"{error} `kubeffect report` can still write it.")
            print_summary(found, None)
        else:
            print_summary(found, directory)
    sys.exit(_exit_code(found, is_not_resumed=options["resume"] and was_refused))


def _execute(
    command: list[str],
    variables: dict[str, str],
    directory: ReportDirectory,
    so_far: RunReport,
    stops: list[signal.Signals],
) -> tuple[StopKind, str] | None:
    """Returns why the run must stop, if it must. `stops` are the signals that came before."""
    try:
        directory.write(so_far)  # If we are killed, no earlier "safe to retry" may be left.
        with child.Child(command) as process:
            if stops:
                return StopKind.CANCEL, StopReason.CANCELED
            ending = process.run(variables)
    except (ReportNotWritten, child.CommandNotStarted) as error:
        warn(error)
        return StopKind.ERROR, "command_not_started"
    if ending.succeeded:
        return None
    warn(f"The command {ending}.")
    if ending.interrupted_by or -ending.status in STOP_SIGNALS:
        return StopKind.CANCEL, StopReason.CANCELED
    return StopKind.ERROR, "command_failed"


def _await_background(
    token: str, held: Run, stops: list[signal.Signals]
) -> tuple[StopKind, str] | None:
    """What the command left running may yet take a step, which the report must not miss."""

    def is_quiet() -> bool:
        # Twice, since a process shows no environment while it is starting another program.
        found = (pid for _ in range(2) for pid in processes.started_with(RUN_VARIABLE, token))
        return not any(map(_is_in_our_session, found))

    if is_quiet():
        return None
    limit = format_duration(held._confirm_within)
    warn(f"The command has left processes running. Waiting up to {limit} for their steps.")
    if not poll(lambda: stops or is_quiet(), held._confirm_within.total_seconds()):
        warn("They are still running. A later step of theirs is refused, and changes the outcome.")
    return (StopKind.CANCEL, StopReason.CANCELED) if stops else None


def _is_in_our_session(pid: int) -> bool:
    """A daemon, such as an ssh agent, has a session of its own, and would never end."""
    try:
        return os.getsid(pid) == os.getsid(0)
    except ProcessLookupError:
        return True  # It has just ended, and may have started another.


def _report(ledger: LedgerContext, key: str) -> RunReport:
    try:
        return build.read_report(ledger, key) or build.not_found(ledger.namespace, key)
    except LedgerUnavailable as error:
        warn(error)
        return build.not_read(key, error)


def _exit_code(found: RunReport, *, is_not_resumed: bool) -> int:
    is_laxer = found.refusal is not None and found.refusal.code == PROFILE_MISMATCH
    if found.transaction_outcome in _SUCCESSES and not is_laxer:
        return _DONE
    if is_not_resumed:
        return _NOT_RESUMED
    is_gated = found.transaction_outcome is TransactionOutcome.REJECTED_POLICY
    return _GATED if is_gated and found.refusal is None else _NOT_DONE
