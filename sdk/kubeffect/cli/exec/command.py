import atexit
import signal
from contextlib import suppress
from datetime import datetime, timedelta

import click

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.cli import child
from kubeffect.cli.call_context import call_context_option
from kubeffect.cli.exec import codes
from kubeffect.cli.exec.codes import ExitCode
from kubeffect.cli.exec.execution import Execution, Stopped, UnknownOutcome
from kubeffect.cli.exec.options import (
    WrappingCommand,
    arguments_of,
    exit_codes,
    idempotency_key_of,
    key_of,
    stopping_the_run,
)
from kubeffect.cli.options import duration, namespace_option, target_options
from kubeffect.cli.output import hint, warn
from kubeffect.client import flow
from kubeffect.client.call_context import context as calls_saying
from kubeffect.client.executor import Executor
from kubeffect.client.options import Options
from kubeffect.core.effects.idempotency import KEY_FORMATS, KeyFormat
from kubeffect.core.effects.keys import check_action, effect_name
from kubeffect.core.effects.transitions import in_conflict, known_state
from kubeffect.core.policy import retries
from kubeffect.engine import processes
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.permit import Permit
from kubeffect.engine.unclaimed import Unclaimed
from kubeffect.errors import AlreadyCommitted, EffectError, LedgerUnavailable, NotExecuted
from kubeffect.services import query
from kubeffect.signals import STOP_SIGNALS, handling
from kubeffect.store.target import Target


