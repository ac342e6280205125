"""Where a person's word goes: on the Effect, or on its mirror if the record is a row.

It never goes straight to a row, whatever the database role may do. The cluster checks who speaks,
and the operator carries the message to the row. Only then does it count.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from enum import Enum
from functools import partial
from typing import NamedTuple

from kubeffect.api.effect import Effect, Resolution
from kubeffect.concurrency import poll, ticks
from kubeffect.core import mirrors
from kubeffect.core.effects import proposals
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import OperatorTimeout
from kubeffect.services import bulk
from kubeffect.services.errors import timed_out
from kubeffect.services.feed import Address, address
from kubeffect.store.target import DATABASE_VARIABLE
from kubeffect.store.writes import Decide, change

# The operator has room for 1,000 mirrors that were asked for, and each stays for half a minute.
PART_SIZE = 250
_ASK_AGAIN_SECONDS = 2
# A mirror may be deleted under us, and is then asked for again.
_ROUNDS = 3


class Stage(Enum):
    ANSWERED = "Answered"
    WAITING = "NoAnswer"
    """It is written, and the operator will still take it up."""
    UNWRITTEN = "NoMirror"
    UNSEEN = "MirrorGone"
    """It may have been written, and the answer have gone with the mirror."""


EXPLANATIONS = {
    Stage.UNWRITTEN: (
        "The operator has made no up-to-date mirror of it in this cluster, so nothing was written"
    ),
    Stage.UNSEEN: (
        "Its mirror was deleted before an answer was read, and no other has come. It may have been "
        f"recorded, which `show` can tell with {DATABASE_VARIABLE}"
    ),
}


class Sent(NamedTuple):
    stage: Stage
    effect: Effect | None
    """The record, never its mirror, as it was last known. `None` if it was deleted."""


def timeout_error(effect: Effect, stage: Stage) -> OperatorTimeout:
    if stage not in EXPLANATIONS:
        return timed_out(effect)
    return timed_out(effect, stage.value, EXPLANATIONS[stage])


def later_timeout(timeout: float) -> float:
    """For each part after the first. Our own mirrors may by then fill the operator's room."""
    return timeout + mirrors.LINGER.total_seconds()


def record_of(effect: Effect) -> Effect:
    """For a mirror, the row that it shows."""
    if not (effect.spec.mirror and effect.status.mirror):
        return effect
    row, version = mirrors.as_row(effect), effect.status.mirror.version
    return row.replace(
        metadata=row.metadata.replace(uid=effect.record_id, resource_version=version)
    )


def needs_mirror(ledger: LedgerContext, effect: Effect) -> bool:
    return bool(effect.spec.mirror or ledger.rows_of(effect.metadata.namespace))


def waiting_resolution(ledger: LedgerContext, effect: Effect) -> Resolution | None:
    """One that the operator has yet to answer. A row's may still be on its mirror."""
    if effect.spec.resolution or not ledger.rows_of(effect.metadata.namespace):
        return effect.spec.resolution
    mirror = ledger.store.cluster.get(Effect, *address(effect), ledger.deadline())
    waiting = mirror.spec.resolution if mirror and mirrors.is_of(mirror, effect) else None
    if mirror and waiting and proposals.was_recorded(effect, waiting, len(mirror.status.history)):
        return None  # The mirror is cleared last.
    return waiting


def check_permissions(
    ledger: LedgerContext,
    checked: Sequence[Effect],
    written_on: Callable[[Effect], Effect],
    timeout: float,
) -> None:
    """One dry run for each namespace, so that a missing right stops every write."""
    # One that needs attention is likely to have its mirror already.
    ordered = sorted(checked, key=mirrors.is_needed)
    for effect in {each.metadata.namespace: each for each in ordered}.values():
        target = effect
        if ledger.rows_of(effect.metadata.namespace):
            if not (found := _mirrors(ledger, [effect], timeout)):
                raise timeout_error(effect, Stage.UNWRITTEN)
            (target,) = found
        bulk.dry_run(ledger, written_on(target), ledger.store.cluster)


def send(
    ledger: LedgerContext,
    checked: Sequence[Effect],
    decide: Decide[Effect],
    is_answered: Callable[[Effect], bool],
    timeout: float,
    progress: bulk.Progress = bulk.no_progress,
) -> list[Sent]:
    """`decide` and `is_answered` are given the Effect, or a mirror that is no older than `checked`.

    It gives up once `timeout` seconds have brought no answer.
    """
    direct = [effect for effect in checked if not needs_mirror(ledger, effect)]
    shown = [effect for effect in checked if needs_mirror(ledger, effect)]
    results = send_directly(ledger, direct, decide, is_answered, timeout, progress)
    if shown:
        sent = _Messenger(ledger, decide, is_answered, timeout).send(shown)
        results |= dict(progress(sent, len(shown), "Sending"))
    return [results[address(effect)] for effect in checked]


def send_directly(
    ledger: LedgerContext,
    checked: Sequence[Effect],
    decide: Decide[Effect],
    is_answered: Callable[[Effect], bool],
    timeout: float,
    progress: bulk.Progress,
) -> dict[Address, Sent]:
    """On the records themselves. Of all that people write, a row takes only a request to check."""
    if not checked:
        return {}
    latest = bulk.write_and_wait(ledger, checked, decide, is_answered, timeout, progress)
    return {
        address(before): Sent(
            Stage.WAITING if now and not is_answered(now) else Stage.ANSWERED, now
        )
        for before, now in zip(checked, latest, strict=True)
    }


