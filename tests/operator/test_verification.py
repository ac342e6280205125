import json
from datetime import UTC, datetime, timedelta

import pytest

import kubeffect
from kubeffect.core.effects.keys import effect_name
from tests.support.waiting import eventually


def declined(shop, key):
    answer = shop.space.reconcile(key)
    assert (answer["verdict"], shop.jobs(key)) == ("indeterminate", [])
    assert shop.event(key, "Indeterminate")["message"] == answer["message"]
    return answer["reason"]


def test_a_request_that_cannot_be_served_is_told_why(shop, served):
    with shop.paused() as key:
        assert declined(shop, key) == "LeaseLive"
    keys = [shop.doubt() for _ in range(3)]
    served.admin.request("DELETE", served.path("effectverifiers", shop.name))
    assert declined(shop, keys[0]) == "VerifierMissing"
    served.policy(shop.name, actions=[shop.name])
    assert declined(shop, keys[1]) == "NoVerifier"
    served.admin.request("DELETE", served.path("effectpolicies", shop.name))
    assert declined(shop, keys[2]) == "NoPolicy"


def test_a_job_that_a_quota_refuses_is_told_why(shop, served):
    quotas, hard = served.path("resourcequotas", root="/api/v1"), {"count/jobs.batch": "0"}
    served.admin.request("POST", quotas, {"metadata": {"name": "none"}, "spec": {"hard": hard}})
    try:
        eventually(lambda: served.admin.request("GET", f"{quotas}/none")["status"].get("used"))
        key = shop.doubt()
        assert declined(shop, key) == "JobRefused"
        assert "quota" in served.status(key)["lastHandledReconcile"]["message"]
    finally:
        served.admin.request("DELETE", f"{quotas}/none")


def test_absence_is_final_after_the_window(shop, served):
    def has_passed(seconds):
        reported = datetime.fromisoformat(served.status(key)["history"][1]["at"])
        return datetime.now(UTC) > reported + timedelta(seconds=seconds)

    shop.verifier(absenceIsFinalAfter="1s")
    key = shop.doubt(acted=False)
    eventually(lambda: has_passed(1.1))
    assert served.reconcile(key)["reason"] == "FinallyAbsent"
    assert shop.state(key) == ("FAILED", None)


def test_a_deleted_job_is_never_a_verdict(shop, served, provider):
    key = shop.doubt(acted=False)
    provider.rejections[key] = "rej_1"
    with shop.reading(key) as request:
        for reads in (1, 2, 3):
            eventually(lambda: len(shop.reads(key)) == reads)  # noqa: B023
            assert shop.said(key, "Verifier") == []
            served.kubectl("delete", "job", shop.jobs(key)[-1]["metadata"]["name"])
        answer = served.answer(key, request)
    assert (answer["verdict"], "deleted" in answer["message"]) == ("indeterminate", True)
    assert shop.said(key, "Verifier") == ["Unknown"]
    assert shop.state(key) == ("AMBIGUOUS", "OutcomeUnknown")


def test_a_request_made_while_a_job_runs_gets_its_own_job(shop, served, provider):
    key = shop.doubt()
    provider.hidden.add(key)
    with shop.reading(key):
        second = served.ask(key)
        provider.hidden.clear()
        (job,) = shop.jobs(key)
        assert "ttlSecondsAfterFinished" not in job["spec"]
    assert served.answer(key, second)["verdict"] == "confirmed"
    assert shop.said(key, "Verifier") == ["AbsentSoFar", "Present"]
    eventually(lambda: shop.is_retired(key))
    assert [job["spec"]["ttlSecondsAfterFinished"] for job in shop.jobs(key)] == [600, 600]
    eventually(lambda: all(job["status"].get("succeeded") for job in shop.jobs(key)))
    assert shop.event(key, "Indeterminate")["type"] == "Warning"
    assert shop.event(key, "Confirmed")["type"] == "Normal"


def test_a_verdict_that_an_earlier_attempt_acted_is_a_conflict(shop, served):
    key = shop.doubt()
    with shop.reading(key) as request:
        served.resolve(key, "FAILED")
        shop.doubt(key, acted=False)
    served.answer(key, request)
    entry = served.status(key)["history"][-1]
    assert (entry["attempt"], entry["reason"]) == (1, "Present")
    assert shop.state(key) == ("AMBIGUOUS", "Conflict")


def test_a_verdict_that_an_earlier_attempt_failed_settles_nothing(shop, served, provider):
    key = shop.doubt(acted=False)
    provider.rejections[key] = "rej_1"
    with shop.reading(key) as request:
        served.resolve(key, "FAILED")
        shop.doubt(key)
    assert served.answer(key, request)["verdict"] == "indeterminate"
    shop.assert_refused(key)


def test_a_duplicate_of_a_committed_effect_is_a_conflict(shop, served, provider):
    key = shop.committed()
    provider.send(key, amount=5)
    assert served.reconcile(key)["reason"] == "Conflicting"
    assert shop.state(key) == ("COMMITTED", "Conflict")


def test_secrets_reach_only_the_provider_and_users_text_stays_text(shop, served):
    secret = {"metadata": {"name": "pay"}, "stringData": {"token": "s3cr3t-token"}}
    served.admin.request("POST", served.path("secrets", root="/api/v1"), secret)
    source = {"secretKeyRef": {"name": "pay", "key": "token"}}
    shop.verifier(http={"headers": [{"name": "Authorization", "valueFrom": source}]})
    shop.policy(storeResult=False)
    key = shop.doubt("$(TOKEN) $(KUBEFFECT_BINDING)")
    shop.assert_verified_once(key, served.ask(key))
    assert shop.reads(key)[0]["headers"]["Authorization"] == "s3cr3t-token"
    (job,) = shop.jobs(key)
    assert "$(" not in json.dumps(job["spec"]["template"]["spec"])
    log = (served.directory / "operator-0.log").read_text()
    assert "s3cr3t" not in str([job, served.effect(key), shop.event(key, "Confirmed"), log])
    with pytest.raises(kubeffect.AlreadyCommitted):
        shop.call(key)


def test_a_job_that_outlives_its_effect_gives_up_its_place(shop, served):
    key = shop.committed()
    with shop.reading(key):
        served.kubectl("delete", "effect", effect_name(key), "--cascade=orphan", "--wait=false")
        eventually(lambda: shop.is_retired(key))
