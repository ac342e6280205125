"""How far a request for approval has come."""

from datetime import datetime
from typing import NamedTuple

from kubeffect.api.effect import Effect
from kubeffect.api.policy import Approvals, EffectPolicySpec
from kubeffect.core.policy import approvals
from kubeffect.services.delivery import record_of
from kubeffect.services.descriptions import consequences

_SAID = {"Approve": "approved it", "Deny": "denied it"}


class Tally(NamedTuple):
    given: list[tuple[str, str, str]]
    """Who, what they said, and why."""
    approvers: list[str]
    """Whose approval counts now."""
    required: int
    if_approved: str


def tally(effect: Effect, policy: EffectPolicySpec | None, now: datetime) -> Tally:
    """A word on a mirror counts only once it has reached the row."""
    record, terms = record_of(effect), policy.approval_terms if policy else Approvals()
    void = approvals.void_approvals(record, terms, now)
    given = [
        (
            who,
            _SAID[each.decision] + (f", which {void[who]}" if who in void else ""),
            each.reason or "",
        )
        for who, each in (record.spec.approvals or {}).items()
    ]
    approvers, required = (
        list(approvals.live(record, terms, now)),
        approvals.required(record, terms),
    )
    if_approved = consequences.of_approval(required - len(approvers) - 1, terms)
    return Tally(given, approvers, required, if_approved)