def tell(
    ledger: LedgerContext,
    checked: Effect,
    decide: Decide[Effect],
    is_answered: Callable[[Effect], bool],
    timeout: float,
) -> Sent:
    """For a word that needs no operator, unless it has to be carried to a row."""

    def unless_mirror(effect: Effect | None, now: datetime) -> Effect | None:
        return None if effect and effect.spec.mirror else decide(effect, now)

    if not needs_mirror(ledger, checked):
        # It may still be a row, which someone who has the URL read and handed to us.
        stored = change(ledger.store, Effect, *address(checked), unless_mirror, ledger.deadline())
        if not (stored and stored.spec.mirror):
            return Sent(Stage.ANSWERED, stored)
    ((_, sent),) = _Messenger(ledger, decide, is_answered, timeout).send([checked])
    return sent


class _Messenger:
    def __init__(
        self,
        ledger: LedgerContext,
        decide: Decide[Effect],
        is_answered: Callable[[Effect], bool],
        timeout: float,
    ) -> None:
        self._ledger, self._decide, self._is_answered = ledger, decide, is_answered
        self._timeout = timeout

    def send(self, checked: Sequence[Effect]) -> Iterator[tuple[Address, Sent]]:
        patience, is_served = self._timeout, True
        for start in range(0, len(checked), PART_SIZE):
            chunk = checked[start : start + PART_SIZE]
            results = {address(e): Sent(Stage.UNWRITTEN, record_of(e)) for e in chunk}
            pending = chunk
            for _ in range(_ROUNDS if is_served else 0):
                if not (pending := self._round(pending, results, patience)):
                    break
            yield from results.items()
            is_served = any(_was_served(effect, results[address(effect)]) for effect in chunk)
            patience = later_timeout(self._timeout)

    def _round(
        self, chunk: Sequence[Effect], results: dict[Address, Sent], patience: float
    ) -> list[Effect]:
        """Brings `results` up to date, and returns those whose mirror went too soon."""
        ledger, checked = self._ledger, {address(effect): effect for effect in chunk}
        missed: list[Address] = []
        written: set[Address] = set()

        def fits(mirror: Effect) -> bool:
            return _shows(mirror, checked[address(mirror)])

        def decide(mirror: Effect | None, now: datetime) -> Effect | None:
            if changed := self._decide(mirror, now) if mirror and fits(mirror) else None:
                written.add(address(changed))
            return changed

        def is_answered(mirror: Effect) -> bool:
            return not fits(mirror) or self._is_answered(mirror)

        found = _mirrors(ledger, chunk, patience)
        latest = bulk.write_and_wait(
            ledger, found, decide, is_answered, self._timeout, store=ledger.store.cluster
        )
        for place, mirror in zip(map(address, found), latest, strict=True):
            if mirror and fits(mirror):
                stage = Stage.ANSWERED if self._is_answered(mirror) else Stage.WAITING
                results[place] = Sent(stage, record_of(mirror))
            else:
                missed.append(place)
                if place in written:
                    results[place] = results[place]._replace(stage=Stage.UNSEEN)
        on_rows = [effect for effect in chunk if ledger.rows_of(effect.metadata.namespace)]
        for effect, row in zip(on_rows, bulk.each(self._row, on_rows), strict=True):
            sent = results[address(effect)]
            results[address(effect)] = (
                sent._replace(effect=row) if row else Sent(Stage.ANSWERED, row)
            )
        return [checked[place] for place in missed if results[place].effect]

    def _row(self, checked: Effect) -> Effect | None:
        row = self._ledger.store.get(Effect, *address(checked), self._ledger.deadline())
        return row if row and row.record_id == checked.record_id else None


def _was_served(checked: Effect, sent: Sent) -> bool:
    """A busy operator may have answered on the row long before it refreshes the mirror."""
    has_moved = sent.stage is Stage.WAITING and sent.effect != record_of(checked)
    return has_moved or sent.stage is Stage.ANSWERED


def _shows(mirror: Effect, checked: Effect) -> bool:
    """Whether it shows that record, as it was checked or later."""
    row = record_of(checked)
    if not (mirror.spec.mirror and mirrors.is_of(mirror, row)):
        return False
    return mirrors.is_current(mirror, row) or mirrors.is_ahead(mirror, row)


def _mirrors(ledger: LedgerContext, checked: Sequence[Effect], timeout: float) -> list[Effect]:
    """Those that are there, or that come. It gives up once none has come for `timeout` seconds."""

    def mirror_of(effect: Effect) -> Effect | None:
        mirror = ledger.store.cluster.get(Effect, *address(effect), ledger.deadline())
        return mirror if mirror and _shows(mirror, effect) else None

    found: list[Effect] = []
    give_up_at = ticks() + timeout
    while True:
        read = list(bulk.each(mirror_of, checked))
        checked = [effect for effect, mirror in zip(checked, read, strict=True) if not mirror]
        if any(read):
            found += filter(None, read)
            give_up_at = ticks() + timeout
        if not checked or (left := give_up_at - ticks()) <= 0:
            return found
        for namespace in {effect.metadata.namespace for effect in checked}:
            if rows := ledger.rows_of(namespace):
                names = [e.metadata.name for e in checked if e.metadata.namespace == namespace]
                rows.ask_for_mirrors(namespace, names, mirrors.LINGER)
        poll(partial(mirror_of, checked[-1]), min(left, _ASK_AGAIN_SECONDS), every=0.1)
