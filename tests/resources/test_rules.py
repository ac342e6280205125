"""What nobody may do to an Effect. The administrator tries, and holds the attempt too."""

import pytest

from kubeffect.api.effect import MAX_HISTORY
from kubeffect.core.effects.history import LISTED_ATTEMPTS
from tests.resources.by_hand import (
    ADMIN,
    CONFLICT,
    LATER,
    MUCH_LATER,
    REMOVE,
    attempt,
    condition,
    edited,
    entry,
    evidence,
    record,
    resolution,
)


@pytest.fixture
def me(writer):
    return writer.user(ADMIN)


@pytest.fixture
def mine(writer, me):
    return lambda state, changes=None: writer.put_there(edited(record(state, me), changes or {}))


def move(source, state, by, **fields):
    return {"status.state": state, "status.history.+": entry(source, state, by, **fields)}


def test_history_is_append_only(writer, me, mine):
    effect = mine("COMMITTED")
    first, second = effect["status"]["history"]
    late = entry("Verifier", "COMMITTED", me)
    assert not writer.refusal(ADMIN, effect, {"status.history.+": late})
    for changes in (
        {"status.history": []},
        {"status.history": [first]},
        {"status.history": [second, first]},
        {"status.history": [first, late, second]},
        {"status.history": [first, second, late, late]},
        {"status.history.0.by": "another"},
        {"status.history.0.at": LATER},
        {"status.history.0.message": "added"},
        {"status.history.1.evidence.observed": "absent"},
        {"status.history.1.evidence": REMOVE},
        {"status.history.1.by": "another", "status.history.+": late},
    ):
        assert "append-only" in writer.refusal(ADMIN, effect, changes), changes


def test_the_rules_still_run_and_explain_themselves_on_the_largest_history(writer, me, mine):
    large = entry("Verifier", "AMBIGUOUS", "u" * 512, message="m" * 1024, result="r" * 4096)
    effect = mine("AMBIGUOUS", {"status.history": [large] * (MAX_HISTORY - 1)})
    assert not writer.refusal(
        ADMIN, effect, {"status.history.+": entry("Executor", "AMBIGUOUS", me)}
    )
    assert "entry that explains it" in writer.refusal(ADMIN, effect, {"status.attention": REMOVE})


@pytest.mark.parametrize("state", ["EXECUTING", "COMMITTED", "FAILED", "AMBIGUOUS"])
def test_what_was_asked_is_immutable(writer, me, mine, state):
    effect = mine(state)
    for path, value in {
        "spec.action": "pay.other",
        "spec.key": "other",
        "spec.attempt": attempt(me, 2),
        "spec.attempt.id": "other",
        "spec.attempt.by": "other",
        "spec.attempt.host": "other",
        "spec.attempt.argumentsDigest": "other",
        "spec.attempt.idempotencyKey": "other",
        "spec.attempt.arguments.amount": 6,
        "spec.attempt.arguments.more": 1,
        "spec.attempt.arguments": REMOVE,
    }.items():
        field = ".".join(path.split(".")[:2])
        assert f"{field} is " in writer.refusal(ADMIN, effect, {path: value}), path


def test_a_claim_takes_the_next_number_a_new_id_and_a_lease(writer, me, mine):
    effect = mine("FAILED")
    claim = move("Caller", "EXECUTING", me, attempt=2) | {"spec.attempt": attempt(me, 2)}
    assert not writer.refusal(ADMIN, effect, claim)
    for changes, why in (
        ({"spec.attempt.number": 1, "status.history.2.attempt": 1}, "the next spec.attempt.number"),
        ({"spec.attempt.number": 3, "status.history.2.attempt": 3}, "the next spec.attempt.number"),
        ({"spec.attempt.id": "id-1"}, "a new spec.attempt.id"),
        ({"status.leaseExpiresAt": REMOVE}, "needs status.leaseExpiresAt"),
    ):
        assert why in writer.refusal(ADMIN, effect, claim | changes), changes
    assert "in Conflict" in writer.refusal(ADMIN, mine("FAILED", CONFLICT), claim)


def test_only_routine_attempts_past_the_bound_go_unlisted(writer, me, mine):
    def bare(number, old, new):
        effect = mine(old, {"spec.attempt": attempt(me, number)})
        return writer.refusal(ADMIN, effect, {"status.state": new})

    assert not bare(LISTED_ATTEMPTS + 1, "EXECUTING", "FAILED")
    assert "status.state may not" in bare(LISTED_ATTEMPTS, "EXECUTING", "FAILED")
    assert "status.state may not" in bare(LISTED_ATTEMPTS + 1, "EXECUTING", "COMMITTED")
    assert "status.state may not" in bare(LISTED_ATTEMPTS + 1, "AMBIGUOUS", "FAILED")


def test_what_an_ended_attempt_left_is_final(writer, mine):
    committed = mine("COMMITTED", {"status.result": "1", "status.facts": {"id": 1}})
    for effect, changes, why in (
        (committed, {"status.result": "2"}, "only by a resolution"),
        (mine("COMMITTED"), {"status.result": "2"}, "only by a resolution"),
        (mine("AMBIGUOUS"), {"status.result": "2"}, "only COMMITTED has"),
        (committed, {"status.facts.id": 2}, "only while EXECUTING"),
        (committed, {"status.leaseExpiresAt": MUCH_LATER}, "only while EXECUTING"),
    ):
        assert why in writer.refusal(ADMIN, effect, changes), changes


