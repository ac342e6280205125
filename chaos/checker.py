"""Compares the logs of the provider, the relay and the workers with the ledger. It does no I/O.

It takes only the record's types from kubeffect, so that a mistake in `core` cannot excuse itself.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from chaos.case import SETTLED, WITNESSES, Case, is_pushed, outline
from chaos.figures import figures_of
from chaos.logs import (
    LEASE_SECONDS,
    NO_RECEIPT,
    Act,
    Delivery,
    LeaseRequest,
    Line,
    Loss,
    Read,
    Record,
    Seeded,
    Sent,
    Sighting,
    Step,
    Stopped,
    Told,
    Unmirrored,
    Word,
)
from chaos.proxy.rules import PROXY_RULES
from kubeffect.api.effect import Attention, Effect, Source, State

_ENDINGS = (Step.RETURNED, Step.NOT_EXECUTED, Step.RAISED)
_ALWAYS_LISTED = 5
# For the requests that were on their way when the provider asked for a pause.
_IN_FLIGHT_SECONDS = 2
# A worker reads the API server's time from a header that has whole seconds.
_CLOCK_ERROR_SECONDS = 1
_LONGEST_OVERSTAY_SECONDS = 120
_LISTS = {
    Act: "acts",
    Line: "lines",
    LeaseRequest: "lease_requests",
    Delivery: "deliveries",
    Read: "reads",
    Loss: "losses",
    Stopped: "stops",
    Seeded: "seeds",
    Word: "words",
    Sighting: "sightings",
    Unmirrored: "absences",
    Sent: "sends",
    Told: "tries",
}


@dataclass(frozen=True)
class Violation:
    rule: str
    key: str
    detail: str


@dataclass(frozen=True)
class Surroundings:
    """What concerns every key."""

    endings: Sequence[Line]
    hitches: Sequence[float]
    is_relayed: Callable[[str], bool] = bool
    """By default every key is."""


def acted_twice(case: Case) -> Iterator[str]:
    if len(case.acts) > 1:
        yield f"the provider acted for attempts {[act.attempt for act in case.acts]}"


def started_without_a_claim(case: Case) -> Iterator[str]:
    starts = Counter(line.attempt for line in case.steps(Step.STARTED))
    forgotten = {line.attempt for line, _ in case.forgotten_starts}
    # The database may forget a claim, but must not stay unaware of its payment.
    excused = forgotten if case.state is State.COMMITTED else set()
    lost = Counter((line.attempt, claimed) for line, claimed in case.forgotten_starts)
    for (attempt, claimed), count in lost.items():
        if attempt > claimed or count > len(case.losses):
            yield f"attempt {attempt} ran on a claim that neither database had"
    for attempt in sorted({*starts, *({act.attempt for act in case.acts} - excused)}):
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
    first = 2 if case.seeds and case.history[0].reason == "Seeded" else 1
    if case.was_restored and not (case.seeds or case.losses):
        yield "it was seeded or restored, though it was in no export and lost nothing"
    elif claims[:_ALWAYS_LISTED] != list(range(first, min(case.latest, _ALWAYS_LISTED) + 1)):
        yield f"it has had {case.latest} attempts, and lists the claims {claims}"
    elif case.latest <= _ALWAYS_LISTED:
        yield from _unexplained_moves(case)
    for line in case.steps(*_ENDINGS):
        report = case.report(line.attempt)
        is_listed = line.attempt <= _ALWAYS_LISTED or line.step is not Step.NOT_EXECUTED
        is_owed = is_listed and not case.lost_its_report(line.attempt)
        timed_out = (
            report and report.reason == Step.RAISED and case.may_have_timed_out(line.attempt)
        )
        if report and report.reason != line.step and not timed_out:
            yield f"attempt {line.attempt} ended as {line.step}, and is listed as {report.reason}"
        elif not report and is_owed and line.worker in case.survivors:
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
    if case.attention is Attention.CONFLICT and not (has_cause or _overtook_a_check(case)):
        yield "it is a Conflict, though nothing was paid twice or after it had FAILED"


def _overtook_a_check(case: Case) -> bool:
    """A person freed the key while a check ran, which then found a payment.

    Nothing shows whether that is the retry's, or proves the person wrong.
    """
    freed = [e for e in case.history if e.source == "Resolution" and e.state is State.FAILED]
    return any(
        found.attempt == word.attempt and found.evidence.read_at < word.at < found.at
        for word in freed
        for found in case.history
        if found.reason == "Present" and found.evidence and not is_pushed(found)
    )


def lease_lost_without_a_fault(case: Case) -> Iterator[str]:
    """A lost lease pays nothing twice, so no other rule would see a fault in renewing."""
    for line in case.undisturbed_waits():
        if case.lease_end(line.attempt) < line.at:
            yield f"the lease of attempt {line.attempt} ended while its worker ran undisturbed"


def started_after_its_lease(case: Case) -> Iterator[str]:
    """A person may have settled a claim that is stale, so nothing may start on one."""
    stalled = {line.attempt for line in case.steps(Step.STALLED)}
    for line in case.steps(Step.STARTED) if case.was_relayed else ():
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
        is_withheld = line.detail == NO_RECEIPT and case.is_proxied and case.seeds and receipts
        if line.detail not in receipts and not is_withheld:
            yield f"a caller got {line.detail!r}, which is no receipt for this key"
    if (result := case.effect and case.effect.status.result) and _receipt(result) not in receipts:
        yield f"it stores {result}, which is no receipt for this key"
    for line in case.steps(Step.CRASHED):
        yield f"a caller got {line.detail}, which is neither an EffectError nor its own exception"


def _receipt(result: str) -> object:
    """A proxy stores the provider's whole reply."""
    match stored := json.loads(result):
        case {"kubeffect.io/reply": {"status": 200, "body": str(body)}}:
            return body.removeprefix('{"id": "').removesuffix('"}')
    return stored if isinstance(stored, str) else None


