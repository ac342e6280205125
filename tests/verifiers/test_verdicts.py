"""Many answers in one termination message."""

import random

import pytest

from kubeffect.api.observation import MAX_OBSERVATION_BYTES, Binding, Observation
from kubeffect.core.verification.verdicts import Verdicts, pack, unpack


def bindings(count):
    return [
        Binding(action="a", key=f"k{n}", attempt_id=f"id-{n}", idempotency_key=f"i{n}")
        for n in range(count)
    ]


def present(n, result):
    evidence = f"pages=1 records=1 selected=1 sha256={random.Random(n).randbytes(8).hex()}"
    return Observation(attempt_id=f"id-{n}", observed="present", evidence=evidence, result=result)


def noise(seed, length):
    return random.Random(seed).randbytes(length // 2).hex()


def test_a_message_that_is_cut_anywhere_changes_no_answer():
    answers = {n: present(n, [None, noise(n, 24), {"é": 1.5}][n % 3]) for n in range(12)}
    answers[12] = Observation(attempt_id="id-12", observed="absent", finality_ref="no")
    message = pack(Verdicts(answers, 7), is_alone=False).decode()

    assert unpack(message, bindings(13)) == Verdicts(answers, 7)
    for length in range(len(message)):
        if cut := unpack(message[:length], bindings(13)):
            assert cut.was_cut
            assert all(answers[n].to_dict() == got.to_dict() for n, got in cut.answers.items())


def test_a_large_result_costs_the_others_nothing():
    answers = {n: present(n, noise(n, 24 if n else 16_000)) for n in range(80)}
    message = pack(Verdicts(answers), is_alone=False)

    assert len(message) <= MAX_OBSERVATION_BYTES
    assert set(unpack(message.decode(), bindings(80)).answers) == set(range(1, 80))


def test_a_check_alone_keeps_its_verdict_when_its_result_is_cut():
    message = pack(Verdicts({0: present(0, noise(0, 3000))}), is_alone=True).decode()

    assert unpack(message, bindings(1)).answers[0].result == noise(0, 3000)
    cut = unpack(message[:1000], bindings(1)).answers[0].to_dict()
    assert (cut["observed"], "result" in cut) == ("present", False)


@pytest.mark.parametrize("message", ["", "Traceback", '{"attemptId":"id-0","observed":"absent"}'])
def test_any_other_text_is_no_answer(message):
    assert unpack(message, bindings(1)) is None
