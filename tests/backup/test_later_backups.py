"""What keeps a call from running again is not lost when an older backup was imported first."""

from kubeffect.api.effect import Source, State
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.core.restores import RestoreOutcome
from tests.backup.test_decision import ELSEWHERE, decide, effect

UNCHANGED = (RestoreOutcome.UNCHANGED, None)


def counted(state):
    uncounted = effect(state)
    observed = {"attemptId": uncounted.spec.attempt.id, "wouldRefuse": {"OutcomeUnknown": 1}}
    return effect(state, {"status.observed": observed})


def followed_by(earlier, source, reason):
    last = earlier.status.history[-1].replace(source=source, reason=reason, state=State.FAILED)
    return earlier.with_status(
        state=State.FAILED, attention=None, history=(*earlier.status.history, last)
    )


def assert_disputed_once(saved, current, words):
    outcome, written = decide(saved, current)
    assert (outcome, in_conflict(written)) == (RestoreOutcome.CONFLICT, True)
    assert words in written.status.history[-1].message
    assert decide(saved, written) == UNCHANGED


def test_a_permanent_refusal_that_the_cluster_lacks_is_a_conflict():
    digest = effect("FAILED").spec.attempt.arguments_digest
    refusal = {"status.history.1.permanent": True, "status.history.1.argumentsDigest": digest}
    saved = effect("FAILED", refusal)
    assert_disputed_once(saved, effect("FAILED"), "permanent refusal")
    assert decide(saved, effect("FAILED", refusal | ELSEWHERE)) == UNCHANGED


def test_a_count_that_the_cluster_lacks_is_a_conflict_since_that_call_may_have_acted():
    saved, older = counted("AMBIGUOUS"), effect("AMBIGUOUS")
    for current in older, followed_by(older, Source.VERIFIER, "FinallyAbsent"):
        assert_disputed_once(saved, current, "mode: Observe")


def test_a_count_that_the_cluster_has_or_that_a_person_has_weighed_adds_nothing():
    saved = counted("AMBIGUOUS")
    failed = followed_by(saved, Source.RESOLUTION, "Resolved")
    attempt = failed.spec.attempt.replace(number=2, id="next")
    for current in saved, failed, failed.replace(spec=failed.spec.replace(attempt=attempt)):
        assert decide(saved, current) == UNCHANGED
