"""A person has said that a FAILED call happened, and no operator has recorded that yet."""

from contextlib import suppress

import pytest
from click.testing import CliRunner

import kubeffect
from kubeffect.api.effect import Effect
from kubeffect.cli import main
from kubeffect.core.runs.stops import after_an_undo
from tests.runs.job import Job


def test_nothing_takes_the_call_for_one_that_did_not_happen(space, provider):
    def decline():
        raise kubeffect.NotExecuted("declined")

    job = Job(space, provider)
    key = job.key_of("a")
    with suppress(kubeffect.NotExecuted):
        job.step("a", before=decline)
    space.propose(key, "COMMITTED")

    with pytest.raises(kubeffect.AmbiguousEffect), job.run():
        job.step("a")

    assert job.ended[::2] == ("RECONCILIATION_REQUIRED", "not_sure_if_saved")
    assert job.refusal().reason == "run_in_doubt"
    assert after_an_undo("its-target", [Effect.model_validate(space.effect(key))])
    waited = CliRunner().invoke(main, ["wait", key], env=space.environment("viewer"))
    assert (waited.exit_code, waited.stdout) == (4, "AMBIGUOUS\n")
    assert job.sent("a") == [0]
