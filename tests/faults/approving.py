"""A `World` whose policy holds every attempt for two approvals."""

from datetime import timedelta

from kubeffect.api.effect import Approval
from kubeffect.api.policy import EffectPolicy
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import Grant
from tests.faults.promises import require
from tests.faults.simulation import LEASE
from tests.faults.world import POLICY, World

REQUIRED, EXPIRY = 2, timedelta(seconds=40)
TERMS = {
    "rules": [{"decision": "RequireApproval"}],
    "approvals": {"required": REQUIRED, "expiresAfter": f"{EXPIRY.seconds}s"},
}
HOLDING = EffectPolicy.model_validate(POLICY.to_dict() | {"spec": POLICY.to_dict()["spec"] | TERMS})


def is_approved(request, now):
    attempt = request.spec.attempt
    valid = [
        user
        for user, word in (request.spec.approvals or {}).items()
        if (word.decision, word.attempt) == ("Approve", attempt.number)
        and user != attempt.by
        and now < word.at + EXPIRY
    ]
    return request.status.state == "PENDING_APPROVAL" and len(valid) >= REQUIRED


class ApprovingWorld(World):
    grant = Grant(HOLDING, None, rule=0)

    def __init__(self, seed):
        super().__init__(seed)
        self.roles += [self.approver] * 2

    def approver(self):
        """May be the caller itself, and may speak of a request that has since been replaced."""
        if self.effect is None or not approvals.is_pending(self.effect):
            return
        user = self.random.choice(("ana", "ben", "cy", "worker"))
        word = Approval(
            attempt=self.effect.spec.attempt.number,
            decision="Deny" if self.random.random() < 0.02 else "Approve",
            at=self.now.replace(microsecond=0),
        )
        yield from self.update(
            "approver",
            lambda e, now: approvals.give(e, user, word, now) if approvals.is_pending(e) else None,
        )

    def observe(self, role, before, after):
        super().observe(role, before, after)
        if after is None or after.status.state != "EXECUTING":
            return
        require(before is not None, "nothing starts unapproved")
        if before.status.state != "EXECUTING":
            self._hold_at_a_start(before, after)

    def _hold_at_a_start(self, before, after):
        attempt, started_at = after.spec.attempt, after.status.lease_expires_at - LEASE
        is_same_request = attempt.number == before.spec.attempt.number
        require(is_same_request and is_approved(before, started_at), "nothing starts unapproved")
        denied = [e.arguments_digest for e in before.status.history if e.reason == "Denied"]
        require(attempt.arguments_digest not in denied, "a denial stands")
        self.reached["approved again"] += attempt.number > 1
