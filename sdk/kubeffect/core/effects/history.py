"""What the history says, and how its bounded room is shared out.

Whatever begins (a claim, a check) is refused unless there is room for all that it can lead to.
So nothing that ends (a report, a verdict, a decision) is ever turned away.
"""

from datetime import datetime
from enum import StrEnum
from itertools import takewhile

from kubeffect.api.effect import MAX_HISTORY, Effect, Entry, Evidence, Source, State
from kubeffect.api.observation import Observed
from kubeffect.api.worker import WorkerGone
from kubeffect.core.effects.identity import Identity, Recorded, is_same_call

LISTED_ATTEMPTS = 5
LISTED_INCONCLUSIVE_CHECKS = 8
_ROOM_FOR_A_CLAIM = 24
_ROOM_FOR_AN_EXTRA = 8


class Reason(StrEnum):
    REQUESTED = "Requested"
    DENIED = "Denied"
    CLAIMED = "Claimed"
    LEASE_LAPSED = "LeaseLapsed"
    RETURNED = "Returned"
    NOT_EXECUTED = "NotExecuted"
    RAISED = "Raised"
    PRESENT = "Present"
    FINALLY_ABSENT = "FinallyAbsent"
    ABSENT_SO_FAR = "AbsentSoFar"
    CONFLICTING = "Conflicting"
    TOO_WEAK = "TooWeak"
    UNKNOWN = "Unknown"
    RESOLVED = "Resolved"
    RESOLVED_WITH_NEW_KEY = "ResolvedWithNewKey"
    CANNOT_TELL = "CannotTell"
    CONTRADICTED = "Contradicted"
    RESTORED_WHILE_RUNNING = "RestoredWhileRunning"
    BACKUP_DISAGREES = "BackupDisagrees"
    SEEDED = "Seeded"
    RAN_UNCLAIMED = "RanUnclaimed"
    RESULT_CORRECTED = "ResultCorrected"


def new_entry(effect: Effect, source: Source, reason: Reason, by: str, at: datetime) -> Entry:
    """One about the latest attempt, that keeps the state."""
    number, state = effect.spec.attempt.number, effect.status.state
    return Entry(at=at, by=by, attempt=number, source=source, reason=reason, state=state)


def entries_of(effect: Effect, attempt: int) -> list[Entry]:
    return [entry for entry in effect.status.history if entry.attempt == attempt]


def evidence_of(effect: Effect, attempt: int) -> list[Evidence]:
    return [entry.evidence for entry in entries_of(effect, attempt) if entry.evidence]


def was_sighted(effect: Effect, attempt: int) -> bool:
    """Whether any evidence, however weak, has shown the attempt's record."""
    return any(found.observed is Observed.PRESENT for found in evidence_of(effect, attempt))


def report_of(effect: Effect, attempt: int) -> Entry | None:
    return next((e for e in entries_of(effect, attempt) if e.source is Source.EXECUTOR), None)


def never_started(effect: Effect) -> set[int]:
    """The attempts that were only requests. The start of a request is always listed."""
    history = effect.status.history
    requests = {e.attempt for e in history if e.reason in (Reason.REQUESTED, Reason.DENIED)}
    return requests - {e.attempt for e in history if e.reason == Reason.CLAIMED}


def worker_gone(effect: Effect) -> WorkerGone | None:
    gone = effect.status.worker_gone
    return gone if gone and gone.attempt_id == effect.spec.attempt.id else None


def quiet_since(effect: Effect) -> datetime | None:
    """Since when the latest attempt is known to send nothing more. A lapse does not show that."""
    news = report_of(effect, effect.spec.attempt.number) or worker_gone(effect)
    return news.at if news else None


def ended_at(effect: Effect) -> datetime | None:
    """When the latest attempt ended, as far as anyone can tell."""
    lapse = effect.status.lease_expires_at or effect.metadata.creation_timestamp
    return quiet_since(effect) or lapse


