"""Verifier Jobs on the API server.

A Job's name is fixed by its verifier and the number of Jobs that came before, so any number of
operators, killed at any moment, make one Job between them. The Job lists its checks, so whoever
finds it can carry on.
"""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import TypeAdapter, ValidationError

from kubeffect.api.base import API_VERSION, GROUP, Json
from kubeffect.api.observation import Binding
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.batches import pacing
from kubeffect.core.batches.members import Member, size_of
from kubeffect.store.kubernetes.client import MERGE_PATCH, Client, path_of
from kubeffect.store.kubernetes.errors import ApiError, ignoring
from kubeffect_operator.jobs.pods import (
    LABELS,
    pod_template,
    shows_unwanted_result,
    state_of,
    takes_many,
)
from kubeffect_operator.settings import Settings

ROOT = "/apis/batch/v1"
POD_JOB_LABEL = "batch.kubernetes.io/job-name"
# The names of its Effects, for people.
_EFFECT_ANNOTATION = f"{GROUP}/effect"
_CHECKS_ANNOTATION = f"{GROUP}/checks"
# On a Job until its verdicts are stored and its pod has stopped. The cap counts these.
_OPEN_LABEL = f"{GROUP}/open"

SELECTOR = ",".join(f"{label}={value}" for label, value in LABELS.items())
OPEN_SELECTOR = f"{SELECTOR},{_OPEN_LABEL}"

# The operator ends a check first, while its pod can still say what held it up.
_BACKSTOP_SECONDS = 30
_KEPT_SECONDS = 600
_STOP = {"activeDeadlineSeconds": 1}
# An object's annotations may take 256 KiB. The rest is for what is added to a Job or a pod.
_ANNOTATION_BYTES = 200 * 1024

_MEMBERS = TypeAdapter(list[Member])


def room_for_checks(verifier: EffectVerifier, settings: Settings) -> int:
    """In bytes, for their bindings and the list of them."""
    others = size_of(verifier.spec) + len(json.dumps(settings.verifier_pod.pod_annotations))
    return _ANNOTATION_BYTES - others


def too_large(binding: Binding, room: int) -> str | None:
    """Why it fits into no Job. Where the verifier's spec leaves too little, its Job is refused."""
    size, most = size_of(binding), max(room, _ANNOTATION_BYTES // 4)
    why = f"Its recorded arguments and facts take {size:,} bytes, and a Job has room for {most:,}."
    return f"{why} Only a person can settle it." if size > most else None


def manifest(
    verifier: EffectVerifier,
    checks: Sequence[tuple[Member, Binding]],
    settings: Settings,
    *,
    store_result: bool = True,
) -> Json:
    meta, members = verifier.metadata, [member for member, _ in checks]
    template = pod_template(
        verifier,
        [binding for _, binding in checks],
        str(settings.verifier_image),
        settings.verifier_pod,
        store_result=store_result,
    )
    return {
        "metadata": {
            "name": pacing.next_job(verifier),
            "labels": {**LABELS, _OPEN_LABEL: "true"},
            "annotations": {
                _EFFECT_ANNOTATION: ",".join(member.name for member in members),
                _CHECKS_ANNOTATION: _MEMBERS.dump_json(members, exclude_none=True).decode(),
            },
            # Not its Effects: deleting one must not end the checks of the others.
            "ownerReferences": [
                {
                    "apiVersion": API_VERSION,
                    "kind": verifier.kind,
                    "name": meta.name,
                    "uid": meta.uid,
                }
            ],
        },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": int(verifier.spec.timeout.total_seconds()) + _BACKSTOP_SECONDS,
            "template": template,
        },
    }


def refusal_in(error: ApiError) -> str | None:
    """Why a Job was refused, if it is invalid, over a quota or against an admission rule."""
    return error.message if error.status in (400, 403, 413, 422) else None


def members_of(job: Json) -> list[Member]:
    """Empty for a Job that does not list its own checks, whose answer then counts for nothing."""
    meta = job["metadata"]
    try:
        members = _MEMBERS.validate_json(meta.get("annotations", {}).get(_CHECKS_ANNOTATION, "[]"))
    except ValidationError:
        return []
    return members if all(member.check.job == meta["name"] for member in members) else []


def deadline_of(job: Json, started_at: datetime) -> datetime:
    seconds = job["spec"].get("activeDeadlineSeconds", 0) - _BACKSTOP_SECONDS
    return started_at + timedelta(seconds=seconds)


def is_shared(job: Json) -> bool:
    return takes_many(job["spec"]["template"])


def is_open(job: Json) -> bool:
    return _OPEN_LABEL in job["metadata"].get("labels", {})


def is_suspended(job: Json) -> bool:
    """As by a queue such as Kueue. No deadline ends such a Job."""
    return bool(job["spec"].get("suspend"))


def get(client: Client, namespace: str, name: str) -> Json | None:
    with ignoring(404):
        return client.request("GET", path_of(ROOT, namespace, "jobs", name))
    return None


def pods_of(client: Client, job: Json, *, may_be_stale: bool = False) -> list[Json]:
    """A fresh list may cost a read of the namespace's every pod, and finished ones stay a while."""
    meta = job["metadata"]
    query = {"labelSelector": f"batch.kubernetes.io/controller-uid={meta['uid']}"}
    if may_be_stale:
        query["resourceVersion"] = "0"
    return list(client.items(path_of("/api/v1", meta["namespace"], "pods"), query))


def condition(job: Json, *kinds: str) -> Json | None:
    conditions = job.get("status", {}).get("conditions", ())
    return next((c for c in conditions if c["type"] in kinds and c["status"] == "True"), None)


def retire(client: Client, job: Json, now: datetime) -> bool:
    """Only once its verdicts are stored. False while its pod has yet to stop."""
    pods = pods_of(client, job, may_be_stale=True)
    if not _have_stopped(pods):
        pods = pods_of(client, job)
    if _may_be_running(job, pods, now):
        if job["spec"].get("activeDeadlineSeconds") != 1:
            _patch(client, job, {"spec": _STOP})
        return False
    # It stays a while, for its logs, unless its pod shows what the policy does not want kept.
    is_leaking = any(map(shows_unwanted_result, pods))
    spec = {"ttlSecondsAfterFinished": 0 if is_leaking else _KEPT_SECONDS}
    if is_suspended(job):
        spec |= _STOP  # In case it is ever resumed.
    _patch(client, job, {"metadata": {"labels": {_OPEN_LABEL: None}}, "spec": spec})
    return True


def _may_be_running(job: Json, pods: list[Json], now: datetime) -> bool:
    if condition(job, "Complete", "Failed") or is_suspended(job):
        return False
    if stopping := condition(job, "FailureTarget"):
        # A pod on a lost node never stops, and must not hold its place for ever.
        since = datetime.fromisoformat(stopping["lastTransitionTime"])
        if now > since + timedelta(seconds=_BACKSTOP_SECONDS):
            return False
    return not _have_stopped(pods)


def _have_stopped(pods: list[Json]) -> bool:
    return bool(pods) and all("terminated" in state_of(pod) for pod in pods)


def _patch(client: Client, job: Json, patch: Json) -> None:
    path = path_of(ROOT, job["metadata"]["namespace"], "jobs", job["metadata"]["name"])
    with ignoring(404):
        client.request("PATCH", path, patch, content_type=MERGE_PATCH)