def test_removing_a_field_gets_round_no_rule(writer, mine):
    effect = mine("COMMITTED", {"status.result": "1", "status.facts": {"id": 1}} | CONFLICT)
    paths = [f"{part}.{field}" for part in ("spec", "status") for field in effect[part]]
    for path in ("spec", "status", *paths):
        assert "is invalid" in writer.refusal(ADMIN, effect, {path: REMOVE}), path
        if path != "spec":
            assert "is invalid" in writer.refusal(ADMIN, effect, {path: None}), path
    assert "is invalid" in writer.refusal(
        ADMIN, mine("EXECUTING"), {"status.leaseExpiresAt": REMOVE}
    )
    assert "is invalid" in writer.refusal(ADMIN, mine("AMBIGUOUS"), {"status.attention": REMOVE})


def test_an_entry_must_bear_out_its_move(writer, me, mine):
    effect = mine("AMBIGUOUS", {"spec.attempt": attempt(me, 2)})
    refuted = move("Verifier", "FAILED", me, attempt=2)
    assert not writer.refusal(ADMIN, effect, refuted)
    for path, value, why in (
        ("state", "AMBIGUOUS", "must name the new state"),
        ("attempt", 1, "another attempt"),
        ("attempt", 3, "another attempt"),
        ("evidence", REMOVE, "needs evidence"),
        ("evidence", evidence("present"), "needs evidence"),
        ("evidence", evidence("unknown"), "needs evidence"),
        ("evidence.verdict", "indeterminate", "needs evidence"),
    ):
        changes = refuted | {f"status.history.2.{path}": value}
        assert why in writer.refusal(ADMIN, effect, changes), path
    unseen = move("Verifier", "COMMITTED", me, attempt=2, evidence=evidence("absent"))
    assert "needs evidence" in writer.refusal(ADMIN, effect, unseen)
    assert "only a Conflict" in writer.refusal(
        ADMIN, mine("FAILED"), move("Executor", "AMBIGUOUS", me)
    )


def test_an_attempt_reports_once(writer, me, mine):
    report = {"status.history.+": entry("Executor", "AMBIGUOUS", me)}
    assert "reports once" in writer.refusal(ADMIN, mine("AMBIGUOUS", report), report)


def test_a_resolution_is_recorded_as_its_author_wrote_it(writer, mine):
    proposal = resolution("FAILED", "on-call")
    effect = mine("AMBIGUOUS", {"spec.resolution": proposal})
    recorded = move("Resolution", "FAILED", "on-call")
    assert "what spec.resolution said" in writer.refusal(ADMIN, mine("AMBIGUOUS"), recorded)
    recorded |= {"spec.resolution": REMOVE}
    assert not writer.refusal(ADMIN, effect, recorded)
    for changes in (
        {"spec.resolution": proposal},
        {"status.history.2.by": "another"},
        {"status.history.2.message": "other words"},
        {"status.history.2.message": REMOVE},
        {"status.history.2.state": "COMMITTED", "status.state": "COMMITTED"},
    ):
        assert "what spec.resolution said" in writer.refusal(ADMIN, effect, recorded | changes)


@pytest.mark.parametrize("state", ["AMBIGUOUS", "COMMITTED"])
def test_only_a_person_who_has_seen_everything_clears_a_conflict(writer, me, mine, state):
    cleared = {"status.attention": REMOVE, "status.conditions": REMOVE}
    disputed = CONFLICT | {"spec.attempt": attempt(me, 2)}

    def resolve(number=2, **fields):
        proposal = resolution("COMMITTED", "on-call", attempt=number, **fields)
        effect = mine(state, disputed | {"spec.resolution": proposal})
        recorded = move("Resolution", "COMMITTED", "on-call", attempt=number)
        return writer.refusal(ADMIN, effect, recorded | cleared | {"spec.resolution": REMOVE})

    assert not resolve(seen=2)
    assert "seen the whole history" in resolve()
    assert "seen the whole history" in resolve(seen=1)
    assert "attempt" in resolve(number=1, seen=2)
    effect = mine(state, disputed)
    for changes in (cleared, cleared | move("Verifier", "COMMITTED", me, attempt=2)):
        assert "seen the whole history" in writer.refusal(ADMIN, effect, changes)
    assert "must agree" in writer.refusal(
        ADMIN, effect, {"status.conditions": [condition("Other")]}
    )


def test_a_conflict_is_not_settled_by_a_verifier_or_a_not_executed(writer, me, mine):
    for state, changes in (
        ("AMBIGUOUS", move("Verifier", "COMMITTED", me)),
        ("AMBIGUOUS", move("Verifier", "FAILED", me)),
        ("EXECUTING", move("Executor", "FAILED", me)),
    ):
        assert "only a person" in writer.refusal(ADMIN, mine(state, CONFLICT), changes)