def arguments_of(effect: Effect, attempt: int) -> Recorded:
    """Those of an earlier attempt are on the next claim that had others."""
    later = (entry.replaced for entry in effect.status.history if entry.attempt > attempt)
    return next(filter(None, later), effect.spec.attempt)


def with_arguments(entry: Entry, call: Recorded) -> Entry:
    return entry.replace(arguments_digest=call.arguments_digest, full_arguments=call.full_arguments)


def as_permanent(entry: Entry, call: Recorded) -> Entry:
    return with_arguments(entry.replace(permanent=True), call)


def permanent_refusal(effect: Effect, call: Identity) -> Entry | None:
    """It holds for these arguments, whatever has been tried under the key since."""
    return next((e for e in effect.status.history if e.permanent and is_same_call(call, e)), None)


def ran_unclaimed(effect: Effect) -> bool:
    """Whether `mode: Observe` let a call run beside the latest attempt. It may have acted."""
    observed = effect.status.observed
    return observed is not None and observed.attempt_id == effect.spec.attempt.id


def owner(effect: Effect) -> Recorded:
    """The arguments that the key stands for.

    They are the latest attempt's, unless all that speaks for a commit is about other arguments:
    a backup, or a late word on an earlier attempt.
    """
    latest, has_acted = effect.spec.attempt, False
    rival: Recorded | None = None
    # A verifier may not compare every argument, so it can find the rival's record for this one.
    report = report_of(effect, latest.number)
    was_refused = report is not None and report.reason == Reason.NOT_EXECUTED
    signs = () if was_refused else (Reason.RETURNED, Reason.PRESENT)
    for entry in effect.status.history:
        if is_persons_failure(entry):
            rival, has_acted = None, False
        elif entry.attempt == latest.number and entry.reason in signs:
            has_acted = True
        elif entry.permanent:
            continue  # It names arguments that did not act.
        elif entry.arguments_digest and entry.state not in (State.COMMITTED, State.FAILED):
            rival = entry
    return latest if has_acted or rival is None else rival


def stored_result(effect: Effect) -> str | None:
    if effect.status.result is not None:
        return effect.status.result
    call = Identity.of(owner(effect))
    standing = takewhile(lambda e: not is_persons_failure(e), reversed(effect.status.history))
    late = (e.result for e in standing if is_same_call(call, e))
    return next((result for result in late if result is not None), None)


def is_persons_failure(entry: Entry) -> bool:
    """It overrules every earlier word that the key had acted."""
    return entry.source is Source.RESOLUTION and entry.state is State.FAILED


def awaits_retry(effect: Effect) -> bool:
    """A doubt was settled as FAILED, and its caller, who was refused, may not know."""
    entries = entries_of(effect, effect.spec.attempt.number)
    under_way = (State.PENDING_APPROVAL, State.EXECUTING)
    ending = next((entry for entry in entries if entry.state not in under_way), None)
    own_word = ending is None or ending.source in (Source.EXECUTOR, Source.APPROVER)
    was_doubted = any(entry.state is State.AMBIGUOUS for entry in entries)
    return effect.status.state is State.FAILED and (was_doubted or not own_word)


def has_room_for_a_claim(effect: Effect) -> bool:
    return _room(effect) >= _ROOM_FOR_A_CLAIM


def has_room_for_an_extra(effect: Effect) -> bool:
    """For what can be repeated without end: a check, or a person's word that settles nothing."""
    return _room(effect) >= _ROOM_FOR_AN_EXTRA


def _room(effect: Effect) -> int:
    history = effect.status.history
    reported = {entry.attempt for entry in history if entry.source is Source.EXECUTOR}
    silent = {entry.attempt for entry in history} - reported - never_started(effect)
    # Each silent attempt may yet report, and a person must then be able to answer that.
    return MAX_HISTORY - len(history) - 2 * len(silent)
