"""The official client, the gateway and an unmodified server, over stdio."""

import os
import uuid
from contextlib import suppress

import pytest
from mcp import MCPError

from kubeffect import ApprovalRequired, PolicyDenied
from kubeffect.core.effects.keys import effect_name
from tests.mcp import harness
from tests.mcp.harness import OUTCOME, outcome, payment
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def agent(served, shared_provider):
    served.verifier(shared_provider)
    terms = {"record": ["payment", "amount"], "verification": {"verifier": "refunds"}}
    rules = [
        {"when": "args.amount > 1000", "decision": "Deny"},
        {"when": "args.amount > 100", "decision": "RequireApproval"},
        {"decision": "Allow"},
    ]
    served.policy("refunds", **terms, actions=["shop.refund"], rules=rules)
    served.policy(record=["payment"])
    served.policy("silent", actions=["shop.silent"], onDoubt="Silent")
    far = [{"when": "args.slot.at > '2099'", "decision": "RequireApproval"}, {"decision": "Allow"}]
    dated = {"actions": ["shop.dated"], "key": "refund:{order}", "record": ["order", "slot"]}
    served.policy("dated", **dated, rules=far)
    always = {"verifier": "refunds", "when": "Always", "schedule": ["1s"]}
    served.policy("checked", **terms | {"actions": ["shop.checked"], "verification": always})
    access = {"environment": ["PROVIDER"]}
    command = harness.command(served, harness.SHOP, server=access, waitForVerifier="2m")
    environment = served.environment() | {"PROVIDER": shared_provider.url, "GATEWAY_SECRET": "hush"}
    with harness.agent_of(harness.over_stdio(command, environment)) as agent:
        yield agent


def test_a_call_that_times_out_is_a_doubt_and_its_retry_is_not_forwarded(
    agent, served, shared_provider, withheld_replies
):
    key = payment()

    first = agent.refund(key, "hasty_refund")
    eventually(lambda: shared_provider.count(key))
    retry = agent.refund(key, "hasty_refund")

    for result in (first, retry):
        assert outcome(result) == ("not_sure_if_saved", "OutcomeUnknown")
        assert result.meta[OUTCOME]["effect"] == effect_name(key)
        assert result.is_error
    assert served.status(key)["state"] == "AMBIGUOUS"
    assert shared_provider.count(key) == 1


def test_a_call_that_the_client_gives_up_is_a_doubt(
    agent, served, shared_provider, withheld_replies
):
    key = payment()
    call = agent.start("refund", {"payment": key, "amount": 5})
    eventually(lambda: shared_provider.count(key))
    assert outcome(agent.refund(key)) == ("not_sure_if_saved", "LeaseLive")

    call.cancel()

    eventually(lambda: served.status(key)["state"] == "AMBIGUOUS")
    assert outcome(agent.refund(key)) == ("not_sure_if_saved", "OutcomeUnknown")
    assert shared_provider.count(key) == 1


def test_a_repeat_gets_the_first_result(agent, shared_provider):
    key = payment()

    first, again = agent.refund(key, note="asked for"), agent.refund(key, note="reworded")

    assert outcome(first) == outcome(again) == ("done", "Committed")
    assert [result.meta[OUTCOME]["replayed"] for result in (first, again)] == [False, True]
    assert (again.structured_content, again.content[0]) == (
        first.structured_content,
        first.content[0],
    )
    assert not again.is_error
    assert outcome(agent.refund(key, amount=6)) == ("needs_review", "Mismatch")
    assert shared_provider.count(key) == 1


@pytest.mark.parametrize(("size", "is_kept"), [(10_000, True), (100_000, False)])
def test_a_large_result_replays_without_breaking_the_output_schema(
    agent, shared_provider, size, is_kept
):
    key = payment()

    first, again = (agent.refund(key, receipt_bytes=size) for _ in range(2))

    assert len(first.structured_content["receipt"]) == size
    assert outcome(first) == outcome(again) == ("done", "Committed")
    assert again.structured_content == (first.structured_content if is_kept else None)
    assert again.is_error is not is_kept
    assert shared_provider.count(key) == 1


