"""Which idempotency keys a provider is sent, over random histories of one key."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from kubeffect.api.effect import Approval, Resolution, State
from kubeffect.api.policy import EffectPolicy
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim
from kubeffect.core.effects import history, reports, resolutions, used_keys
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.idempotency import IdempotencyOptions
from kubeffect.core.effects.identity import Identity
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import Grant

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SPEC = {"actions": ["*"], "rules": [{"decision": "Allow"}, {"decision": "RequireApproval"}]}
POLICY = EffectPolicy.model_validate({"metadata": {"name": "all"}, "spec": SPEC})


class Walk:
    def __init__(self, seed, options):
        self.random, self.options = random.Random(seed), options
        self.effect = None
        self.card_of = {}
        """For each key that was sent, the arguments that it came with."""
        self.owed = {}
        """For each of the arguments, the key that they must get again."""
        self.given_up = set()

    def claim(self, card, rule):
        subject, grant = Subject("default", "walk", "walk"), Grant(POLICY, None, rule)
        attempt_id = self.random.randbytes(8).hex()
        claim = Claim(
            subject, "pay", Identity(card), attempt_id, "w", "pod", grant, idempotency=self.options
        )
        self.effect = decide_claim(claim, self.effect, NOW) or self.effect

    def call(self):
        card = self.random.choice("abcd")
        self.claim(card, rule=int(self.random.random() < 0.2))
        if approvals.is_pending(self.effect) and self.effect.spec.attempt.arguments_digest == card:
            self.decide(card)
        if self.effect.status.state is State.EXECUTING:
            self.send(card)
        if self.effect.status.state is State.FAILED and self.random.random() < 0.1:
            self.ask_for_a_new_key()

    def decide(self, card):
        for decision in self.random.choices(([], ["Approve"], ["Deny"]), (3, 6, 1))[0]:
            word = Approval(attempt=self.effect.spec.attempt.number, decision=decision, at=NOW)
            self.effect = approvals.give(self.effect, "approver", word, NOW)
            self.claim(card, rule=1)

    def send(self, card):
        attempt, adopted = self.effect.spec.attempt, self.options.adopted
        key = attempt.idempotency_key
        if adopted and not self.card_of and not self.given_up:
            assert key == adopted
        assert self.card_of.setdefault(key, card) == card
        assert key == self.owed.get(card, key)
        assert key not in self.given_up
        is_doubt = self.random.random() < 0.15
        if is_doubt or key == adopted:
            self.owed[card] = key
        report = reports.Report(Reason.RAISED if is_doubt else Reason.NOT_EXECUTED)
        self.effect = reports.record(attempt, report, self.effect, NOW)
        if is_doubt:
            self.resolve()

    def ask_for_a_new_key(self):
        attempt, length = self.effect.spec.attempt, len(self.effect.status.history)
        self.resolve(new_idempotency_key=True)
        if len(self.effect.status.history) > length:
            self.given_up.add(attempt.idempotency_key)
            self.owed.pop(attempt.arguments_digest, None)

    def resolve(self, **fields):
        number = self.effect.spec.attempt.number
        word = Resolution(attempt=number, outcome="FAILED", by="person", reason="looked", **fields)
        proposed = self.effect.replace(spec=self.effect.spec.replace(resolution=word))
        self.effect = resolutions.answer(proposed, NOW, store_result=True)


@pytest.mark.parametrize("adopted", [None, "charge-1"])
@pytest.mark.parametrize("key_format", ["hex", "uuid"])
def test_a_key_serves_one_call_stays_while_in_use_and_ends_when_given_up(adopted, key_format):
    for seed in range(15):
        walk = Walk(seed, IdempotencyOptions(adopted, key_format))
        for _ in range(25):
            walk.call()
        assert walk.effect.spec.attempt.number > 1


class InventingWalk(Walk):
    """Through the proxy: each try has a new key of the caller's, or has none."""

    def __init__(self, seed, invents):
        super().__init__(seed, IdempotencyOptions(keeps_first=True))
        self.invents = invents
        self.sent = []

    def claim(self, card, rule):
        invented = self.random.randbytes(8).hex() if self.invents else None
        self.options = replace(self.options, adopted=invented)
        super().claim(card, rule)

    def send(self, card):
        self.sent.append(self.effect.spec.attempt.idempotency_key)
        self.options = replace(self.options, adopted=self.sent[0])
        super().send(card)

    def fail(self, card):
        self.claim(card, rule=0)
        attempt = self.effect.spec.attempt
        self.sent.append(attempt.idempotency_key)
        self.effect = reports.record(attempt, reports.Report(Reason.NOT_EXECUTED), self.effect, NOW)

    def can_find_each_key(self):
        return all(used_keys.attempt_with(self.effect, key) for key in self.sent)


@pytest.mark.parametrize("invents", [True, False])
def test_the_first_key_that_is_sent_is_adopted_whatever_later_tries_bring(invents):
    for seed in range(30):
        walk = InventingWalk(seed, invents)
        for _ in range(25):
            walk.call()
        assert all(key.startswith(walk.sent[0]) for key in walk.sent)
        assert walk.can_find_each_key()


@pytest.mark.parametrize("invents", [True, False])
def test_rejections_of_ever_new_arguments_do_not_fill_the_history(invents):
    walk = InventingWalk(0, invents)
    for number in range(30):
        walk.fail(f"card-{number}")

    assert len(set(walk.sent)) == 30
    assert walk.can_find_each_key()
    assert len(walk.effect.status.history) <= 2 * history.LISTED_ATTEMPTS + 1


def test_only_an_attempt_that_started_gives_its_key_to_later_ones():
    walk, later = InventingWalk(0, invents=True), IdempotencyOptions("later", keeps_first=True)
    walk.claim("a", rule=1)
    assert later.after(walk.effect) == later

    walk.fail("b")
    walk.fail("c")

    assert later.after(walk.effect).adopted == walk.sent[0]
    assert IdempotencyOptions("later").after(walk.effect).adopted == "later"
