"""The checker passes what is in order, and each of its rules can fail."""

import json
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from chaos.audit import Audit
from chaos.case import outline
from chaos.checker import RULES, Surroundings, check_records
from chaos.figures import routine_figures
from chaos.journal import Journal
from chaos.logs import (
    NO_RECEIPT,
    Act,
    Delivery,
    LeaseRequest,
    Line,
    Loss,
    Read,
    Seeded,
    Sent,
    Sighting,
    Step,
    Stopped,
    Told,
    Unmirrored,
    Word,
    hitches_of,
)
from chaos.payments import key_of
from chaos.summary import Summary
from chaos.webhooks import Fate
from kubeffect.api.effect import Effect

SOURCES = {
    **dict.fromkeys(("Claimed", "LeaseLapsed"), "Caller"),
    **dict.fromkeys(("Returned", "Raised", "NotExecuted"), "Executor"),
    **dict.fromkeys(("Present", "AbsentSoFar", "FinallyAbsent"), "Verifier"),
    "Resolved": "Resolution",
    "Seeded": "Restore",
}
EVIDENCE = {"strength": "IndependentSystem", "observed": "present", "verdict": "confirmed"}
METADATA = {"name": "k", "uid": "row", "resourceVersion": "7"}


def check(acts, lines, ledger, leases, deliveries=(), reads=()):
    around = Surroundings([line for line in lines if not line.key], hitches_of(leases))
    keyed = [each for each in (*acts, *lines, *leases, *deliveries, *reads) if each.key == "k"]
    return check_records(keyed, ledger, around)


def record(history, **status):
    """Entries are `ATTEMPT REASON STATE`, ten seconds apart. A star marks a webhook's reason, or
    the person's of a round on PostgreSQL."""
    entries = []
    for index, text in enumerate(history.split(", ")):
        attempt, reason, state = text.split()
        reason, is_pushed = reason.rstrip("*"), reason.endswith("*")
        at, source = datetime.fromtimestamp(10 * index, UTC), SOURCES[reason]
        entry = {"at": at, "by": "u", "attempt": attempt, "reason": reason, "state": state}
        found = {"readAt": at, "source": "webhook" if is_pushed else None}
        evidence = EVIDENCE | found if source == "Verifier" else None
        entry |= {"message": "looked"} if is_pushed and source == "Resolution" else {}
        entries.append(entry | {"source": source, "evidence": evidence})
    number = max(int(entry["attempt"]) for entry in entries)
    attempt = {"number": number, "id": "i", "by": "u", "argumentsDigest": "d"}
    spec = {"action": "a", "key": "k", "attempt": attempt | {"idempotencyKey": "i"}}
    ready = {"attemptId": "i", "at": at, "acknowledged": False}
    status = {"state": state, "history": entries, "ready": ready, **status}
    return [Effect.model_validate({"metadata": METADATA, "spec": spec, "status": status})]


def act(attempt=1, at=1):
    return Act("k", attempt, "receipt", at)


def ran(attempt, *ending):
    return [Line(0, step, "k", attempt) for step in (Step.STARTED, *ending)]


ANSWER = [Line(0, Step.ANSWERED, "k", detail="receipt")]
EXIT = [Line(0, Step.EXITED)]
KILL = [Line(0, Step.KILLED, at=5)]
CLAIM = "1 Claimed EXECUTING"
COMMIT = f"{CLAIM}, 1 Returned COMMITTED"
DOUBT = f"{CLAIM}, 1 Raised AMBIGUOUS"
AGAIN = "2 Claimed EXECUTING, 2 Returned COMMITTED"
GIVEN_UP = f"{CLAIM}, 1 LeaseLapsed AMBIGUOUS, 1 FinallyAbsent FAILED, {AGAIN}"
OVERTAKEN = f"{GIVEN_UP}, 1 Returned COMMITTED"
KEPT = f"{CLAIM}, 1 Present* EXECUTING, 1 Raised AMBIGUOUS"
PUSHED = "1 Present* COMMITTED"
PAID = ran(1, Step.RETURNED) + ANSWER
PAID_AGAIN = ran(2, Step.RETURNED) + ANSWER
LATE_DUPLICATE = [act(2, at=31), act(1, at=45)]


def asked(at, status=200, took=0.1, key="k"):
    return LeaseRequest(key, 1, at + 3, status, None if took is None else at + took)


