"""Each way that a request can end, and what its repeat gets, on both stores."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kubeffect.core.effects.keys import effect_name
from tests.support.http_proxy import HttpProxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("cluster", "postgres")

REFUNDS = {
    "match": "POST /v1/refunds",
    "action": "payments.refund",
    "key": "refund:{body.order}",
    "rejected": [400, 402],
}


@pytest.fixture(scope="module")
def front(served, upstream):
    served.policy(actions=["payments.*"])
    routes = [
        REFUNDS,
        REFUNDS | {"match": "POST /v1/slow", "timeout": "1s"},
        REFUNDS | {"match": "POST /v1/mail", "action": "mail.send"},
        {"match": "GET /*", "passThrough": True},
    ]
    config = {"upstream": upstream.url, "callers": ["Authorization"], "routes": routes}
    with closing(HttpProxy(served, config)) as front:
        yield front


def refund(front, order, path="/v1/refunds", who="alice", **fields):
    credential = {"Authorization": f"Bearer {who}-credential"}
    return front.request("POST", path, {"order": order, **fields}, credential)


def state(space, order):
    effect = space.effect(f"refund:{order}")
    return effect and effect["status"]["state"]


def resolve(space, order, *word):
    space.kubeffect("resolve", f"refund:{order}", *word, "--reason", "seen", role="resolver")


def test_a_success_is_sent_once_and_replayed(front, served, upstream, order):
    first, again = refund(front, order), refund(front, order)

    assert (first.status, first.outcome, state(served, order)) == (201, "done", "COMMITTED")
    assert first.headers["Kubeffect-Effect"] == effect_name(f"refund:{order}")
    assert "Idempotent-Replayed" not in first.headers
    assert (again.status, again.body, again.outcome) == (201, first.body, "done")
    assert again.headers["Idempotent-Replayed"] == "true"
    assert again.headers["Content-Type"] == "application/json"
    assert len(upstream.about(order)) == 1


def test_a_rejected_request_may_be_sent_again(front, served, upstream, order):
    upstream.scripts[order] = lambda it: it.reply(402, b'{"error": "declined"}')
    first = refund(front, order)
    assert (first.status, first.json, first.outcome) == (402, {"error": "declined"}, "did_not_run")
    assert state(served, order) == "FAILED"

    del upstream.scripts[order]
    assert refund(front, order).status == 201
    assert len(upstream.about(order)) == 2


def test_a_request_that_reaches_nobody_has_failed(served, front, order):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        config = {"upstream": url, "callers": "one", "routes": [REFUNDS]}
        with closing(HttpProxy(served, config)) as other:
            answer = refund(other, order)

    assert (answer.status, answer.problem, answer.outcome) == (502, "not-sent", "did_not_run")
    assert state(served, order) == "FAILED"
    assert f"no connection to {url.removeprefix('http://')}" in other.log


UNCLEAR = {
    "a server's error": (lambda it: it.reply(500), 500, None),
    "a status that is not listed": (lambda it: it.reply(404), 404, None),
    "a redirect": (lambda it: it.reply(307, headers={"Location": "/v1/refunds"}), 307, None),
    "no reply": (lambda it: None, 502, "no-reply"),
    "half a success": (lambda it: it.reply(200, headers={"Content-Length": 99}), 502, "no-reply"),
    "half a rejection": (lambda it: it.reply(402, headers={"Content-Length": 99}), 502, "no-reply"),
    "what is not HTTP": (lambda it: it.wfile.write(b"220 ready\r\n\r\n"), 502, "no-reply"),
}


@pytest.mark.parametrize(("script", "status", "problem"), UNCLEAR.values(), ids=UNCLEAR)
def test_any_other_end_is_a_doubt(front, served, upstream, order, script, status, problem):
    upstream.scripts[order] = script
    first, again = refund(front, order), refund(front, order)

    assert (first.status, first.problem, first.outcome) == (status, problem, "not_sure_if_saved")
    assert (again.status, again.problem) == (424, "outcome-unknown")
    assert again.outcome == "not_sure_if_saved"
    assert state(served, order) == "AMBIGUOUS"
    assert len(upstream.about(order)) == 1


def test_a_time_out_is_a_doubt(front, served, upstream, order):
    upstream.scripts[order] = lambda it: it.rfile.read()
    answer = refund(front, order, "/v1/slow")

    assert (answer.status, answer.problem) == (504, "timed-out")
    assert (answer.outcome, state(served, order)) == ("not_sure_if_saved", "AMBIGUOUS")


def test_a_persons_result_is_replayed_as_json(front, served, upstream, order):
    upstream.scripts[order] = lambda it: None
    refund(front, order)

    resolve(served, order, "--committed")
    bare = refund(front, order)
    resolve(served, order, "--committed", "--result", '{"id": "re_7"}')
    given = refund(front, order)

    assert (bare.status, bare.problem, bare.outcome) == (208, "already-done", "done")
    assert (given.status, given.json, given.outcome) == (200, {"id": "re_7"}, "done")
    assert refund(front, order, who="bob").status == 403
    assert len(upstream.about(order)) == 1


def test_of_many_at_once_one_is_sent(front, upstream, order):
    release = threading.Event()
    upstream.scripts[order] = lambda it: (release.wait(), it.reply())
    with ThreadPoolExecutor(8) as pool:
        sent = [pool.submit(refund, front, order) for _ in range(8)]
        try:
            eventually(lambda: sum(each.done() for each in sent) == 7)
        finally:
            release.set()

    answers = sorted((each.result().status, each.result().outcome) for each in sent)
    assert answers == [(201, "done")] + 7 * [(409, "not_sure_if_saved")]
    assert len(upstream.about(order)) == 1


def test_a_key_is_for_one_request_and_one_caller(front, served, upstream, order):
    first = refund(front, order, amount=1)
    other, anothers = refund(front, order, amount=2), refund(front, order, who="bob", amount=1)

    assert (other.status, other.problem, other.outcome) == (422, "mismatch", "needs_review")
    assert (anothers.status, anothers.problem) == (403, "other-caller")
    assert first.json["id"].encode() not in other.body + anothers.body
    assert len(upstream.about(order)) == 1
    assert "alice" not in json.dumps(served.effect(f"refund:{order}")) + front.log


def test_what_has_no_key_no_policy_or_no_route_is_not_sent(front, upstream, order):
    keyless = front.request("POST", "/v1/refunds", {"id": order})
    denied, unlisted = refund(front, order, "/v1/mail"), refund(front, order, "/v1/payouts")

    assert (keyless.status, keyless.problem, keyless.outcome) == (400, "no-key", "did_not_run")
    assert "Kubeffect-Effect" not in keyless.headers
    assert (denied.status, denied.problem, denied.json["reason"]) == (403, "denied", "NoPolicy")
    assert (unlisted.status, unlisted.problem) == (403, "no-route")
    assert "Refused POST /v1/refunds as no-key: Its key needs body.order" in front.log
    assert not upstream.about(order)


def test_a_read_passes_through_each_time(front, upstream, order):
    answers = [front.request("GET", f"/v1/refunds?order={order}") for _ in range(2)]

    assert [(each.status, each.outcome) for each in answers] == 2 * [(201, None)]
    assert [each.target for each in upstream.about(order)] == 2 * [f"/v1/refunds?order={order}"]
