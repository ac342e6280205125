"""A run's report, from its record and its Effects alone."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime

from kubeffect.api.base import Json
from kubeffect.api.run import FINAL_OUTCOMES, EffectRun, RunOutcome
from kubeffect.core.effects.arguments import printable
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.messages import commands
from kubeffect.core.runs.journal import journal
from kubeffect.core.runs.outcomes import StopReason, assess, unknown
from kubeffect.core.runs.steps import Effects, StepOutcome, StepState, is_held, known_steps, undone
from kubeffect.core.verification.profiles import NEEDED_STRENGTH
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import LedgerUnavailable
from kubeffect.services.query import run_by_name
from kubeffect.services.reports.model import (
    FailedCheck,
    NextStep,
    PastOutcome,
    RunIdentity,
    RunReport,
    StartRefusal,
    StepName,
)
from kubeffect.store.reads import steps_of

_OF_THE_OUTCOME = (
    *("transaction_outcome", "execution_outcome", "agent_outcome", "reason"),
    *("safe_to_retry", "production_success", "billable", "platform_fault"),
)
_BLANK: Json = {
    "schema_version": 1,
    "refusal": None,
    "failed_check": None,
    "steps": [],
    "effect_journal": [],
    "history": [],
}
_MAX_MESSAGE_LENGTH = 2048


def read_report(ledger: LedgerContext, key: str) -> RunReport | None:
    with ledger.explained():
        run = run_by_name(ledger, effect_name(key))
        return report_of(ledger, run) if run else None


def report_of(ledger: LedgerContext, run: EffectRun) -> RunReport:
    return _of_run(run, steps_of(ledger.store, run), ledger.now())


def not_found(namespace: str, key: str) -> RunReport:
    text = "There is no run of this key. Check the key and the namespace."
    advice = NextStep(text=text, command=f"kubectl get effectruns -n {namespace}")
    return _of_no_record(namespace, key, "run_not_found", advice)


def not_read(key: str, error: LedgerUnavailable) -> RunReport:
    text = "The run could not be read. Mend that, then ask again with `kubeffect report`."
    advice = NextStep(text=text, command=error.command)
    return _of_no_record(error.namespace or "", key, StopReason.API_PATH_UNAVAILABLE, advice)


def refused(report: RunReport, code: str, error: Exception) -> RunReport:
    """With why the command was not started this time."""
    refusal = StartRefusal(code=code, message=printable(error.args[0], _MAX_MESSAGE_LENGTH))
    return report.model_copy(update={"refusal": refusal})


def _of_run(run: EffectRun, effects: Effects, now: datetime) -> RunReport:
    meta, spec, outcome = run.metadata, run.spec, assess(run, effects, now)
    identity = RunIdentity(
        namespace=meta.namespace,
        name=meta.name,
        key=spec.key,
        profile=spec.profile,
        attempt=spec.attempt.number,
    )
    steps = enumerate(run.status.steps, 1)
    return _report(
        outcome,
        generated_at=now,
        run=identity,
        failed_check=_failed_check(run, effects),
        steps=[StepName(step=n, effect=step.effect, action=step.action) for n, step in steps],
        effect_journal=journal(run, effects, now),
        history=_history(run),
        next_steps=_next_steps(run, known_steps(run, effects), outcome, now),
    )


def _of_no_record(namespace: str, key: str, reason: str, advice: NextStep) -> RunReport:
    """No record is no evidence: an earlier attempt may have acted."""
    name = effect_name(key)
    run = RunIdentity(namespace=namespace, name=name, key=key, profile=None, attempt=None)
    return _report(unknown(reason), generated_at=datetime.now(UTC), run=run, next_steps=[advice])


def _report(outcome: RunOutcome, **details: object) -> RunReport:
    verdict = {field: getattr(outcome, field) for field in _OF_THE_OUTCOME}
    return RunReport.model_validate({**_BLANK, **verdict, **details})


def _failed_check(run: EffectRun, effects: Effects) -> FailedCheck | None:
    if (stop := run.status.stop) is None:
        return None
    effect = effects.get(stop.effect or "")
    answer = effect.status.last_handled_reconcile if effect else None
    detail = answer.message if answer else None
    return FailedCheck(kind=stop.kind, code=stop.code, effect=stop.effect, detail=detail)


def _history(run: EffectRun) -> Iterator[PastOutcome]:
    for entry in run.status.history:
        if entry.outcome:
            yield PastOutcome(
                at=entry.at,
                attempt=entry.attempt,
                event=entry.event,
                transaction_outcome=entry.outcome.transaction_outcome,
                execution_outcome=entry.outcome.execution_outcome,
                reason=entry.outcome.reason,
            )


def _next_steps(
    run: EffectRun, steps: list[StepState], outcome: RunOutcome, now: datetime
) -> Iterator[NextStep]:
    if outcome.transaction_outcome in FINAL_OUTCOMES:
        yield NextStep(text="Nothing. The run has finished, and is not run again.")
        return
    key = run.spec.key
    typed = shlex.quote(key) if key.isprintable() and not key.startswith("-") else "KEY"
    which = f"{typed} -n {run.metadata.namespace}"
    if is_held(run, now):
        text = "It was still held when this was written. Write the report again once it has ended."
        yield NextStep(text=text, command=f"kubeffect report {which}")
        return
    reversed_ = undone(steps, run.spec.profile)
    standing = [(n, k) for n, k in enumerate(steps, 1) if k.step.effect not in reversed_]
    to_do = [advice for n, known in standing if (advice := _for_step(run, n, known))]
    yield from to_do
    if outcome.reason == StopReason.APPROVAL_DENIED:
        text = "An approver denied a step, so it is not resumed. Run it with other arguments."
        yield NextStep(text=text, command=f"kubeffect run {which} -- COMMAND...")
    elif any(k.retry_block and k.step.attempt == run.spec.attempt.number for _, k in standing):
        text = "As it is, it would be refused again. Change that step, and then run it."
        yield NextStep(text=text, command=f"kubeffect run {which} -- COMMAND...")
    elif outcome.safe_to_retry:
        text = "Nothing landed. Mend what stopped it, and run it again."
        yield NextStep(text=text, command=f"kubeffect run {which} -- COMMAND...")
    else:
        lead = "Then resume it" if to_do else "Mend what stopped it, and resume it"
        text = f"{lead}. Committed steps replay, and are not sent again."
        yield NextStep(text=text, command=f"kubeffect resume {which} -- COMMAND...")


def _for_step(run: EffectRun, number: int, known: StepState) -> NextStep | None:
    which, profile = f"{known.step.effect} -n {run.metadata.namespace}", run.spec.profile
    is_unconfirmed = NEEDED_STRENGTH[profile] and not known.is_confirmed_for(profile)
    command = f"kubeffect show {which}"
    match known.standing:
        case StepOutcome.IN_DOUBT:
            text = "may have happened. See whether a verifier can settle it, or else resolve it."
        case StepOutcome.IN_CONFLICT:
            text = "has evidence that disagrees. Read it, and resolve it."
        case StepOutcome.MISMATCHED:
            text = "has a key that was used with other arguments. Compare them."
        case StepOutcome.LOST:
            text, command = "has lost its record. Import a backup.", "kubeffect import FILE"
        case StepOutcome.FAILED | StepOutcome.AWAITING_APPROVAL if block := known.retry_block:
            text = f"did not happen. {block.sentence}"
        case StepOutcome.AWAITING_APPROVAL if known.effect and known.effect.spec.approvals:
            text = "has an approval. See whether it needs another, or only to be called again."
        case StepOutcome.AWAITING_APPROVAL if known.effect:
            text, command = "awaits approval.", commands.approve(known.effect)
        case StepOutcome.COMMITTED if is_unconfirmed:
            text = "is committed, and not confirmed. Ask its verifier."
            command = f"kubeffect reconcile {which}"
        case _:
            return None
    return NextStep(text=f"Step {number} {text}", command=command)