def long_call(waited=Step.WAITED_AWAKE, started_at=0.1):
    start = Line(0, Step.STARTED, "k", 1, at=started_at)
    return [start, Line(0, waited, "k", 1, at=started_at + 4.5), *PAID[1:]]


def started(at):
    return [Line(0, Step.STARTED, "k", 1, at=at)]


def broken_rules(acts, lines, ledger, leases=()):
    return {violation.rule for violation in check(acts, lines, ledger, leases)[1]}


def row(history):
    return record(history)[0].to_dict()


def loss(forgotten, kept=None):
    return Loss("k", row(forgotten), kept and row(kept), resumed_at=1.5)


def word(outcome="COMMITTED", was_confirmed=True):
    return Word("k", 1, outcome, "u", "looked", was_confirmed)


def mirror(history, **fields):
    (effect,) = record(history)
    return replace(Sighting("k", 0, "row", "7", effect.status.state, outline(effect)), **fields)


SEED, SEEDED = Seeded("k", 0), "1 Seeded COMMITTED"
RESOLVED = f"{DOUBT}, 1 Resolved* COMMITTED"
RAISED = [*ran(1, Step.RAISED), *ANSWER]
PAID_AFTER_THE_RESUME = [replace(line, at=2) for line in PAID]

# In the second list, beside the workers' lines, are the logs of failovers, people and mirrors.
BROKEN_ON_ROWS = [
    (
        "acted_twice",
        [act(), act(at=2)],
        [*PAID, loss(COMMIT), *PAID_AFTER_THE_RESUME],
        record(COMMIT),
    ),
    ("started_without_a_claim", [act()], [*PAID, SEED], []),
    ("started_without_a_claim", [act()], [*PAID, loss(COMMIT)], []),
    ("started_without_a_claim", [], [*ran(1), *ran(1), loss(CLAIM)], []),
    ("started_without_a_claim", [], [*ran(1), *ran(2), loss(CLAIM)], []),
    ("started_without_a_claim", [], [loss(CLAIM), *PAID_AFTER_THE_RESUME], []),
    ("history_not_whole", [act()], PAID, record(SEEDED)),
    ("history_not_whole", [act()], [*PAID, *EXIT, SEED], record(SEEDED)),
    (
        "history_not_whole",
        [act()],
        [*PAID, *EXIT, loss(CLAIM, CLAIM)],
        record(f"{CLAIM}, 1 Present COMMITTED"),
    ),
    ("committed_but_did_not_act", [], [*ran(1), loss(CLAIM), SEED], record(SEEDED)),
    ("wrong_answer", [act()], PAID, record(COMMIT, result='"another"')),
    ("moved_while_stopped", [], [Stopped("k", -1, row(CLAIM))], record(COMMIT)),
    ("moved_while_stopped", [], [Stopped("k", 5, row(f"{CLAIM}, 1 NotExecuted FAILED"))], []),
    ("word_lost", [act()], [word()], record(DOUBT)),
    ("word_not_as_given", [act()], [], record(RESOLVED)),
    ("word_not_as_given", [act()], [word("FAILED", False)], record(RESOLVED)),
    ("word_not_as_given", [act()], [word()], record(f"{RESOLVED}, 1 Resolved* COMMITTED")),
    ("mirror_untrue", [act()], [mirror(DOUBT)], record(COMMIT)),
    ("mirror_untrue", [act()], [mirror(COMMIT)], record(CLAIM)),
    ("mirror_untrue", [act()], [mirror(CLAIM, row_id=None)], record(COMMIT)),
    ("mirror_untrue", [act()], [mirror(CLAIM, state="FAILED")], record(COMMIT)),
    ("mirror_neglected", [], [Unmirrored("k", 0)], record(DOUBT)),
    ("mirror_neglected", [], [mirror(CLAIM, version="6", is_last=True)], record(COMMIT)),
    ("mirror_neglected", [], [mirror(COMMIT, holds_message=True, is_last=True)], record(COMMIT)),
    ("mirror_neglected", [], [mirror(COMMIT, overstay=600, is_last=True)], record(COMMIT)),
]

