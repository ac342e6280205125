"""`mode: Observe`: a call that its key's state would stop is counted, and runs with no claim.

Nobody reports on such a call. So the count keeps the attempt beside it from failing, and on a key
that had not acted it raises a Conflict. Either way Enforce will not run the call again unasked.
"""

from datetime import datetime

from kubeffect.api.effect import Effect, Source
from kubeffect.core.claims import refusals
from kubeffect.core.claims.claim import Claim, is_own
from kubeffect.core.effects import counts, history
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.leases import heard_from_worker
from kubeffect.core.effects.transitions import NOT_ACTED, contradict


def is_recorded(claim: Claim, effect: Effect) -> bool:
    """Whether the record holds this call, as a claim or as a count."""
    observed = effect.status.observed
    is_counted = observed is not None and observed.last_call_id == claim.attempt_id
    return is_counted or is_own(claim, effect)


def count(claim: Claim, effect: Effect, now: datetime) -> Effect | None:
    """For a call that `decide_claim` leaves with no claim. `None` if there is no room to say so."""
    refusal = refusals.refusal(claim, effect, now)
    counted = counts.with_refusal(effect, refusal.reason) if refusal else counts.with_replay(effect)
    observed = counted.replace(
        attempt_id=effect.spec.attempt.id, last_call_id=claim.attempt_id, last_call_at=now
    )
    effect = heard_from_worker(effect, now).with_status(observed=observed)
    if effect.status.state not in NOT_ACTED:
        return effect
    if not history.has_room_for_an_extra(effect):
        return None
    entry = history.new_entry(effect, Source.CALLER, Reason.RAN_UNCLAIMED, claim.user, now)
    if claim.action == effect.spec.action:
        entry = entry.replace(
            arguments_digest=claim.identity.digest, full_arguments=claim.identity.full_arguments
        )
    return contradict(effect, entry, "Under mode: Observe a call ran, and could not be claimed.")
