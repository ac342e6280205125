"""Run each check, requested or scheduled: one Job, then one verdict."""

from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.effect import Check, Effect, State, Verdict
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core import schedules
from kubeffect.core.effects.transitions import in_conflict, known_state
from kubeffect.core.messages import commands
from kubeffect.core.policy.evaluation import Denial
from kubeffect.core.verification import evidence
from kubeffect.store.kubernetes.errors import ApiError
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect_operator.controllers.effect.reconciliation import Reconciliation
from kubeffect_operator.jobs import batch
from kubeffect_operator.jobs.limiter import LOOK_AGAIN_SECONDS, JobLimiter
from kubeffect_operator.jobs.outcomes import observation_of
from kubeffect_operator.settings import Settings
from kubeffect_operator.telemetry import logs, metrics


def awaits_job(effect: Effect, now: datetime) -> bool:
    is_wanted = evidence.open_request(effect) is not None or schedules.is_due(effect, now)
    return effect.status.check is None and is_wanted


def is_due(effect: Effect, now: datetime) -> bool:
    return effect.status.check is not None or awaits_job(effect, now)


def note_schedule(work: Reconciliation) -> None:
    if work.effect.status.check is None:
        plan = work.plan()
        work.update_if_unchanged(lambda current, now: schedules.note(current, plan, now))


class _CannotCheck(Exception):
    """Its arguments are a code and a text."""


class CheckRunner:
    def __init__(self, store: KubernetesStore, settings: Settings, limiter: JobLimiter) -> None:
        self._store = store
        self._client = store.client
        self._settings = settings
        self._limiter = limiter

    def advance(self, work: Reconciliation, noticed: set[str]) -> float | None:
        """`noticed` holds the Jobs that a watch has seen, and gains the one that is looked at.

        Returns when to look again.
        """
        effect, check = work.effect, work.effect.status.check
        name = check.job if check else batch.next_name(effect)
        if not (is_due(effect, self._store.now()) or name in noticed):
            return None
        noticed.add(name)
        # The Effect was read first, and it names a Job only once that exists: so gone is deleted.
        job = batch.get(self._client, work.namespace, name)
        if check is not None:
            return self._collect(work, check, job)
        if job is not None:
            _adopt(work, job)
            return 0
        return self._start(work) if awaits_job(effect, self._store.now()) else None

    def retire(self, namespace: str, effect: Effect | None, noticed: set[str]) -> set[str]:
        """Retire the Jobs that the Effect is done with, or that outlived it.

        Returns those that have yet to stop.
        """
        names = noticed - ({batch.next_name(effect)} if effect else set())
        jobs = (batch.get(self._client, namespace, name) for name in names)
        return {
            job["metadata"]["name"]
            for job in jobs
            if job and batch.is_open(job) and not batch.retire(self._client, job, self._store.now())
        }

    def _start(self, work: Reconciliation) -> float | None:
        effect, now = work.effect, self._store.now()
        key = (work.namespace, effect.metadata.name)
        try:
            policy, verifier, image = self._prerequisites(work, now)
        except _CannotCheck as refusal:
            self._limiter.leave(key)
            _refuse(work, *refusal.args)
            return LOOK_AGAIN_SECONDS if schedules.is_due(effect, now) else None
        if not self._limiter.join(key, is_requested=evidence.open_request(effect) is not None):
            return None
        manifest = batch.manifest(effect, policy, verifier, image, self._settings.verifier_pod, now)
        try:
            job = self._limiter.start(key, manifest)
        except ApiError as error:
            # A quota speaks before the name is looked at, so it can hide another operator's Job.
            if error.status == 409 or batch.get(self._client, key[0], batch.next_name(effect)):
                return 0
            if error.status not in (400, 403, 422):
                raise
            self._limiter.hold_off(work.namespace)
            _refuse(work, "JobRefused", f"The verifier's Job was refused: {error.message}")
            return None
        if job is None:
            return None
        logs.decided(effect, "CheckStarted", "Started a verifier", job=job["metadata"]["name"])
        self._limiter.leave(key)
        _adopt(work, job)
        return 0

    def _prerequisites(
        self, work: Reconciliation, now: datetime
    ) -> tuple[EffectPolicy, EffectVerifier, str]:
        if obstacle := evidence.obstacle(work.effect, now):
            raise _CannotCheck(*obstacle)
        policy = work.policy()
        if isinstance(policy, Denial):
            raise _CannotCheck(policy.reason, policy.message)
        name = policy.spec.verifier
        if name is None:
            advice = _advice_without_verifier(work.effect, now)
            why = f"The policy {policy.metadata.name} names no verifier. {advice}"
            raise _CannotCheck("NoVerifier", why)
        verifier = work.verifier(name)
        if verifier is None:
            why = f"The EffectVerifier {name} does not exist. Apply it, and ask again."
            raise _CannotCheck("VerifierMissing", why)
        if not self._settings.verifier_image:
            why = "The operator has no image for verifiers. Start it with --verifier-image."
            raise _CannotCheck("NoVerifierImage", why)
        return policy, verifier, self._settings.verifier_image

    def _collect(self, work: Reconciliation, check: Check, job: Json | None) -> float | None:
        observation = observation_of(self._client, job, check, self._store.now())
        if observation is None:
            assert job is not None
            left = (batch.deadline_of(job, check) - self._store.now()).total_seconds()
            return min(left, LOOK_AGAIN_SECONDS)
        user, store_result, plan = self._store.user(), work.stores_result(), work.plan()

        def decide(current: Effect, now: datetime) -> Effect | None:
            if not evidence.may_record(current, check):
                return None
            recorded = evidence.record(
                current, check, observation, user, now, store_result=store_result
            )
            return schedules.after_check(recorded, check, plan, now)

        for write in work.update(decide):
            verdict, reason = evidence.verdict_of(write.before, check, observation, write.at)
            metrics.count(metrics.VERIFICATIONS, work.namespace, verdict)
            metrics.DURATION.observe(max((write.at - check.started_at).total_seconds(), 0))
            logs.decided(write.after, reason, "Recorded a verdict", verdict=verdict, job=check.job)
        return None


def _advice_without_verifier(effect: Effect, now: datetime) -> str:
    state = known_state(effect, now)
    if state is State.PENDING_APPROVAL:
        return f"The call has not run, and awaits approval: {commands.approve(effect)}"
    if state is State.AMBIGUOUS or in_conflict(effect):
        return f"Add one, or find out what happened and say so: {commands.resolve(effect)}"
    return f"The Effect is {state}, and needs nothing. To have that checked, add one."


def _refuse(work: Reconciliation, reason: str, why: str) -> None:
    """A request is told why. A scheduled check stays due, and uses up none of its schedule."""
    if (request := evidence.open_request(work.effect)) is None:
        extra = logs.about(Effect, work.namespace, work.effect.metadata.name, reason)
        logs.log.warning("A scheduled check must wait. %s", why, extra=extra)
        return
    for write in work.update_if_unchanged(
        lambda current, now: evidence.decline(current, request, reason, why, now)
    ):
        metrics.count(metrics.VERIFICATIONS, work.namespace, Verdict.INDETERMINATE)
        logs.decided(write.after, reason, "Declined a check", verdict=Verdict.INDETERMINATE)


def _adopt(work: Reconciliation, job: Json) -> None:
    check = batch.check_of(job)

    def decide(current: Effect, now: datetime) -> Effect | None:
        is_next = current.status.check is None and batch.next_name(current) == check.job
        return evidence.begin(current, check) if is_next else None

    work.update(decide)
