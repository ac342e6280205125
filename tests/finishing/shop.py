"""An application with one payment to refund, on the in-memory ledger or on a real cluster."""

import secrets

import pytest

import kubeffect

RULES = [{"when": "args.amount > 100", "decision": "RequireApproval"}, {"decision": "Allow"}]
POLICIES = {
    "refund": {"record": ["payment", "amount"], "rules": RULES, "approvals": {"required": 2}},
    "mail": {"onDoubt": "Silent"},
    "brief-mail": {"onDoubt": "Silent", "lease": "2s", "maxDuration": "2s"},
    "brief": {"lease": "2s", "maxDuration": "2s"},
    "strict": {"verification": {"minStrength": "IndependentSystem"}},
    "private": {"storeResult": False},
}


def lose_reply():
    raise TimeoutError


def decline():
    raise kubeffect.NotExecuted("declined")


class Shop:
    def __init__(self, provider, ledger_of):
        self.provider, self.ledger_of = provider, ledger_of
        self.ledger, self.settler = ledger_of("executor"), ledger_of("settler")
        self.key, self.action, self.options = secrets.token_hex(6), "refund", {}
        self.attempts = []

    def call(self, amount=5, before=lambda: None, after=lambda: None):
        def refund(payment, amount):
            self.attempts.append(kubeffect.current())
            before()
            reply = self.provider.send(payment, amount=amount)
            after()
            return reply

        with kubeffect.context(order=self.key):
            args = (self.key, amount)
            return self.ledger.call(self.action, refund, key=self.key, args=args, **self.options)

    def doubt(self, amount=5, *, acted=True):
        with pytest.raises(TimeoutError):
            self.call(amount, **{"after" if acted else "before": lose_reply})

    def fail(self, amount=5):
        with pytest.raises(kubeffect.NotExecuted):
            self.call(amount, before=decline)

    def refusal(self, amount=5):
        sent = self.sent
        with pytest.raises(kubeffect.EffectError) as raised:
            self.call(amount)
        assert self.sent == sent
        return raised.value.reason

    def push(self, observed, attempt=None, **said):
        """By the idempotency key of the attempt with that number, or else by the key."""
        where = {"key": self.key}
        if attempt:
            where = {"idempotency_key": self.attempts[attempt - 1].idempotency_key}
        said = {"source": "webhook", "observed": observed} | where | said
        record = self.settler.record_evidence(**said)
        return record.state, record.attention

    def resolve(self, outcome, **options):
        seen = len(self.resource["status"]["history"])
        self.ledger_of("resolver").resolve(self.key, outcome, reason="looked", seen=seen, **options)

    def approve(self, *approvers):
        for approver in approvers:
            ledger = self.ledger_of(approver)
            ledger.approve(self.key, **{"by": approver} if ledger is self.ledger else {})

    @property
    def ready(self):
        return next((r for r in self.ledger.ready(self.action) if r.key == self.key), None)

    @property
    def state(self):
        record = self.ledger.get(self.key)
        return record.state, record.attention

    @property
    def resource(self):
        return self.ledger.get(self.key).resource

    @property
    def sent(self):
        return self.provider.count(self.key)
