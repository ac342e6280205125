"""Write resolutions that have been checked, and find out what became of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from kubeffect.api.effect import Effect, Resolution, State
from kubeffect.api.policy import EffectPolicy
from kubeffect.core.effects import history, proposals, resolutions, workers
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.core.policy.evaluation import governing
from kubeffect.engine import processes
from kubeffect.engine.context import LedgerContext
from kubeffect.services import bulk, delivery
from kubeffect.services.delivery import Sent, Stage
from kubeffect.services.feed import Address, address

RESULT_DROPPED = f"The result is not stored: {resolutions.STORES_NO_RESULT}."
_BLOCKING_ROUNDS = 3


class ResolutionStatus(StrEnum):
    PLANNED = "to be recorded"
    RECORDED = "recorded"
    UNCHANGED = "already so"
    SKIPPED = "skipped"
    REJECTED = "rejected"
    WAITING = "not recorded yet"
    UNWRITTEN = "not written"
    UNSEEN = "perhaps recorded"
    CONFLICT = "now a conflict"
    """Only from `submit_or_block`."""


UNANSWERED = {
    Stage.WAITING: ResolutionStatus.WAITING,
    Stage.UNWRITTEN: ResolutionStatus.UNWRITTEN,
    Stage.UNSEEN: ResolutionStatus.UNSEEN,
}


@dataclass(frozen=True)
class ResolutionResult:
    status: ResolutionStatus
    why: str = ""
    next_command: tuple[str, ...] = ()
    effect: Effect | None = None
    """As the operator left it, if it now says what the resolution does."""
    key: str | None = None
    """The record's own, if a row's was found."""
    blocker: "Proposal | None" = None
    """What to write so that a call which is said to have happened is not sent again."""
    is_in_conflict: bool = False


@dataclass(frozen=True)
class Proposal:
    checked: Effect
    resolution: Resolution
    store_result: bool

    @property
    def frees_a_live_workers_key(self) -> bool:
        """The call could then run again while its first worker may still send it."""
        effect = self.checked
        if self.resolution.outcome != "FAILED" or effect.status.state is State.FAILED:
            return False
        return has_live_worker(effect) or history.ran_unclaimed(effect)

    @property
    def frees_an_ended_workers_key(self) -> bool:
        """Only this machine shows that end, so nothing says whether it came after they looked."""
        is_unreported = self.resolution.outcome == "FAILED" and workers.may_send(self.checked)
        return is_unreported and not self.frees_a_live_workers_key

    @property
    def raises_conflict(self) -> bool:
        return proposals.raises_conflict(self.checked, self.resolution)

    @property
    def lacks_a_result(self) -> bool:
        """Later callers would then be told that it happened, with nothing to go on with."""
        effect, resolution = self.checked, self.resolution
        is_bare = resolution.outcome == "COMMITTED" and resolution.result is None
        return is_bare and not self.raises_conflict and history.stored_result(effect) is None

    @property
    def replaced_result(self) -> str | None:
        is_new = resolutions.corrects_result(self.checked, self.resolution)
        return history.stored_result(self.checked) if is_new else None

    def written_on(self, effect: Effect) -> Effect:
        return effect.replace(spec=effect.spec.replace(resolution=self.resolution))

    def is_recorded_in(self, effect: Effect) -> bool:
        return proposals.was_recorded(effect, self.resolution, len(self.checked.status.history))


def disputed(effect: Effect, resolution: Resolution, news: str | None = None) -> ResolutionResult:
    """For a word that a FAILED attempt acted. Left at that, the call may happen twice."""
    why = f"attempt {resolution.attempt} is on record as FAILED. If it did happen, block the key."
    flags = ("--committed", "--attempt", str(resolution.attempt), "--reason", resolution.reason)
    command = ("resolve", effect.metadata.name, *flags)
    blocker = Proposal(effect, resolution, False) if may_run_again(effect) else None
    why = f"{news} Now {why}" if news else why
    return ResolutionResult(ResolutionStatus.SKIPPED, why, command, blocker=blocker)


def has_live_worker(effect: Effect) -> bool:
    """`workers.may_send`, unless this machine shows an end that the record does not yet."""
    return workers.may_send(effect) and not processes.has_ended(effect.spec.attempt)


def may_run_again(effect: Effect) -> bool:
    return effect.status.state is not State.COMMITTED and not in_conflict(effect)


def stores_result(
    policies_in: Callable[[str], Sequence[EffectPolicy]], effect: Effect, resolution: Resolution
) -> bool:
    """As the operator will find. Policies are read only for a resolution that has a result."""
    if resolution.result is None:
        return False
    policy = governing(policies_in(effect.metadata.namespace), effect.spec.action)
    return isinstance(policy, EffectPolicy) and policy.spec.store_result


def check_permissions(ledger: LedgerContext, planned: Sequence[Proposal], timeout: float) -> None:
    by_place = {address(proposal.checked): proposal for proposal in planned}
    checked = [proposal.checked for proposal in planned]
    delivery.check_permissions(
        ledger, checked, lambda e: by_place[address(e)].written_on(e), timeout
    )


def submit(
    ledger: LedgerContext,
    planned: Sequence[Proposal],
    timeout: float,
    progress: bulk.Progress = bulk.no_progress,
) -> list[ResolutionResult]:
    by_place = {address(proposal.checked): proposal for proposal in planned}
    objections: dict[Address, str | None] = {}

    def decide(effect: Effect | None, now: datetime) -> Effect | None:
        if effect is None:
            return None
        proposal = by_place[place := address(effect)]
        is_done = effect.spec.resolution == proposal.resolution or proposal.is_recorded_in(effect)
        objections[place] = None if is_done else _objection(proposal, effect, now)
        return None if is_done or objections[place] else proposal.written_on(effect)

    def is_answered(effect: Effect) -> bool:
        proposal, waiting = by_place[place := address(effect)], effect.spec.resolution
        if waiting == proposal.resolution:
            return False
        # One that was replaced on a mirror may have reached the row first. The next refresh tells.
        was_replaced = waiting and not objections.get(place) and not proposal.is_recorded_in(effect)
        return not (was_replaced and effect.spec.mirror)

    checked = [proposal.checked for proposal in planned]
    latest = delivery.send(ledger, checked, decide, is_answered, timeout, progress)
    return [
        _result(proposal, sent, objections.get(address(proposal.checked)))
        for proposal, sent in zip(planned, latest, strict=True)
    ]


def submit_or_block(
    ledger: LedgerContext, planned: Sequence[Proposal], timeout: float, progress: bulk.Progress
) -> list[ResolutionResult]:
    """A word that an attempt acted is written even if that has failed since, to block its key."""
    results = submit(ledger, planned, timeout, progress)
    for _ in range(_BLOCKING_ROUNDS):  # The application may be retrying meanwhile.
        if again := {i: result.blocker for i, result in enumerate(results) if result.blocker}:
            written = submit(ledger, list(again.values()), timeout, progress)
            for index, result in zip(again, written, strict=True):
                results[index] = result
    return [
        replace(result, status=ResolutionStatus.CONFLICT)
        if result.is_in_conflict and proposal.resolution.outcome == "COMMITTED"
        else result
        for proposal, result in zip(planned, results, strict=True)
    ]


def _objection(proposal: Proposal, effect: Effect, now: datetime) -> str | None:
    why = proposals.change_since(proposal.checked, effect)
    if why or proposals.raises_conflict(effect, proposal.resolution):
        return why
    return proposals.objection(effect, proposal.resolution, now, store_result=proposal.store_result)


def _result(proposal: Proposal, sent: Sent, objection: str | None) -> ResolutionResult:
    if (effect := sent.effect) is None:
        return ResolutionResult(ResolutionStatus.SKIPPED, "it has been deleted.")
    if not objection and proposal.is_recorded_in(effect):
        note = RESULT_DROPPED if proposals.lost_its_result(effect, proposal.resolution) else ""
        return ResolutionResult(ResolutionStatus.RECORDED, note, effect=effect)
    # A verifier, the worker or another person may have said the same in the meantime.
    is_same_record = effect.record_id == proposal.checked.record_id
    if is_same_record and proposals.stands(
        effect, proposal.resolution, store_result=proposal.store_result
    ):
        return ResolutionResult(ResolutionStatus.UNCHANGED, effect=effect)
    if objection and is_same_record and proposals.raises_conflict(effect, proposal.resolution):
        return disputed(effect, proposal.resolution, objection)
    if objection:
        return ResolutionResult(ResolutionStatus.SKIPPED, objection)
    if status := UNANSWERED.get(sent.stage):
        why = delivery.EXPLANATIONS.get(sent.stage)
        return ResolutionResult(status, f"{why}." if why else "")
    why = proposals.why_not_recorded(effect)
    why += " It now has a Conflict, so no attempt starts." if in_conflict(effect) else ""
    return ResolutionResult(ResolutionStatus.REJECTED, why, is_in_conflict=in_conflict(effect))