def test_a_tools_error_is_a_doubt_that_the_agent_can_have_checked(agent, shared_provider):
    key = payment()
    failed = agent.refund(key, then="fail")
    about = {"effect": failed.meta[OUTCOME]["effect"]}
    assert outcome(failed) == ("not_sure_if_saved", "OutcomeUnknown")
    assert "could not be printed" in failed.content[0].text
    assert outcome(agent.call("kubeffect_status", about))[0] == "not_sure_if_saved"

    checked = agent.call("kubeffect_reconcile", about)

    assert outcome(checked) == ("done", "Confirmed")
    assert checked.structured_content["check"]["verdict"] == "confirmed"
    again = agent.refund(key, then="fail")
    assert outcome(again) == ("done", "Confirmed")
    assert again.structured_content["payment"] == key  # The verifier's record fits the schema.
    assert shared_provider.count(key) == 1


def test_an_error_that_the_config_vouches_for_may_run_again(agent, served, shared_provider):
    key = payment()

    assert outcome(agent.refund(key, amount=13)) == ("did_not_run", "Failed")

    assert "unlucky" not in str(served.effect(key))
    assert outcome(agent.refund(key)) == ("done", "Committed")
    assert shared_provider.count(key) == 1


def test_done_needs_the_confirmation_that_the_policy_asks_for(agent, shared_provider):
    seen, unseen = payment(), payment()
    shared_provider.hidden.add(unseen)

    calls = [agent.start("checked_refund", {"payment": p, "amount": 5}) for p in (seen, unseen)]

    assert outcome(calls[0].result()) == ("done", "Confirmed")
    for result in (calls[1].result(), agent.refund(unseen, "checked_refund")):
        assert outcome(result) == ("not_sure_if_saved", "Unconfirmed")
    assert shared_provider.count(unseen) == 1


def test_a_large_call_waits_for_a_person(agent, served, shared_provider):
    key = payment()

    waiting = agent.refund(key, amount=500)

    assert outcome(waiting) == ("needs_review", "AwaitingApproval")
    assert "kubectl" not in waiting.content[0].text
    assert shared_provider.count(key) == 0
    served.kubeffect("approve", key, "--attempt", "1", role="approver")
    assert outcome(agent.refund(key, amount=500)) == ("done", "Committed")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("refund", {"amount": 5000}),
        ("refund", {"amount": "five"}),
        ("refund", {"payment": ""}),
        ("refund", {"Amount": 5000}),
        ("unlisted_refund", {}),
    ],
)
def test_a_refused_call_does_not_run_or_use_up_its_key(
    agent, served, shared_provider, tool, arguments
):
    key, before = payment(), len(shared_provider.writes)

    assert outcome(agent.refund(key, tool, **arguments))[0] == "did_not_run"

    assert (served.effect(key), len(shared_provider.writes)) == (None, before)


def test_a_call_that_asks_for_input_is_one_attempt(agent, served, shared_provider):
    key = payment()

    first, again = (agent.call("asked_refund", {"payment": key}) for _ in range(2))

    assert outcome(first) == outcome(again) == ("done", "Committed")
    assert [write["amount"] for write in shared_provider.writes if write["payment"] == key] == [7]
    assert served.effect(key)["spec"]["attempt"]["number"] == 1


def dated(agent, order, at="2027-01-04T09:00:00Z", **more):
    return outcome(agent.call("dated_refund", {"order": order, "slot": {"at": at}} | more))[0]


def test_a_retry_that_respells_an_id_or_a_time_is_the_same_call(agent, served, shared_provider):
    done, doubtful = uuid.uuid4(), uuid.uuid4()

    assert dated(agent, str(done).upper(), "2027-01-04T10:00:00+01:00") == "done"
    assert [dated(agent, spelled) for spelled in (str(done), done.hex, done.urn)] == ["done"] * 3
    assert dated(agent, str(done), "2027-01-04T10:00:00Z") == "needs_review"
    assert dated(agent, str(doubtful), then="fail") == "not_sure_if_saved"
    assert dated(agent, str(doubtful).upper()) == "not_sure_if_saved"

    sent = [write["amount"] for write in shared_provider.writes if write["payment"] == str(done)]
    assert (sent, shared_provider.count(str(doubtful))) == (["2027-01-04T10:00:00+01:00"], 1)
    recorded = served.effect(f"refund:{done}")["spec"]["attempt"]["arguments"]
    assert recorded == {"order": str(done).upper(), "slot": {"at": "2027-01-04T10:00:00+01:00"}}


@pytest.mark.parametrize("spell", [str.upper, str.lower])
def test_a_record_under_the_spelling_as_sent_still_counts(agent, served, shared_provider, spell):
    order, at = spell(str(uuid.uuid4())), "2027-01-04T09:00:00.000+00:00"
    arguments = {"order": order, "slot": {"at": at}}
    served.ledger().call("shop.dated", lambda **_: None, key=f"refund:{order}", kwargs=arguments)

    assert (dated(agent, order, at), shared_provider.count(order.lower())) == ("done", 0)


