"""A `present` by key alone is a Conflict only if a call with other arguments was in doubt."""

from datetime import UTC, datetime

import pytest

from kubeffect.api.observation import Observation, Observed
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim
from kubeffect.core.effects import reports
from kubeffect.core.effects.history import LISTED_ATTEMPTS, Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.policy.evaluation import Grant
from kubeffect.core.verification import evidence, pushed
from tests.faults.world import POLICY, SUBJECT, VERIFIER

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def attempt(effect, card, ending):
    claim = Claim(SUBJECT, "pay", Identity(card), card, "worker", "pod", Grant(POLICY, None))
    claimed = decide_claim(claim, effect, NOW)
    return reports.record(claimed.spec.attempt, reports.Report(ending), claimed, NOW)


@pytest.mark.parametrize("declines", [1, LISTED_ATTEMPTS + 1])
def test_a_late_check_of_a_declined_attempt_does_not_make_it_a_doubt(declines):
    effect = None
    for number in range(declines):
        effect = attempt(effect, f"card-{number}", Reason.NOT_EXECUTED)
    check = evidence.new_check(effect, POLICY, VERIFIER, "job", NOW)
    effect = attempt(effect, "good-card", Reason.RAISED)
    absent = Observation(attempt_id=check.attempt_id, observed=Observed.ABSENT)
    effect = evidence.record(effect, check, absent, "operator", NOW, store_result=True)

    push = pushed.Push(key=SUBJECT.key, observed=Observed.PRESENT, source="webhook")
    status = pushed.record(effect, push, POLICY, "settler", NOW).status
    assert (status.state, status.attention) == ("COMMITTED", None)
