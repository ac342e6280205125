"""What the logs and the ledger show of one key. Like the checker, it asks nothing of `core`."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from chaos.logs import (
    HURRIED_TIMEOUT_SECONDS,
    LEASE_SECONDS,
    STORED,
    Act,
    Delivery,
    LeaseRequest,
    Line,
    Loss,
    Read,
    Seeded,
    Sent,
    Sighting,
    Step,
    Stopped,
    Told,
    Unmirrored,
    Word,
)
from chaos.payments import may_time_out
from kubeffect.api.effect import Attention, Effect, Entry, Source, State

SETTLED = (State.COMMITTED, State.FAILED)
WITNESSES = (Source.VERIFIER, Source.RESOLUTION)
_TIME_TO_RENEW_SECONDS = 2


@dataclass
class Case:
    """All that is known of one key."""

    acts: list[Act] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    effect: Effect | None = None
    lease_requests: list[LeaseRequest] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    stops: list[Stopped] = field(default_factory=list)
    seeds: list[Seeded] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    absences: list[Unmirrored] = field(default_factory=list)
    sends: list[Sent] = field(default_factory=list)
    tries: list[Told] = field(default_factory=list)
    forgotten: list[Effect] = field(default_factory=list)
    """The rows that its losses took."""
    forgotten_starts: list[tuple[Line, int]] = field(default_factory=list)
    """Each start that a loss left without a claim, and the last attempt that the old row had."""
    was_relayed: bool = True
    """Otherwise nothing is known of its renewals."""
    survivors: frozenset[int] = frozenset()
    killed_at: Mapping[int, float] = field(default_factory=dict)
    hitches: Sequence[float] = ()
    """When any worker, for any key, asked for a lease and got no prompt answer. In order."""

    def forget(self) -> None:
        """Set aside the logs of the attempts whose claims were lost. Their payments stay."""
        for loss in self.losses:
            self.forgotten.append(old := Effect.model_validate(loss.forgotten))
            kept = loss.kept["spec"]["attempt"]["number"] if loss.kept else 0
            lost = [e for e in self.lines if e.attempt > kept and e.at < loss.resumed_at]
            starts = (line for line in lost if line.step is Step.STARTED)
            self.forgotten_starts += ((line, old.spec.attempt.number) for line in starts)
            self.lines = [line for line in self.lines if line not in lost]
            unknown = range(kept + 1, old.spec.attempt.number + 1)
            self.deliveries = [each for each in self.deliveries if each.attempt not in unknown]
            self.lease_requests = [
                request
                for request in self.lease_requests
                if request.attempt <= kept or request.until > loss.resumed_at
            ]

    @property
    def rows(self) -> list[Effect]:
        """As it is, and as it was before each loss."""
        return [*filter(None, [self.effect]), *self.forgotten]

    @property
    def is_proxied(self) -> bool:
        return bool(self.tries or self.sends)

    @property
    def replies(self) -> list[Told]:
        return [told for told in self.tries if told.status]

    def may_have_timed_out(self, attempt: int) -> bool:
        """Its proxy may have given up on a reply that the provider went on to send."""
        tries = {sent.try_id for sent in self.sends if sent.attempt == attempt}
        prompt = {e.try_id for e in self.replies if e.at - e.asked_at < HURRIED_TIMEOUT_SECONDS}
        return bool(tries - prompt) and may_time_out(self.sends[0].key)

    @property
    def was_restored(self) -> bool:
        return any(entry.source is Source.RESTORE for entry in self.history)

    @property
    def was_taken_from_its_mirror(self) -> bool:
        """It has a claim again that the promoted replica lacked."""
        lost = [row for row, e in zip(self.forgotten, self.losses, strict=True) if not e.kept]
        return any(row.status.history[:1] == self.history[:1] for row in lost)

    def lost_its_report(self, attempt: int) -> bool:
        entries = (entry for row in self.forgotten for entry in row.status.history)
        return any(e.attempt == attempt and e.source is Source.EXECUTOR for e in entries)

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
        if not self.was_relayed:
            return False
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
            if had_time and bisect_left(self.hitches, since) == bisect_left(self.hitches, line.at):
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
            was_lapsed = before is State.EXECUTING and entry.source in WITNESSES
            if entry.state is not before and (entry.state is State.AMBIGUOUS or was_lapsed):
                doubted.add(entry.attempt)
            before = entry.state
        return doubted

    def ending(self, attempt: int) -> Entry | None:
        return next((entry for entry in self.entries(attempt) if entry.state in SETTLED), None)

    def settling_webhook(self, attempt: int) -> Entry | None:
        ending = self.ending(attempt)
        return ending if ending and is_pushed(ending) and attempt in self.doubts() else None

    def kept_webhook(self, attempt: int) -> Entry | None:
        """A `present` that came under a live lease."""
        running = (entry for entry in self.entries(attempt) if entry.state is State.EXECUTING)
        return next((e for e in running if is_pushed(e) and e.reason == "Present"), None)


def outline(effect: Effect) -> list[str]:
    return [f"{e.at.timestamp()} {e.attempt} {e.reason} {e.state}" for e in effect.status.history]


def is_pushed(entry: Entry) -> bool:
    return bool(entry.evidence and entry.evidence.source)


def _was_stored(request: LeaseRequest) -> bool:
    return request.status in STORED
