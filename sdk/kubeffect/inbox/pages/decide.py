"""What a person says of one Effect. It is refused unless the record is still what they read."""

from collections.abc import Callable

from starlette.responses import Response

from kubeffect.api.effect import Effect
from kubeffect.core.effects import proposals
from kubeffect.core.effects.proposals import Stamp
from kubeffect.core.effects.transitions import SETTLED, in_conflict
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import ChangeRefused, OperatorTimeout
from kubeffect.inbox import labels
from kubeffect.inbox.choices import CHOICES
from kubeffect.inbox.pages import effect as page
from kubeffect.inbox.problems import Problem
from kubeffect.inbox.rendering import effect_path, keeping_view
from kubeffect.inbox.sessions import Notice
from kubeffect.inbox.visit import OPERATOR_SECONDS, Visit
from kubeffect.services import approve, query, reconcile
from kubeffect.services.descriptions import consequences
from kubeffect.services.feed import address
from kubeffect.services.policy import policy_of, spec_reader
from kubeffect.services.resolve import one
from kubeffect.services.resolve.proposals import Proposal
from kubeffect.services.table import typed_result

Decision = Callable[[Visit, LedgerContext, Effect], Notice]

_STALE = "This changed while you were looking, so nothing was written"
_NO_RESULT = (
    "the result is missing, and the application may be unable to finish its work without one. "
    "Give it, or tick that there is none."
)
_MAY_STILL_SEND = (
    "its worker may still send the call, which would then happen twice. Make sure that it cannot, "
    "and tick the box."
)


def decide(visit: Visit) -> Response:
    what, stamp = visit.field("do"), page.stamp_of(visit.field("stamp"))
    if what == "check":
        return _check(visit, stamp)
    if what not in _DECISIONS:
        raise Problem(400, "That request is not whole", "It does not say what to do.")
    verb, decision = _DECISIONS[what]
    ledger, effect = page.find(visit, verb)

    def refuse(status: int, title: str, text: str) -> Response:
        latest = query.by_name(ledger, effect.metadata.name, or_mirror=True) or effect
        notice = Notice("bad", title, text[:1].upper() + text[1:])
        return page.render(visit, ledger, latest, since=stamp, notice=notice, status=status)

    if change := labels.of_change(stamp, effect):
        return refuse(409, _STALE, f"{change} Read it as it is now, and decide again.")
    try:
        notice = decision(visit, ledger, effect)
    except ValueError as error:
        return refuse(422, "Nothing was written", str(error))
    except ChangeRefused as error:
        return refuse(409, "That was not recorded", error.args[0])
    except OperatorTimeout as error:
        notice = Notice("warn", "It is not recorded yet", error.args[0])
    return _back(visit, effect, notice)


def _back(visit: Visit, effect: Effect, notice: Notice) -> Response:
    path = effect_path(*address(effect))
    return visit.redirect(keeping_view(path, visit.request.query_params), notice)


def _resolve(visit: Visit, ledger: LedgerContext, effect: Effect) -> Notice:
    if (choice := CHOICES.get(visit.field("outcome"))) is None:
        raise ValueError("choose what happened.")
    # A field of another choice is hidden, and may still hold what was typed.
    text = visit.field("result").strip() if choice.outcome == "COMMITTED" else ""
    new_key = bool(visit.field("new_key")) and choice is CHOICES["failed"]
    given = choice.given(visit.field("reason"), typed_result(text) if text else None, new_key)
    # The page has shown the whole history, and the stamp says that nothing has been added.
    seen = page.stamp_of(visit.field("stamp")).seen
    if (proposal := one.propose(ledger, effect, given, seen=seen)) is None:
        return Notice("good", "The record already says that", "Nothing was written.")
    policy = spec_reader(ledger)(effect)
    if policy and policy.store_result and proposal.lacks_a_result and not visit.field("no_result"):
        raise ValueError(_NO_RESULT)
    if proposal.frees_a_live_workers_key and not visit.field("worker_stopped"):
        raise ValueError(_MAY_STILL_SEND)
    if proposals.raises_conflict(effect, proposal.resolution):
        return _contradict(ledger, proposal)
    if not proposal.is_recorded_in(one.record(ledger, proposal, OPERATOR_SECONDS)):
        return Notice("good", "It was settled that way meanwhile", "Your word was not needed.")
    return Notice("good", f"Recorded: {choice.label}", consequences.of_resolution(proposal, policy))


def _contradict(ledger: LedgerContext, proposal: Proposal) -> Notice:
    """The operator rejects it, and blocks the key."""
    try:
        one.record(ledger, proposal, OPERATOR_SECONDS)
    except ChangeRefused:
        latest = query.by_name(ledger, proposal.checked.metadata.name, or_mirror=True)
        if not (latest and in_conflict(latest)):
            raise
    text = "No retry starts. Read the timeline, and then settle the conflict."
    return Notice("warn", "That goes against the record, so it is now a conflict", text)


def _approve(visit: Visit, ledger: LedgerContext, effect: Effect) -> Notice:
    if page.request_of(visit, effect, spec_reader(ledger)(effect), ledger.now()).has_approved:
        raise ValueError("you have already approved it, and nobody counts twice.")
    reason = approve.storable_reason(visit.field("reason").strip())
    stored = approve.decide(ledger, effect, "Approve", reason=reason, timeout=OPERATOR_SECONDS)
    text = consequences.after_approval(stored, policy_of(ledger, effect), ledger.now())
    return Notice("good", "You approved it", text)


def _deny(visit: Visit, ledger: LedgerContext, effect: Effect) -> Notice:
    if not (reason := approve.storable_reason(visit.field("reason").strip())):
        raise ValueError("say why you deny it: the caller is told, and the history keeps it.")
    approve.decide(ledger, effect, "Deny", reason=reason, timeout=OPERATOR_SECONDS)
    return Notice("good", "You denied it", consequences.OF_DENIAL)


def _check(visit: Visit, stamp: Stamp) -> Response:
    ledger, effect = page.find(visit, "reconcile")
    try:
        answer = reconcile.one(ledger, effect, OPERATOR_SECONDS).status.last_handled_reconcile
        notice = Notice(
            "info", "The check has answered", labels.of_answer(answer) if answer else ""
        )
    except ChangeRefused as error:
        notice = Notice("warn", "It was not checked", error.args[0])
    except OperatorTimeout as error:
        notice = Notice("warn", "The check has no answer yet", error.args[0])
    latest = query.by_name(ledger, effect.metadata.name, or_mirror=True) or effect
    is_settled = latest.status.state in SETTLED and not in_conflict(latest)
    if is_settled or not visit.is_refresh:
        return _back(visit, effect, notice)
    # In place, so that what was typed stays.
    return page.render(visit, ledger, latest, since=stamp, keeps_stamp=True, notice=notice)


_DECISIONS: dict[str, tuple[str, Decision]] = {
    "resolve": ("resolve", _resolve),
    "approve": ("approve", _approve),
    "deny": ("approve", _deny),
}