REPLY = '{"id": "receipt"}'
STORED_REPLY = json.dumps({"kubeffect.io/reply": {"status": 200, "body": REPLY}})
SENT = Sent("k", 1, "try", "try", at=1, status=200)
SENT_AGAIN = replace(SENT, attempt=2, try_id="retry", at=31)
PROXIED_ACT = replace(act(), try_id="try")
TOLD = Told("k", "try", asked_at=0, at=2, status=200, outcome="done", body=REPLY)
REPLAYED = replace(TOLD, try_id="repeat", is_replayed=True)
BARE = replace(REPLAYED, body='"receipt"')
WITHHELD = replace(REPLAYED, status=208, body="", problem="already-done")
NO_REPLY = replace(TOLD, status=502, outcome="not_sure_if_saved", body="", problem="no-reply")
NO_RESULT = Line(0, Step.ANSWERED, "k", detail=NO_RECEIPT)


def through_a_proxy(*logs, history=COMMIT, result=STORED_REPLY):
    return [PROXIED_ACT], [*PAID, SENT, *logs], record(history, result=result)


BROKEN_BY_A_PROXY = [
    ("sent_without_a_claim", [], [replace(SENT, attempt=0)], []),
    ("sent_twice", *through_a_proxy(replace(SENT, status=0))),
    ("idempotency_key_changed", [], [replace(SENT, idempotency_key="its own")], []),
    ("idempotency_key_changed", [], [SENT, replace(SENT_AGAIN, idempotency_key="retry")], []),
    ("outcome_untrue", [], [TOLD], []),
    ("outcome_untrue", *through_a_proxy(replace(REPLAYED, at=0.5))),
    ("outcome_untrue", [PROXIED_ACT, act(2)], [TOLD], []),
    ("outcome_untrue", *through_a_proxy(replace(NO_REPLY, outcome="did_not_run"))),
    ("outcome_untrue", *through_a_proxy(replace(REPLAYED, outcome="did_not_run"))),
    ("outcome_untrue", *through_a_proxy(replace(TOLD, outcome=""))),
    ("outcome_untrue", *through_a_proxy(replace(NO_REPLY, outcome="needs_review"))),
    ("wrong_reply", *through_a_proxy(replace(REPLAYED, body='{"id": "another"}'))),
    ("wrong_reply", *through_a_proxy(replace(REPLAYED, status=201))),
    ("wrong_reply", *through_a_proxy(replace(REPLAYED, is_replayed=False))),
    ("wrong_reply", *through_a_proxy(BARE)),
    ("wrong_reply", *through_a_proxy(WITHHELD)),
    ("wrong_reply", *through_a_proxy(replace(TOLD, body="{}"))),
    ("wrong_reply", *through_a_proxy(replace(TOLD, status=429))),
    ("wrong_reply", *through_a_proxy(replace(NO_REPLY, status=500, problem="internal-error"))),
    ("wrong_answer", *through_a_proxy(WITHHELD, NO_RESULT)),
    ("wrong_answer", *through_a_proxy(result=STORED_REPLY.replace("receipt", "another"))),
]

