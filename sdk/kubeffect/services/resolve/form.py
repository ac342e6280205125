"""Resolve an Effect that a person read some time ago, as on a page: what to offer, and the answer.

A word on a record that has changed since is refused, with one exception. If they say that an
attempt acted and it has become FAILED, a refusal would leave the key free for a second payment.
So that is written, and raises a Conflict.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from kubeffect.api.effect import Effect, Resolution, State
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.core.effects import history, proposals
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.proposals import Stamp
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.core.policy import approvals
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import ChangeRefused
from kubeffect.services import query
from kubeffect.services.errors import refused
from kubeffect.services.resolve import one
from kubeffect.services.resolve.inputs import ResolutionInput
from kubeffect.services.resolve.proposals import Proposal, has_live_worker, may_run_again
from kubeffect.services.resolve.risks import Risk, risks_of

STALE = "Stale"
"""The `reason` of a refusal, where the record is no longer what was read."""

_NOT_BLOCKED = (
    "It is on record as not having happened, so the application may run it again, and your word "
    "did not block that. Say it again now. If that fails too, tell an engineer."
)


class Ending(Enum):
    RECORDED = auto()
    UNCHANGED = auto()
    NOT_NEEDED = auto()
    """Someone else's word or a check came to the same first."""
    CONFLICT = auto()


class Resolved(NamedTuple):
    ending: Ending
    proposal: Proposal | None = None


class NotAssured(Exception):
    """Nothing was written."""

    def __init__(self, risk: Risk) -> None:
        self.risk = risk


def offer(
    effect: Effect, given: ResolutionInput, user: str, now: datetime, *, store_result: bool = False
) -> Proposal | None:
    """`None` unless the record would take it, and it would add something."""
    resolution = given.resolution(effect.spec.attempt.number, user, len(effect.status.history))
    if approvals.is_pending(effect):
        return None
    if proposals.stands(effect, resolution, store_result=store_result):
        return None
    objection = proposals.objection(effect, resolution, now, store_result=store_result)
    is_taken = not objection or proposals.raises_conflict(effect, resolution)
    return Proposal(effect, resolution, store_result) if is_taken else None


def takes_another_result(
    effect: Effect, policy: EffectPolicySpec | None, user: str, now: datetime
) -> bool:
    if effect.status.state is not State.COMMITTED or in_conflict(effect):
        return False
    other = json.dumps(history.stored_result(effect) != "true")
    given = ResolutionInput("COMMITTED", "offered", other)
    return bool(
        policy and policy.store_result and offer(effect, given, user, now, store_result=True)
    )


def stamp_for(effect: Effect) -> Stamp:
    """It says whether the page warned of a live worker."""
    return Stamp.of(effect)._replace(may_send=int(has_live_worker(effect)))


def news(read: Stamp, effect: Effect) -> str | None:
    """On a Conflict even a check that found nothing counts: all of its history must be read."""
    is_unread = in_conflict(effect) and read.seen != len(effect.status.history)
    return read.change(effect) or (
        "since you looked, its history has grown." if is_unread else None
    )


def require_current(read: Stamp, effect: Effect) -> None:
    if change := news(read, effect):
        raise refused(effect, STALE, change)


@dataclass(frozen=True)
class Form:
    """One that has been filled in."""

    ledger: LedgerContext
    read: Stamp
    given: ResolutionInput
    assured: Collection[Risk]
    policy: EffectPolicySpec | None
    timeout: float

    def submit(self, effect: Effect) -> Resolved:
        """Raises `NotAssured`, `ChangeRefused` or `OperatorTimeout`."""
        if not (self._disputes(effect) or self._has_blocked(effect)):
            try:
                return self._record(effect)
            except ChangeRefused:
                effect = self._read_again(effect)
                if not (self._disputes(effect) or self._has_blocked(effect)):
                    require_current(self.read, effect)
                    raise
        if not self._has_blocked(effect):
            with suppress(ChangeRefused):  # The operator rejects it, and blocks the key.
                one.record(self.ledger, Proposal(effect, self._word(), False), self.timeout)
            if not self._has_blocked(self._read_again(effect)):
                raise refused(effect, "NotBlocked", _NOT_BLOCKED)
        return Resolved(Ending.CONFLICT)

    def _record(self, effect: Effect) -> Resolved:
        read, word = self.read, self._word()
        is_repeat = read.is_of(effect) and proposals.was_recorded(effect, word, read.seen)
        if is_repeat and proposals.stands(effect, word, store_result=False):  # A second click.
            return Resolved(Ending.UNCHANGED)
        require_current(read, effect)
        is_unassured = word.outcome == "FAILED" and Risk.LIVE_WORKER not in self.assured
        if is_unassured and (ended := read.worker_ended(may_send_now=has_live_worker(effect))):
            raise refused(effect, STALE, ended)
        if (proposal := one.propose(self.ledger, effect, self.given, seen=read.seen)) is None:
            return Resolved(Ending.UNCHANGED)
        for risk in risks_of(proposal, self.policy):
            if risk not in self.assured:
                raise NotAssured(risk)
        is_ours = proposal.is_recorded_in(one.record(self.ledger, proposal, self.timeout))
        return Resolved(Ending.RECORDED if is_ours else Ending.NOT_NEEDED, proposal)

    def _word(self) -> Resolution:
        return self.given.resolution(self.read.attempt, self.ledger.cluster_user())

    def _disputes(self, effect: Effect) -> bool:
        """Once a retry has succeeded nothing runs again, and that may be what they have seen."""
        is_open = may_run_again(effect) and self.read.is_of(effect)
        return is_open and proposals.raises_conflict(effect, self._word())

    def _has_blocked(self, effect: Effect) -> bool:
        if not (
            self.given.outcome == "COMMITTED" and self.read.is_of(effect) and in_conflict(effect)
        ):
            return False
        since, user = effect.status.history[self.read.seen :], self.ledger.cluster_user()
        return any((entry.reason, entry.by) == (Reason.CONTRADICTED, user) for entry in since)

    def _read_again(self, effect: Effect) -> Effect:
        return query.by_name(self.ledger, effect.metadata.name, or_mirror=True) or effect
