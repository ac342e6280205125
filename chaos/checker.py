"""Compares the logs of the provider, the relay and the workers with the ledger. It does no I/O.

It takes only the record's types from kubeffect, so that a mistake in `core` cannot excuse itself.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from chaos.logs import LEASE_SECONDS, Act, LeaseRequest, Line, Step
from kubeffect.api.effect import Attention, Effect, Entry, Source, State

_ENDINGS = (Step.RETURNED, Step.NOT_EXECUTED, Step.RAISED)
_SETTLED = (State.COMMITTED, State.FAILED)
_WITNESSES = (Source.VERIFIER, Source.RESOLUTION)
_ALWAYS_LISTED = 5
_STORED = (200, 201)
_PROMPT_SECONDS = 0.5
_TIME_TO_RENEW_SECONDS = 2
# A worker reads the API server's time from a header that has whole seconds.
_CLOCK_ERROR_SECONDS = 1


@dataclass(frozen=True)
class Violation:
    rule: str
    key: str
    detail: str


@dataclass
class Case:
    """All that is known of one key."""

    acts: list[Act] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    effect: Effect | None = None
    lease_requests: list[LeaseRequest] = field(default_factory=list)
    survivors: frozenset[int] = frozenset()
    killed_at: Mapping[int, float] = field(default_factory=dict)
    hitches: Sequence[float] = ()
    """When any worker, for any key, asked for a lease and got no prompt answer."""

    @property
    def state(self) -> State | None:
        return self.effect.status.state if self.effect else None

    @property
    def attention(self) -> Attention | None:
        return self.effect.status.attention if self.effect else None

    @property
    def history(self) -> tuple[Entry, ...]:
        return self.effect.status.history if self.effect else ()

    @property
    def latest(self) -> int:
        return self.effect.spec.attempt.number if self.effect else 0

    def steps(self, *steps: Step) -> list[Line]:
        return [line for line in self.lines if line.step in steps]

    def entries(self, attempt: int) -> list[Entry]:
        return [entry for entry in self.history if entry.attempt == attempt]

    def report(self, attempt: int) -> Entry | None:
        return next((e for e in self.entries(attempt) if e.source is Source.EXECUTOR), None)

    def lease_end(self, attempt: int) -> float:
        """Of the last lease that the ledger is known to have held."""
        return max(self.lease_ends(attempt, _was_stored), default=math.inf)

    def lease_ends(self, attempt: int, counts: Callable[[LeaseRequest], bool]) -> list[float]:
        claims = (e.at.timestamp() for e in self.entries(attempt) if e.reason == "Claimed")
        ends = [claimed_at + LEASE_SECONDS for claimed_at in claims]
        ends += (r.until for r in self.lease_requests if r.attempt == attempt and counts(r))
        return sorted(ends)

    def follows_a_lapse(self, act: Act) -> bool:
        """Its lease had ended before it was sent, whether or not it was renewed since."""
        held_until, *renewals = self.lease_ends(act.attempt, _was_stored) or [math.inf]
        for end in renewals:
            if end - LEASE_SECONDS <= held_until:
                held_until = end
        return act.received_at > held_until

    def undisturbed_waits(self) -> Iterator[Line]:
        """Of long calls that had the time and the means to renew. A busy machine disturbs too."""
        started_at = {line.attempt: line.at for line in self.steps(Step.STARTED)}
        for line in self.steps(Step.WAITED_AWAKE):
            end = min(self.lease_end(line.attempt), line.at)
            had_time = started_at[line.attempt] + _TIME_TO_RENEW_SECONDS <= end
            # A request from the lease before can still hold a thread that renews.
            since = end - 2 * LEASE_SECONDS
            if had_time and not any(since <= at <= line.at for at in self.hitches):
                yield line

    def freed_unreported(self) -> Iterator[tuple[Line, Entry]]:
        """Each start that evidence made FAILED before its worker had reported, with that entry."""
        for line in self.steps(Step.STARTED):
            endings = (
                entry
                for entry in self.entries(line.attempt)
                if entry.source is Source.EXECUTOR or entry.state is State.FAILED
            )
            if (ending := next(endings, None)) and ending.source is Source.VERIFIER:
                yield line, ending

    def was_declared_failed(self, attempt: int) -> bool:
        return attempt < self.latest or any(e.state is State.FAILED for e in self.entries(attempt))

    def doubts(self) -> set[int]:
        """The attempts whose outcome nobody knew, at some time."""
        doubted = {self.latest} if self.state is State.EXECUTING else set()
        before, begun = None, 0
        for entry in self.history:
            if entry.attempt > begun:  # Its claim need not be listed.
                before, begun = State.EXECUTING, entry.attempt
            was_lapsed = before is State.EXECUTING and entry.source in _WITNESSES
            if entry.state is not before and (entry.state is State.AMBIGUOUS or was_lapsed):
                doubted.add(entry.attempt)
            before = entry.state
        return doubted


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
    if case.state not in _SETTLED and case.attention is None:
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
        elif moved and before is State.AMBIGUOUS and entry.source not in _WITNESSES:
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


def _was_stored(request: LeaseRequest) -> bool:
    return request.status in _STORED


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
)


def check(
    acts: Iterable[Act],
    lines: Sequence[Line],
    ledger: Iterable[Effect],
    lease_requests: Sequence[LeaseRequest],
) -> tuple[Counter[str], list[Violation]]:
    """The run's figures, and every rule that a key breaks."""
    figures: Counter[str] = Counter()
    violations: list[Violation] = []
    for key, case in _cases(acts, lines, ledger, lease_requests).items():
        figures.update(_figures(case))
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
    settled = {e.attempt for e in case.history if e.evidence and e.state in _SETTLED}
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
