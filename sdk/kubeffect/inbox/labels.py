"""The record's codes in the words of someone who works in support or finance."""

import re

from kubeffect.api.effect import Answer, Attention, Effect, State, Verdict
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.proposals import Stamp, news_since
from kubeffect.services.resolve.form import news

# Each has the style of its badge.
STATES: dict[str, tuple[str, str]] = {
    Attention.OUTCOME_UNKNOWN: ("Outcome unknown", "warn"),
    Attention.LEASE_EXPIRED: ("Worker went silent", "warn"),
    Attention.CONFLICT: ("Conflict", "bad"),
    Attention.AWAITING_APPROVAL: ("Needs approval", "ask"),
    State.PENDING_APPROVAL: ("Not started", "ask"),
    State.EXECUTING: ("Running", "info"),
    State.COMMITTED: ("Happened", "good"),
    State.FAILED: ("Did not happen", "plain"),
    State.AMBIGUOUS: ("Unknown", "warn"),
}

# Each stands over the timeline's own sentence, which says who and why.
HEADLINES: dict[str, str] = {
    Reason.REQUESTED: "Approval was asked for",
    Reason.DENIED: "Approval was denied",
    Reason.CLAIMED: "The call started",
    Reason.LEASE_LAPSED: "The worker did not report in time",
    Reason.RETURNED: "The call succeeded",
    Reason.NOT_EXECUTED: "The call did nothing",
    Reason.RAISED: "The call ended with no clear answer",
    Reason.PRESENT: "The provider shows it",
    Reason.FINALLY_ABSENT: "The provider does not have it, and never will",
    Reason.ABSENT_SO_FAR: "The provider does not show it yet",
    Reason.CONFLICTING: "The provider shows something unexpected",
    Reason.TOO_WEAK: "The evidence was not strong enough",
    Reason.UNKNOWN: "A check got no clear answer",
    Reason.RESOLVED: "A person decided",
    Reason.RESOLVED_WITH_NEW_KEY: "A person decided",
    Reason.CANNOT_TELL: "A person looked",
    Reason.CONTRADICTED: "A person disagreed with the record",
    Reason.RESTORED_WHILE_RUNNING: "The record came back from a backup",
    Reason.BACKUP_DISAGREES: "A backup says otherwise",
    Reason.SEEDED: "It was recorded afterwards",
    Reason.RAN_UNCLAIMED: "Another call ran, unprotected",
    Reason.RESULT_CORRECTED: "The result was corrected",
}


_GAINED = re.compile(r"its history has gained (\w+)\.")
_IN_STATE = re.compile(
    r"\b(is already|is now|resolved it as) (COMMITTED|FAILED|AMBIGUOUS|EXECUTING)\b"
)


def plain(sentence: str) -> str:
    """One that the command line prints too, with words in place of its codes."""
    sentence = _IN_STATE.sub(lambda found: f"{found[1]} “{STATES[found[2]][0]}”", sentence)
    return _GAINED.sub(
        lambda found: f"its timeline has a new entry: {HEADLINES.get(found[1], found[1])}.",
        sentence,
    )


def of_answer(answer: Answer) -> str:
    """One that was declined has only its own message."""
    if (headline := HEADLINES.get(answer.reason)) is None:
        return answer.message
    is_proof = answer.verdict is not Verdict.INDETERMINATE
    return f"{headline}." if is_proof else f"{headline}. That is no proof."


def of_change(stamp: Stamp, effect: Effect) -> str | None:
    """Why a form with that stamp is stale, if it is."""
    if (change := news(stamp, effect)) is None:
        return None
    new = [HEADLINES.get(e.reason, e.reason) for e in effect.status.history[stamp.seen :]]
    if not new or change != news_since(effect, stamp.seen):
        return change[0].upper() + change[1:]
    return f"New in the timeline: {'. '.join(dict.fromkeys(new))}."
