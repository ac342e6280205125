"""An attempt with several writes: their keys, and what an absence then proves."""

from datetime import timedelta
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeffect.api.observation import Binding
from kubeffect.api.verifier import Criteria, EffectVerifier
from kubeffect.core.effects import leases, write_keys
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.write_keys import Write
from kubeffect.core.verification.evidence import new_check
from kubeffect.core.verification.judge import Page, judge
from tests.core.test_decisions import Record

FIRST, OTHER = Write("POST", "/cards", ""), Write("POST", "/wallets", "")
text = st.text("ab/-", min_size=1, max_size=255)
writes = st.builds(Write, st.sampled_from(["POST", "PUT"]), text, text)


@given(
    key=text | st.just("k" * 255) | st.uuids().map(str),
    key_format=st.sampled_from(["hex", "uuid"]),
    several=st.sets(writes, max_size=5),
)
def test_different_writes_get_different_keys_that_can_be_sent(key, key_format, several):
    keys = {write_keys.derived(key, key_format, write) for write in several}
    assert len(keys - {key}) == len(several)
    assert all(len(each) <= 255 for each in keys)
    assert key_format == "hex" or all(str(UUID(each, version=4)) == each for each in keys)


def test_only_the_first_write_of_the_same_key_outlives_an_attempt():
    facts = write_keys.facts_of("key", FIRST, OTHER)
    assert write_keys.kept_facts("key", facts | {"charge": "ch_1"}) == facts
    assert write_keys.kept_facts("new key", facts) is None


def test_a_refusal_of_one_write_does_not_fail_an_attempt_that_made_several():
    record = Record()
    attempt = record.claim()
    facts = write_keys.facts_of(attempt.idempotency_key, FIRST, OTHER)
    record.write(leases.bind(record.effect, attempt.id, facts, record.now))
    record.report(attempt, Reason.RAISED)
    for name in (None, attempt.idempotency_key, attempt.id):
        record.observe("absent", finality_ref="rej_1", finality_for=name)
        assert record.state == ("AMBIGUOUS", "OutcomeUnknown")
    assert "several writes" in record.effect.status.last_handled_reconcile.message
    record.now += timedelta(minutes=2)
    record.observe("absent", record.check(window=60))
    assert record.state == "FAILED"


def test_no_absence_from_a_pod_fails_an_attempt_that_made_several():
    record, pod = Record(), {"image": "check"}
    spec = {"strength": "IndependentSystem", "absenceIsFinalAfter": "1s", "pod": pod}
    verifier = EffectVerifier.model_validate({"metadata": {"name": "v"}, "spec": spec})
    attempt = record.claim()
    facts = write_keys.facts_of(attempt.idempotency_key, FIRST, OTHER)
    record.write(leases.bind(record.effect, attempt.id, facts, record.now))
    record.report(attempt, Reason.RAISED)
    record.now += timedelta(minutes=2)
    record.observe("absent", new_check(record.effect, None, verifier, "job", record.now))
    assert record.state == ("AMBIGUOUS", "OutcomeUnknown")


@pytest.mark.parametrize(("name", "observed"), [("idempotencyKey", "unknown"), ("key", "absent")])
def test_nothing_under_the_first_writes_key_says_nothing_of_the_others(name, observed):
    facts = write_keys.facts_of("abc", FIRST, OTHER)
    binding = Binding(action="a", key="k", attempt_id="1", idempotency_key="abc", facts=facts)
    criteria = Criteria(select=f"record.reference == {name}", match="true")
    assert judge(criteria, binding, [Page([])]).observed == observed
