"""The cap on a Job's requests, and a provider's own word on when to come back."""

import math

import pytest

from kubeffect.concurrency import ticks
from kubeffect_verifiers import throttle
from kubeffect_verifiers.retry_after import pause_asked_by
from tests.support.s3 import READER, SECRET_KEY
from tests.verifiers.harness import (
    Reply,
    bindings_for,
    found,
    json_reply,
    number,
    observed,
    page,
    run_job_here,
    spec_for,
)
from tests.verifiers.kinds import kubernetes_spec, postgres_spec, s3_spec

NOON = "Thu, 01 Jan 2026 12:00:00 GMT"
LATER = "Thu, 01 Jan 2026 12:01:30 GMT"


@pytest.fixture
def brisk(monkeypatch):
    """The same pauses, fifty times shorter."""
    monkeypatch.setattr(throttle, "_FIRST_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(throttle, "MAX_WAIT_SECONDS", 0.2)


def refusal(after=None, status=429):
    return json_reply({"data": []}, status, **{"Retry-After": after} if after else {})


def two_pages(request):
    return page(next=None if "?" in request.target else "?more")


def assert_paced(began, times, rate):
    """Delays can only make a request later, so this holds on any machine."""
    assert all(at - began >= before / rate for before, at in enumerate(sorted(times)))


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"retry-after": "7"}, 7),
        (503, {"retry-after": "1.5"}, 1.5),
        (429, {"retry-after": "3, 9"}, 9),
        (429, {"retry-after": LATER, "date": NOON}, 90),
        (503, {"retry-after": "Thursday, 01-Jan-26 12:01:30 GMT", "date": NOON}, 90),
        (503, {"retry-after": "Thu Jan  1 12:01:30 2026", "date": NOON}, 90),
        (429, {"retry-after": NOON, "date": LATER}, 0),
        (429, {"retry-after": "Thu, 01 Jan 1970 12:00:00 GMT"}, 0),
        *((429, {"retry-after": bad}, 0) for bad in ("", "-5", "nan", "soon", "1 Jan 99999 1:1")),
        *((status, {"retry-after": "7"}, 7) for status in (403, 502, 529)),
        (403, {}, None),
        (404, {"retry-after": "7"}, None),
        (503, {}, None),
        (200, {"retry-after": "7"}, None),
    ],
)
def test_a_reply_says_how_long_to_pause(status, headers, seconds):
    assert pause_asked_by(status, headers) == seconds


def test_the_rate_caps_every_page_from_the_first_request_on(serve):
    provider, began = serve(two_pages), ticks()
    spec = spec_for(provider, next="body.next") | {"maxRequestsPerSecond": 20}

    assert observed(run_job_here(spec, bindings_for(6))) == dict.fromkeys(range(6), "absent")
    assert len(provider.requests) == 12
    assert_paced(began, [request.at for request in provider.requests], 20)


def test_the_rate_caps_each_run_of_a_query(postgres, set_secrets):
    set_secrets(dsn=postgres.dsn("reader"))
    spec, began = postgres_spec("SELECT 1 WHERE false") | {"maxRequestsPerSecond": 20}, ticks()

    assert observed(run_job_here(spec, bindings_for(5))) == dict.fromkeys(range(5), "absent")
    assert ticks() - began >= 9 / 20  # A query that finds nothing is run again.


@pytest.mark.slow
def test_at_a_low_rate_the_first_checks_finish_and_the_rest_are_not_spent(serve):
    spec = spec_for(serve(two_pages), next="body.next", timeout="4s")

    answers = observed(run_job_here(spec | {"maxRequestsPerSecond": 2.5}, bindings_for(20)))

    assert set(answers.values()) == {"absent"}
    assert len(answers) <= 2


