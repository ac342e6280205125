"""Many checks in one Job, and verifiers that take turns."""

import secrets
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from kubeffect.core.batches.members import CROWD
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.verification.verdicts import unpack
from kubeffect.store.kubernetes.client import MERGE_PATCH
from kubeffect_operator.jobs.pods import bindings_of, state_of
from tests.operator.shop import OPEN, Shop, effects_in
from tests.support.waiting import eventually
from tests.verifiers import harness

SOON = {"when": "OnDoubt", "schedule": ["1s"]}


@contextmanager
def together(shop, keys):
    """Gives their requests. The checks queue up behind a Job that ends with the block."""
    with shop.reading(shop.doubt()):
        yield {key: shop.space.ask(key) for key in keys}
        # Its answer takes a pass, which comes after theirs.
        shop.space.resolve(shop.doubt(), "AMBIGUOUS")


def verdicts(space, requests):
    return [space.answer(key, request)["reason"] for key, request in requests.items()]


def pod_of(space, job):
    selector = {"labelSelector": f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"}
    pods = space.path("pods", root="/api/v1")
    return eventually(lambda: next(space.admin.items(pods, selector), None))


def test_each_check_has_its_own_verdict_and_no_pod_shows_an_unwanted_result(shop, served, provider):
    private = Shop(served, provider)
    private.policy(verification={"verifier": shop.name}, storeResult=False)
    paid, twice, never, refused = (
        shop.doubt(),
        shop.doubt(),
        *(shop.doubt(acted=False) for _ in range(2)),
    )
    provider.send(twice, amount=5)
    provider.rejections[refused] = "rej_1"
    with together(shop, [paid, twice, never, refused, secret := private.doubt()]) as requests:
        pass

    reasons = ["Present", "Conflicting", "AbsentSoFar", "FinallyAbsent", "Present"]
    assert verdicts(served, requests) == reasons
    (shared,), (apart,) = shop.jobs(paid), shop.jobs(secret)
    assert set(effects_in(shared)) == set(map(effect_name, (paid, twice, never, refused)))
    assert shop.call(paid) == provider.writes[0]
    pod = pod_of(served, apart)
    (answer,) = unpack(state_of(pod)["terminated"]["message"], bindings_of(pod)).answers.values()
    assert answer.result is None
    assert [len(shop.reads(key)) for key in requests] == [1] * 5


def test_results_that_do_not_fit_together_are_read_again_and_stored_whole(shop, served, provider):
    keys = [shop.doubt() for _ in range(3)]
    for write in provider.writes:
        write["receipt"] = secrets.token_urlsafe(2000)
    with together(shop, keys) as requests:
        pass
    assert verdicts(served, requests) == ["Present"] * 3
    assert [shop.call(key) for key in keys] == provider.writes[:3]


def test_neither_a_deleted_effect_nor_a_deleted_job_loses_the_checks_of_others(
    shop, served, provider
):
    def is_read(times):
        return all(len(shop.reads(key)) >= times and "check" in served.status(key) for key in kept)

    deleted, kept = shop.committed(), [shop.doubt(), shop.doubt()]
    with shop.reading(first := shop.committed()):
        requests = {key: served.ask(key) for key in (deleted, *kept)}
        served.resolve(shop.doubt(), "AMBIGUOUS")
        served.kubectl("delete", "effect", effect_name(first))  # Which frees the turn.
        eventually(lambda: is_read(1))
        served.kubectl("delete", "effect", effect_name(deleted), "--cascade=foreground")
        (job,) = shop.jobs(deleted)
        assert (len(effects_in(job)), OPEN in job["metadata"]["labels"]) == (3, True)
        served.kubectl("delete", "job", job["metadata"]["name"])
    del requests[deleted]
    assert verdicts(served, requests) == ["Present"] * 2
    assert [shop.said(key, "Verifier") for key in kept] == [["Present"]] * 2


def crowd(shop, **options):
    """Doubts whose scheduled checks are in one Job, and wait for the provider's answers."""
    space, keys = shop.space, [shop.doubt() for _ in range(CROWD)]
    shop.policy(verification={"verifier": shop.name, **SOON})
    wait = {"status": {"jobs": {"notBefore": "2999-01-01T00:00:00Z"}}}
    path = space.path("effectverifiers", shop.name) + "/status"
    space.admin.request("PATCH", path, wait, content_type=MERGE_PATCH)
    operator = space.start_operator(**options)
    for key in keys:
        shop.event(key, "OutcomeUnknown")
    shop.provider.answers_reads.clear()
    go = {"status": {"jobs": {"notBefore": None, "count": 1}}}
    space.admin.request("PATCH", path, go, content_type=MERGE_PATCH)
    eventually(lambda: shop.provider.reads)
    (job,) = space.jobs()
    assert len(effects_in(job)) == CROWD
    return keys, operator


def test_a_check_in_a_crowd_costs_one_write_and_still_meets_a_later_attempt(
    unserved_shop, space, provider, proxy
):
    shop = unserved_shop
    (overtaken, asked, *keys), _ = crowd(shop, via=proxy)
    space.resolve(overtaken, "FAILED")
    shop.call(overtaken)
    request, earlier = space.ask(asked), len(proxy.requests)
    del provider.writes[-1]  # As a provider that has yet to show it.
    provider.answers_reads.set()

    costs = []
    for key in keys:
        shop.event(key, "Settled")
        name = effect_name(key)
        costs.append([r.method for r in proxy.requests[earlier:] if r.path.endswith(name)])
        assert [method for method in costs[-1] if method != "GET"] == ["PUT"]
        assert (len(shop.reads(key)), space.status(key)["checks"]) == (1, 1)
    assert ["PUT"] in costs  # A verdict needs no read, but a late watch event brings one.
    eventually(lambda: shop.state(overtaken)[1] == "Conflict")
    assert space.answer(asked, request)["verdict"] == "confirmed"


@pytest.mark.slow
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_crowd_outlives_its_operator_and_its_job(unserved_shop, space, provider, is_deleted):
    shop = unserved_shop
    keys, first = crowd(shop)
    first.kill()
    for _ in range(2):
        space.start_operator()
    if is_deleted:
        space.kubectl("delete", "job", space.jobs()[0]["metadata"]["name"])
    provider.answers_reads.set()

    for key in keys:
        shop.event(key, "Settled")
    eventually(lambda: all(map(shop.is_retired, keys)))
    assert [space.status(key)["checks"] for key in keys] == [1] * CROWD
    assert is_deleted or len(provider.reads) == CROWD


@pytest.mark.slow
def test_a_verifier_whose_status_was_lost_counts_on_from_its_jobs(shop, served):
    first, second = shop.doubt(), shop.doubt()
    assert served.reconcile(first)["verdict"] == "confirmed"
    path = served.path("effectverifiers", shop.name) + "/status"
    served.admin.request("PATCH", path, {"status": {"jobs": None}}, content_type=MERGE_PATCH)
    shop.assert_verified_once(second, served.ask(second))


def test_a_job_that_a_queue_keeps_suspended_gives_up_its_place(served):
    container = {"name": "verifier", "image": "x"}
    job = {
        "metadata": {
            "name": f"verify-{secrets.token_hex(4)}-1",
            "labels": {"app.kubernetes.io/name": "kubeffect-verifier", OPEN: "true"},
            "annotations": {"kubeffect.io/effect": ""},
        },
        "spec": {
            "suspend": True,
            "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
        },
    }
    served.admin.request("POST", served.path("jobs", root="/apis/batch/v1"), job)
    path = served.path("jobs", job["metadata"]["name"], root="/apis/batch/v1")
    eventually(lambda: OPEN not in served.admin.request("GET", path)["metadata"]["labels"])
    assert served.admin.request("GET", path)["spec"]["activeDeadlineSeconds"] == 1


def test_a_refused_job_holds_up_only_its_verifier_and_shows_there_until_mended(
    shop, served, provider
):
    invalid = {"image": "x", "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}
    served.apply("EffectVerifier", shop.name, {"strength": "IndependentSystem", "pod": invalid})
    healthy = Shop(served, provider)
    for each in (shop, healthy):
        each.policy(verification={"verifier": each.name, **SOON})
    held = shop.doubt()

    refused = eventually(lambda: shop.verifier_condition("Ready", "False"))
    assert (refused["reason"], "cpu limit" in refused["message"]) == ("JobRefused", True)
    key = healthy.doubt()
    eventually(lambda: healthy.state(key) == ("COMMITTED", None))
    assert served.reconcile(held)["reason"] == "JobRefused"

    shop.verifier()
    eventually(lambda: shop.said(held, "Verifier") == ["Present"])
    eventually(lambda: shop.verifier_condition("Ready", "True"))


@pytest.mark.slow
def test_a_refusal_clears_though_no_check_waits(unserved_shop, space):
    quotas, hard = space.path("resourcequotas", root="/api/v1"), {"count/jobs.batch": "0"}
    space.admin.request("POST", quotas, {"metadata": {"name": "none"}, "spec": {"hard": hard}})
    eventually(lambda: space.admin.request("GET", f"{quotas}/none")["status"].get("used"))
    space.start_operator()
    assert space.reconcile(unserved_shop.doubt())["reason"] == "JobRefused"
    eventually(lambda: unserved_shop.verifier_condition("Ready", "False"))
    space.admin.request("DELETE", f"{quotas}/none")
    eventually(lambda: unserved_shop.verifier_condition("Ready", "True"))
    assert space.jobs() == []


@pytest.mark.slow
def test_a_pod_verifier_that_hangs_leaves_room_for_a_healthy_one(unserved_shop, space, provider):
    hangs = {"image": "sleep", "command": ["sleep", "600"]}
    spec = {"strength": "IndependentSystem", "timeout": "10m", "maxRequestsPerSecond": 1}
    space.apply("EffectVerifier", unserved_shop.name, spec | {"pod": hangs})
    for _ in range(8):
        space.ask(unserved_shop.doubt())
    for _ in range(2):
        space.start_operator()
    eventually(lambda: len(space.jobs()) >= 3)

    healthy = Shop(space, provider)
    assert space.reconcile(healthy.doubt())["verdict"] == "confirmed"
    stuck = [
        job["metadata"] for job in space.jobs() if unserved_shop.name in job["metadata"]["name"]
    ]
    assert len(stuck) == len({meta["creationTimestamp"] for meta in stuck}) == 3
    space.kubectl("delete", "effectverifier", unserved_shop.name)
    eventually(lambda: len(space.jobs()) == 1)


@pytest.mark.slow
def test_retry_after_shows_outlives_the_operator_and_spends_no_schedule(unserved_shop, space):
    shop, refund = unserved_shop, harness.json_reply({"data": [{"amount": 5}], "rejection": None})
    busy = harness.Provider([harness.json_reply({}, 429, **{"Retry-After": "30"}), refund])
    try:
        space.verifier(busy, shop.name, timeout="15s")
        shop.policy(verification={"verifier": shop.name, **SOON})
        first, began, key = space.start_operator(), datetime.now(UTC), shop.doubt()
        throttled = eventually(lambda: shop.verifier_condition("Throttled", "True"))
        assert throttled["reason"] == "RetryAfter"
        assert space.reconcile(shop.committed())["reason"] == "Throttled"
        first.kill()
        space.start_operator()

        eventually(lambda: len(busy.requests) == 2, 120)
        assert datetime.now(UTC) > began + timedelta(seconds=30)
        eventually(lambda: shop.said(key, "Verifier") == ["Present"])
        eventually(lambda: not shop.verifier_condition("Throttled", "True"))
    finally:
        busy.stop()


def test_a_binding_that_fits_no_job_is_unknown_and_holds_up_no_other(shop, served):
    with shop.paused() as huge:
        served.patch(huge, {"status": {"facts": {"blob": "x" * 300_000}}}, "executor")
        shop.provider.lose_replies.add(huge)
    assert "a Job has room for" in served.reconcile(huge)["message"]
    assert served.reconcile(shop.doubt())["verdict"] == "confirmed"


def test_a_check_in_a_job_of_the_previous_release_runs_again(shop, served):
    key, name = shop.doubt(), f"verify-{secrets.token_hex(4)}-1"
    attempt = served.effect(key)["spec"]["attempt"]
    check = {
        "job": name,
        "attempt": 1,
        "attemptId": attempt["id"],
        "request": "old",
        "verifier": shop.name,
    }
    check |= {"strength": "IndependentSystem", "startedAt": "2026-01-01T00:00:00Z"}
    container = {"name": "verifier", "image": "old"}
    job = {
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": "kubeffect-verifier", OPEN: "true"},
            "annotations": {"kubeffect.io/effect": effect_name(key)},
        },
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    }
    served.admin.request("POST", served.path("jobs", root="/apis/batch/v1"), job)
    asked = {"annotations": {"kubeffect.io/reconcile": "old"}}
    path = served.path("effects", effect_name(key))
    patch = {"metadata": asked, "status": {"check": check}}
    served.admin.request("PATCH", path, patch, content_type=MERGE_PATCH)

    assert served.answer(key, "old")["verdict"] == "confirmed"
    eventually(lambda: shop.is_retired(key))
