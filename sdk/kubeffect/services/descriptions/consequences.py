"""What follows from a person's word."""

from collections.abc import Callable
from datetime import datetime

from kubeffect.api.effect import Effect, Resolution
from kubeffect.api.policy import Approvals, EffectPolicy, EffectPolicySpec
from kubeffect.api.times import format_duration
from kubeffect.core.effects.stored_replies import in_words
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.core.messages.display import visible
from kubeffect.core.policy import approvals, retries
from kubeffect.core.policy.evaluation import Denial, pause_of
from kubeffect.services.resolve.proposals import RESULT_DROPPED, Proposal
from kubeffect.services.resolve.risks import Risk, risks_of

OF_CORRECTION = "Later callers get this one. Whoever has had the old one is not told."
OF_DENIAL = "This request will never run. A changed one would need approval."
OF_ENDED_WORKER = "Its worker has ended, perhaps since you looked, and may have sent it first."
_CONSEQUENCES = {
    "COMMITTED": "The call will not run again.",
    "FAILED": "The call may now run again. Nothing runs it but the application's retry.",
    "AMBIGUOUS": "The call stays blocked, and can still be decided later.",
}
_PERMANENT = "This call is never tried again, and that cannot be undone. A changed one may run."
_CONFLICT = (
    "That goes against the record, so it becomes a conflict. The call is not sent again until "
    "someone settles that."
)
_OBSERVES = "policy has `mode: Observe`, so every retry runs until it enforces."
_RISKS = {
    Risk.LIVE_WORKER: "Its worker may still send the call, which would then happen twice.",
    Risk.NO_RESULT: "It has no result, without which the application may be unable to finish.",
    Risk.NUMBER: "Its result is stored as a number. If it is an id, put it in double quotes.",
}


def in_general(proposal: Proposal) -> str:
    resolution = proposal.resolution
    if proposal.raises_conflict:
        return _CONFLICT
    return _PERMANENT if resolution.permanent else _CONSEQUENCES[resolution.outcome]


def of_resolution(
    proposal: Proposal,
    policy: EffectPolicySpec | None,
    show_result: Callable[[str], str] = in_words,
) -> str:
    resolution, sentences = proposal.resolution, [in_general(proposal)]
    if _is_only_observed(resolution, policy):
        sentences.append(f"But its {_OBSERVES}")
    if resolution.new_idempotency_key:
        sentences.append("The next attempt gets a new idempotency key.")
    if _drops_its_result(proposal):
        sentences.append(RESULT_DROPPED)
    elif not proposal.raises_conflict and (old := proposal.replaced_result):
        sentences.append(f"Its result is no longer {visible(show_result(old))}")
    return " ".join(sentences)


def on_a_page(proposal: Proposal, policy: EffectPolicySpec | None) -> str:
    """With what becomes of it in the queue, where that is not plain."""
    text = of_resolution(proposal, policy)
    if proposal.resolution.outcome != "AMBIGUOUS":
        return text
    stays = in_conflict(proposal.checked)
    return f"{'The conflict stays in' if stays else 'It leaves'} the queue. {text}"


def _drops_its_result(proposal: Proposal) -> bool:
    has_result = proposal.resolution.result is not None and not proposal.raises_conflict
    return has_result and not proposal.store_result


def _is_only_observed(resolution: Resolution, policy: EffectPolicySpec | None) -> bool:
    blocks = resolution.permanent or resolution.outcome != "FAILED"
    return bool(blocks and policy and policy.observes)


def warnings(proposal: Proposal, policy: EffectPolicySpec | None) -> list[str]:
    """What someone who decides many at once must not miss about this one."""
    found = [_RISKS[risk] for risk in risks_of(proposal, policy)]
    if proposal.frees_an_ended_workers_key:
        found.append(OF_ENDED_WORKER)
    if proposal.raises_conflict:
        found.append("It is on record as not having happened, so this makes it a conflict.")
    if _is_only_observed(proposal.resolution, policy):
        found.append(f"Its {_OBSERVES}")
    if (own := proposal.checked.spec.resolution) and own.outcome != proposal.resolution.outcome:
        found.append(f"It replaces your own {own.outcome}, which waits for the operator.")
    if old := proposal.replaced_result:
        found.append(f"It replaces the stored result {in_words(old):.200}")
    if _drops_its_result(proposal):
        found.append(RESULT_DROPPED)
    return found


def of_approval(missing: int, terms: Approvals) -> str:
    """`missing` is how many more it needs with this one."""
    then = f"It needs {missing} more." if missing > 0 else "It runs when its caller comes back."
    return f"{then} {_lifetime(terms)}"


def _lifetime(terms: Approvals) -> str:
    return f"Your approval lasts {format_duration(terms.expires_after)}."


def after_approval(effect: Effect, policy: EffectPolicy | Denial, now: datetime) -> str:
    if not approvals.is_pending(effect):
        return f"It is now {effect.status.state}."
    if isinstance(policy, Denial):
        return f"It cannot run yet. {visible(policy.message)}"
    if block := retries.block_of(effect):
        return f"It cannot run. {block.sentence}"
    terms = policy.spec.approval_terms
    missing = approvals.required(effect, terms) - len(approvals.live(effect, terms, now))
    if missing <= 0 and (pause := pause_of(policy)):
        return f"It cannot run yet. {pause.message} {_lifetime(terms)}"
    return of_approval(missing, terms)
