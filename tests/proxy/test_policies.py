"""What policies, people, verifiers and evidence do to requests, on both stores."""

import json

import pytest

from tests.proxy.refunds import ALICE, BOB, command, in_flight, refund, route, running, state
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("cluster", pytest.param("postgres", marks=pytest.mark.slow))
always_on_both = pytest.mark.stores("cluster", "postgres")

RECORD = ["query.order", "body.amount"]
POLICIES = {
    "refund": {"record": RECORD},
    "ruled": {
        "record": RECORD,
        "rules": [
            {"when": "has(context.agent) && context.agent == 'intern'", "decision": "Deny"},
            {"when": "args.body.amount > 100", "decision": "RequireApproval"},
            {"decision": "Allow"},
        ],
    },
    "paused": {"paused": True},
    "short": {"lease": "2s", "maxDuration": "2s"},
    "once": {"maxAttempts": 1},
    "private": {"storeResult": False},
    "mail": {"onDoubt": "Silent"},
    "checked": {"record": RECORD, "verification": {"verifier": "refunds"}},
    "confirmed": {
        "record": RECORD,
        "verification": {"verifier": "refunds", "when": "Always", "schedule": ["1h"]},
    },
}


@pytest.fixture(scope="module")
def front(served, upstream):
    url = f"{upstream.url}/lookup?order={{query.order}}"
    source = {"url": url, "match": "record.amount == args.body.amount", "finalityRef": None}
    served.verifier(upstream, http=source, absenceIsFinalAfter="1s")
    for action, spec in POLICIES.items():
        served.policy(action, actions=[action], **spec)
    with running(served, upstream, [route(action) for action in POLICIES]) as front:
        yield front


def sends(upstream, order):
    return [each for each in upstream.about(order) if each.method == "POST"]


def keys_sent(upstream, order):
    return [each.headers["Idempotency-Key"] for each in sends(upstream, order)]


def resolve(space, order, *word):
    command(space, "resolver", "resolve", order, *word, "--reason=seen", "--yes")


def push(space, **row):
    command(space, "settler", "evidence", "-f", "-", "--source=webhook", stdin=json.dumps(row))


def ready(space, order):
    lines = command(space, "executor", "list", "--ready", "-o", "jsonl").splitlines()
    return next((work for work in map(json.loads, lines) if work["key"] == order), None)


def test_rules_see_the_body_and_the_context(front, served, upstream, order):
    denied = refund(front, order, "ruled", {"Kubeffect-Context": '{"agent": "intern"}'}, amount=5)
    assert (denied.status, denied.outcome) == (403, "did_not_run")
    assert (denied.json["reason"], served.effect(order)) == ("DeniedByRule", None)
    assert b"intern" not in denied.body

    assert refund(front, order, "ruled", amount=5, note="not recorded").status == 201
    recorded = served.effect(order)["spec"]["attempt"]["arguments"]
    assert recorded == {"query": {"order": order}, "body": {"amount": 5}}
    assert len(sends(upstream, order)) == 1


@always_on_both
def test_an_approved_request_is_ready_and_runs_once(front, served, upstream, order):
    def ask(number, who=ALICE):
        fields = {"Idempotency-Key": f"{order}-{number}", "Kubeffect-Context": '{"cart": 7}'}
        return refund(front, order, "ruled", who | fields, amount=500)

    held = [ask(1), ask(2)]
    assert {(each.status, each.outcome) for each in held} == {(423, "needs_review")}
    assert (sends(upstream, order), ready(served, order)) == ([], None)

    command(served, "approver", "approve", order, "--attempt=1")
    work = eventually(lambda: ready(served, order))
    assert (work["reason"], work["context"]) == ("Approved", {"cart": 7})
    assert ask(3, BOB).problem == "other-caller"

    first, again = ask(4), ask(5)
    assert (first.status, again.body) == (201, first.body)
    assert keys_sent(upstream, order) == [f"{order}-1"]


