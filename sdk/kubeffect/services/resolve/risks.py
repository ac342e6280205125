"""What a resolution may do that its author is unlikely to mean."""

from enum import StrEnum

from kubeffect.api.policy import EffectPolicySpec
from kubeffect.core.verification.arguments import PLAIN_NUMBER
from kubeffect.services.resolve.proposals import Proposal


class Risk(StrEnum):
    """Each value names the assurance that answers it."""

    LIVE_WORKER = "worker_stopped"
    NO_RESULT = "no_result"
    NUMBER = "is_number"
    """An id of digits may be text or a number, and an application takes only one of them."""


def risks_of(proposal: Proposal, policy: EffectPolicySpec | None) -> list[Risk]:
    result = proposal.resolution.result
    applies = {
        Risk.LIVE_WORKER: proposal.frees_a_live_workers_key,
        Risk.NO_RESULT: policy and policy.store_result and proposal.lacks_a_result,
        Risk.NUMBER: proposal.store_result and PLAIN_NUMBER.fullmatch(result or ""),
    }
    return [risk for risk in Risk if applies[risk]]
