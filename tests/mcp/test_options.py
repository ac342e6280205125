"""Arguments as models send them, and what a service needs to adopt the gateway."""

import json
import uuid
from contextlib import closing

import pytest

import kubeffect
from tests.mcp import harness
from tests.mcp.harness import OUTCOME, RawClient, outcome, payment
from tests.mcp.url_server import SCHEMA, url_server
from tests.support.space import Space
from tests.support.waiting import eventually

_TOOL = {"action": "shop.refund", "key": "{payment}"}
TOOLS = [
    _TOOL
    | {
        "name": "refund",
        "ignore": ["options.trace"],
        "permanentErrors": ["Card stolen"],
        "context": {"desk": "refunds"},
    },
    _TOOL | {"name": "adopted", "idempotencyKey": "re-{payment}-{amount:04d}"},
    _TOOL | {"name": "uuid", "idempotencyFormat": "uuid"},
    _TOOL | {"name": "typed"},
    _TOOL | {"name": "observed", "action": "shop.observed"},
]
TEXT = {"type": "object", "properties": {"result": {"type": "string"}}, "required": ["result"]}
RULES = [
    {"when": "has(args.amount) && args.amount > 1000", "decision": "Deny"},
    {"when": "has(args.amount) && args.amount > 100", "decision": "RequireApproval"},
    {"when": "has(args.to) && 'thief' in args.to", "decision": "Deny"},
    {"when": "has(args.cc) && args.cc == 'thief'", "decision": "Deny"},
    {"when": "context.agent != 'support' || has(context.blocked)", "decision": "Deny"},
    {"decision": "Allow"},
]


def listing(schema=SCHEMA):
    tools = [{"name": tool["name"], "inputSchema": schema} for tool in TOOLS]
    return [tool | {"outputSchema": TEXT} if tool["name"] == "typed" else tool for tool in tools]


def error_result(text):
    return {"events": [{"result": {"content": [{"type": "text", "text": text}], "isError": True}}]}


@pytest.fixture(scope="module")
def shop(cluster, tmp_path_factory):
    with closing(Space(cluster, tmp_path_factory.mktemp("shop"))) as space:
        space.policy("refunds", actions=["shop.refund"], rules=RULES, record=["amount", "currency"])
        space.policy("observed", actions=["shop.observed"], rules=RULES, mode="Observe")
        yield space


@pytest.fixture(scope="module")
def server():
    with url_server() as server:
        server.tools = listing()
        yield server


@pytest.fixture(scope="module")
def client(shop, server):
    command = harness.command(shop, [server.url], tools=TOOLS, context={"agent": "support"})
    with harness.running(command, shop.environment()) as process:
        client = RawClient(process)
        client.initialize()
        yield client


@pytest.fixture
def call(client):
    def call(key, tool="refund", meta=None, **arguments):
        params = {"name": tool, "arguments": {"payment": key} | arguments, "_meta": meta or {}}
        return client.call(params)

    return call


@pytest.fixture
def release(client, server):
    """Changes properties of the server's tools, as a new release of it would."""

    def release(**properties):
        server.tools = listing(SCHEMA | {"properties": SCHEMA["properties"] | properties})
        client.ask("tools/list")

    yield release
    release()


def test_text_for_a_number_or_a_list_is_the_same_call_as_the_real_value(call, server, shop):
    key = payment()

    first = call(key, amount="2", to='["a"]', options='{"notify": "true"}')
    again = call(key, amount=2, to=["a"], options={"notify": True})

    assert outcome(first) == outcome(again) == ("done", "Committed")
    assert [sent["arguments"] for sent in server.calls_for(key)] == [
        {"payment": key, "amount": 2, "to": ["a"], "options": {"notify": True}}
    ]
    assert shop.effect(key)["spec"]["attempt"]["arguments"] == {"amount": 2, "currency": "EUR"}


@pytest.mark.parametrize("arguments", [{"amount": "5000"}, {"to": '["thief"]'}])
def test_rules_see_the_real_values(call, server, arguments):
    key = payment()

    assert outcome(call(key, **arguments)) == ("did_not_run", "DeniedByRule")
    assert server.calls_for(key) == []


FORMS = [{}, {"cc": None}, {"currency": "EUR", "options": {}}, {"options": {"notify": False}}]


@pytest.mark.parametrize("first", [FORMS[0], FORMS[-1]])
def test_a_retry_that_spells_out_a_default_or_leaves_it_out_is_a_replay(call, server, first):
    key = payment()

    assert {outcome(call(key, **form)) for form in (first, *FORMS)} == {("done", "Committed")}
    assert outcome(call(key, currency="USD")) == ("needs_review", "Mismatch")
    assert [sent["arguments"] for sent in server.calls_for(key)] == [{"payment": key} | first]


