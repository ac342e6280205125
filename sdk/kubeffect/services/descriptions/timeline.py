"""What has happened to an Effect, oldest first."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from kubeffect.api.effect import Effect, Entry, Source, State
from kubeffect.core.effects.attention import is_silent
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.stored_replies import in_words
from kubeffect.core.effects.transitions import has_lapsed

NO_HISTORY = "No history is stored. A backup tool may have dropped its status."

_GIVEN_UP = "it was given up, under onDoubt: Silent"
_ACCOUNT = "system:serviceaccount:"
_WORDS: dict[str, str] = {
    Reason.REQUESTED: "asked for approval",
    Reason.DENIED: "denied it",
    Reason.CLAIMED: "started the call",
    Reason.LEASE_LAPSED: "found that the lease had lapsed",
    Reason.RETURNED: "reported success",
    Reason.NOT_EXECUTED: "reported that nothing was done",
    Reason.RAISED: "raised",
    Reason.PRESENT: "found it at the provider",
    Reason.FINALLY_ABSENT: "found it absent for good",
    Reason.ABSENT_SO_FAR: "found nothing so far, which is not final",
    Reason.CONFLICTING: "found a duplicate or a wrong value",
    Reason.TOO_WEAK: "gave evidence that is too weak for the policy",
    Reason.UNKNOWN: "could not tell",
    Reason.RESOLVED: "resolved it",
    Reason.RESOLVED_WITH_NEW_KEY: "resolved it, with a new idempotency key",
    Reason.CANNOT_TELL: "looked, and could not tell",
    Reason.CONTRADICTED: "said that it took effect after all",
    Reason.RESTORED_WHILE_RUNNING: "restored it from a backup that was made while it ran",
    Reason.BACKUP_DISAGREES: "imported a backup that disagrees",
    Reason.SEEDED: "seeded it, as done outside kubeffect",
    Reason.RAN_UNCLAIMED: "ran a call with no claim, under mode: Observe",
    Reason.RESULT_CORRECTED: "set the result",
}


class Step(NamedTuple):
    at: datetime
    attempt: int
    what: str
    details: tuple[str, ...] = ()
    state: State | None = None
    position: int | None = None
    """In the history. It and `state` are `None` for what only the clock shows."""


def steps(
    effect: Effect, now: datetime, start: int = 0, show_result: Callable[[str], str] = in_words
) -> list[Step]:
    """From the history's entry at `start`."""
    entries = enumerate(effect.status.history[start:], start)
    found = [
        Step(e.at, e.attempt, _what(e), tuple(_details(e, show_result)), e.state, position)
        for position, e in entries
    ]

    def insert(at: datetime, what: str) -> None:
        found.insert(sum(s.at <= at for s in found), Step(at, effect.spec.attempt.number, what))

    if has_lapsed(effect, now) and (end := effect.status.lease_expires_at):
        insert(end, "the lease ended with no report")
    if is_silent(effect, now) and (ready := effect.status.ready):
        insert(ready.at, _GIVEN_UP)
    return found


def _what(entry: Entry) -> str:
    evidence = entry.evidence
    who = entry.by.removeprefix(_ACCOUNT)
    if evidence:
        who = f"verifier {evidence.verifier}" if evidence.verifier else f"hook {evidence.hook}"
    if evidence and evidence.source:
        who = f"evidence from {evidence.source}"
    what = f"{who} {_WORDS.get(entry.reason, entry.reason)}"
    if evidence and evidence.source and entry.reason == Reason.CONFLICTING:
        what = f"{who} said {evidence.observed}, which goes against the record"
    if entry.message:
        what += f"{'' if entry.reason == Reason.RAISED else ':'} {entry.message}"
    return what


def _details(entry: Entry, show_result: Callable[[str], str]) -> Iterator[str]:
    if evidence := entry.evidence:
        summary = f": {evidence.summary}" if evidence.summary else ""
        yield f"{evidence.verdict}, {evidence.strength}{summary}"
        if evidence.source:
            yield f"pushed by {entry.by.removeprefix(_ACCOUNT)}"
        if entry.reason == Reason.PRESENT and entry.state is State.EXECUTING:
            yield "kept, to settle a doubt if one comes"
        if evidence.finality_ref:
            is_final = entry.reason == Reason.FINALLY_ABSENT or not evidence.source
            yield f"{'final by' if is_final else 'it cites'} {evidence.finality_ref}"
    if entry.approved:
        for user, approval in entry.approved.approvals.items():
            yield f"approved by {user}" + (f": {approval.reason}" if approval.reason else "")
    if entry.permanent:
        yield "permanent: these arguments are not tried again"
    if entry.result is not None:
        label = "late result" if entry.source is Source.EXECUTOR else "result"
        yield f"{label}: {show_result(entry.result)}"