@pytest.mark.parametrize("rate", [0.001, 5e-324])
def test_a_check_that_the_rate_can_never_allow_says_so(serve, rate):
    provider = serve(two_pages)
    spec = spec_for(provider, next="body.next") | {"maxRequestsPerSecond": rate}

    (answer,) = run_job_here(spec, bindings_for(20)).answers.values()

    assert "more requests than maxRequestsPerSecond allows in 90s" in answer.evidence
    assert len(provider.requests) == 1


@pytest.mark.parametrize("status", [429, 503])
def test_a_short_pause_is_waited_out_and_costs_no_check(serve, brisk, one_at_a_time, status):
    provider = serve(refusal("0.15", status), found)

    verdicts = run_job_here(spec_for(provider), bindings_for(2))

    assert (observed(verdicts), verdicts.retry_after) == ({0: "present", 1: "present"}, 0)
    refused, following, _ = provider.requests
    assert following.at - refused.at >= 0.15


def test_a_pause_holds_a_request_of_another_check_that_was_already_connecting(brisk):
    shared = throttle.Throttle(10_000, math.inf)
    shared.admit(1)
    began = ticks()

    shared.refused(0.1)
    shared.space()

    assert ticks() - began >= 0.1


@pytest.mark.parametrize(
    ("after", "timeout", "seconds"), [("60", "1h", 60), ("9", "10s", 9), ("9" * 400, "2m", 3600)]
)
def test_a_long_pause_ends_the_job_and_spends_no_check(
    serve, one_at_a_time, after, timeout, seconds
):
    provider = serve(page(), refusal(after))

    verdicts = run_job_here(spec_for(provider, timeout=timeout), bindings_for(20))

    assert observed(verdicts) == {0: "absent"}
    assert seconds - 5 < verdicts.retry_after <= seconds
    assert len(provider.requests) == 2


def test_a_key_that_always_draws_a_long_pause_cannot_end_every_job(serve, one_at_a_time):
    provider = serve(lambda request: found(request) if number(request) != 1 else refusal("60"))
    waiting, answers = bindings_for(12), {}

    for _ in range(3):
        verdicts = run_job_here(spec_for(provider), waiting)
        answers |= {answer.attempt_id: answer.observed for answer in verdicts.answers.values()}
        waiting = [binding for binding in waiting if binding.attempt_id not in answers]

    assert answers == {f"attempt-{n}": "unknown" if n == 1 else "present" for n in range(12)}


@pytest.mark.parametrize("after", [None, "0"])
def test_a_key_that_is_always_refused_is_unknown_and_starves_no_other(
    serve, brisk, one_at_a_time, after
):
    provider = serve(lambda request: found(request) if number(request) else refusal(after))

    verdicts = run_job_here(spec_for(provider), bindings_for(20))

    assert observed(verdicts) == {n: "present" if n else "unknown" for n in range(20)}
    assert verdicts.answers[0].evidence == "the server answered with status 429"
    assert provider.targets.count("/0") == 4


def test_a_provider_that_refuses_everything_is_soon_left_alone(serve, brisk, one_at_a_time):
    provider = serve(lambda _: refusal())

    verdicts = run_job_here(spec_for(provider), bindings_for(100))

    assert list(observed(verdicts).values()) == ["unknown"]
    assert len(provider.requests) == 6


def test_an_object_store_is_obeyed_too(serve, set_secrets):
    set_secrets(id=READER, secret=SECRET_KEY)
    empty = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
    provider = serve(refusal("0.1", 503), Reply(empty))

    verdicts = run_job_here(s3_spec(provider.url, "reports", prefix="a/"), bindings_for(1))

    assert observed(verdicts) == {0: "absent"}
    assert all("Signature=" in request.headers["Authorization"] for request in provider.requests)


def test_an_api_server_is_obeyed_too(serve, tmp_path, monkeypatch):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": serve(refusal("600")).url}}],
    }
    (tmp_path / "config").write_bytes(json_reply(config).content)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    assert run_job_here(kubernetes_spec(name="a"), bindings_for(1)).retry_after > 500