BROKEN = [
    *BROKEN_ON_ROWS,
    *BROKEN_BY_A_PROXY,
    ("acted_twice", [act(), act(2, at=31)], ran(1) + PAID_AGAIN, record(GIVEN_UP)),
    ("acted_twice", [act(), act(at=9)], PAID, record(COMMIT)),
    ("acted_twice", LATE_DUPLICATE, PAID + PAID_AGAIN, record(OVERTAKEN, attention="Conflict")),
    ("started_without_a_claim", [act()], PAID, []),
    ("started_without_a_claim", [act()], ran(1) + PAID, record(COMMIT)),
    ("committed_but_did_not_act", [], PAID, record(COMMIT)),
    ("failed_but_acted", [act()], [], record(f"{CLAIM}, 1 NotExecuted FAILED")),
    (
        "failed_but_acted",
        [act(at=15)],
        ran(1, Step.RAISED),
        record(f"{DOUBT}, 1 FinallyAbsent FAILED"),
    ),
    ("failed_but_acted", [act(at=45)], ran(1) + KILL, record(GIVEN_UP)),
    ("failed_while_its_worker_lived", [], ran(1), record(GIVEN_UP)),
    ("failed_while_its_worker_lived", [], PAID, record(OVERTAKEN)),
    ("failed_while_its_worker_lived", [], [*ran(1), Line(0, Step.KILLED, at=25)], record(GIVEN_UP)),
    ("failed_while_its_worker_lived", [], [*ran(1), Line(1, Step.KILLED, at=5)], record(GIVEN_UP)),
    ("doubt_not_reported", [], ran(1), record(CLAIM)),
    ("doubt_not_reported", [], ran(1), record(f"{CLAIM}, 1 NotExecuted FAILED")),
    ("doubt_not_reported", [act()], PAID, record(CLAIM, state="COMMITTED")),
    ("history_not_whole", [], [], record(AGAIN)),
    ("history_not_whole", [], [], record(f"{DOUBT}, {AGAIN}")),
    ("history_not_whole", [], [], record(f"{COMMIT}, 1 Resolved FAILED")),
    ("history_not_whole", [], [], record(f"{DOUBT}, 1 Returned COMMITTED")),
    ("history_not_whole", [], [], record(DOUBT, state="COMMITTED")),
    ("history_not_whole", [act()], ran(1, Step.RAISED), record(COMMIT)),
    ("history_not_whole", [act()], PAID + EXIT, record(f"{CLAIM}, 1 Present COMMITTED")),
    (
        "needless_conflict",
        [act()],
        PAID,
        record(f"{CLAIM}, 1 LeaseLapsed AMBIGUOUS, 1 Returned AMBIGUOUS", attention="Conflict"),
    ),
    ("lease_lost_without_a_fault", [act(at=5)], long_call(), record(COMMIT)),
    ("started_after_its_lease", [], started(at=5), record(CLAIM)),
    ("wrong_answer", [act()], [Line(0, Step.ANSWERED, "k", detail="other")], record(COMMIT)),
    ("wrong_answer", [act()], [*PAID, Line(0, Step.CRASHED, "k")], record(COMMIT)),
    ("never_finished", [], [Line(0, Step.REFUSED, "k")], []),
    ("webhook_not_heeded", [act()], [], record(KEPT)),
    ("webhook_not_heeded", [act()], [], record(f"{KEPT}, 1 Present COMMITTED")),
    ("repeat_was_listed", [act()], [], record(f"{DOUBT}, {PUSHED}, {PUSHED}")),
    ("readiness_lost", [act()], [], record(f"{DOUBT}, {PUSHED}", ready=None)),
    ("check_lost", [], [], record(DOUBT, attention="OutcomeUnknown")),
]


@pytest.mark.parametrize(("rule", "acts", "lines", "ledger"), BROKEN)
def test_a_broken_rule_is_named(rule, acts, lines, ledger):
    assert rule in broken_rules(acts, lines, ledger)


@pytest.mark.parametrize(
    ("leases", "count"),
    [([asked(2.5)], 0), ([asked(2.5, 409)], 1), ([asked(2.5, None)], 1), ([asked(4)], 1)],
    ids=["renewed", "renewal refused", "renewal lost", "renewed after a gap"],
)
def test_a_send_follows_a_lapse_unless_stored_leases_cover_the_time_before_it(leases, count):
    figures, violations = check([act(at=5)], PAID, record(COMMIT), leases)
    assert (figures["sends_after_a_lapse"], violations) == (count, [])


@pytest.mark.parametrize(
    ("lines", "leases", "is_violation"),
    [
        (long_call(), [asked(1), asked(2), asked(3)], False),
        (long_call(), [asked(1)], True),
        (long_call(), [asked(1, 422), asked(2, 422)], True),
        (long_call(), [asked(60, None, took=None)], True),
        (long_call(), [asked(1, None, took=None)], False),
        (long_call(), [asked(1, took=None)], False),
        (long_call(), [asked(1, 503)], False),
        (long_call(), [asked(1, took=2)], False),
        (long_call(Step.WAITED_STALLED), [], False),
        (long_call(started_at=2), [], False),
    ],
    ids=[
        *("renewed", "renewed once", "renewals refused", "a fault at another time"),
        *("request lost", "reply lost", "server error", "slow reply", "stalled", "slow start"),
    ],
)
def test_only_a_fault_excuses_a_lost_lease(lines, leases, is_violation):
    expected = {"lease_lost_without_a_fault"} if is_violation else set()
    assert broken_rules([act(at=7)], lines, record(COMMIT), leases) == expected


@pytest.mark.parametrize(
    ("lines", "leases", "is_violation"),
    [
        (started(at=3.5), [], False),
        (started(at=5), [asked(2)], False),
        (started(at=5), [asked(2, None, took=None)], False),
        ([Line(0, Step.STALLED, "k", 1), *started(at=5)], [], False),
        (started(at=5), [asked(2, 409)], True),
        (started(at=5), [asked(7)], True),
    ],
    ids=[
        *("within the clock's error", "renewed", "perhaps renewed", "stalled"),
        *("renewal refused", "renewed only afterwards"),
    ],
)
def test_only_a_stall_excuses_a_start_on_a_stale_claim(lines, leases, is_violation):
    found = broken_rules([], lines, record(CLAIM), leases)
    assert ("started_after_its_lease" in found) == is_violation


