"""What the operator keeps, on an Effect and on a verifier, about checks that share Jobs."""

from typing import Annotated

from pydantic import Field

from kubeffect.api.base import Model, Readiness
from kubeffect.api.times import Timestamp

MAX_CAUSE_LENGTH = 900

Cause = Annotated[str, Field(max_length=MAX_CAUSE_LENGTH)]


class Batch(Model):
    size: int = Field(ge=1)
    """How many checks share the Job."""
    limit: int | None = Field(None, ge=1)
    """The most that may share one with this check, since a larger Job gave it no answer."""
    losses: int | None = Field(None, ge=1)
    """How many Jobs gave it no answer, for a cause that a smaller Job cannot help."""
    runs_again: bool | None = None
    """The Job has ended with no answer for it, and it waits for another."""


class Backoff(Model):
    until: Timestamp
    """When scheduled checks go on. A requested check does not wait for this."""
    generation: int | None = None
    """The verifier's generation at the time. An edit ends the wait."""
    cause: Cause
    """Why the last Job answered nothing."""


class JobsStatus(Model):
    count: int | None = Field(None, ge=1)
    """How many Jobs have had their turn. The next one is named after this."""
    batch_size: int | None = Field(None, ge=1)
    """How many checks the next Job may take, judging by the answers so far."""
    not_before: Timestamp | None = None
    """Before this, another Job would exceed maxRequestsPerSecond."""
    retry_after: Timestamp | None = None
    """Until when the provider has asked for no requests."""
    failures: int | None = Field(None, ge=1)
    """How many Jobs in a row could read nothing."""
    backoff: Backoff | None = None
    """The wait after such a Job."""
    refusal: Cause | None = None
    """Why the API server refuses its Jobs."""


class VerifierStatus(Readiness):
    jobs: JobsStatus | None = None
    """How its Jobs fare, and when the next may start."""
