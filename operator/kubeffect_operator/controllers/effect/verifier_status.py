"""Keep a verifier's `status.jobs`. The policy controller derives its conditions from that."""

from collections.abc import Callable
from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.batching import JobsStatus
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.batches import pacing
from kubeffect.core.batches.outcomes import Outcome
from kubeffect.store.kubernetes.client import MERGE_PATCH, path_of
from kubeffect.store.kubernetes.collection import Collection
from kubeffect.store.kubernetes.errors import ApiError, ignoring
from kubeffect_operator.controllers.generations import GenerationFilter
from kubeffect_operator.jobs import batch
from kubeffect_operator.manager import Manager
from kubeffect_operator.telemetry.logs import about, log
from kubeffect_operator.workqueue import LOOK_AGAIN_SECONDS, Key, Lane, key_of

Decide = Callable[[EffectVerifier, datetime], JobsStatus]


class VerifierStatusWriter:
    def __init__(self, manager: Manager) -> None:
        self._store, self._settings = manager.store, manager.settings
        self._verifiers = Lane(manager.queue, "verifier", self._clear_what_has_passed)
        self._generations = GenerationFilter()

    def on_verifier(self, change: str, body: Json) -> None:
        is_edited, jobs = self._generations.is_news(change, body), jobs_of(body)
        if "retryAfter" in jobs or "refusal" in jobs:
            is_urgent = is_edited or "retryAfter" in jobs
            self._verifiers.add(key_of(body), 0 if is_urgent else LOOK_AGAIN_SECONDS)

    def note_start(self, job: Json, verifier: str) -> None:
        """Once its Effects name it."""
        if not batch.is_shared(job):
            namespace, name = key_of(job)
            self._update((namespace, verifier), lambda v, now: pacing.after_start(v, name, now))

    def note_end(self, job: Json, verifier: str, outcome: Outcome) -> None:
        namespace, name = key_of(job)
        key, is_open = (namespace, verifier), batch.is_open(job)
        if batch.is_shared(job):
            self._update(key, lambda v, now: pacing.after_end(v, name, outcome, now))
        elif is_open:
            self._update(key, lambda v, now: pacing.after_own_end(v, outcome, now))
        if outcome.is_blocked and is_open:
            extra = about(EffectVerifier, *key, "JobsFailing", job=name)
            log.warning("A Job could read nothing. %s", outcome.cause, extra=extra)

    def note_refusal(self, key: Key, why: str | None) -> None:
        self._update(key, lambda verifier, _: pacing.with_refusal(verifier, why))

    def _update(self, key: Key, decide: Decide) -> EffectVerifier | None:
        """Returns the verifier as it was last read."""
        while verifier := self._store.policy_source.verifier(*key):
            status = decide(verifier, self._store.now())
            if status == pacing.status_of(verifier):
                break
            meta = verifier.metadata
            patch = {
                "metadata": {"resourceVersion": meta.resource_version},
                # With its nulls, which remove what is no longer set.
                "status": {"jobs": status.model_dump(mode="json")},
            }
            path = f"{Collection(self._store.client, EffectVerifier, key[0]).path}/{key[1]}/status"
            with ignoring(409):
                self._store.client.request("PATCH", path, patch, content_type=MERGE_PATCH)
                break
        return verifier

    def _clear_what_has_passed(self, key: Key) -> float | None:
        """Also when no check waits, and so no Job would show it."""
        if (verifier := self._update(key, pacing.without_past_wait)) is None:
            return None
        status, now, waits = pacing.status_of(verifier), self._store.now(), []
        if status.refusal:
            self.note_refusal(key, self._try_a_job(verifier))
            waits.append(LOOK_AGAIN_SECONDS)
        if status.retry_after:
            waits.append(max((status.retry_after - now).total_seconds(), 0))
        return min(waits, default=None)

    def _try_a_job(self, verifier: EffectVerifier) -> str | None:
        path = path_of(batch.ROOT, verifier.metadata.namespace, "jobs")
        job = batch.manifest(verifier, [], self._settings)
        try:
            with ignoring(409):
                self._store.client.request("POST", path, job, {"dryRun": "All"})
        except ApiError as error:
            if why := batch.refusal_in(error):
                return why
            raise
        return None


def jobs_of(verifier: Json) -> Json:
    jobs: Json = verifier.get("status", {}).get("jobs", {})
    return jobs