def test_a_denied_request_never_runs(front, served, upstream, order):
    refund(front, order, "ruled", amount=500)
    command(served, "approver", "deny", order, "--attempt=1", "--reason=no")
    eventually(lambda: state(served, order) == "FAILED")

    answers = [refund(front, order, "ruled", who, amount=500) for who in (ALICE, BOB)]

    assert {(each.problem, each.outcome) for each in answers} == {("denied", "needs_review")}
    assert not sends(upstream, order)


def test_a_pause_uses_no_key(front, served, upstream, order):
    answer = refund(front, order, "paused")
    assert (answer.status, answer.problem, answer.outcome) == (503, "paused", "did_not_run")
    assert (answer.headers["Retry-After"], sends(upstream, order)) == ("1", [])

    served.policy("paused", actions=["paused"])
    assert refund(front, order, "paused").status == 201


def test_no_attempt_follows_the_last(front, upstream, order):
    upstream.scripts[order] = lambda it: it.reply(402)

    first, again = refund(front, order, "once"), refund(front, order, "once")

    assert (first.status, again.status, again.json["reason"]) == (402, 403, "AttemptsExhausted")
    assert len(sends(upstream, order)) == 1


def test_what_was_refused_for_good_is_not_sent_again(front, served, upstream, order):
    upstream.scripts[order] = lambda it: None
    refund(front, order, amount=1)
    del upstream.scripts[order]
    resolve(served, order, "--failed", "--permanent")

    again, other = refund(front, order, amount=1), refund(front, order, amount=2)

    assert (again.status, again.json["reason"], other.status) == (403, "PermanentlyRefused", 201)
    assert [json.loads(each.body)["amount"] for each in sends(upstream, order)] == [1, 2]


def test_a_policy_can_keep_replies_out_of_the_record(front, served, upstream, order):
    first, again = refund(front, order, "private"), refund(front, order, "private")

    assert (first.status, again.status, again.outcome) == (201, 208, "done")
    assert first.json["id"] not in json.dumps(served.effect(order))
    assert len(sends(upstream, order)) == 1


def test_a_silent_doubt_is_given_up_and_ready_until_acknowledged(front, served, upstream, order):
    upstream.scripts[order] = lambda it: None
    refund(front, order, "mail", {"Kubeffect-Context": '{"cart": 7}'})

    again, work = refund(front, order, "mail"), ready(served, order)

    assert (again.status, again.json["reason"]) == (424, "GivenUp")
    assert again.json["error"]["reason"] == "GivenUp"
    assert (work["reason"], work["context"]) == ("GivenUp", {"cart": 7})
    command(served, "executor", "acknowledge", work["receipt"])
    assert (ready(served, order), len(sends(upstream, order))) == (None, 1)


def test_a_seeded_key_is_not_sent_and_its_result_is_nobodys(front, served, upstream, order):
    row = {"action": "refund", "key": order, "result": {"id": "re_seeded"}}
    command(served, "restorer", "seed", "-f", "-", stdin=json.dumps(row))

    answer = refund(front, order, amount=9)

    assert (answer.status, answer.outcome, sends(upstream, order)) == (208, "done", [])
    assert b"re_seeded" not in answer.body


def looks_up(upstream, order, found, otherwise=lambda it: None):
    listing = json.dumps({"data": found}).encode()
    upstream.scripts[order] = lambda it: (
        it.reply(200, listing) if it.command == "GET" else otherwise(it)
    )


def test_a_verifier_that_finds_it_gives_repeats_its_record(front, served, upstream, order):
    looks_up(upstream, order, [record := {"id": "re_found", "amount": 5}])
    assert refund(front, order, "checked", amount=5).status == 502

    served.reconcile(order)

    again = refund(front, order, "checked", amount=5)
    assert (again.status, again.json, again.outcome) == (200, record, "done")
    assert (ready(served, order)["reason"], len(sends(upstream, order))) == ("Committed", 1)


