"""What the provider, the relay, workers and callers write down. No time here is a skewed one."""

import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

LEASE_SECONDS = 3
PROMPT_SECONDS = 0.5
LONG_CALL_SECONDS = 1.5 * LEASE_SECONDS
HURRIED_TIMEOUT_SECONDS = 1
STORED = (200, 201)
NO_RECEIPT = "none"
"""The answer of a caller that was told 208."""


def true_time() -> float:
    return time.clock_gettime(time.CLOCK_REALTIME)


@dataclass(frozen=True, slots=True)
class Act:
    """The provider paid."""

    key: str
    attempt: int
    receipt: str
    received_at: float
    try_id: str = ""
    """If a proxy sent it: which of a caller's requests it was."""


@dataclass(frozen=True, slots=True)
class Request:
    """A worker asked the provider to pay."""

    key: str
    attempt: int
    attempt_id: str
    idempotency_key: str
    try_id: str = ""


@dataclass(frozen=True, slots=True)
class Sent:
    """A proxy's request reached the provider."""

    key: str
    attempt: int
    """0 if the relay saw no claim for it."""
    try_id: str
    idempotency_key: str
    at: float
    status: int
    """Of the provider's reply. 0 if it gave none."""
    fault: str = ""


@dataclass(frozen=True, slots=True)
class Told:
    """What one try of a proxy's caller got."""

    key: str
    try_id: str
    asked_at: float
    at: float
    status: int = 0
    """0 if it got no whole reply."""
    outcome: str = ""
    is_replayed: bool = False
    body: str = ""
    problem: str = ""
    """The end of its type, if the proxy answered by itself."""
    reason: str = ""

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300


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
    """A claim or a renewal that a worker or a proxy sent."""

    key: str
    attempt: int
    until: float
    status: int | None = None
    """The ledger's own answer, as an HTTP status, whether or not it reached the worker."""
    answered_at: float | None = None
    """When the relay passed that answer on."""
    met_a_mishap: bool = False
    # Only a proxy's has these.
    try_id: str = ""
    attempt_id: str = ""
    pid: int = 0

    @classmethod
    def of(cls, effect: dict[str, Any]) -> "LeaseRequest | None":
        spec, status = effect["spec"], effect["status"]
        if status["state"] != "EXECUTING":
            return None
        until = datetime.fromisoformat(status["leaseExpiresAt"]).timestamp()
        lease = cls(spec["key"], (attempt := spec["attempt"])["number"], until)
        if context := attempt.get("context"):
            lease.try_id, lease.attempt_id = json.loads(context)["try"], attempt["id"]
            lease.pid = attempt["worker"]["pid"]
        return lease


def hitches_of(requests: Iterable[LeaseRequest]) -> list[float]:
    """When each was made that got no prompt answer."""
    return [each.until - LEASE_SECONDS for each in requests if not _was_answered_promptly(each)]


def _was_answered_promptly(request: LeaseRequest) -> bool:
    """Timed from when the worker chose the lease's end, so a slow relay counts too."""
    if request.status is None or request.answered_at is None:
        return False
    is_in_trouble = request.status == 429 or request.status >= 500
    asked_at = request.until - LEASE_SECONDS
    return not is_in_trouble and request.answered_at - asked_at <= PROMPT_SECONDS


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


def log(step: Step, key: str = "", attempt: int = 0, detail: str = "", at: float = 0) -> None:
    """A worker's or a caller's `Line`. One short write is whole, and outlives a SIGKILL."""
    os.write(1, json.dumps([step, key, attempt, detail, at or true_time()]).encode() + b"\n")


@dataclass(frozen=True, slots=True)
class Loss:
    """A lagging replica was promoted, and had an older row than the primary, or none."""

    key: str
    forgotten: dict[str, Any]
    kept: dict[str, Any] | None
    resumed_at: float


@dataclass(frozen=True, slots=True)
class Stopped:
    """A row that was written after such a promotion, as it was just before the resume."""

    key: str
    since: float
    row: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Seeded:
    """The key was in the provider's export."""

    key: str
    at: float


@dataclass(frozen=True, slots=True)
class Word:
    """A person's resolution. No two have the same reason."""

    key: str
    attempt: int
    outcome: str
    by: str
    reason: str
    was_confirmed: bool


@dataclass(frozen=True, slots=True)
class Sighting:
    """What an Effect in the cluster showed of a row."""

    key: str
    at: float
    row_id: str | None
    version: str | None
    state: str
    history: Sequence[str]
    holds_message: bool = False
    is_last: bool = False
    """The round had come to rest."""
    overstay: float = 0
    """For how many seconds it had been free to go."""


@dataclass(frozen=True, slots=True)
class Unmirrored:
    """At rest, a row asked for attention and had no mirror. Or so it did for minutes."""

    key: str
    at: float


Record = (
    Act | Delivery | Read | LeaseRequest | Line | Loss | Stopped | Seeded | Word | Sighting
) | (Unmirrored | Sent | Told)
