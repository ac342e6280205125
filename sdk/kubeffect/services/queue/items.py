"""As little of an Effect as a queue shows, and how people narrow a queue down."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from heapq import merge
from itertools import islice
from typing import NamedTuple, Self

from kubeffect.api.effect import Attention, Effect
from kubeffect.core.effects.attention import attention_of
from kubeffect.core.effects.proposals import Stamp
from kubeffect.core.messages.display import flattened
from kubeffect.services.paging import Paging
from kubeffect.services.query import since

_SHOWN_CHARACTERS = 160


class Kind(StrEnum):
    DOUBT = "doubts"
    CONFLICT = "conflicts"
    APPROVAL = "approvals"


_KINDS = {Attention.CONFLICT: Kind.CONFLICT, Attention.AWAITING_APPROVAL: Kind.APPROVAL}


class Group(NamedTuple):
    namespace: str
    action: str
    kind: Kind


@dataclass(frozen=True, slots=True)
class Item:
    group: Group
    name: str
    key: str
    attention: Attention
    since: datetime
    attempt: int
    stamp: Stamp
    record_id: str | None
    arguments: str
    """Cut short."""
    searched: str
    is_answered: bool
    """A resolution waits for the operator."""
    request: Effect | None
    """If someone has approved it. Whether that still counts depends on the time."""

    @classmethod
    def of(cls, effect: Effect, now: datetime) -> Self | None:
        """`None` if it needs nobody."""
        if (attention := attention_of(effect, now)) is None:
            return None
        meta, spec, attempt = effect.metadata, effect.spec, effect.spec.attempt
        arguments = ", ".join(f"{name}: {text}" for name, text in flattened(attempt.arguments))
        facts = (text for _, text in flattened(effect.status.facts))
        texts = (spec.key, meta.name, spec.action, attempt.idempotency_key, arguments, *facts)
        return cls(
            group=Group(meta.namespace, spec.action, _KINDS.get(attention, Kind.DOUBT)),
            name=meta.name,
            key=spec.key,
            attention=attention,
            since=since(effect, now),
            attempt=attempt.number,
            stamp=Stamp.of(effect),
            record_id=effect.record_id,
            arguments=arguments[:_SHOWN_CHARACTERS] + "…" * (len(arguments) > _SHOWN_CHARACTERS),
            searched="\n".join((*texts, attempt.context or "")).casefold(),
            is_answered=spec.resolution is not None,
            request=effect if spec.approvals else None,
        )

    def order(self) -> tuple[datetime, str]:
        return self.since, self.name


def place_of(effect: Effect, now: datetime) -> tuple[datetime, str]:
    """In a queue's order. For one that has left the queue, no later than where it stood."""
    at, number = since(effect, now), effect.spec.attempt.number
    if attention_of(effect, now) is None:
        at = next((entry.at for entry in effect.status.history if entry.attempt == number), at)
    return at, effect.metadata.name


class Snapshot(NamedTuple):
    items: Sequence[Item]
    """Oldest first."""
    groups: Counter[Group]
    mirrored: Sequence[str] = ()
    """The namespaces of which only mirrors can be seen."""
    unreadable: Sequence[tuple[str, str]] = ()
    """The namespace and name of each that is left out, since this release cannot read it."""

    @classmethod
    def of(cls, items: Iterable[Item]) -> Self:
        ordered = sorted(items, key=Item.order)
        return cls(ordered, Counter(item.group for item in ordered))


@dataclass(frozen=True)
class Selection:
    """An item matches if it meets every field that is set."""

    kind: Kind | None = None
    namespace: str = ""
    action: str = ""
    search: str = ""
    """Each of its words must stand in the key, the name, the arguments, a fact or the context."""

    def holds(self, group: Group) -> bool:
        return (
            self.kind in (None, group.kind)
            and self.namespace in ("", group.namespace)
            and self.action in ("", group.action)
        )

    def among(self, items: Iterable[Item]) -> Iterable[Item]:
        words = set(self.search.casefold().split())
        return (i for i in items if self.holds(i.group) and all(w in i.searched for w in words))


class Page(NamedTuple):
    items: list[Item]
    number: int
    """From 1. Past the end, it is the last."""
    last: int
    total: int
    counts: Counter[Kind]
    """Of what matches, whatever kind was chosen."""


def after(
    snapshots: Sequence[Snapshot], chosen: Selection, place: tuple[datetime, str]
) -> Item | None:
    """The next that matches. A queue may still hold what was decided a moment ago."""
    rests = (each.items[bisect(each.items, place, key=Item.order) :] for each in snapshots)
    found = chosen.among(merge(*rests, key=Item.order))
    return next((i for i in found if i.name != place[1] and not i.is_answered), None)


def page(snapshots: Sequence[Snapshot], chosen: Selection, number: int, size: int) -> Page:
    """Without a search, it reads no further than the page."""
    of_any_kind, counts = replace(chosen, kind=None), Counter[Kind]()
    if chosen.search:
        snapshots = [Snapshot.of(of_any_kind.among(each.items)) for each in snapshots]
    for snapshot in snapshots:
        for group, count in snapshot.groups.items():
            counts[group.kind] += count * of_any_kind.holds(group)
    total = counts[chosen.kind] if chosen.kind else counts.total()
    paging = Paging.of(total, number, size)
    found = chosen.among(merge(*(each.items for each in snapshots), key=Item.order))
    items = list(islice(found, paging.start, paging.stop))
    return Page(items, paging.number, paging.last, total, counts)
