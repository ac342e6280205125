"""What a person decides on an Effect's page, and what the provider then receives."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import kubeffect
from kubeffect.api.effect import Effect
from kubeffect.core import mirrors
from kubeffect.core.effects import resolutions
from tests.inbox.sites import ASKS, desk, everywhere, faulty, offered, sites, slowly_everywhere
from tests.support.space import Space
from tests.support.waiting import eventually

__all__ = ["desk", "faulty", "sites"]

STALE = "This changed while you were looking"


def say(page, outcome, **more):
    return page.submit("Record the decision", outcome=outcome, **{"reason": "I looked"} | more)


def assert_stale(page, why=""):
    assert page.status == 409, page
    assert f"{STALE}, so nothing was written" in page
    assert why in page


def assert_blocked(desk, key):
    assert desk.state(key)[1] == "Conflict"
    desk.assert_refused(key)


def ask(desk, key=None, amount=5):
    key = key or desk.key()
    with pytest.raises(kubeffect.ApprovalRequired):
        desk.ledger.call(desk.name, lambda payment, amount: None, key=key, args=(key, amount))
    return key


@everywhere
def test_it_happened_replays_the_result(desk):
    key = desk.doubt()

    done = say(desk.open(key), "committed", result="re_1")

    assert "Recorded: It happened" in done
    assert desk.space.status(key)["history"][-1]["by"] == desk.space.user("resolver")
    assert (desk.call(key), desk.provider.count(key)) == ("re_1", 1)


@everywhere
@pytest.mark.parametrize("is_new", [False, True])
def test_it_did_not_happen_lets_one_retry_run(desk, is_new):
    key = desk.doubt(acted=False)
    before = desk.ledger.get(key).idempotency_key

    say(desk.open(key), "failed", **{"new_key": True} if is_new else {})

    assert desk.call(key) == desk.call(key)
    assert desk.provider.count(key) == 1
    assert (desk.ledger.get(key).idempotency_key != before) == is_new


@slowly_everywhere
def test_it_must_not_be_tried_again(desk):
    key = desk.doubt(acted=False)

    # What was typed under the other choices is still sent.
    say(desk.open(key), "permanent", result="re_1", new_key=True)

    with pytest.raises(kubeffect.EffectError) as refusal:
        desk.call(key)
    assert (refusal.value.reason, desk.provider.count(key)) == ("PermanentlyRefused", 0)


@slowly_everywhere
def test_cannot_tell_leaves_the_queue_and_can_be_decided_later(desk):
    key = desk.doubt()
    desk.queue(key)

    done = say(desk.open(key), "unknown")

    desk.queue()
    desk.assert_refused(key)
    say(done, "committed", result="re_1")
    assert (desk.call(key), desk.provider.count(key)) == ("re_1", 1)


def test_a_missing_reason_or_result_writes_nothing_and_keeps_what_was_typed(desk):
    page = desk.open(key := desk.doubt())

    refusals = {
        "reason is missing": say(page, "committed", result="re_1", reason=" "),
        "result is missing": say(page, "committed"),
        "must be JSON": say(page, "committed", result='{"id": re_1}'),
    }

    for why, refusal in refusals.items():
        assert (refusal.status, why in refusal) == (422, True), refusal
    assert desk.said(key, "Resolution") == []
    refusals["result is missing"].submit("Record the decision", no_result=True)
    assert desk.space.status(key)["history"][-1]["message"] == "I looked"
    with pytest.raises(kubeffect.AlreadyCommitted):
        desk.call(key)


def test_a_typed_result_reaches_the_application_as_it_was_meant(desk):
    meant = {"007": "007", "1e5": "1e5", '"12345"': "12345", '{"id": 7}': {"id": 7}, "é 1": "é 1"}
    for typed, result in meant.items():
        say(desk.open(key := desk.doubt()), "committed", result=typed)
        assert desk.call(key) == result

    asked = say(desk.open(key := desk.doubt()), "committed", result="12345")

    assert (asked.status, "a number or text" in asked) == (422, True)
    asked.submit("Record the decision", is_number=True)
    assert desk.call(key) == 12345


@slowly_everywhere
def test_a_missing_or_wrong_result_is_corrected(desk):
    done = say(desk.open(key := desk.doubt()), "committed", no_result=True)

    assert say(done, "corrected").status == 422
    done = say(done, "corrected", result="re_wrong")
    assert desk.call(key) == "re_wrong"
    assert 'no longer "re_wrong"' in say(done, "corrected", result="re_1")
    assert (desk.call(key), desk.provider.count(key)) == ("re_1", 1)


@pytest.mark.slow
@everywhere
def test_a_key_whose_worker_may_send_is_freed_only_with_a_tick(desk):
    with desk.paused(lapsed=True) as key:
        refusal = say(desk.open(key), "failed")

        assert (refusal.status, "may still send" in refusal) == (422, True)
        desk.assert_refused(key)
        refusal.submit("Record the decision", worker_stopped=True)
        assert desk.state(key) == ("FAILED", None)
    assert_blocked(desk, key)  # The tick was wrong, and the worker says so.
    assert desk.provider.count(key) == 1


@slowly_everywhere
def test_a_check_settles_it_and_one_that_finds_nothing_is_no_news(desk):
    found, hidden = desk.doubt(), desk.doubt()
    desk.provider.hidden.add(hidden)
    before = desk.open(hidden)

    pages = [desk.open(key).submit("Check again") for key in (found, hidden)]

    assert all("The check has answered" in page for page in pages), pages
    assert desk.call(found)["payment"] == found
    assert desk.said(hidden, "Verifier") == ["AbsentSoFar"]
    assert "Recorded" in say(before, "committed", result="re_1")
    assert (desk.provider.count(found), desk.provider.count(hidden)) == (1, 1)


@everywhere
def test_it_happened_on_a_failed_record_blocks_the_key_until_that_is_settled(desk):
    desk.refute(key := desk.doubt())

    conflict = say(page := desk.open(key), "committed")

    assert "is not sent again until" in page
    assert "now a conflict" in conflict
    assert_blocked(desk, key)
    say(conflict, "committed", result="re_1")
    assert (desk.call(key), desk.provider.count(key)) == ("re_1", 1)


@slowly_everywhere
def test_a_conflict_stays_until_someone_can_tell(desk):
    desk.refute(key := desk.doubt(acted=False))
    desk.anothers(key, "COMMITTED")

    unsure = say(desk.open(key), "unknown")

    assert "The conflict stays" in unsure
    assert_blocked(desk, key)
    say(unsure, "failed")
    desk.call(key)
    assert (desk.state(key), desk.provider.count(key)) == (("COMMITTED", None), 1)


@slowly_everywhere
def test_a_conflict_on_a_commit_can_only_be_acknowledged(desk):
    desk.refute(key := desk.doubt(acted=False))
    result = desk.call(key)
    desk.anothers(key, "COMMITTED", attempt=1)
    page = desk.open(key)

    assert "failed" not in offered(page)
    say(page, "committed")

    assert desk.state(key) == ("COMMITTED", None)
    assert (desk.call(key), desk.provider.count(key)) == (result, 1)


@everywhere
@pytest.mark.parametrize("who", ["evidence", "another person"])
def test_it_happened_on_a_stale_page_still_stops_a_second_payment(desk, who):
    page = desk.open(key := desk.doubt())
    desk.refute(key) if who == "evidence" else desk.anothers(key, "FAILED")

    shown, again = (say(page, "committed", result="re_1") for _ in range(2))

    assert (shown.status, STALE in shown, "now a conflict" in again) == (409, True, True), shown
    assert_blocked(desk, key)
    assert desk.said(key, "Resolution").count("Contradicted") == 1
    shown.submit("Record the decision")
    assert (desk.call(key), desk.provider.count(key)) == ("re_1", 1)


@slowly_everywhere
def test_a_stale_page_never_speaks_of_a_later_attempt(desk):
    page = desk.open(key := desk.doubt())
    desk.refute(key)
    desk.catch_up(desk.doubt(key))

    assert_stale(say(page, "failed"))
    assert desk.state(key) == ("AMBIGUOUS", "OutcomeUnknown")
    say(page, "committed", result="re_1")

    assert_blocked(desk, key)
    assert desk.space.status(key)["history"][-1]["attempt"] == 1


@everywhere
@pytest.mark.parametrize("news", ["Present", "CannotTell"])
def test_a_stale_page_frees_no_key(desk, news):
    page = desk.open(key := desk.doubt())
    if news == "Present":
        desk.evidence(key, "present", result="re_1")
    else:
        desk.anothers(key, "AMBIGUOUS")

    refusal = say(page, "failed", reason="typed with care")

    assert_stale(refusal)
    assert "typed with care" in refusal
    assert desk.space.status(key)["history"][-1]["reason"] == news


def test_a_slip_in_the_form_does_not_make_a_stale_page_current(desk):
    page = desk.open(key := desk.doubt())
    desk.anothers(key, "AMBIGUOUS", reason="A refund is pending")

    slip = say(page, "failed", reason=" ")

    assert slip.status == 422
    assert_stale(say(slip, "failed"))
    desk.assert_refused(key)


def test_a_stale_page_replaces_no_result(desk):
    page = desk.open(key := desk.doubt())
    desk.evidence(key, "present", result="re_1")

    refusal = say(page, "committed", result="a guess")

    assert_stale(refusal)
    assert refusal.submit("Record the decision").status == 422
    assert desk.call(key) == "re_1"


@slowly_everywhere
@pytest.mark.parametrize("news", ["was heard from", "has ended"])
def test_a_page_is_stale_once_its_worker(desk, news):
    with desk.paused(lapsed=True) as key:
        page = desk.open(key)
        desk.worker(key, news)

        ticks = {"worker_stopped": True} if news == "was heard from" else {}
        assert_stale(say(page, "failed", **ticks), news)
        desk.assert_refused(key)


@slowly_everywhere
def test_a_page_is_stale_once_its_record_is_deleted_and_made_again(desk):
    page = desk.open(key := desk.doubt())
    desk.anothers(key, "FAILED")
    desk.space.delete(key)
    desk.catch_up(desk.doubt(key))

    for outcome in ("failed", "committed"):
        assert_stale(say(page, outcome, result="re_1"), "deleted and made again")

    assert desk.state(key) == ("AMBIGUOUS", "OutcomeUnknown")


@slowly_everywhere
def test_of_two_at_once_one_counts_and_a_second_click_is_harmless(desk):
    page = desk.open(key := desk.doubt(acted=False))

    with ThreadPoolExecutor() as pool:
        answers = list(
            pool.map(say, (page, desk.open(key, elsewhere=True)), ("failed", "permanent"))
        )

    eventually(lambda: desk.state(key) == ("FAILED", None))
    is_permanent = desk.space.status(key)["history"][-1].get("permanent", False)
    assert desk.said(key, "Resolution") == ["Resolved"]
    assert ["Recorded:" in each for each in answers] == [not is_permanent, is_permanent], answers
    assert "already says that" in say(page, "permanent" if is_permanent else "failed")


@pytest.mark.parametrize("desk", ["mirrors"], indirect=True)
def test_a_word_that_reached_the_row_before_it_was_replaced_is_said_to_be_recorded(desk):
    page, space = desk.open(key := desk.doubt(acted=False)), desk.space

    with ThreadPoolExecutor() as pool, desk.operator_down():
        first = pool.submit(say, page, "failed")
        eventually(lambda: "resolution" in space.mirror(key)["spec"])
        # The operator's steps, but for the last, which would clear the mirror.
        row, mirror = map(Effect.model_validate, (space.effect(key), space.mirror(key)))
        delivered = space.rows.replace(mirrors.deliver(row, mirror, space.rows.now()))
        space.rows.replace(resolutions.answer(delivered, space.rows.now(), store_result=False))
        Space.patch(space, key, {"spec": {"resolution": {"reason": "Again"}}}, "resolver")

    assert "Recorded: It did not happen" in first.result()


@everywhere
def test_a_request_runs_once_two_people_have_approved(desk):
    desk.policy(**ASKS, approvals={"required": 2})
    page = desk.open(key := ask(desk))

    assert "It needs 1 more" in page.submit("Approve")
    assert page.submit("Approve").status == 422
    ask(desk, key)
    other = desk.space.ledger("approver")
    other.approve(other.get(key))

    assert desk.call(key) == desk.call(key)
    assert desk.provider.count(key) == 1


@slowly_everywhere
def test_a_denial_needs_a_reason_and_is_final(desk):
    desk.policy(**ASKS)
    page = desk.open(key := ask(desk))

    assert page.submit("Deny").status == 422
    assert "You denied it" in page.submit("Deny", reason="too much")

    assert_stale(page.submit("Approve"))
    with pytest.raises(kubeffect.PolicyDenied, match="too much"):
        desk.call(key)
    assert desk.provider.count(key) == 0


@slowly_everywhere
def test_an_approval_is_not_carried_to_a_request_that_replaced_it(desk):
    desk.policy(**ASKS)
    page = desk.open(key := ask(desk))
    desk.catch_up(ask(desk, key, amount=5000))

    refusal = page.submit("Approve")

    assert_stale(refusal, "5000")
    ask(desk, key, amount=5000)


@pytest.mark.slow
@everywhere
def test_with_the_operator_down_nothing_is_called_recorded(desk):
    doubt, failed = desk.doubt(acted=False), desk.doubt()
    desk.refute(failed)
    pages = {"failed": desk.open(doubt), "committed": desk.open(failed, elsewhere=True)}

    with desk.operator_down(), ThreadPoolExecutor() as pool:
        freed, disputed = pool.map(say, pages.values(), pages)

        assert "It is not recorded yet" in freed
        assert "A decision waits for the operator" in freed
        desk.assert_refused(doubt)
        assert ("does not stop a retry" in disputed) == desk.space.has_rows
        assert ("so retries are refused" in disputed) != desk.space.has_rows
    eventually(lambda: (desk.state(doubt)[0], desk.state(failed)[1]) == ("FAILED", "Conflict"))
    desk.call(doubt)
    desk.assert_refused(failed)
    assert (desk.provider.count(doubt), desk.provider.count(failed)) == (1, 1)


def test_nothing_is_offered_or_written_without_the_policy(desk, faulty):
    proxy, person = faulty
    proxy.before = lambda _: None
    page = person.open(desk.path(key := desk.doubt()))
    proxy.before = lambda request: 400 if "effectpolicies" in request.path else None

    assert offered(page.reload()) == []
    refusal = say(page, "committed")

    assert (refusal.status, "Nothing was written" in refusal) == (503, True), refusal
    assert desk.said(key, "Resolution") == []


def test_a_write_whose_answer_is_an_error_is_not_called_unwritten(desk, faulty):
    proxy, person = faulty
    proxy.before = lambda _: None
    page = person.open(desk.path(key := desk.doubt(acted=False)))

    def land_and_fail(request):
        if request.writes_effect and request.method == "PUT":
            desk.space.client("resolver").request("PUT", request.path, request.body)
            return 400
        return None

    proxy.before = land_and_fail
    answer = say(page, "failed")

    assert ("may have been recorded" in answer, "othing was written" in answer) == (True, False)
    eventually(lambda: desk.state(key) == ("FAILED", None))
