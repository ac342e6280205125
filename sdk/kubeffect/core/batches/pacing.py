"""When a verifier's next Job may start, what it is called, and how many checks it may take.

All of it follows from the verifier's `status.jobs`, so every replica agrees, also after a restart.
The next Job gets a new name only once the one before has had its turn. A shared Job keeps the turn
until it ends, and so has the whole request rate. A `pod` verifier's gives it up as it starts.
"""

import hashlib
from datetime import datetime, timedelta

from kubeffect.api.batching import MAX_CAUSE_LENGTH, Backoff, JobsStatus
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.batches.outcomes import Outcome
from kubeffect.core.effects.arguments import printable

FIRST_BATCH_SIZE, MAX_BATCH_SIZE = 100, 250
MAX_RETRY_AFTER_SECONDS = 3600
MAX_BACKOFF_SECONDS = 300

# No answer is stored before its Job ends, and a requested check may be waiting for the next.
_SECONDS_OF_REQUESTS = 20
# Answers differ in size, and one that is cut costs a second read.
_MARGIN = 0.9
_YEAR_SECONDS = 365 * 24 * 3600


def status_of(verifier: EffectVerifier) -> JobsStatus:
    return verifier.status.jobs or JobsStatus()


def job_prefix(verifier: EffectVerifier) -> str:
    stem = verifier.metadata.name[:28].replace(".", "-").rstrip("-")
    return f"verify-{stem}-{hashlib.sha256(str(verifier.metadata.uid).encode()).hexdigest()[:12]}-"


def next_job(verifier: EffectVerifier) -> str:
    return f"{job_prefix(verifier)}{(status_of(verifier).count or 0) + 1}"


def batch_size(verifier: EffectVerifier) -> int:
    if verifier.spec.pod:
        return 1
    in_time = int(verifier.spec.max_requests_per_second * _SECONDS_OF_REQUESTS)
    return max(min(status_of(verifier).batch_size or FIRST_BATCH_SIZE, in_time), 1)


def starts_at(verifier: EffectVerifier, now: datetime, *, is_requested: bool) -> datetime:
    status, backoff = status_of(verifier), _backoff(verifier)
    rested = backoff.until if backoff and not is_requested else None
    return max(filter(None, (now, status.not_before, status.retry_after, rested)))


def is_long_throttled(verifier: EffectVerifier, now: datetime) -> bool:
    """Whether a requested check would wait for longer than a Job may take."""
    until = status_of(verifier).retry_after
    return until is not None and until - now > verifier.spec.timeout


def after_start(verifier: EffectVerifier, job: str, now: datetime) -> JobsStatus:
    """For a Job with one check of a `pod` verifier, once its Effect names it."""
    return _pass_turn(verifier, now) if job == next_job(verifier) else status_of(verifier)


def after_end(verifier: EffectVerifier, job: str, outcome: Outcome, now: datetime) -> JobsStatus:
    """For a shared Job. A second call changes nothing."""
    if job != next_job(verifier):
        return status_of(verifier)
    status = _with_failures(_pass_turn(verifier, now), verifier, outcome, now)
    wait = timedelta(seconds=min(outcome.retry_after, MAX_RETRY_AFTER_SECONDS))
    size = _fitting(status.batch_size or FIRST_BATCH_SIZE, outcome)
    return status.replace(batch_size=size, retry_after=now + wait if wait else None)


def after_own_end(verifier: EffectVerifier, outcome: Outcome, now: datetime) -> JobsStatus:
    """For a `pod` verifier's Job. Those that fail together count once."""
    status, backoff = status_of(verifier), _backoff(verifier)
    is_counted = outcome.is_blocked and backoff is not None and now < backoff.until
    return status if is_counted else _with_failures(status, verifier, outcome, now)


def with_refusal(verifier: EffectVerifier, why: str | None) -> JobsStatus:
    return status_of(verifier).replace(refusal=why and printable(why, MAX_CAUSE_LENGTH))


def without_past_wait(verifier: EffectVerifier, now: datetime) -> JobsStatus:
    status = status_of(verifier)
    has_passed = status.retry_after is not None and status.retry_after <= now
    return status.replace(retry_after=None) if has_passed else status


def _backoff(verifier: EffectVerifier) -> Backoff | None:
    backoff = status_of(verifier).backoff
    return backoff if backoff and backoff.generation == verifier.metadata.generation else None


def _pass_turn(verifier: EffectVerifier, now: datetime) -> JobsStatus:
    status = status_of(verifier)
    gap = timedelta(seconds=min(1 / verifier.spec.max_requests_per_second, _YEAR_SECONDS))
    return status.replace(count=(status.count or 0) + 1, not_before=now + gap)


def _with_failures(
    status: JobsStatus, verifier: EffectVerifier, outcome: Outcome, now: datetime
) -> JobsStatus:
    if not outcome.is_blocked:
        return status.replace(failures=None, backoff=None) if outcome.answers else status
    failures = 1 + ((status.failures or 0) if _backoff(verifier) else 0)
    backoff = Backoff(
        until=now + timedelta(seconds=min(2 ** (failures - 1), MAX_BACKOFF_SECONDS)),
        generation=verifier.metadata.generation,
        cause=printable(outcome.cause, MAX_CAUSE_LENGTH),
    )
    return status.replace(failures=failures, backoff=backoff)


def _fitting(size: int, outcome: Outcome) -> int:
    if not (outcome.answers and outcome.fullness):
        return size
    estimate = int(_MARGIN * len(outcome.answers) / outcome.fullness)
    # A few answers compress badly, so they can only raise the size.
    return min(max(estimate, 1 if outcome.was_cut else size), MAX_BATCH_SIZE)