@pytest.mark.parametrize(
    ("first", "retries"),
    [
        ({}, FORMS),
        ({"currency": "EUR"}, [{"currency": "EUR"}]),
        ({"to": []}, [{"to": "[]"}]),
        ({"options": {"trace": "a"}}, [{"options": {"trace": "a"}}]),
    ],
)
def test_a_record_that_names_no_defaults_still_matches(call, server, shop, first, retries):
    key = payment()
    with kubeffect.context(agent="support"):
        shop.ledger().call("shop.refund", lambda **_: 1, key=key, kwargs={"payment": key} | first)

    assert {outcome(call(key, **form)) for form in retries} == {("done", "Committed")}
    assert outcome(call(key, currency="USD")) == ("needs_review", "Mismatch")
    assert server.calls_for(key) == []


def test_a_record_of_text_that_is_now_converted_still_matches(call, server, shop, release):
    release(bcc={"type": ["string", "array"]})
    arguments = {"payment": (key := payment()), "bcc": '["a"]'}
    with kubeffect.context(agent="support"):
        shop.ledger().call("shop.refund", lambda **_: 1, key=key, kwargs=arguments)

    assert outcome(call(key, bcc='["a"]')) == ("done", "Committed")
    assert outcome(call(key, bcc='["b"]')) == ("needs_review", "Mismatch")
    assert server.calls_for(key) == []


def test_a_default_counts_in_the_alternative_that_a_tag_names(call, server, release):
    def way(kind, fast):
        return {"properties": {"kind": {"const": kind}, "fast": {"default": fast}}}

    release(by={"oneOf": [way("card", True), way("bank", False)]})
    key, bank = payment(), {"kind": "bank"}

    assert {outcome(call(key, by=by))[0] for by in (bank, bank | {"fast": False})} == {"done"}
    for other in (bank | {"fast": True}, {"kind": "card"}, {"kind": "card", "fast": False}):
        assert outcome(call(key, by=other)) == ("needs_review", "Mismatch")
    assert len(server.calls_for(key)) == 1


def test_a_new_default_is_a_replay_and_a_changed_one_is_not(call, server, release):
    key = payment()
    call(key)
    options = SCHEMA["properties"]["options"]
    more = {"properties": options["properties"] | {"fast": {"default": True}}}

    release(note={"default": ""}, options=options | more)
    assert outcome(call(key))[0] == outcome(call(key, note=""))[0] == "done"

    release(currency={"default": "USD"})
    assert outcome(call(key, currency="USD")) == ("needs_review", "Mismatch")
    assert outcome(call(key, currency="EUR"))[0] == "done"
    assert len(server.calls_for(key)) == 1


def test_an_ignored_path_may_differ_and_still_reaches_the_server(call, server):
    key = payment()

    said = [outcome(call(key, options={"trace": trace}))[0] for trace in "ab"]

    assert said == ["done", "done"]
    assert outcome(call(key, options={"trace": "c", "notify": True}))[1] == "Mismatch"
    assert [sent["arguments"]["options"] for sent in server.calls_for(key)] == [{"trace": "a"}]


def test_a_denial_holds_for_every_spelling_of_the_call(call, server, shop):
    key = payment()
    assert outcome(call(key, amount=500))[1] == "AwaitingApproval"
    shop.kubeffect("deny", key, "--attempt=1", "--reason=No", role="approver")

    assert outcome(call(key, amount="500", currency="EUR"))[1] == "DeniedByApprover"
    assert server.calls_for(key) == []


def test_the_context_is_the_clients_under_the_configs(call, shop):
    key = payment()

    call(key, meta={"io.kubeffect/context": {"agent": "admin", "ticket": 7}})

    assert shop.ledger().get(key).context == {"agent": "support", "desk": "refunds", "ticket": 7}
    assert outcome(call(key, meta={"io.kubeffect/context": {"ticket": 8}}))[0] == "done"


@pytest.mark.parametrize(
    ("context", "reason"),
    [
        ({"blocked": 1}, "DeniedByRule"),
        ("x", "InvalidContext"),
        ({"a": "x" * 2048}, "InvalidContext"),
    ],
)
def test_a_context_can_stop_a_call(call, server, context, reason):
    key = payment()

    assert outcome(call(key, meta={"io.kubeffect/context": context})) == ("did_not_run", reason)
    assert server.calls_for(key) == []


def test_the_server_gets_the_idempotency_key_in_the_configs_form(call, server, shop):
    def sent(tool):
        call(key := payment(), tool, amount="5")
        given = server.calls_for(key)[0]["_meta"]["io.kubeffect/idempotencyKey"]
        assert shop.ledger().get(key).idempotency_key == given
        return key, given

    key, adopted = sent("adopted")
    _, spelled = sent("uuid")

    assert adopted == f"re-{key}-0005"
    assert (str(uuid.UUID(spelled)), uuid.UUID(spelled).version) == (spelled, 4)


