"""Whether a call may yet be sent."""

from kubeffect.api.effect import Effect
from kubeffect.api.times import moment
from kubeffect.core.effects import history, workers
from kubeffect.core.effects.transitions import SETTLED
from kubeffect.engine import processes


def worker_account(effect: Effect) -> list[str]:
    """Sentences for whoever must decide, on who may have acted without a report."""
    account = _own_worker(effect)
    if history.ran_unclaimed(effect) and effect.status.state not in SETTLED:
        account.append(
            "Under mode: Observe another call ran with no claim. It may have acted, or may yet."
        )
    return account


def _own_worker(effect: Effect) -> list[str]:
    """Empty once the attempt has reported or is settled."""
    attempt, where = effect.spec.attempt, workers.whereabouts(effect)
    if (gone := history.worker_gone(effect)) and not history.report_of(effect, attempt.number):
        seen = f"{gone.by} saw {gone.message or 'that it had ended'}"
        seen += f", and noted that at {moment(gone.at)} UTC."
        return [f"It was {where}.", f"It is gone, and cannot send. {seen}"]
    if not workers.may_send(effect):
        return []
    return [f"It is {where}, and has not reported.", _outlook(effect)]


def _outlook(effect: Effect) -> str:
    has_ended = processes.has_ended(effect.spec.attempt)
    if has_ended:
        return "It has ended, as this machine shows. The next call from here records that."
    if has_ended is False:
        return "It is still running on this machine, so it may yet send."
    if container := workers.awaited_container(effect):
        return (
            "No exit of that container has been seen, so it may yet send. A missing pod proves "
            f"nothing, so look at its node too: kubectl get pod {container.pod} "
            f"-n {workers.pod_namespace(effect)} -o wide"
        )
    return "Nobody has seen it end, so it may yet send. Look for it on that host."
