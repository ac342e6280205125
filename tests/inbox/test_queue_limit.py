"""The longest queue that the inbox takes, whose list is kept as text until it is read."""

import pytest

from benchmarks.filling import store_copies
from benchmarks.processes import megabytes
from kubeffect.core.effects.keys import effect_name
from kubeffect.services.queue.live import MAX_ITEMS
from kubeffect.store.protocol import EffectQuery
from tests.inbox.sites import desk, sites
from tests.operator.shop import Shop
from tests.support.waiting import eventually

__all__ = ["desk", "sites"]


def test_arguments_that_look_like_an_effect_are_listed_as_arguments(space, provider):
    inner = space.effect(key := Shop(space, provider).doubt())
    attempt = inner["spec"]["attempt"] | {"arguments": {"manifest": inner}}
    spec = inner["spec"] | {"key": "outer", "attempt": attempt}
    space.put(inner | {"metadata": {"name": effect_name("outer")}, "spec": spec})
    store, query = space.store("viewer"), EffectQuery(space.name, may_be_stale=True)

    listed = eventually(lambda: len(found := list(store.effects(query))) > 1 and found)

    arguments = {effect.spec.key: effect.spec.attempt.arguments for effect in listed}
    assert arguments.keys() == {key, "outer"}
    assert arguments["outer"] == {"manifest": inner}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_queue_at_the_limit_opens_and_downloads_in_half_of_the_charts_memory(desk):
    stored, person = desk.space.effect(desk.doubt()), desk.person
    desk.space.operators[-1].kill()  # Or it would check them all.
    stored["status"]["history"] *= 4  # As long as after some checks.
    store_copies(desk.space.cluster, stored, MAX_ITEMS - 1)

    eventually(lambda: f"of {MAX_ITEMS:,}" in person.open("/"), timeout=600)
    download = person.client.get("/doubts.csv")

    assert len(download.text.splitlines()) == 1 + MAX_ITEMS
    assert megabytes(person.inbox.process.pid, "VmHWM") < 512
