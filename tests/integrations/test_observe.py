"""Under `mode: Observe`, a client stops nothing that would have gone through without kubeffect."""

import contextvars
from contextlib import suppress

import pytest

from kubeffect import AmbiguousEffect, NotExecuted
from kubeffect.integrations.smtplib import SMTP
from kubeffect.testing import MemoryLedger
from tests.integrations.clients import aws
from tests.integrations.fake_server import answer


@pytest.fixture
def observed():
    ledger = MemoryLedger()
    ledger.policy(actions=["*"], mode="Observe")
    return lambda executor: ledger.call("shop.charge", executor, key="7", integrated_only=True)


def test_a_redirect_that_drops_a_write_is_followed_and_logged(observed, send, server, caplog):
    server.replies.append(answer(302, Location="/thanks"))
    assert observed(lambda: send(server.url).status_code) == 200
    assert [seen.method for seen in server.seen] == ["POST", "GET"]
    assert "Enforce" in caplog.text


@pytest.mark.parametrize("has_failed", [False, True])
def test_work_may_outlive_an_attempt_unless_that_failed(
    observed, send, server, refusing_url, caplog, has_failed
):
    def executor():
        kept.append(contextvars.copy_context())
        if has_failed:
            send(refusing_url)

    kept = []
    with suppress(NotExecuted):
        observed(executor)
    with suppress(AmbiguousEffect):
        kept[0].run(send, server.url)
    assert len(server.seen) == ("Enforce" in caplog.text) == (not has_failed)


def test_an_executor_that_met_a_401_and_paid_another_way_returns(observed, send, server, caplog):
    def executor():
        if send(f"{server.url}/v2", rejected=[401]).status_code == 401:
            return send(f"{server.url}/v1", rejected=[401]).json()["id"]
        return None

    server.replies.append(answer(401))
    assert (observed(executor), "Enforce" in caplog.text) == ("re_1", True)


def test_a_refusal_that_is_no_proof_is_returned(observed, send, server):
    def executor():
        send(server.url)
        aws(server.url, rejected=bool).publish_version(FunctionName="bill")
        return send(server.url, rejected=bool).status_code

    assert observed(executor) == 200


def test_a_duplicate_that_is_only_observed_is_sent_as_usual(send, server, mail):
    def executor():
        paths.reverse()  # So the duplicate makes its writes in the other order.
        for path in paths:
            send(server.url + path, idempotency_header="Key", rejected=[402])
        with SMTP(*mail.address, local_hostname="localhost") as smtp:
            smtp.sendmail("shop@example.com", ["customer@example.com"], "")

    ledger, paths = MemoryLedger(), ["/customers", "/charges"]
    ledger.policy(actions=["*"], mode="Observe")
    server.replies += [answer()] * 4 + [answer(402)]
    for _ in range(2):
        ledger.call("shop.charge", executor, key="7", integrated_only=True)
    with pytest.raises(NotExecuted):
        ledger.call("shop.charge", executor, key="7", integrated_only=True)
    keys = [seen.headers["Key"] for seen in server.seen]
    assert (keys[:2], len(set(keys)), len(mail.accepted)) == (keys[3:1:-1], 2, 2)
    assert ledger.get("7").state == "COMMITTED"
