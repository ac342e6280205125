"""Ready work for a program that takes it up: a list, a watch, and receipts to acknowledge."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import NamedTuple, Self

from kubeffect.api.base import NAME_PATTERN
from kubeffect.api.effect import Effect, Source
from kubeffect.concurrency import ticks
from kubeffect.core.policy import ready
from kubeffect.core.policy.ready import ReadyReason
from kubeffect.engine.context import LedgerContext
from kubeffect.services import query
from kubeffect.services.delivery import record_of
from kubeffect.services.feed import Address, Feed, address
from kubeffect.services.policy import SpecReader, spec_reader
from kubeffect.services.query import EffectFilter
from kubeffect.store import mirrored
from kubeffect.store.errors import StoreError
from kubeffect.store.writes import change

_REVIEW_SECONDS = 5.0
_BATCH = 50
_RECEIPT = re.compile(rf"([-a-z0-9]{{1,63}})/({NAME_PATTERN})@([0-9a-f]{{16}})")


class Receipt(NamedTuple):
    """Names one readiness of one Effect, as one word that is safe in a shell."""

    namespace: str
    name: str
    digest: str

    @classmethod
    def of(cls, effect: Effect) -> Self:
        return cls(*address(effect), ready.digest(record_of(effect)))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = _RECEIPT.fullmatch(text.strip())
        return cls(*found.groups()) if found else None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}@{self.digest}"


class Work(NamedTuple):
    effect: Effect
    reason: ReadyReason
    since: datetime


def work_of(effect: Effect, spec_of: SpecReader, now: datetime) -> Work | None:
    found = query.readiness(effect, spec_of, now)
    return found and Work(effect, *found)


def search(ledger: LedgerContext, chosen: EffectFilter) -> list[Work]:
    """Oldest first."""
    effects, spec_of = query.search(ledger, chosen), spec_reader(ledger, strict=True)
    query.require_records(ledger, everywhere=chosen.everywhere)
    return [work for effect in effects if (work := work_of(effect, spec_of, ledger.now()))]


def redeem(ledger: LedgerContext, receipt: Receipt) -> bool:
    """Acknowledges it. `False` if the Effect has gone, or has become ready again since."""

    def decide(effect: Effect | None, _: datetime) -> Effect | None:
        return effect and ready.acknowledge(receipt.digest, mirrored.refuse_mirror(effect))

    place = receipt.namespace, receipt.name
    stored = change(ledger.store, Effect, *place, decide, ledger.deadline())
    if stored is None:
        mirrored.require_records(ledger.store, receipt.namespace, ledger.deadline())
    return stored is not None and Receipt.of(stored) == receipt


def watch(ledger: LedgerContext, chosen: EffectFilter) -> Iterator[list[Work]]:
    """What is ready, oldest first, and then each Effect whenever it becomes ready."""
    return _Watch(ledger, chosen).batches()


class _Watch:
    """Its feeds lag and overtake each other, so they only say what to read from the store."""

    def __init__(self, ledger: LedgerContext, chosen: EffectFilter) -> None:
        self._ledger, self._chosen = ledger, chosen
        self._feed = Feed(ledger.store, chosen.queries(ledger), self._read_again)
        self._recent_spec_of = spec_reader(ledger)
        self._given: dict[Address, object] = {}
        self._to_read: dict[Address, None] = {}
        # An edit of the policy can make these ready, with no change to tell of it.
        self._to_review: dict[Address, Effect] = {}

    def batches(self) -> Iterator[list[Work]]:
        reviewed_at, is_behind = ticks(), False
        with self._feed as feed:
            feed.note_gap()  # All that came before it.
            while True:
                for place, effect in feed.poll(0) if is_behind else feed.poll():
                    self._note(place, effect)
                if ticks() - reviewed_at >= _REVIEW_SECONDS:
                    reviewed_at, self._recent_spec_of = ticks(), spec_reader(self._ledger)
                    self._require_records()
                    for place, effect in list(self._to_review.items()):
                        self._note(place, effect)
                if batch := self._read_batch():
                    yield batch
                is_behind = bool(batch and self._to_read)

    def _require_records(self) -> None:
        """After a move into a database, work that has no mirror would never be heard of."""
        try:
            mirrored.require_records(self._ledger.store, self._chosen.namespace(self._ledger))
        except StoreError as error:
            if not error.is_transient:
                raise

    def _read_again(self) -> Iterable[Effect]:
        found = {address(e): e for e in query.candidates(self._ledger, self._chosen)}
        query.require_records(self._ledger, everywhere=self._chosen.everywhere)
        self._feed.refresh({*self._given, *self._to_review} - found.keys())
        spec_of, now = self._recent_spec_of, self._ledger.now()
        return sorted(found.values(), key=lambda e: self._chosen.since_of(e, spec_of, now))

    def _note(self, place: Address, effect: Effect | None) -> None:
        work = self._assess(place, effect, self._recent_spec_of)
        if (work and _occasion(work)) != self._given.get(place):
            self._to_read[place] = None

    def _read_batch(self) -> list[Work]:
        """What an outage keeps from being read stays for the next time."""
        batch, spec_of = [], spec_reader(self._ledger, strict=True)
        for place in list(islice(self._to_read, _BATCH)):
            try:
                work = self._assess(place, self._ledger.store.get(Effect, *place), spec_of)
            except StoreError as error:
                if not error.is_transient:
                    raise
                break
            del self._to_read[place]
            before = self._given.pop(place, None)
            if work:
                self._given[place] = _occasion(work)
                if self._given[place] != before:
                    batch.append(work)
        return batch

    def _assess(self, place: Address, effect: Effect | None, spec_of: SpecReader) -> Work | None:
        """Gives its work, and keeps it for review if that depends on its policy."""
        self._to_review.pop(place, None)
        if effect is None:
            return None
        mirrored.refuse_mirror(effect)  # The records were moved during the watch.
        now = self._ledger.now()
        work = work_of(effect, spec_of, now) if self._chosen.matches(effect, spec_of, now) else None
        answer = ready.latest(effect)
        if answer and not answer.acknowledged and (answer.approvals_digest or not work):
            self._to_review[place] = effect
        return work


def _occasion(work: Work) -> object:
    """An attempt or a Conflict hides one readiness for a while, and we may see only its return."""
    effect = work.effect
    decisions = sum(entry.source is Source.RESOLUTION for entry in effect.status.history)
    return Receipt.of(effect), work.reason, effect.spec.attempt.id, decisions
