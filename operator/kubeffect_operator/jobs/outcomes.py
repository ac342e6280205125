"""Read a verifier Job's outcome. Only a clean exit with a valid answer says anything."""

from collections.abc import Sequence
from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.effect import Check
from kubeffect.api.observation import MAX_OBSERVATION_BYTES, Binding, Observation, Observed
from kubeffect.core.batches.outcomes import Ending, Outcome, merge
from kubeffect.core.verification.evidence import read_output
from kubeffect.core.verification.judge import unknown
from kubeffect.core.verification.verdicts import unpack
from kubeffect.store.kubernetes.client import Client, path_of
from kubeffect_operator.jobs import batch
from kubeffect_operator.jobs.pods import bindings_of, message_room, state_of

DELETED = Outcome(Ending.LOST, "Its Job was deleted before it answered.")

_NEEDS_USER = " Give its image a numeric USER other than 0, or set pod.runAsUser in the verifier."
_EXIT_UNKNOWN, _NOT_RUN = "ContainerStatusUnknown", ("StartError", "ContainerCannotRun")


def outcome_of(client: Client, job: Json, first: Check, now: datetime) -> Outcome | None:
    """`first` is the first of its checks. `None` while it may still answer."""
    if "deletionTimestamp" in job["metadata"]:
        return DELETED
    cached = _observe(client, job, batch.pods_of(client, job, may_be_stale=True), first, now)
    if cached is None or {each.observed for each in cached.answers.values()} == {Observed.PRESENT}:
        return cached
    # What the cache has yet to show may be the answer, or may speak against an absence.
    return _observe(client, job, batch.pods_of(client, job), first, now)


def _observe(
    client: Client, job: Json, pods: list[Json], first: Check, now: datetime
) -> Outcome | None:
    if ended := [pod for pod in pods if "terminated" in state_of(pod)]:
        bindings = bindings_of(job["spec"]["template"]) if batch.is_shared(job) else None
        return merge([_failure(pod) or _answers(pod, first, bindings) for pod in ended])
    if over := batch.condition(job, "Complete", "Failed"):
        return Outcome(Ending.LOST, f"Its Job ended with no answer to read ({over.get('reason')}).")
    if now < batch.deadline_of(job, first.started_at):
        return None
    why = _hold_up(pods[0]) if pods else _why_no_pod(client, job)
    ending = Ending.CRASHED if any("running" in state_of(p) for p in pods) else Ending.NOT_STARTED
    return Outcome(ending, f"It did not answer in time: {why}")


def _failure(pod: Json) -> Outcome | None:
    if "deletionTimestamp" in pod["metadata"]:
        return Outcome(Ending.LOST, "Its pod was deleted before its answer was read.")
    ended = state_of(pod)["terminated"]
    if ended["exitCode"] == 0:
        return None
    # A pod has a reason of its own if it was evicted, or its node shut down.
    stopped, reason = pod["status"].get("reason"), ended.get("reason", "Error")
    why = f"It exited with code {ended['exitCode']} ({stopped or reason})."
    if stopped or reason == _EXIT_UNKNOWN:
        return Outcome(Ending.LOST, why)
    return Outcome(Ending.NOT_STARTED if reason in _NOT_RUN else Ending.CRASHED, why)


def _answers(pod: Json, first: Check, bindings: Sequence[Binding] | None) -> Outcome:
    message, room = state_of(pod)["terminated"].get("message", ""), message_room(pod)
    if bindings is None:
        return Outcome(Ending.EXITED, "", {0: _own_answer(first, message, room)})
    if (verdicts := unpack(message, bindings)) is None:
        why = "Its output could not be read. Give verifiers the image of the operator's release."
        return Outcome(Ending.CRASHED, why)
    if verdicts.retry_after:
        why = f"The provider asked for no requests for {verdicts.retry_after:g}s."
    elif verdicts.was_cut:
        why = _cut(len(message))
    else:
        why = "Its Job had no time to begin it. Raise the verifier's timeout."
    fullness = 1 if verdicts.was_cut else len(message) / room
    return Outcome(
        Ending.EXITED, why, verdicts.answers, verdicts.retry_after, verdicts.was_cut, fullness
    )


def _own_answer(check: Check, message: str, room: int) -> Observation:
    if len(message.encode(errors="replace")) >= room:
        try:
            Observation.model_validate_json(message)
        except ValueError:
            return unknown(check.attempt_id, _cut(room))
    return read_output(check, message)


def _cut(room: int) -> str:
    cut = f"The kubelet cut its answer at {room:,} bytes"
    if room >= MAX_OBSERVATION_BYTES:
        return f"{cut}. Make the answer shorter."
    return f"{cut}, since containers were added to its pod. Leave them out, or shorten the answer."


def _hold_up(pod: Json) -> str:
    for condition in pod.get("status", {}).get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return f"its pod could not be scheduled ({_cause(condition)})."
    if waiting := state_of(pod).get("waiting"):
        advice = _NEEDS_USER if "runAsNonRoot" in waiting.get("message", "") else ""
        return f"its pod could not start ({_cause(waiting)}).{advice}"
    return f"its pod was still {pod.get('status', {}).get('phase', 'Pending')}."


def _why_no_pod(client: Client, job: Json) -> str:
    if batch.is_suspended(job):
        return "its Job is suspended. Have the queue that holds it admit verifier Jobs."
    # A quota or an admission rule that refuses the pod shows nowhere else.
    meta = job["metadata"]
    selector = {"fieldSelector": f"involvedObject.uid={meta['uid']},reason=FailedCreate"}
    refusal = next(client.items(path_of("/api/v1", meta["namespace"], "events"), selector), None)
    return f"its pod could not be created ({_cause(refusal)})." if refusal else "it has no pod."


def _cause(status: Json) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message"))))
