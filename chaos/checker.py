"""Compares the logs of the provider, the relay and the workers with the ledger. It does no I/O.

It takes only the record's types from kubeffect, so that a mistake in `core` cannot excuse itself.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from chaos.case import SETTLED, WITNESSES, Case, is_pushed
from chaos.logs import LEASE_SECONDS, Act, Delivery, LeaseRequest, Line, Read, Step
from kubeffect.api.effect import Attention, Effect, Source, State

_ENDINGS = (Step.RETURNED, Step.NOT_EXECUTED, Step.RAISED)
_ALWAYS_LISTED = 5
_PROMPT_SECONDS = 0.5
# For the requests that were on their way when the provider asked for a pause.
_IN_FLIGHT_SECONDS = 2
# A worker reads the API server's time from a header that has whole seconds.
_CLOCK_ERROR_SECONDS = 1


@dataclass(frozen=True)
class Violation:
    rule: str
    key: str
    detail: str


def acted_twice(case: Case) -> Iterator[str]:
    if len(case.acts) > 1:
        yield f"the provider acted for attempts {[act.attempt for act in case.acts]}"


def started_without_a_claim(case: Case) -> Iterator[str]:
    starts = Counter(line.attempt for line in case.steps(Step.STARTED))
    for attempt in sorted({*starts, *(act.attempt for act in case.acts)}):
        if attempt > case.latest:
            yield f"attempt {attempt} ran, and the ledger does not have it"
        elif starts[attempt] > 1:
            yield f"{starts[attempt]} executors ran as attempt {attempt}"


def committed_but_did_not_act(case: Case) -> Iterator[str]:
    if case.state is State.COMMITTED and not case.acts:
        yield "the provider never acted"


def failed_but_acted(case: Case) -> Iterator[str]:
    for act in case.acts:
        if case.was_declared_failed(act.attempt):
            yield f"attempt {act.attempt} was declared FAILED, and has the receipt {act.receipt}"


def failed_while_its_worker_lived(case: Case) -> Iterator[str]:
    """Whether or not it went on to send, which is luck."""
    for line, entry in case.freed_unreported():
        if entry.at.timestamp() < case.killed_at.get(line.worker, math.inf):
            yield f"attempt {line.attempt} was declared FAILED while its worker could still send"


def doubt_not_reported(case: Case) -> Iterator[str]:
    if case.effect is None:
        return
    if case.state not in SETTLED and case.attention is None:
        yield f"it was left {case.state}, and asks for no attention"
    known = {line.attempt for line in case.steps(Step.RETURNED, Step.NOT_EXECUTED)}
    for attempt in {line.attempt for line in case.steps(Step.STARTED)} - known - case.doubts():
        yield f"the worker never learnt how attempt {attempt} ended, and the history has no doubt"
    for attempt in {line.attempt for line in case.steps(Step.RETURNED)} - case.doubts():
        if case.report(attempt) is None:
            yield f"attempt {attempt} returned, and the history has neither its report nor a doubt"


def history_not_whole(case: Case) -> Iterator[str]:
    if case.effect is None:
        return
    claims = [entry.attempt for entry in case.history if entry.reason == "Claimed"]
    if claims[:_ALWAYS_LISTED] != list(range(1, min(case.latest, _ALWAYS_LISTED) + 1)):
        yield f"it has had {case.latest} attempts, and lists the claims {claims}"
    elif case.latest <= _ALWAYS_LISTED:
        yield from _unexplained_moves(case)
    for line in case.steps(*_ENDINGS):
        report = case.report(line.attempt)
        is_listed = line.attempt <= _ALWAYS_LISTED or line.step is not Step.NOT_EXECUTED
        if report and report.reason != line.step:
            yield f"attempt {line.attempt} ended as {line.step}, and is listed as {report.reason}"
        elif not report and is_listed and line.worker in case.survivors:
            yield f"the worker of attempt {line.attempt} lived, and its report is missing"


def _unexplained_moves(case: Case) -> Iterator[str]:
    before = State.FAILED
    for entry in case.history:
        moved = entry.state is not before
        if (entry.reason == "Claimed" and before is not State.FAILED) or (
            moved and before is State.COMMITTED
        ):
            yield f"{entry.reason} follows {before}"
        elif moved and before is State.AMBIGUOUS and entry.source not in WITNESSES:
            yield f"{entry.source} ended a doubt"
        before = entry.state
    if before is not case.state:
        yield f"it is {case.state}, and its history ends at {before}"


def needless_conflict(case: Case) -> Iterator[str]:
    """A slow worker that paid once contradicts nothing, and must cost no person's time."""
    has_cause = any(acted_twice(case)) or any(failed_but_acted(case))
    if case.attention is Attention.CONFLICT and not has_cause:
        yield "it is a Conflict, though nothing was paid twice or after it had FAILED"


