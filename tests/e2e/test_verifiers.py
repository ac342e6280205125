"""Verifier pods under a real kubelet and scheduler."""

from datetime import datetime

import pytest

from kubeffect.api.verifier import SecretKeyRef
from tests.e2e.shop import Shop, key
from tests.support.waiting import eventually

_TOKEN = "s3cret-read-token"
_TIMEOUT = 15


def authorization(secret):
    source = {"secretKeyRef": {"name": secret, "key": "TOKEN"}}
    return {"headers": [{"name": "Authorization", "prefix": "Bearer ", "valueFrom": source}]}


@pytest.fixture
def own_shop(site, shop):
    """In a namespace that the test may spoil."""
    own = Shop(site, shop.provider)
    own.verifier(timeout=f"{_TIMEOUT}s")
    return own


def assert_indeterminate(shop, payment, request, *causes):
    answer = shop.site.answer(key(payment), request)
    assert answer["verdict"] == "indeterminate"
    for cause in causes:
        assert cause in answer["message"]
    assert shop.status(payment)["state"] == "AMBIGUOUS"
    shop.assert_refused(payment)


def assert_gives_up(shop, *causes):
    payment = shop.doubt()
    request = shop.site.ask(key(payment))
    name = eventually(lambda: shop.status(payment).get("check"))["job"]
    (job,) = [job for job in shop.site.jobs() if job["metadata"]["name"] == name]

    assert_indeterminate(shop, payment, request, *causes)

    # By the cluster's own clock, before Kubernetes would have ended the Job with no reason given.
    began = datetime.fromisoformat(job["metadata"]["creationTimestamp"])
    ended = datetime.fromisoformat(shop.status(payment)["history"][-1]["at"])
    assert (ended - began).total_seconds() < job["spec"]["activeDeadlineSeconds"]
    eventually(lambda: not shop.site.pods(name, "Pending"))
    assert not shop.provider.reads(payment)


def test_a_verifier_gets_its_token_from_a_secret_and_users_text_stays_text(shop):
    shop.site.create("Secret", "pay", stringData={"TOKEN": _TOKEN})
    shop.verifier(http=authorization("pay"))
    # The second is the variable that does hold the token, which the kubelet would expand.
    payment = shop.doubt(f"$(TOKEN) $({SecretKeyRef(name='pay', key='TOKEN').variable})")

    assert shop.site.reconcile(key(payment))["verdict"] == "confirmed"

    (read,) = shop.provider.reads(payment)
    assert read["headers"]["Authorization"] == f"Bearer {_TOKEN}"
    assert _TOKEN not in shop.site.kubectl("get", "effects,jobs,pods,events", "-ojson").stdout


def test_a_key_that_names_a_variable_reaches_the_verifier_as_that_text(shop):
    shop.site.create("Secret", "other", stringData={"TOKEN": _TOKEN})
    by_key = {"url": f"{shop.provider.url}/refunds?payment={{key}}"}
    shop.verifier(http=authorization("other") | by_key)
    payment = shop.doubt(f"$(TOKEN) $({SecretKeyRef(name='other', key='TOKEN').variable})")
    stored = shop.site.kubectl("get", "effects", "-ojsonpath={.items[*].spec.key}").stdout

    shop.site.reconcile(key(payment))

    assert key(payment) in stored
    assert len(shop.provider.reads(key(payment))) == 1


def test_deleting_a_running_verifier_job_is_never_a_verdict_and_its_check_runs_again(shop):
    payment = shop.doubt()
    request = shop.begin_check(payment)

    shop.site.kubectl("delete", "job", *shop.verifier_jobs(payment))

    eventually(lambda: len(shop.provider.reads(payment)) == 2)
    shop.assert_refused(payment)
    shop.provider.control(release="reads")
    assert shop.site.answer(key(payment), request)["verdict"] == "confirmed"
    history = shop.status(payment)["history"]
    assert [entry["reason"] for entry in history if entry["source"] == "Verifier"] == ["Present"]


def test_a_verifier_without_its_secret_says_so(shop):
    shop.verifier(http=authorization("not-there"))
    payment = shop.doubt()

    assert_indeterminate(shop, payment, shop.site.ask(key(payment)), "Secret", "not-there")
    assert not shop.provider.reads(payment)


def test_a_verifier_that_cannot_be_scheduled_says_so(own_shop):
    limit = {"type": "Container", "defaultRequest": {"ephemeral-storage": "1Pi"}}
    own_shop.site.create("LimitRange", "huge", spec={"limits": [limit]})

    assert_gives_up(own_shop, "could not be scheduled", "ephemeral-storage")


def test_a_verifier_that_hits_a_quota_says_so(own_shop):
    site = own_shop.site
    site.create("ResourceQuota", "full", spec={"hard": {"pods": "1"}})
    eventually(lambda: site.kubectl("get", "quota/full", "-ojsonpath={.status.used.pods}").stdout)

    assert_gives_up(own_shop, "could not be created", "exceeded quota")


def test_a_verifier_that_cannot_pull_its_image_says_so(own_shop, release):
    # The provider is no registry.
    with release.flag(f"--verifier-image={own_shop.provider.address}/absent:1"):
        assert_gives_up(own_shop, "could not start", "absent:1")
