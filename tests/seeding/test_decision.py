"""A seed beside each state of its key, a backup, a verifier and `retain`."""

from datetime import timedelta

import pytest

from kubeffect.api.effect import State
from kubeffect.core import retention
from kubeffect.core.effects import history
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.core.restores import RestoreOutcome, restore
from kubeffect.core.seeds import WAIT_FOR_A_CALL, Seed, SeedOutcome, decide_seed, may_commit_soon
from tests.core.test_decisions import Record, a_policy


def ended(reason):
    record = Record()
    record.report(record.claim(), reason)
    return record


def decide(record, current, result='"re_1"', **changes):
    spec, meta = record.effect.spec, record.effect.metadata
    seed = Seed(**{"action": spec.action, "key": spec.key, "result": result} | changes)
    return decide_seed(seed, meta.namespace, current, "restorer", record.now)


def test_a_final_absence_does_not_free_a_doubt_that_was_seeded():
    plain, seeded = ended(Reason.RAISED), ended(Reason.RAISED)
    seeded.write(decide(seeded, seeded.effect)[1])

    for record in (plain, seeded):
        record.now += timedelta(days=1)
        record.observe("absent", record.check(window=60))

    assert plain.effect.status.state is State.FAILED
    assert (seeded.effect.status.state, in_conflict(seeded.effect)) == (State.AMBIGUOUS, True)


def test_another_result_corrects_a_seed_that_is_still_in_conflict():
    record = ended(Reason.NOT_EXECUTED)
    for result in ('"wrong"', '"right"'):
        record.write(decide(record, record.effect, result)[1])

    assert history.stored_result(record.effect) == '"right"'
    for result in ('"wrong"', '"right"', None):
        assert decide(record, record.effect, result) == (SeedOutcome.CONFLICT, None)


def test_an_overruled_seed_gives_no_result_to_a_later_commit():
    record = ended(Reason.NOT_EXECUTED)
    record.write(decide(record, record.effect)[1])
    record.resolve("FAILED", seen=3)

    record.report(record.claim(), Reason.RETURNED)

    assert record.effect.status.state is State.COMMITTED
    assert history.stored_result(record.effect) is None


def test_only_a_call_that_has_just_begun_is_waited_for():
    record = Record()
    record.claim()

    assert may_commit_soon(record.effect, record.now)
    assert not may_commit_soon(record.effect, record.now + WAIT_FOR_A_CALL)


def test_seeds_leave_room_in_the_history_for_a_person():
    record = ended(Reason.NOT_EXECUTED)
    for number in range(200):
        outcome, changed = decide(record, record.effect, str(number))
        if changed:
            record.write(changed)

    assert outcome is SeedOutcome.HISTORY_FULL
    assert len(record.effect.status.history) < 125


def test_a_seeded_effect_expires_with_its_policys_retain():
    record, policy = ended(Reason.RETURNED), a_policy(actions=["*"], retain="1h")
    _, seeded = decide(record, None, policy=policy.metadata.name)

    assert not retention.has_expired(seeded, [policy], record.now + timedelta(minutes=59))
    assert retention.has_expired(seeded, [policy], record.now + timedelta(hours=1))


@pytest.mark.parametrize("reason", [Reason.RETURNED, Reason.NOT_EXECUTED, Reason.RAISED])
def test_seeding_and_importing_give_a_conflict_in_both_orders_or_in_neither(reason):
    record = ended(reason)
    _, seeded = decide(record, None)

    _, imported_last = restore(record.effect, seeded, "restorer", record.now)
    _, seeded_last = decide(record, record.effect)

    assert (imported_last is None) == (seeded_last is None) == (reason is Reason.RETURNED)


def test_a_backup_of_a_seed_disagrees_only_with_another_call():
    record = ended(Reason.RETURNED)
    _, saved = decide(record, None)
    record.now += timedelta(days=1)

    def imported(current):
        return restore(saved, current, "restorer", record.now)[0]

    assert imported(decide(record, None)[1]) is RestoreOutcome.UNCHANGED
    assert imported(decide(record, None, action="other")[1]) is RestoreOutcome.CONFLICT
    assert imported(record.effect) is RestoreOutcome.CONFLICT