def lease_lost_without_a_fault(case: Case) -> Iterator[str]:
    """A lost lease pays nothing twice, so no other rule would see a fault in renewing."""
    for line in case.undisturbed_waits():
        if case.lease_end(line.attempt) < line.at:
            yield f"the lease of attempt {line.attempt} ended while its worker ran undisturbed"


def started_after_its_lease(case: Case) -> Iterator[str]:
    """A person may have settled a claim that is stale, so nothing may start on one."""
    stalled = {line.attempt for line in case.steps(Step.STALLED)}
    for line in case.steps(Step.STARTED):
        ends = case.lease_ends(line.attempt, partial(_may_have_been_stored_by, line.at))
        end = max(ends, default=math.inf)
        if line.attempt not in stalled and line.at > end + _CLOCK_ERROR_SECONDS:
            yield f"attempt {line.attempt} started {line.at - end:.1f}s after its lease had ended"


def _may_have_been_stored_by(moment: float, request: LeaseRequest) -> bool:
    asked_at = request.until - LEASE_SECONDS
    is_refused = request.status is not None and 400 <= request.status < 500
    return asked_at <= moment + _CLOCK_ERROR_SECONDS and not is_refused


def wrong_answer(case: Case) -> Iterator[str]:
    receipts = {act.receipt for act in case.acts}
    for line in case.steps(Step.ANSWERED):
        if line.detail not in receipts:
            yield f"a caller got {line.detail!r}, which is no receipt for this key"
    for line in case.steps(Step.CRASHED):
        yield f"a caller got {line.detail}, which is neither an EffectError nor its own exception"


def never_finished(case: Case) -> Iterator[str]:
    """Refusing everything would keep every other rule."""
    if not case.steps(Step.ANSWERED) and case.attention is None:
        yield "no caller got a result, and nobody is asked to look"


def webhook_not_heeded(case: Case) -> Iterator[str]:
    for delivery in case.deliveries:
        fitting = (State.EXECUTING, State.COMMITTED) if delivery.was_paid else tuple(State)
        if delivery.answer not in (None, *fitting):
            yield f"a true webhook for attempt {delivery.attempt} ended in {delivery.answer}"
    if kept := case.kept_webhook(case.latest):
        ending = case.ending(case.latest)
        found = ending and not is_pushed(ending) and ending.evidence
        if ending is None or (found and found.read_at > kept.at):
            yield f"a webhook was kept for attempt {case.latest}, and did not settle its doubt"


def repeat_was_listed(case: Case) -> Iterator[str]:
    words = Counter(
        (entry.attempt, entry.reason, entry.state, entry.evidence.finality_ref)
        for entry in case.history
        if entry.evidence and is_pushed(entry)
    )
    for (attempt, reason, *_), count in words.items():
        if count > 1:
            yield f"one webhook is listed {count} times for attempt {attempt}, as {reason}"


def readiness_lost(case: Case) -> Iterator[str]:
    """No worker acknowledges, so each doubt that ended as COMMITTED must still be ready."""
    ending = case.ending(case.latest)
    if case.effect and ending and ending.state is State.COMMITTED and ending.source in WITNESSES:
        ready = case.effect.status.ready
        if not ready or ready.acknowledged or ready.attempt_id != case.effect.spec.attempt.id:
            yield f"the doubt of attempt {case.latest} was settled, and it is not ready"


def check_lost(case: Case) -> Iterator[str]:
    """The round has come to rest by now."""
    if case.effect and case.state not in SETTLED and case.attention is not Attention.CONFLICT:
        conditions = {condition.type for condition in case.effect.status.conditions or ()}
        if "ScheduleEnded" not in conditions:
            yield f"attempt {case.latest} is still in doubt, and its schedule has checks left"


def retry_after_ignored(case: Case) -> Iterator[str]:
    for read in case.reads:
        if read.paused_at and (since := read.at - read.paused_at) > _IN_FLIGHT_SECONDS:
            yield f"a verifier read {since:.1f}s into a pause that the provider had asked for"


RULES: tuple[Callable[[Case], Iterator[str]], ...] = (
    acted_twice,
    started_without_a_claim,
    committed_but_did_not_act,
    failed_but_acted,
    failed_while_its_worker_lived,
    doubt_not_reported,
    history_not_whole,
    needless_conflict,
    lease_lost_without_a_fault,
    started_after_its_lease,
    wrong_answer,
    never_finished,
    webhook_not_heeded,
    repeat_was_listed,
    readiness_lost,
    check_lost,
    retry_after_ignored,
)


