import json
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeffect.api.observation import MAX_EVIDENCE_LENGTH, MAX_OBSERVATION_BYTES
from kubeffect.api.verifier import Criteria
from kubeffect.core.verification.judge import Page, ReadError, judge, termination_message
from tests.verifiers.harness import BINDING, CRITERIA, PRIVATE, refund

quick = settings(derandomize=True, database=None, deadline=None, max_examples=80)

RECORDS = {
    "right": refund(),
    "wrong": refund(amount=1),
    "pending": refund(status="pending", amount="not yet"),
    "other": refund(key="idem-0"),
}
listings = st.lists(st.lists(st.sampled_from(list(RECORDS)), max_size=3), min_size=1, max_size=3)


def judged(pages, **criteria):
    return judge(Criteria.model_validate(CRITERIA | criteria), BINDING, pages)


def pages_of(listing):
    return [Page([RECORDS[name] for name in names]) for names in listing]


@quick
@given(listings)
def test_only_exactly_the_intended_record_is_present(listing):
    ours = tuple(name for names in listing for name in names if name != "other")
    expected = {(): "absent", ("right",): "present"}.get(ours, "conflicting")

    observation = judged(pages_of(listing), finalityRef="'never'")

    assert observation.observed == ("unknown" if "pending" in ours else expected)
    assert (observation.finality_ref is not None) == (observation.observed == "absent")
    assert ("result" in observation.to_dict()) == (observation.observed == "present")
    assert PRIVATE not in observation.evidence


@quick
@given(listings)
def test_a_partial_read_is_unknown_whatever_came_before(listing):
    def pages():
        yield from pages_of(listing)
        raise ReadError("cut short" * 100)

    observation = judged(pages())

    assert observation.observed == "unknown"
    assert len(observation.evidence) <= MAX_EVIDENCE_LENGTH


class Body(dict):
    """A plain one cannot be referred to weakly."""


@pytest.mark.parametrize("first", [refund(), refund(key="other")])
def test_no_page_is_kept_while_the_next_is_fetched(first):
    bodies = []

    def page(record):
        assert not any(body() is not None for body in bodies)
        bodies.append(weakref.ref(body := Body(data=[record])))
        return Page([record], body)

    pages = map(page, [first, refund(key="other"), refund(key="other")])

    assert judged(pages, finalityRef="null").observed in ("present", "absent")


def test_result_may_read_the_body_of_its_own_page():
    pages = [Page([], body=1), Page([refund()], body=2), Page([], body=3)]

    assert judged(pages, result="body").result == 2


def test_reading_nothing_is_not_absence():
    assert judged([]).observed == "unknown"


@pytest.mark.parametrize("field", ["select", "match", "pending", "result"])
def test_any_expression_that_errors_is_unknown(field):
    observation = judged([Page([refund()])], **{field: "record.missing"})
    assert observation.observed == "unknown"
    assert observation.evidence.startswith(field)


@pytest.mark.parametrize("field", ["select", "match", "pending"])
@pytest.mark.parametrize("source", ["null", "0", "record.card"])
def test_a_condition_must_be_true_or_false(field, source):
    observation = judged([Page([refund()])], **{field: source})
    assert observation.evidence == f"{field} must give true or false"


@pytest.mark.parametrize(
    ("reference", "observed"),
    [("", "absent"), (None, "absent"), (True, "unknown"), (7, "unknown"), ("x" * 257, "unknown")],
)
def test_only_a_short_string_makes_absence_final(reference, observed):
    observation = judged([Page([], body=reference)], finalityRef="body")
    assert (observation.observed, observation.finality_ref) == (observed, None)


def test_a_null_result_differs_from_none():
    def message(result):
        return json.loads(termination_message(judged([Page([refund()])], result=result)))

    assert message("null")["result"] is None
    assert "result" not in message(None)


@quick
@given(st.sampled_from('a"\x01é😀'), st.integers(0, 4200))
def test_the_verdict_always_fits_a_termination_message(character, length):
    message = termination_message(judged([Page([refund(id=character * length)])]))
    assert len(message) <= MAX_OBSERVATION_BYTES
    assert json.loads(message)["observed"] == "present"
