from itertools import product

from kubeffect.core.effects.endings import NotExecutedFacts, of_refusal
from kubeffect.core.effects.history import Reason

FACTS = [name for name in NotExecutedFacts.__annotations__ if name not in ("text", "permanent")]


def test_a_refusal_fails_an_attempt_only_when_it_speaks_for_all_of_it():
    failing = []
    for values in product([False, True], repeat=len(FACTS)):
        facts = dict(zip(FACTS, values, strict=True))
        report = of_refusal(NotExecutedFacts(text="declined", **facts))
        if report.reason is Reason.NOT_EXECUTED:
            failing.append([name for name in FACTS if facts[name]])
        else:
            assert (report.reason, "declined" in report.message) == (Reason.RAISED, False)
    assert failing == [[], ["integrated_only"], ["is_from_client", "integrated_only"]]
