"""Pods as a kubelet reports them, which the stand-in node cannot bring about."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from kubeffect.api.observation import Observation
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.batches import members
from kubeffect.core.batches.outcomes import Ending
from kubeffect.core.verification.verdicts import Verdicts, pack
from kubeffect_operator.jobs import batch
from kubeffect_operator.jobs.outcomes import outcome_of
from kubeffect_operator.settings import Settings
from tests.core.test_batches import POLICY
from tests.core.test_decisions import Record, in_doubt
from tests.core.test_diagnostics import a_verifier

NOW = datetime(2030, 1, 1, tzinfo=UTC)
OWN = EffectVerifier.model_validate(
    {"metadata": {"name": "v"}, "spec": {"strength": "IndependentSystem", "pod": {"image": "x"}}}
)


def outcome(state, *, verifier=None, checks=1, injected=0, **status):
    """An hour after the Job began."""
    record, verifier = Record(), verifier or a_verifier()
    in_doubt(record)
    listed = members.fill([(record.effect, POLICY)] * checks, verifier, "job", 10**6, NOW)
    job = batch.manifest(verifier, listed, Settings())
    job["metadata"] |= {"namespace": "ns", "uid": "1"}
    template = job["spec"]["template"]
    pod = {
        "metadata": template["metadata"],
        "spec": template["spec"] | {"initContainers": [{"name": "mesh"}] * injected},
        "status": {"containerStatuses": [{"name": "verifier", "state": state}], **status},
    }
    client = SimpleNamespace(items=lambda *_: [pod])
    return outcome_of(client, job, listed[0][0].check, NOW + timedelta(hours=1))


def exited(code=0, **fields):
    return {"terminated": {"exitCode": code, **fields}}


@pytest.mark.parametrize(
    ("state", "status", "ending", "cause"),
    [
        (exited(137, reason="OOMKilled"), {}, Ending.CRASHED, "OOMKilled"),
        (exited(137), {"reason": "Evicted"}, Ending.LOST, "Evicted"),
        (exited(137, reason="ContainerStatusUnknown"), {}, Ending.LOST, "Unknown"),
        (exited(128, reason="StartError"), {}, Ending.NOT_STARTED, "StartError"),
        (exited(message="{}"), {}, Ending.CRASHED, "could not be read"),
        ({"waiting": {"reason": "ErrImagePull"}}, {}, Ending.NOT_STARTED, "ErrImagePull"),
        ({"running": {}}, {"phase": "Running"}, Ending.CRASHED, "still Running"),
    ],
)
def test_a_pod_that_gives_no_answer_gives_its_cause(state, status, ending, cause):
    found = outcome(state, **status)
    assert (found.ending, found.answers, cause in found.cause) == (ending, {}, True)


def test_injected_containers_cost_a_shared_job_only_its_last_answers():
    answers = {
        n: Observation(attempt_id="id1", observed="present", result=str(7**n**2)[-200:])
        for n in range(20, 50)
    }
    message = pack(Verdicts(answers), is_alone=False).decode()[: 12 * 1024 // 6]
    found = outcome(exited(message=message), checks=50, injected=5)
    assert found.was_cut
    assert 0 < len(found.answers) < len(answers)
    assert all(answer == answers[n] for n, answer in found.answers.items())


def test_a_pod_verifiers_answer_that_injected_containers_cut_is_unknown_and_says_so():
    whole = json.dumps({"attemptId": "id1", "observed": "absent", "evidence": "x" * 3000})
    found = outcome(exited(message=whole[:2048]), verifier=OWN, injected=5).answers[0]
    assert found.observed == "unknown"
    assert "cut its answer at 2,048 bytes, since containers were added" in found.evidence
    assert outcome(exited(message=whole), verifier=OWN).answers[0].observed == "absent"