def never_finished(case: Case) -> Iterator[str]:
    """Refusing everything would keep every other rule."""
    if not case.steps(Step.ANSWERED) and case.attention is None:
        yield "no caller got a result, and nobody is asked to look"


def webhook_not_heeded(case: Case) -> Iterator[str]:
    for delivery in case.deliveries:
        fitting = (State.EXECUTING, State.COMMITTED) if delivery.was_paid else tuple(State)
        # A seed's Conflict waits for a person, whatever else is said.
        is_disputed = case.was_restored and delivery.answer == State.AMBIGUOUS
        # A kept one settles the doubt in a second write, and may be answered between the two.
        is_between = case.kept_webhook(delivery.attempt) and delivery.answer == State.AMBIGUOUS
        if delivery.answer not in (None, *fitting) and not (is_disputed or is_between):
            yield f"a true webhook for attempt {delivery.attempt} ended in {delivery.answer}"
    if (kept := case.kept_webhook(case.latest)) and not case.was_restored:
        ending = case.ending(case.latest)
        found = ending and not is_pushed(ending) and ending.evidence
        if ending is None or (found and found.read_at > kept.at):
            yield f"a webhook was kept for attempt {case.latest}, and did not settle its doubt"


def repeat_was_listed(case: Case) -> Iterator[str]:
    """An absence that comes again once the lease has ended says more than it did before."""
    words = Counter(
        (entry.attempt, entry.reason, entry.state, found.finality_ref, found.under_lease)
        for entry in case.history
        if (found := entry.evidence) and is_pushed(entry)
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


def moved_while_stopped(case: Case) -> Iterator[str]:
    """A database that may have forgotten must let no call run, now or later."""
    for stop in case.stops:
        before = State.FAILED
        for entry in Effect.model_validate(stop.row).status.history:
            has_failed = entry.state is State.FAILED and before is not State.FAILED
            if entry.at.timestamp() > stop.since and (has_failed or entry.reason == "Claimed"):
                yield f"attempt {entry.attempt} became {entry.state} before the resume"
            before = entry.state


def word_lost(case: Case) -> Iterator[str]:
    said = {(e.attempt, e.state) for row in case.rows for e in row.status.history}
    for word in case.words:
        if word.was_confirmed and (word.attempt, word.outcome) not in said:
            yield f"{word.by} was told that attempt {word.attempt} is {word.outcome}, and it is not"


def word_not_as_given(case: Case) -> Iterator[str]:
    given = {(word.reason, word.by, word.attempt, word.outcome) for word in case.words}
    resolved = (entry for entry in case.history if entry.source is Source.RESOLUTION)
    listed = Counter((e.message, e.by, e.attempt, e.state) for e in resolved if e.message)
    for entry, count in listed.items():
        if count > 1 or entry not in given:
            yield f"{entry} is listed {count} times, and was said {int(entry in given)} times"


def mirror_untrue(case: Case) -> Iterator[str]:
    """It may be behind. It may be ahead only of a row that was lost."""
    pasts = [(row.metadata.uid, outline(row)) for row in case.rows] if case.sightings else []
    for seen in case.sightings:
        shown = list(seen.history)
        if not any((uid, past[: len(shown)]) == (seen.row_id, shown) for uid, past in pasts):
            yield f"the cluster showed the history {shown}, which its row never had"
        elif shown and not shown[-1].endswith(seen.state) and case.latest <= _ALWAYS_LISTED:
            yield f"the cluster showed {seen.state} after {shown[-1]}"


def mirror_neglected(case: Case) -> Iterator[str]:
    if case.absences:
        yield "it asked for attention, and got no mirror"
    version = case.effect and case.effect.metadata.resource_version
    for seen in case.sightings:
        if seen.is_last and (seen.version != version or seen.holds_message):
            yield "at rest, its mirror is behind its row, or still holds a message"
        elif seen.is_last and seen.overstay > _LONGEST_OVERSTAY_SECONDS:
            yield f"its mirror has been quiet for {seen.overstay:.0f}s too long"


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
    moved_while_stopped,
    word_lost,
    word_not_as_given,
    mirror_untrue,
    mirror_neglected,
    *PROXY_RULES,
)


def check_records(
    records: Iterable[Record], ledger: Iterable[Effect], around: Surroundings
) -> tuple[Counter[str], list[Violation]]:
    """The figures of these keys, and every rule that one of them breaks."""
    survivors = frozenset(line.worker for line in around.endings if line.step is Step.EXITED)
    killed_at = {line.worker: line.at for line in around.endings if line.step is Step.KILLED}
    hitches = sorted(around.hitches)
    cases: dict[str, Case] = defaultdict(
        lambda: Case(survivors=survivors, killed_at=killed_at, hitches=hitches)
    )
    for record in records:
        getattr(cases[record.key], _LISTS[type(record)]).append(record)
    for effect in ledger:
        cases[effect.spec.key].effect = effect
    figures: Counter[str] = Counter()
    violations: list[Violation] = []
    for key, case in cases.items():
        case.was_relayed = case.is_proxied or around.is_relayed(key)
        case.forget()
        figures.update(figures_of(case))
        violations += (Violation(rule.__name__, key, why) for rule in RULES for why in rule(case))
    return figures, violations
