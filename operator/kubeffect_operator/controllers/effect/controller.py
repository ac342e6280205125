"""Turns what the watches see into passes over single Effects.

A pass reads its Effect afresh and does whatever is due, so it can be repeated, cut short, or run
by two operators at once. Only names and deadlines are kept between passes.
"""

import threading
from datetime import datetime

from pydantic import ValidationError

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.core import schedules
from kubeffect.core.effects.leases import note_lapse
from kubeffect.core.effects.transitions import has_live_lease
from kubeffect.core.verification.evidence import open_request
from kubeffect_operator.controllers.effect import duties, verification
from kubeffect_operator.controllers.effect.exits import ExitTracker
from kubeffect_operator.controllers.effect.reconciliation import Reconciliation
from kubeffect_operator.controllers.generations import GenerationFilter
from kubeffect_operator.jobs import batch
from kubeffect_operator.jobs.limiter import LOOK_AGAIN_SECONDS, JobLimiter
from kubeffect_operator.jobs.pods import has_ended
from kubeffect_operator.manager import Manager
from kubeffect_operator.telemetry.logs import about, log
from kubeffect_operator.workqueue import Key, Lane, key_of


class EffectController:
    def __init__(self, manager: Manager) -> None:
        self._store, self._recorder = manager.store, manager.recorder
        self._effects = Lane(manager.queue, "effect", self._reconcile)
        self._leases = Lane(manager.queue, "lease", self._report_lease)
        self._limiter = JobLimiter(manager, self._effects.hurry)
        self._checks = verification.CheckRunner(manager.store, manager.settings, self._limiter)
        self.exits = ExitTracker(manager.store, self._effects.add)
        # The doubts, and the commits that await confirmation: an edited policy concerns these.
        self._scheduled: set[Key] = set()
        self._generations = GenerationFilter()
        self._lock = threading.Lock()
        self._noticed_jobs: dict[Key, set[str]] = {}

    def on_unsettled_effect(self, change: str, body: Json) -> None:
        key = key_of(body)
        self._leases.cancel(key)
        effect = None if change == "DELETED" else _parsed(body)
        self.exits.follow(key, effect)
        if effect is not None:
            self._consider(key, effect)
        elif key in self._scheduled:
            self._effects.add(key)

    def on_settled_effect(self, change: str, body: Json) -> None:
        key = key_of(body)
        if change != "DELETED" and not _is_routine(body):
            if effect := _parsed(body):
                self._consider(key, effect)
        elif check := body.get("status", {}).get("check"):
            # Its Job may outlive it, and must give up its place.
            self._remember(key, {check["job"]})
            self._effects.add(key)
        elif key in self._scheduled:
            self._effects.add(key)

    def on_configuration(self, change: str, body: Json) -> None:
        if self._generations.is_news(change, body):
            for key in self._scheduled.copy():
                if key[0] == body["metadata"]["namespace"]:
                    self._effects.add(key)

    def on_open_job(self, change: str, body: Json) -> None:
        self._notice(body["metadata"], body["metadata"]["name"])
        if change == "DELETED":
            self._limiter.release(body["metadata"]["namespace"])

    def on_pod(self, change: str, body: Json) -> None:
        job = body["metadata"]["labels"].get(batch.POD_JOB_LABEL)
        if change != "DELETED" and job and has_ended(body):
            self._notice(body["metadata"], job)

    def _notice(self, meta: Json, job: str) -> None:
        if name := meta.get("annotations", {}).get(batch.EFFECT_ANNOTATION):
            key = (meta["namespace"], name)
            self._remember(key, {job})
            self._effects.hurry(key)

    def _remember(self, key: Key, names: set[str]) -> None:
        with self._lock:
            self._noticed_jobs.setdefault(key, set()).update(names)

    def _consider(self, key: Key, effect: Effect) -> None:
        now = self._store.now()
        if (left := _lease_left(effect, now)) is not None or note_lapse(effect, now):
            self._leases.add(key, left or 0)
        if duties.is_awaited(effect, now) or open_request(effect) is not None:
            self._effects.hurry(key)
        elif (
            key in self._scheduled
            or self.exits.is_due(effect)
            or verification.is_due(effect, now)
            or schedules.is_open(effect, now)
            or schedules.note(effect, None, now)
            or self._recorder.due(effect)
        ):
            self._effects.add(key)

    def _report_lease(self, key: Key) -> float | None:
        """Apart from the rest of a pass, which may have a thousand others ahead of it."""
        if (effect := self._store.get(Effect, *key)) is None:
            return None
        if (left := _lease_left(effect, self._store.now())) is not None:
            return left
        duties.report_lapse(work := Reconciliation(self._store, effect))
        self._effects.add(key)
        self._recorder.record(work.effect)
        return None

    def _reconcile(self, key: Key) -> None:
        with self._lock:
            noticed = self._noticed_jobs.pop(key, set())
        try:
            effect, delays = self._pass(key, noticed)
        except Exception:
            self._limiter.leave(key)
            self._remember(key, noticed)
            raise
        if delays:  # Whether or not its Events can be written.
            self._effects.add(key, min(delays))
        if effect is not None:
            self._recorder.record(effect)

    def _pass(self, key: Key, noticed: set[str]) -> tuple[Effect | None, list[float]]:
        """Also returns the seconds after which it needs another."""
        # Added before anything is read, so that no change of policy falls in between.
        self._scheduled.add(key)
        store, next_check, look_again = self._store, None, None
        effect = store.get(Effect, *key)
        if effect is not None:
            work = Reconciliation(store, self.exits.note(effect))
            duties.do_all(work)
            verification.note_schedule(work)
            # Taken first: a check that falls due during the pass is then either run or awaited.
            due, now = schedules.next_check_at(work.effect), store.now()
            next_check = (due - now).total_seconds() if due and due > now else None
            look_again = self._checks.advance(work, noticed)
            effect = work.effect
        if effect is None or not schedules.is_open(effect, store.now()):
            self._scheduled.discard(key)
            next_check = None
        if effect is None or not verification.awaits_job(effect, store.now()):
            self._limiter.leave(key)
        delays = [delay for delay in (next_check, look_again) if delay is not None]
        if stopping := self._checks.retire(key[0], effect, noticed):
            self._remember(key, stopping)
            delays.append(LOOK_AGAIN_SECONDS)
        return effect, delays


def _lease_left(effect: Effect, now: datetime) -> float | None:
    expiry = effect.status.lease_expires_at
    return (expiry - now).total_seconds() if expiry and has_live_lease(effect, now) else None


def _parsed(body: Json) -> Effect | None:
    """One record that cannot be read must not hold up the watch for all the others."""
    try:
        return Effect.model_validate(body)
    except ValidationError as error:
        fields = ", ".join(".".join(map(str, found["loc"])) for found in error.errors())
        extra = about(Effect, *key_of(body), "Unreadable")
        log.error("Left alone: cannot read %s", fields, extra=extra)
        return None


def _is_routine(body: Json) -> bool:
    """Nearly all settled Effects are, and are not worth parsing."""
    status = body.get("status", {})
    return not (
        body["metadata"].get("annotations")
        or "resolution" in body["spec"]
        or "conditions" in status
        or "check" in status
        or "schedule" in status
        or "confirm" in body["spec"]["attempt"]
        or any(entry["source"] != "Executor" for entry in status.get("history", ())[-1:])
    )