def test_a_verifier_that_finds_nothing_frees_the_key(front, served, upstream, order):
    looks_up(upstream, order, [])
    refund(front, order, "checked", {"Idempotency-Key": f"{order}-1"}, amount=5)

    eventually(lambda: served.reconcile(order) and state(served, order) == "FAILED")

    del upstream.scripts[order]
    again = refund(front, order, "checked", {"Idempotency-Key": f"{order}-2"}, amount=5)
    assert (again.status, keys_sent(upstream, order)) == (201, 2 * [f"{order}-1"])


def test_a_success_that_must_be_confirmed_is_not_done_until_then(front, served, upstream, order):
    looks_up(upstream, order, [{"amount": 5}], lambda it: it.reply(body=bytes(20_000)))

    before = [refund(front, order, "confirmed", amount=5) for _ in range(2)]
    served.reconcile(order)

    assert [each.status for each in before] == [201, 208]
    assert {each.outcome for each in before} | {before[1].json["outcome"]} == {"not_sure_if_saved"}
    assert refund(front, order, "confirmed", amount=5).outcome == "done"
    assert len(sends(upstream, order)) == 1


@pytest.mark.slow
def test_an_overtaken_request_is_not_done_by_another_that_took_its_key(
    front, served, upstream, order
):
    with in_flight(front, upstream, order, "short", then=lambda it: it.reply(402)) as overtaken:
        eventually(lambda: refund(front, order, "short").status == 424)
        resolve(served, order, "--failed")
        del upstream.scripts[order]
        other = refund(front, order, "short", amount=2)

    assert (other.status, state(served, order)) == (201, "COMMITTED")
    assert (overtaken.result().status, overtaken.result().outcome) == (402, "not_sure_if_saved")


WITH_A_WEBHOOK = {
    "no reply": (lambda it: None, 200, "done", "COMMITTED"),
    "an error": (lambda it: it.reply(500), 500, "done", "COMMITTED"),
    "a rejection": (lambda it: it.reply(402), 402, "not_sure_if_saved", "AMBIGUOUS"),
}


@pytest.mark.parametrize(
    ("ending", "status", "outcome", "after"), WITH_A_WEBHOOK.values(), ids=WITH_A_WEBHOOK
)
def test_evidence_that_comes_while_it_runs_is_kept(
    front, served, upstream, order, ending, status, outcome, after
):
    with in_flight(front, upstream, order, then=ending) as sent:
        (key,) = keys_sent(upstream, order)
        push(served, idempotency_key=key, observed="present", result={"id": "re_pushed"})

    assert (sent.result().status, sent.result().outcome) == (status, outcome)
    assert state(served, order) == after
    again = refund(front, order)
    assert (again.problem or again.json) in ("outcome-unknown", {"id": "re_pushed"})
    assert (again.outcome, len(sends(upstream, order))) == (outcome, 1)


@always_on_both
@pytest.mark.parametrize("is_given", [True, False], ids=["the caller's", "ours"])
def test_the_first_idempotency_key_lasts_and_evidence_finds_each(
    front, served, upstream, order, is_given
):
    def attempt(amount):
        number = len(sends(upstream, order)) + 1
        fields = {"Idempotency-Key": f"{order}-{number}"} if is_given or number > 1 else {}
        assert refund(front, order, headers=fields, amount=amount).status == 402
        key = keys_sent(upstream, order)[-1]
        assert key == served.effect(order)["spec"]["attempt"]["idempotencyKey"]
        return key

    upstream.scripts[order] = lambda it: it.reply(402)
    first = attempt(1)
    assert (first == f"{order}-1") == is_given
    assert attempt(1) == first
    second, third = attempt(2), attempt(3)
    assert attempt(1) == first
    resolve(served, order, "--failed", "--new-idempotency-key")
    renewed = attempt(1)

    assert {key[:-13] for key in (second, third, renewed)} == {first}
    used = {first, second, third, renewed}
    assert len(used) == 4
    ledger = served.ledger("settler")
    for key in used:
        found = ledger.record_evidence(idempotency_key=key, observed="unknown", source="webhook")
        assert found.key == order