def check(
    acts: Iterable[Act],
    lines: Sequence[Line],
    ledger: Iterable[Effect],
    lease_requests: Sequence[LeaseRequest],
    deliveries: Iterable[Delivery] = (),
    reads: Iterable[Read] = (),
) -> tuple[Counter[str], list[Violation]]:
    """The run's figures, and every rule that a key breaks."""
    figures: Counter[str] = Counter()
    violations: list[Violation] = []
    cases = _cases(acts, lines, ledger, lease_requests)
    for delivery in deliveries:
        cases[delivery.key].deliveries.append(delivery)
    for read in reads:
        cases[read.key].reads.append(read)
    for key, case in cases.items():
        figures.update(_figures(case) | _evidence_figures(case))
        violations += (Violation(rule.__name__, key, why) for rule in RULES for why in rule(case))
    return figures, violations


def _cases(
    acts: Iterable[Act],
    lines: Sequence[Line],
    ledger: Iterable[Effect],
    lease_requests: Sequence[LeaseRequest],
) -> dict[str, Case]:
    survivors = frozenset(line.worker for line in lines if line.step is Step.EXITED)
    hitches = [r.until - LEASE_SECONDS for r in lease_requests if not _was_answered_promptly(r)]
    killed_at = {line.worker: line.at for line in lines if line.step is Step.KILLED}
    cases: dict[str, Case] = defaultdict(
        lambda: Case(survivors=survivors, killed_at=killed_at, hitches=hitches)
    )
    for request in lease_requests:
        cases[request.key].lease_requests.append(request)
    for act in acts:
        cases[act.key].acts.append(act)
    for line in lines:
        if line.key:
            cases[line.key].lines.append(line)
    for effect in ledger:
        cases[effect.spec.key].effect = effect
    return cases


def _was_answered_promptly(request: LeaseRequest) -> bool:
    """Timed from when the worker chose the lease's end, so a slow relay counts too."""
    if request.status is None or request.answered_at is None:
        return False
    is_in_trouble = request.status == 429 or request.status >= 500
    asked_at = request.until - LEASE_SECONDS
    return not is_in_trouble and request.answered_at - asked_at <= _PROMPT_SECONDS


def _figures(case: Case) -> dict[str, int]:
    doubts, late = case.doubts(), list(filter(case.follows_a_lapse, case.acts))
    is_conflict = case.attention is Attention.CONFLICT
    settled = {e.attempt for e in case.history if e.evidence and e.state in SETTLED}
    resolved = {e.attempt for e in case.history if e.source is Source.RESOLUTION}
    by_evidence = 0 if is_conflict else len(doubts & settled - resolved)
    waited = {line.attempt for line in case.steps(Step.WAITED_AWAKE, Step.WAITED_STALLED)}
    return {
        "calls": 1,
        "long_calls": int(bool(waited)),
        "long_calls_undisturbed": int(any(case.undisturbed_waits())),
        "long_calls_sent_on_a_renewal": int(
            any(act.attempt in waited and act not in late for act in case.acts if case.effect)
        ),
        "background_calls": int(any(s.detail == "background" for s in case.steps(Step.STARTED))),
        "tries": len(case.steps(Step.ANSWERED, Step.REFUSED)),
        "attempts": len(case.steps(Step.STARTED)),
        "acts": len(case.acts),
        "doubts": len(doubts),
        "doubts_settled_by_evidence": by_evidence,
        "doubts_in_conflict": len(doubts) if is_conflict else 0,
        "doubts_freed_after_a_kill": sum(
            line.worker in case.killed_at for line, _ in case.freed_unreported()
        ),
        "sends_after_a_lapse": len(late),
        "second_payments": len(case.acts[1:]),
    }


def _evidence_figures(case: Case) -> dict[str, int]:
    delivered = [each for each in case.deliveries if each.answer]
    attempts = [each.attempt for each in delivered]
    settling = list(filter(None, map(case.settling_webhook, case.doubts())))
    return {
        "webhooks": len(delivered),
        "webhooks_lost": len(case.deliveries) - len(delivered),
        "webhooks_repeated": len(attempts) - len(set(attempts)),
        "webhooks_out_of_order": sum(later < earlier for earlier, later in pairwise(attempts)),
        "doubts_committed_by_a_webhook": sum(e.state is State.COMMITTED for e in settling),
        "doubts_committed_by_a_kept_webhook": sum(
            bool(case.kept_webhook(entry.attempt)) for entry in settling
        ),
        "doubts_freed_by_a_webhook": sum(e.state is State.FAILED for e in settling),
        "reads": len(case.reads),
        "reads_throttled": sum(read.paused_at is not None for read in case.reads),
    }
