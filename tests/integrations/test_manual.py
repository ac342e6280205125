"""The examples of the integrations' page, run in order as one program."""

import re
import sys
from types import SimpleNamespace

import pytest
import requests

import kubeffect
from kubeffect.integrations.requests import Adapter
from tests.docs.pages import blocks, read
from tests.integrations.fake_server import answer, declined


def test_the_examples_print_what_they_say_and_act_once_each(
    call, server, mail, postgres, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.replies += [answer(422, {"error": "no such payment"}), *[answer()] * 5]
    server.replies.append(declined("stolen_card"))
    postgres.execute("CREATE TABLE payouts (request text PRIMARY KEY, cents int CHECK (cents > 0))")
    settings = {"PAYMENTS_URL": server.url, "STRIPE_URL": server.url, "STRIPE_KEY": "sk_test_1"}
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"AWS_{name}", "test")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    settings["AWS_URL"] = server.url
    settings["SMTP_HOST"], settings["SMTP_PORT"] = mail.address
    settings["DSN"] = postgres.dsn()
    (tmp_path / "settings.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    program = "\n".join(blocks(read("docs/guides/integrations.md"), "python"))
    (tmp_path / "examples.py").write_text(program)

    done = call.space.run(sys.executable, tmp_path / "examples.py", role="executor")

    assert done.stdout.splitlines() == re.findall(r"# prints: (.*)", program)
    paths = ["/refunds"] * 3 + ["/payouts", "/refunds", "/v1/refunds", "/v1/payment_intents"]
    paths.append("/2015-03-31/functions/bill/invocations")
    assert [seen.path for seen in server.seen] == paths
    assert len({seen.headers["Idempotency-Key"] for seen in server.seen} - {None}) == 7
    assert [message.rcpt_tos for message in mail.accepted] == [["customer@example.com"]]
    assert postgres.execute("SELECT * FROM payouts") == [("req_5", 500), ("req_6", 600)]


@pytest.mark.parametrize("status", ["failed", "canceled", "pending", "requires_action"])
def test_the_stripe_example_commits_no_refund_that_has_not_succeeded(
    call, server, monkeypatch, status
):
    examples = blocks(read("docs/guides/integrations.md"), "python")
    [example] = [each for each in examples if "stripe.refund" in each]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.replies += [answer(200, {"id": "re_1", "object": "refund", "status": status})]
    settings = SimpleNamespace(STRIPE_URL=server.url, STRIPE_KEY="sk_test_1")
    names = {"kubeffect": kubeffect, "settings": settings, "requests": requests, "Adapter": Adapter}
    with kubeffect.use(call.ledger), pytest.raises(RuntimeError, match=status):
        exec(example.replace("req_4", call.key), names)
    assert (call.ledger.get(f"refund:{call.key}").state, len(server.seen)) == ("AMBIGUOUS", 1)


@pytest.mark.parametrize(("code", "fields"), [(202, {}), (200, {"status": "failed"})])
def test_the_recipes_commit_no_refund_that_has_not_succeeded(
    call, server, monkeypatch, code, fields
):
    monkeypatch.setenv("PAYMENTS_URL", server.url)
    server.replies += [answer(code, {"id": "re_1", **fields})]
    exec(read("examples/recipes/refunds.py"), names := {})
    with kubeffect.use(call.ledger), pytest.raises(RuntimeError, match="not succeeded"):
        names["refund"](call.key, "pay_1", 500)
    assert (call.ledger.get(f"refund:{call.key}").state, len(server.seen)) == ("AMBIGUOUS", 1)