@pytest.mark.parametrize(("status", "undisturbed"), [(200, 1), (503, 0)])
def test_the_long_calls_whose_renewing_was_judged_are_counted(status, undisturbed):
    leases = [asked(1), asked(2), asked(3), asked(2, status, key="another")]
    figures, _ = check([act(at=5)], long_call(), record(COMMIT), leases)
    assert figures["long_calls_undisturbed"] == undisturbed


@pytest.mark.parametrize(
    ("was_paid", "answer", "is_violation"),
    [
        (True, "EXECUTING", False),
        (True, None, False),
        (False, "AMBIGUOUS", False),
        (True, "AMBIGUOUS", True),
        (False, "ChangeRefused('NotFound')", True),
    ],
    ids=["kept", "lost", "refusal that is not final", "payment left in doubt", "turned away"],
)
def test_a_true_webhook_must_be_taken(was_paid, answer, is_violation):
    _, found = check([act()], PAID, record(COMMIT), [], [Delivery("k", 1, was_paid, answer)])
    assert [each.rule for each in found] == ["webhook_not_heeded"] * is_violation


@pytest.mark.parametrize(("history", "is_violation"), [(f"{KEPT}, {PUSHED}", False), (KEPT, True)])
def test_a_kept_webhook_may_be_answered_just_before_it_settles_its_doubt(history, is_violation):
    _, found = check([act()], RAISED, record(history), [], [Delivery("k", 1, True, "AMBIGUOUS")])
    assert ("webhook_not_heeded" in {each.rule for each in found}) == is_violation


@pytest.mark.parametrize(("at", "is_violation"), [(11, False), (13, True)])
def test_only_a_read_on_its_way_may_meet_a_pause(at, is_violation):
    figures, found = check([act()], PAID, record(COMMIT), [], reads=[Read("k", at, paused_at=10)])
    assert [each.rule for each in found] == ["retry_after_ignored"] * is_violation
    assert figures["reads_throttled"] == 1


def test_webhooks_are_counted_by_what_became_of_them():
    history = (
        f"{DOUBT}, 1 FinallyAbsent* FAILED, 2 Claimed EXECUTING, 2 Present* EXECUTING, "
        "2 Raised AMBIGUOUS, 2 Present* COMMITTED"
    )
    refusal, payment = Delivery("k", 1, False, "FAILED"), Delivery("k", 2, True, "EXECUTING")
    deliveries = [refusal, Delivery("k", 2, True, None), payment, refusal]
    lines = ran(1, Step.RAISED) + ran(2, Step.RAISED) + ANSWER
    figures, violations = check([act(2, at=31)], lines, record(history), [], deliveries)
    assert (violations, figures["webhooks"], figures["doubts_freed_by_a_webhook"]) == ([], 3, 1)
    kinds = [f"webhook-{fate}" for fate in Fate]
    assert [each.key for each in Summary(figures).never_occurred(kinds)] == ["proxy"]
    calm = Summary(check([act()], PAID, record(COMMIT), [])[0])
    assert {violation.key for violation in calm.never_occurred(kinds)} == {*kinds, "proxy"}


def test_a_doubt_counts_when_its_claim_is_not_listed():
    ledger = record(f"{CLAIM}, 1 NotExecuted FAILED, 6 Present COMMITTED")
    assert check([act(6)], ran(6) + ANSWER, ledger, [])[0]["doubts"] == 1


def test_every_rule_is_shown_to_fail():
    shown = {"retry_after_ignored", *(rule for rule, *_ in BROKEN)}
    assert shown == {rule.__name__ for rule in RULES}


