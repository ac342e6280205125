"""Real calls that end in each way that the inbox shows."""

import sys
from contextlib import suppress

import kubeffect
from kubeffect.core.effects.keys import effect_name
from tests.support.waiting import eventually

LINK = "https://provider.example/payments/{payment}"

_DYING_WORKER = """
import os, socket, sys, kubeffect

socket.gethostname = lambda: "worker-6d9f7-x2k4p"
kubeffect.protect("mail.receipt", key="{key}")(lambda key: os._exit(9))(sys.argv[1])
"""


class Refunds:
    """Each method gives the key, which is `refund:` and the payment."""

    def __init__(self, space, provider):
        self.space, self.provider = space, provider
        space.verifier(provider)
        space.policy(
            record=["payment", "amount", "note"],
            rules=[
                {"when": "args.amount > 50000", "decision": "RequireApproval"},
                {"decision": "Allow"},
            ],
            approvals={"required": 2},
            verification={"verifier": "refunds"},
            links=[{"title": "Open at the provider", "url": LINK}],
        )
        space.policy("receipts", actions=["mail.receipt"], lease="1s")
        self.ledger = space.ledger()

        @self.ledger.protect("stripe.refund", key="refund:{payment}")
        def refund(payment, amount=4200, note="Arrived broken"):
            return provider.send(payment, amount=amount)["id"]

        self.refund = refund

    def doubt(self, payment, context=None, **arguments):
        """The provider acts, loses its reply, and does not list the refund."""
        self.provider.lose_replies.add(payment)
        self.provider.hidden.add(payment)
        with kubeffect.context(**context or {}), suppress(ConnectionError):
            self.refund(payment, **arguments)
        self.provider.lose_replies.discard(payment)
        assert self.space.status(f"refund:{payment}")["state"] == "AMBIGUOUS"
        return f"refund:{payment}"

    def request(self, payment):
        with suppress(kubeffect.ApprovalRequired):
            self.refund(payment, 90000)
        return f"refund:{payment}"

    def conflict(self, payment):
        key = self.doubt(payment)
        self.space.resolve(key, "FAILED", reason="Not in the dashboard")
        self.space.resolve(key, "COMMITTED", reason="It is on the bank statement")
        eventually(lambda: self.space.status(key).get("attention") == "Conflict")
        return key

    def silent(self, key):
        """Its worker is on another host, and nobody has seen it end."""

        def dies_in_the_call():
            command = sys.executable, "-c", _DYING_WORKER, key
            if (done := self.space.run(*command, role="executor", check=False)).returncode == 9:
                return True
            # On a busy machine, so short a lease can end before its claim is answered.
            assert "before the call could start" in done.stderr, done.stderr
            self.space.delete(key)
            return False

        eventually(dies_in_the_call)
        eventually(lambda: self.space.status(key).get("attention") == "LeaseExpired")
        return key

    def path(self, key):
        return f"/effects/{self.space.name}/{effect_name(key)}"