def test_a_denial_under_the_spelling_as_sent_still_holds(agent, served, shared_provider):
    order = str(uuid.uuid4()).upper()
    key, arguments = f"refund:{order}", {"order": order, "slot": {"at": "2099-01-04T09:00:00Z"}}
    with pytest.raises(ApprovalRequired):
        served.ledger().call("shop.dated", lambda **_: None, key=key, kwargs=arguments)
    served.kubeffect("deny", key, "--attempt=1", "--reason=No", role="approver")

    result = agent.call("dated_refund", arguments)

    assert outcome(result) == ("needs_review", "DeniedByApprover")
    assert outcome(agent.call("kubeffect_status", {"effect": key})) == ("needs_review", "Denied")
    assert shared_provider.count(order.lower()) == 0


def test_only_named_tools_are_listed_or_called_even_if_they_appear_later(agent, shared_provider):
    key = payment()
    agent.call("grow")

    listed = [tool.name for tool in agent.portal.call(agent.client.list_tools).tools]

    assert sorted(listed) == sorted([*(tool["name"] for tool in harness.TOOLS), *harness.OWN])
    assert outcome(agent.refund(key, "late_refund")) == ("did_not_run", "ToolNotAllowed")
    assert agent.refund(key, "kubeffect_status").is_error
    assert shared_provider.count(key) == 0


@pytest.mark.parametrize("tool", ["kubeffect_status", "kubeffect_reconcile"])
def test_another_actions_effect_looks_like_none(agent, served, tool):
    key = payment()
    with pytest.raises(ZeroDivisionError):
        served.ledger().call("payroll", lambda amount: 1 / 0, key=key, args=[5])

    names = (key, effect_name(key), payment(), "../effectpolicies/default", "")
    hidden, *others = (agent.call(tool, {"effect": name}) for name in names)

    assert hidden.is_error
    assert OUTCOME not in (hidden.meta or {})
    assert all(other == hidden for other in others)
    assert "annotations" not in served.effect(key)["metadata"]
    assert "payroll" not in str(agent.refund(key))


def test_a_runs_outcome_is_told_only_if_the_config_names_every_step(agent, served, shared_provider):
    def run(profile, *actions):
        key, ledger = f"run:{payment()}", served.ledger()
        with suppress(PolicyDenied), ledger.run(key, profile=profile):
            for action, amount in actions:
                step = payment()
                ledger.call(action, refund, key=step, args=(step, amount))
        return agent.call("kubeffect_run_outcome", {"run": key})

    def refund(payment, amount):
        return shared_provider.send(payment, amount=amount)

    verified = run("Standard", ("shop.refund", 5))

    assert outcome(verified)[0] == "done"
    assert verified.structured_content["transaction_outcome"] == "VERIFIED"
    assert agent.call("kubeffect_run_outcome", {"run": verified.meta[OUTCOME]["run"]}) == verified
    assert outcome(run("Demo", ("shop.refund", 5000))) == ("did_not_run", "policy_denied")
    half = run("Demo", ("shop.refund", 5), ("shop.refund", 5000))
    assert outcome(half)[0] == "not_sure_if_saved"
    missing = agent.call("kubeffect_run_outcome", {"run": "run:none"})
    assert missing.is_error
    assert run("Demo", ("shop.refund", 5), ("payroll", 5)) == run("Demo") == missing


def test_the_server_gets_only_the_variables_that_the_config_names(agent, shared_provider):
    environment = agent.call("environment").structured_content

    assert (environment["PROVIDER"], environment["KUBECONFIG"]) == (shared_provider.url, os.devnull)
    assert not {"GATEWAY_SECRET", "KUBEFFECT_NAMESPACE"} & environment.keys()


def test_the_servers_own_errors_reach_the_client(agent):
    with pytest.raises(MCPError, match="shop://nothing"):
        agent.portal.call(agent.client.read_resource, "shop://nothing")


def test_a_doubt_that_is_given_up_tells_the_model_to_carry_on(
    agent, shared_provider, withheld_replies
):
    key = payment()

    first = agent.refund(key, "silent_refund")
    retry = agent.refund(key, "silent_refund")

    for result in (first, retry):
        assert outcome(result) == ("not_sure_if_saved", "GivenUp")
        assert "Carry on" in result.meta[OUTCOME]["message"]
    assert eventually(lambda: shared_provider.count(key)) == 1