@pytest.mark.parametrize(
    ("acts", "lines", "ledger", "expected"),
    [
        ([act()], PAID + EXIT, record(COMMIT), {"calls": 1, "attempts": 1, "doubts": 0}),
        (
            [act()],
            ran(1) + ANSWER,
            record(f"{CLAIM}, 1 Present COMMITTED"),
            {"doubts": 1, "doubts_settled_by_evidence": 1},
        ),
        (
            [act()],
            [Line(0, Step.STARTED, "k", 1, "background"), *PAID[1:]],
            record(f"{CLAIM}, 1 Present COMMITTED"),
            {"background_calls": 1, "doubts_settled_by_evidence": 1},
        ),
        (
            [act()],
            ran(1, Step.RAISED) + ANSWER,
            record(f"{DOUBT}, 1 Resolved COMMITTED"),
            {"doubts": 1, "doubts_settled_by_evidence": 0},
        ),
        (
            [act(at=15)],
            PAID + EXIT,
            record(f"{CLAIM}, 1 AbsentSoFar EXECUTING, 1 Returned COMMITTED"),
            {"sends_after_a_lapse": 1, "doubts": 0, "second_payments": 0},
        ),
        (
            [act(2, at=31)],
            ran(1) + KILL + PAID_AGAIN,
            record(GIVEN_UP),
            {"doubts_freed_after_a_kill": 1, "doubts_settled_by_evidence": 1},
        ),
        (
            [act(2, at=31)],
            ran(1, Step.RAISED) + PAID_AGAIN,
            record(f"{DOUBT}, 1 FinallyAbsent FAILED, {AGAIN}"),
            {"doubts_freed_after_a_kill": 0, "doubts_settled_by_evidence": 1},
        ),
    ],
    ids=[
        "plain",
        "evidence",
        "died before its background report",
        "person",
        "silent, and then sent",
        "killed before it sent",
        "reported a doubt",
    ],
)
def test_what_is_in_order_is_counted_and_no_violation(acts, lines, ledger, expected):
    figures, violations = check(acts, lines, ledger, [])
    assert violations == []
    assert {name: figures[name] for name in expected} == expected


def test_the_figures_of_rounds_add_up():
    settled = check([act()], ran(1) + ANSWER, record(f"{CLAIM}, 1 Present COMMITTED"), [])
    unreported = check([], ran(1), record(CLAIM), [])
    late = check(LATE_DUPLICATE, PAID + PAID_AGAIN, record(OVERTAKEN, attention="Conflict"), [])
    rounds = [Summary(figures, violations=found) for figures, found in (unreported, settled, late)]
    total = sum(rounds, Summary()).as_json()
    assert (total["calls"], total["second_payments"], total["long_calls"]) == (3, 1, 0)
    assert total["share_settled_by_evidence"] == 1 / 3
    assert total["violations"][0]["rule"] == "doubt_not_reported"


