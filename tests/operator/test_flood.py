"""Many doubts at once, in three namespaces under one operator."""

from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from kubeffect.core.effects.keys import effect_name
from kubeffect.store.kubernetes.paths import ROOT
from kubeffect.store.kubernetes.watch import Watch
from tests.operator.shop import OPEN, Shop, effects_in
from tests.support.space import RBAC, Space
from tests.support.waiting import eventually

CAP = 2
# For each doubt, with the operator's start.
MAX_WRITES, MAX_READS = 6.5, 12
THOUSAND = pytest.param(1000, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])


@pytest.fixture
def shops(cluster, tmp_path, provider):
    """The first one's operator account may serve them all."""
    with ExitStack() as stack:
        shops = []
        for name in ("busy", "also-busy", "quiet"):
            (directory := tmp_path / name).mkdir()
            space = stack.enter_context(closing(Space(cluster, directory)))
            shops.append(shop := Shop(space, provider))
            shop.verifier(timeout="20m")
            shop.policy(verification={"verifier": shop.name, "when": "OnDoubt", "schedule": ["1s"]})
            binding = {
                "metadata": {"name": "shared-operator"},
                "roleRef": {"kind": "ClusterRole", "name": "kubeffect-operator"},
                "subjects": [{"kind": "User", "name": shops[0].space.user("operator")}],
            }
            space.admin.request("POST", space.path("rolebindings", root=RBAC), binding)
        yield shops


@contextmanager
def mirrored(shops, plural, root, selector):
    """Gives what matches now, by namespace and name, and its count by namespace after each change.

    A list costs the API server a read of every object, so a list for each Job or each look would
    make the test's own work grow with the square of the flood.
    """

    def on_event(change, body):
        key = body["metadata"]["namespace"], body["metadata"]["name"]
        if key[0] not in namespaces:
            return
        if change == "DELETED":
            del found[key]
        else:
            found[key] = body
        counts.append(Counter(namespace for namespace, _ in found))

    found, counts, namespaces = {}, [], {shop.space.name for shop in shops}
    watch = Watch(shops[0].space.admin, f"{root}/{plural}", on_event, selector)
    watch.start()
    try:
        eventually(watch.has_listed)
        yield found, counts
    finally:
        watch.stop()


@pytest.fixture
def doubts(shops):
    with mirrored(shops, "effects", ROOT, {"fieldSelector": "status.state=AMBIGUOUS"}) as (
        found,
        _,
    ):
        yield found


@pytest.fixture
def running(shops):
    with mirrored(shops, "jobs", "/apis/batch/v1", {"labelSelector": OPEN}) as (_, counts):
        yield counts


@pytest.mark.parametrize("count", [60, THOUSAND])
def test_a_flood_shares_jobs_under_the_cap_takes_turns_and_lets_a_request_go_first(
    count, shops, provider, proxy, doubts, running
):
    def note_start(request):
        if request.method == "POST" and request.path.endswith("/jobs"):
            started.append(effects_in(request.body))

    def has_seen_every_doubt():
        events = [r.body for r in proxy.requests if r.path.endswith("/events") and r.body]
        return sum(event["reason"] == "OutcomeUnknown" for event in events) >= len(keys)

    busy, also_busy, quiet = shops
    started, proxy.after = [], note_start
    keys = [shop.doubt() for shop in (busy, also_busy)]
    provider.answers_reads.clear()
    busy.space.start_operator(
        *(f"--namespace={shop.space.name}" for shop in shops), f"--max-jobs={CAP}", via=proxy
    )
    eventually(lambda: len(provider.reads) == CAP)
    keys += [shop.doubt() for shop in (busy, also_busy) for _ in range(count // 2 - 2)]
    keys += (latecomer := quiet.doubt()), (urgent := busy.doubt())
    eventually(has_seen_every_doubt, 600)
    # The last to join the queue, with its verifier's whole backlog ahead of it.
    request, writes = busy.space.ask(urgent), list(provider.writes)
    eventually(lambda: all(is_due(effect) for effect in list(doubts.values())))
    provider.answers_reads.set()

    assert busy.space.answer(urgent, request)["verdict"] == "confirmed"
    eventually(lambda: not doubts, count + 120)
    assert max(now.total() for now in running) == CAP
    assert effect_name(urgent) in [names[0] for names in started[CAP : 2 * CAP]]
    assert [effect_name(latecomer)] in started[CAP : 2 * CAP + 1]
    assert len(started) <= CAP + len(shops) + count // 50
    assert {read["payment"] for read in provider.reads} == set(keys)
    assert provider.writes == writes
    assert sum(request.method != "GET" for request in proxy.requests) < MAX_WRITES * count
    assert sum(request.method == "GET" for request in proxy.requests) < MAX_READS * count


def is_due(effect):
    reported = datetime.fromisoformat(effect["status"]["history"][-1]["at"])
    return datetime.now(UTC) > reported + timedelta(seconds=1)