@click.command("exec", cls=WrappingCommand, epilog=codes.HELP, options_metavar="[OPTIONS] --")
@click.option("--action", required=True, metavar="NAME", help="The action, as policies name it.")
@click.option("--key", metavar="KEY", help="What makes this call the same as an earlier one.")
@click.option(
    "--key-template", metavar="TEXT", help="Or the key from the arguments, like 'report:{day}'."
)
@click.option(
    "--arg",
    "texts",
    multiple=True,
    metavar="NAME=TEXT",
    help="An argument for the key, the policy and the verifier. The command is not given it.",
)
@click.option(
    "--json-arg",
    "documents",
    multiple=True,
    metavar="NAME=JSON",
    help="The same for a number, or other JSON.",
)
@call_context_option
@click.option(
    "--idempotency-key",
    metavar="TEXT",
    help="The key that the command already sends to its provider, like 'charge-{order}'.",
)
@click.option(
    "--idempotency-format",
    type=click.Choice(KEY_FORMATS),
    default="hex",
    help="How kubeffect spells its own idempotency keys. Default: hex.",
)
@click.option(
    "--not-executed-exit-codes",
    "not_executed",
    multiple=True,
    metavar="N,N",
    callback=exit_codes,
    help="The command's exit codes that prove that it did nothing.",
)
@click.option(
    "--permanent-exit-codes",
    "permanent",
    multiple=True,
    metavar="N,N",
    callback=exit_codes,
    help="The same, for a refusal that is final: these arguments are not tried again.",
)
@click.option(
    "--wait",
    default="0",
    metavar="DURATION",
    type=duration,
    help="How long to wait for another caller, or for an approval. Default: not at all.",
)
@namespace_option
@click.argument("command", nargs=-1, required=True)
@target_options
def exec_(
    target: Target,
    namespace: str | None,
    action: str,
    key: str | None,
    key_template: str | None,
    texts: tuple[str, ...],
    documents: tuple[str, ...],
    call_context: Json,
    idempotency_key: str | None,
    idempotency_format: KeyFormat,
    not_executed: frozenset[int],
    permanent: frozenset[int],
    wait: timedelta,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND, unless it has, or may have, taken effect under this key.

    Exit 0 is COMMITTED, and a repeat exits 0 without running it. Any other ending is AMBIGUOUS,
    and a repeat is refused. Neither the command line nor its output is stored.
    """
    process = child.Child(command)
    execution = Execution(process, not_executed, permanent)
    try:
        with (
            handling(STOP_SIGNALS, execution.stop),
            stopping_the_run(Stopped, target),
        ):
            with stopping_the_run(Exception, target):
                arguments = arguments_of(texts, documents)
                key = key_of(key, key_template, arguments)
                check_action(action)
                effect_name(key)
                context = LedgerContext(target, namespace)
                options = Options(wait=wait, idempotency_format=idempotency_format)
                if idempotency_key is not None:
                    options["idempotency_key"] = idempotency_key_of(idempotency_key, arguments)
                executor = Executor(action, execution.execute, **options)
            with (
                process,
                calls_saying(**call_context),
                suppress(AlreadyCommitted, NotExecuted, UnknownOutcome),
            ):
                leader = processes.process(pid) if (pid := process.group_leader) else None
                flow.run(context, executor.prepare(key, (), arguments).made_by(leader))
            if execution.was_stopped_early:
                raise Stopped
            code = _conclude(context, key, execution)
    except EffectError as error:
        _say(str(error))
        if "=" in (target.context or "") and isinstance(error, LedgerUnavailable):
            _say("--context names a kubeconfig context. For a call's own, use --call-context.")
        code = codes.of_refusal(error)
    except Stopped:
        assert execution.stopped_by is not None
        _say(f"Stopped by {execution.stopped_by.name}.")
        code = 128 + execution.stopped_by
    if execution.stopped_by is signal.SIGINT:
        # A shell leaves its loop only if we die of it. At exit, so that the outcome is written.
        atexit.register(_die_of_sigint)
    raise SystemExit(int(code))


def _conclude(context: LedgerContext, key: str, execution: Execution) -> int:
    namespace, name = context.namespace, effect_name(key)
    subject, code = f"Effect {namespace}/{name}:", execution.exit_code
    if code is None:
        _say(f"{subject} It has already happened, so the command was not run.")
        return ExitCode.COMMITTED
    if (permit := execution.permit) and permit.policy.observes:
        if remark := _observed(permit, execution):
            _say(f"{subject} {remark}")
        return execution.ending.shell_code if execution.ending else code
    effect = _read(context, key)
    if code == ExitCode.AMBIGUOUS:
        why = "Nobody knows what it did, so it will not run again until that is settled."
        if effect and effect.status.state is State.COMMITTED:
            why = "The record shows that it took effect, so a repeat exits 0 without running it."
        elif permit and permit.attempt.silent:
            why = "Nobody knows what it did. Its policy gives such a doubt up, and blocks the key."
    elif effect and _is_in_doubt(effect, context.now()):
        why = "But the record is in doubt: its attempt had lost the key, or evidence disagrees."
    else:
        if code != ExitCode.COMMITTED:
            block = effect and retries.block_of(effect)
            outlook = f". {block.sentence}" if block else ", so it may run again."
            _say(f"{subject} {execution.summary} Nothing was done{outlook}")
        return code
    show = hint(namespace, "show", name)
    _say(f"{subject} {execution.summary} {why}\nNext: {show}")
    return ExitCode.AMBIGUOUS


def _observed(permit: Permit, execution: Execution) -> str | None:
    """Nothing is said of a call that Enforce would have treated alike, since cron mails it all."""
    if execution.ending is None:
        return execution.summary
    ran = "The command ran, because its policy observes. Enforce would"
    if isinstance(permit, Unclaimed):
        return f"{ran} not have run it."
    if reason := permit.attempt.would_refuse:
        return f"{ran} have refused it: {reason}."
    if execution.exit_code == ExitCode.AMBIGUOUS:
        return f"{execution.summary} Its policy observes. Enforce would refuse a repeat."
    return None


def _read(context: LedgerContext, key: str) -> Effect | None:
    with suppress(LedgerUnavailable), context.explained(key):
        return query.by_key(context, key)
    return None


def _is_in_doubt(effect: Effect, now: datetime) -> bool:
    """A report that comes after its lease was taken away settles nothing."""
    return known_state(effect, now) is State.AMBIGUOUS or in_conflict(effect)


def _say(message: str) -> None:
    warn(f"kubeffect: {message}")


def _die_of_sigint() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)