def test_a_permanent_error_is_not_sent_again_and_other_arguments_are(call, client, server):
    key = payment()

    first = call(key, meta={"reply": error_result("Card stolen: 4242")}, amount=1)
    again = call(key, amount=1, currency="EUR")
    status = client.call({"name": "kubeffect_status", "arguments": {"effect": key}})

    assert {*map(outcome, (first, again, status))} == {("did_not_run", "PermanentlyRefused")}
    assert outcome(call(key, amount=2))[0] == "done"
    assert [sent["arguments"]["amount"] for sent in server.calls_for(key)] == [1, 2]


def test_seeded_work_replays_whatever_its_result_is(call, server, shop):
    results = {payment(): result for result in ("re_1", {"id": 1}, [1], 0, False, None)}
    rows = [{"action": "shop.refund", "key": key, "result": r} for key, r in results.items()]
    rows.append({"action": "shop.refund", "key": (bare := payment())})
    (file := shop.directory / "done.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shop.kubeffect("seed", "-f", str(file), role="restorer")
    before = len(server.calls)

    replays = [call(key, amount=9) for key in (*results, bare)]
    typed = [call(key, "typed") for key in (next(iter(results)), bare)]

    assert {outcome(result) for result in (*replays, *typed)} == {("done", "Committed")}
    texts = [[block["text"] for block in result["content"][:-1]] for result in replays]
    assert texts == [["re_1"], ['{"id": 1}'], ["[1]"], ["0"], ["false"], [], []]
    assert not any(result["isError"] for result in replays)
    assert [(r.get("structuredContent"), r["isError"]) for r in typed] == [
        ({"result": "re_1"}, False),
        (None, True),
    ]
    assert len(server.calls) == before


def test_observing_sends_every_repeat_and_says_that_none_was_protected(call, client, server, shop):
    key = payment()

    results = [call(key, "observed", amount=amount) for amount in (5, 5, 6)]
    failed = call(key, "observed", {"reply": error_result("Oops")}, amount=5)
    status = client.call({"name": "kubeffect_status", "arguments": {"effect": key}})

    assert [outcome(r)[0] for r in (*results, failed)] == [*["done"] * 3, "not_sure_if_saved"]
    assert len({result["content"][0]["text"] for result in results}) == 3
    for said in (result["_meta"][OUTCOME] for result in (*results, failed, status)):
        assert (said["protected"], said.get("replayed", False)) == (False, False)
        assert "not protected" in said["message"]
    assert len(server.calls_for(key)) == 4
    assert shop.status(key)["observed"]["wouldReplay"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"amount": 5000}, "DeniedByRule"),
        ({"amount": 500}, "AwaitingApproval"),
        ({"amount": "five"}, None),
        ({"amount": 5, "Amount": 6}, None),
    ],
)
def test_observing_sends_what_enforcing_would_stop(call, server, shop, arguments, cause):
    key = payment()

    result = call(key, "observed", **arguments)

    assert (outcome(result)[0], result["_meta"][OUTCOME]["protected"]) == ("done", False)
    assert [sent["arguments"] for sent in server.calls_for(key)] == [{"payment": key} | arguments]
    effect = shop.effect(key)
    assert (effect and effect["spec"]["attempt"]["wouldRefuse"]) == cause
    assert not effect or effect["status"]["state"] == "COMMITTED"


@pytest.mark.slow
def test_what_was_observed_in_an_outage_can_be_seeded_and_then_replays(space, server, proxy):
    def call(key):
        return client.call({"name": "observed", "arguments": {"payment": key}, "_meta": {}})

    space.policy(mode="Observe")
    through_proxy = {"KUBECONFIG": str(proxy.kubeconfig(space.kubeconfig("executor")))}
    command = harness.command(space, [server.url], tools=TOOLS)
    with harness.running(command, space.environment() | through_proxy) as gateway:
        client, key = RawClient(gateway), payment()
        client.initialize()
        call(payment())
        proxy.before = lambda request: 503

        first = call(key)

        assert (outcome(first)[0], first["_meta"][OUTCOME]["protected"]) == ("done", False)
        row = next(line for line in gateway.stderr if line.startswith("{"))
        (file := space.directory / "unrecorded.jsonl").write_text(row)
        space.kubeffect("seed", "-f", str(file), role="restorer")
        space.policy(mode="Enforce")
        proxy.before = lambda request: None
        eventually(lambda: "protected" not in call(payment())["_meta"][OUTCOME])
        again = call(key)

    assert (again["_meta"][OUTCOME]["replayed"], again["content"][0]) == (True, first["content"][0])
    assert len(server.calls_for(key)) == 1