@pytest.mark.parametrize(
    ("acts", "logs", "history", "expected"),
    [
        ([act()], [*PAID, loss(COMMIT), SEED], SEEDED, {"claims_lost_that_paid": 1, "attempts": 1}),
        (
            [act(at=2)],
            [*ran(1, Step.RAISED), loss(DOUBT), mirror(DOUBT), *PAID_AFTER_THE_RESUME],
            COMMIT,
            {"claims_lost": 1, "claims_lost_that_paid": 0, "attempts": 2},
        ),
        (
            [act()],
            [*PAID, loss(COMMIT, CLAIM), Stopped("k", 5, row(CLAIM))],
            f"{CLAIM}, 1 Present COMMITTED",
            {"rows_set_back": 1, "claims_lost": 0},
        ),
        (
            [act()],
            [*RAISED, word(), mirror(DOUBT, version="6"), mirror(RESOLVED, is_last=True)],
            RESOLVED,
            {"resolutions_through_mirrors": 1, "mirror_versions_seen": 2},
        ),
    ],
    ids=["seeded", "lost before it paid", "report lost", "resolved through its mirror"],
)
def test_what_a_failover_or_a_mirror_may_do_is_no_violation(acts, logs, history, expected):
    figures, violations = check(acts, [*logs, *EXIT], record(history), [])
    assert violations == []
    assert {name: figures[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (
            through_a_proxy(TOLD, REPLAYED, Told("k", "unheard", 0, 1)),
            {"proxy_calls": 1, "proxy_said_done": 2, "proxy_replays": 1, "proxy_said_nothing": 1},
        ),
        (
            through_a_proxy(
                replace(NO_REPLY, try_id="other", outcome="did_not_run", problem="no-ledger")
            ),
            {"proxy_said_did_not_run": 1},
        ),
        (
            through_a_proxy(BARE, history=f"{CLAIM}, 1 Present COMMITTED", result='"receipt"'),
            {"proxy_doubts": 1},
        ),
        (
            through_a_proxy(loss(COMMIT), SEED, WITHHELD, NO_RESULT, history=SEEDED),
            {"claims_lost_that_paid": 1},
        ),
    ],
    ids=["replayed", "another request did not run", "a verifier's result", "seeded"],
)
def test_what_a_proxy_may_say_is_counted_and_no_violation(case, expected):
    figures, violations = check(*case, [])
    assert violations == Summary(figures).never_occurred([]) == []
    assert {name: figures[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("number", "took", "is_violation"),
    [(3, 2, False), (3, 0.5, True), (4, 2, True)],
    ids=["timed out", "too soon for its timeout", "its route has none"],
)
def test_only_a_timeout_excuses_a_proxys_doubt_about_a_whole_reply(number, took, is_violation):
    key = key_of(number)
    logs = [PROXIED_ACT, *PAID, SENT, replace(NO_REPLY, at=took)]
    (effect,) = record(f"{DOUBT}, 1 Present COMMITTED")
    effect = effect.replace(spec=effect.spec.replace(key=key))

    _, found = check_records([replace(e, key=key) for e in logs], [effect], Surroundings([], []))

    assert [each.rule for each in found] == ["history_not_whole"] * is_violation


ROUTINE = record(COMMIT, result='"receipt"', ready=None)


def test_the_short_way_counts_a_routine_key_as_the_rules_do():
    figures, violations = check([act()], PAID + EXIT, ROUTINE, [])
    assert violations == []
    assert +figures == +Counter(routine_figures([act(), *PAID], ROUTINE[0].to_dict()))


@pytest.mark.parametrize(
    ("logs", "ledger"),
    [
        *(([*acts, *lines], ledger) for _, acts, lines, ledger in BROKEN if ledger),
        *(([act(), *PAID, more], ROUTINE) for more in (act(), *ran(1), loss(COMMIT), word())),
        ([act(2), *PAID], ROUTINE),
        ([act(at=4), *PAID], ROUTINE),
        ([act(), *started(at=5), *PAID[1:]], ROUTINE),
        ([act(), *PAID_AGAIN], ROUTINE),
        ([act(), *PAID[:2], replace(PAID[2], detail="another")], ROUTINE),
        ([act(), *PAID], record(COMMIT, result='"another"', ready=None)),
        ([act(), *PAID], record(COMMIT, result='"receipt"', ready=None, attention="Conflict")),
        ([act(), *PAID], record(CLAIM, result='"receipt"', ready=None, state="COMMITTED")),
    ],
)
def test_no_other_key_takes_the_short_way(logs, ledger):
    assert routine_figures(logs, ledger[0].to_dict()) is None


def test_a_violation_is_found_in_the_journal_and_its_case_is_kept(tmp_path):
    journal, keys = Journal(tmp_path / "journal"), ["payment-00000001", "payment-00000002"]
    for key, acts in zip(keys, ([act()], [act(), act()]), strict=True):
        for each in (*acts, *PAID):
            journal.add(replace(each, key=key))
    stored = ROUTINE[0].to_dict()
    rows = [stored | {"spec": stored["spec"] | {"key": key}} for key in keys]
    audit = Audit(lambda _: rows, Surroundings([], []), tmp_path / "cases")

    summary = audit.of_all(journal.files())

    assert [(each.rule, each.key) for each in summary.violations] == [("acted_twice", keys[1])]
    assert (summary.figures["calls"], summary.figures["acts"]) == (2, 3)
    assert len(json.loads((tmp_path / "cases" / f"{keys[1]}.json").read_text())["logs"]) == 5


@pytest.mark.parametrize(("read_at", "is_needless"), [(15, False), (25, True)])
def test_a_check_that_a_person_overtook_explains_a_conflict(read_at, is_needless):
    retried = "1 Resolved FAILED, 2 Claimed EXECUTING, 2 Returned COMMITTED, 1 Present COMMITTED"
    (effect,) = record(f"{DOUBT}, {retried}", attention="Conflict")
    *earlier, found = effect.status.history
    evidence = found.evidence.replace(read_at=datetime.fromtimestamp(read_at, UTC))
    effect = effect.with_status(history=(*earlier, found.replace(evidence=evidence)))

    _, violations = check([act(2)], [*ran(1, Step.RAISED), *ran(2, Step.RETURNED)], [effect], [])

    assert ("needless_conflict" in {each.rule for each in violations}) == is_needless
