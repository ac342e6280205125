"""What the provider, the relay and the workers write down. No time here is a skewed one."""

import time
from dataclasses import dataclass
from enum import StrEnum

LEASE_SECONDS = 3


def true_time() -> float:
    return time.clock_gettime(time.CLOCK_REALTIME)


@dataclass(frozen=True, slots=True)
class Act:
    """The provider paid."""

    key: str
    attempt: int
    receipt: str
    received_at: float


@dataclass(frozen=True, slots=True)
class Request:
    """A worker asked the provider to pay."""

    key: str
    attempt: int
    attempt_id: str
    idempotency_key: str


@dataclass(frozen=True, slots=True)
class Delivery:
    """A webhook, which says that an attempt was paid or refused."""

    key: str
    attempt: int
    was_paid: bool
    answer: str | None
    """The state in which `record_evidence` left the record, or its error. `None` if it was lost."""
    at: float = 0


@dataclass(frozen=True, slots=True)
class Read:
    """A verifier asked the provider about a key."""

    key: str
    at: float
    paused_at: float | None = None
    """If it was answered with 429: when the provider first asked for that pause."""


@dataclass(slots=True)
class LeaseRequest:
    """A claim or a renewal that a worker sent."""

    key: str
    attempt: int
    until: float
    status: int | None = None
    """The API server's own answer, whether or not it reached the worker."""
    answered_at: float | None = None
    """When the relay passed that answer on."""


class Step(StrEnum):
    SKEWED = "Skewed"
    # Just before this attempt started, its process stood still.
    STALLED = "Stalled"
    STARTED = "Started"
    FROZE = "Froze"
    # A healthy call that will not send until it is told to.
    HELD = "Held"
    # A long call is about to send. Its process either ran all the while, or stood still at times.
    WAITED_AWAKE = "WaitedAwake"
    WAITED_STALLED = "WaitedStalled"
    # How an executor ended, spelled as the history must spell it.
    RETURNED = "Returned"
    NOT_EXECUTED = "NotExecuted"
    RAISED = "Raised"
    # What its caller got.
    ANSWERED = "Answered"
    REFUSED = "Refused"
    CRASHED = "Crashed"
    # How its process ended.
    EXITED = "Exited"
    KILLED = "Killed"


@dataclass(frozen=True, slots=True)
class Line:
    worker: int
    step: Step
    key: str = ""
    attempt: int = 0
    detail: str = ""
    """The receipt of an answer, the reason of a refusal, or how a started call will report."""
    at: float = 0
