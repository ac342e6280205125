"""Whoever meets a seeded key, the call is not made."""

from contextlib import closing

import pytest

import kubeffect
from tests.mcp import harness
from tests.support.proxy import DROP_REPLY
from tests.support.space import Space


def test_exec_does_not_run_its_command(shop, seed, key, tmp_path):
    seed(f"mail,{key}\nmail,{key}-2,message-1\n")

    for each in (key, f"{key}-2"):
        command = ("exec", "--action", "mail", "--key", each, "--", "touch", str(tmp_path / "sent"))
        assert shop.kubeffect(*command, role="executor", check=False).returncode == 0

    assert not (tmp_path / "sent").exists()


@pytest.mark.slow
def test_the_gateway_replays_it(shop, seed, provider, key):
    shop.policy("gateway", actions=["shop.refund"])
    seed(f'{{"action": "shop.refund", "key": "{key}", "result": {{"id": "re_1"}}}}', header="")
    command = harness.command(shop, harness.SHOP, server={"environment": ["PROVIDER"]})
    environment = shop.environment() | {"PROVIDER": provider.url}

    with harness.agent_of(harness.over_stdio(command, environment)) as agent:
        result = agent.refund(key)

    assert harness.outcome(result)[0] == "done"
    assert "re_1" in result.content[0].text
    assert provider.writes == []


def test_a_step_of_a_run_replays_it(shop, seed, provider, key):
    seed(f"refund,{key},re_1\n")
    ledger = shop.ledger()

    with ledger.run(f"run:{key}", profile="Demo") as run:
        result = ledger.call("refund", provider.send, key=key, args=(key,))

    assert (result, provider.writes) == ("re_1", [])
    assert [entry["standing"] for entry in run.journal] == ["committed"]


def test_it_can_be_undone_once(shop, seed, provider, key):
    seed(f"refund,{key},re_1\n")
    undo = shop.ledger().protect("mail", key="undo:{payment}", compensates=key)(
        lambda payment: provider.send(payment)
    )

    assert undo("a") == undo("a")
    assert provider.count("a") == 1


def test_an_undo_that_was_seeded_replays(shop, seed, provider, key):
    seed(f"refund,{key}\nmail,undo:{key},undone\n")

    options = {"key": f"undo:{key}", "compensates": key, "args": (key,)}

    assert shop.ledger().call("mail", provider.send, **options) == "undone"
    assert provider.writes == []


def test_it_replays_after_an_export_and_an_import(shop, seed, provider, key, tmp_path):
    seed(f"refund,{key},re_1\n")
    backup = shop.kubeffect("export").stdout

    with closing(Space(shop.cluster, tmp_path)) as other:
        other.kubeffect("import", "-", "-n", shop.name, "--into", other.name, stdin=backup)
        other.policy()

        assert other.ledger().call("refund", provider.send, key=key, args=(key,)) == "re_1"
    assert provider.writes == []


@pytest.mark.parametrize("is_new", [True, False])
def test_a_write_whose_reply_is_lost_is_not_made_twice(shop, seed, proxy, key, is_new):
    def decline():
        raise kubeffect.NotExecuted

    if not is_new:
        with pytest.raises(kubeffect.NotExecuted):
            shop.ledger().call("refund", decline, key=key)

    def is_the_write(request):
        is_real = request.writes_effect and "dryRun" not in request.path
        return is_real and request.method == ("POST" if is_new else "PUT")

    lost = proxy.fail_once(DROP_REPLY, is_the_write)

    assert seed(f"refund,{key},re_1\n", via=proxy).exit_code == 0
    assert lost
    assert [entry["reason"] for entry in shop.status(key)["history"]].count("Seeded") == 1
