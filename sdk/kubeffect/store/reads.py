"""Reads that are the same in any store."""

from collections.abc import Iterable, Iterator

from pydantic import ValidationError

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.api.run import EffectRun
from kubeffect.store import mirrored
from kubeffect.store.deadline import Deadline
from kubeffect.store.errors import Unreadable
from kubeffect.store.protocol import EffectQuery, R, Store


def listed(kind: type[R], item: Json) -> R:
    try:
        return kind.from_list(item)
    except ValidationError as error:
        raise Unreadable(error, "{namespace}/{name}".format_map(item["metadata"])) from None


def listed_effects(query: EffectQuery, items: Iterable[Json]) -> Iterator[Effect]:
    for item in items:
        try:
            yield listed(Effect, item)
        except Unreadable:
            if query.on_unreadable is None:
                raise
            query.on_unreadable((item["metadata"]["namespace"], item["metadata"]["name"]))


def steps_of(store: Store, run: EffectRun) -> dict[str, Effect]:
    """The Effects of its steps that exist, by name, each read afresh."""
    found = [store.get(Effect, run.metadata.namespace, step.effect) for step in run.status.steps]
    if not all(found):  # A step whose row cannot be seen would pass for one that never ran.
        mirrored.require_records(store, run.metadata.namespace, Deadline())
    return {effect.metadata.name: mirrored.refuse_mirror(effect) for effect in found if effect}
