"""What a person says of one Effect. It is refused unless the record is still what they read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from starlette.responses import Response

from kubeffect.api.effect import Effect
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.core.effects.proposals import Stamp
from kubeffect.core.effects.transitions import SETTLED, in_conflict
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import ChangeRefused, OperatorTimeout
from kubeffect.inbox import labels
from kubeffect.inbox.choices import CHOICES, CORRECTED, CORRECTION
from kubeffect.inbox.pages import effect as page
from kubeffect.inbox.problems import Problem, explain
from kubeffect.inbox.rendering import effect_path, keeping_view
from kubeffect.inbox.sessions import Notice
from kubeffect.inbox.visit import OPERATOR_SECONDS, Visit
from kubeffect.services import approve, delivery, query, reconcile
from kubeffect.services.delivery import Stage
from kubeffect.services.descriptions import consequences
from kubeffect.services.descriptions.request import tally
from kubeffect.services.feed import address
from kubeffect.services.policy import policy_of
from kubeffect.services.resolve import form
from kubeffect.services.resolve.form import Ending
from kubeffect.services.resolve.risks import Risk
from kubeffect.services.table import typed_result
from kubeffect.store.errors import StoreError

_STALE = "This changed while you were looking"
_UNWRITTEN = "Nothing was written"
_PERHAPS = "Your decision may have been recorded. Open the record again to see."
_BLOCKED = "No retry starts. Read the timeline, and then settle the conflict."
_NOT_ASSURED = {
    Risk.NO_RESULT: (
        "The result is missing, and the application may be unable to finish its work without one. "
        "Give it, or tick that there is none."
    ),
    Risk.LIVE_WORKER: (
        "Its worker may still send the call, which would then happen twice. Make sure that it "
        "cannot, and tick the box."
    ),
    Risk.NUMBER: (
        "That result could be a number or text. An id is usually text, so put it in double "
        "quotes. Or tick that it is a number."
    ),
}


class _Case(NamedTuple):
    visit: Visit
    ledger: LedgerContext
    effect: Effect
    policy: EffectPolicySpec | None
    read: Stamp


class _Stay(Exception):
    """The page is shown again, with what was typed."""

    def __init__(self, status: int, title: str, text: str) -> None:
        self.status, self.notice = status, Notice("bad", title, text[:1].upper() + text[1:])


def decide(visit: Visit) -> Response:
    what, stamp = visit.field("do"), page.stamp_of(visit.field("stamp"))
    if what == "check":
        return _check(visit, stamp)
    if what not in _DECISIONS:
        raise Problem(400, "That request is not whole", "It does not say what to do.")
    verb, decision = _DECISIONS[what]
    with _on_trouble(visit, f"{_UNWRITTEN}."):
        ledger, effect = page.find(visit, verb)
        case = _Case(visit, ledger, effect, page.spec_of(ledger, effect), stamp)
    try:
        with _on_trouble(visit, _PERHAPS):
            return _back(visit, effect, _answer(decision, case))
    except _Stay as stay:
        latest = query.by_name(ledger, effect.metadata.name, or_mirror=True) or effect
        # Only a refusal that tells of a change may make the form current. A typing slip may not.
        return page.render(
            visit,
            ledger,
            latest,
            since=stamp,
            keeps_stamp=stay.status != 409,
            notice=stay.notice,
            status=stay.status,
        )


@contextmanager
def _on_trouble(visit: Visit, then: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        problem = explain(error, visit.request.path_params["namespace"])
        problem.text += f" {then}"
        raise problem from None


def _answer(decision: Callable[[_Case], Notice], case: _Case) -> Notice:
    try:
        return decision(case)
    except form.NotAssured as error:
        raise _Stay(422, _UNWRITTEN, _NOT_ASSURED[error.risk]) from None
    except ChangeRefused as error:
        if error.reason != form.STALE:
            raise _Stay(409, "That was not recorded", labels.plain(error.args[0])) from None
        change = labels.of_change(case.read, case.effect) or error.args[0]
        text = f"{change} Read it as it is now, and decide again."
        raise _Stay(409, f"{_STALE}, so nothing was written", text) from None
    except OperatorTimeout as error:
        if error.reason == Stage.UNWRITTEN.value:
            text = "The operator has not answered, and may be down. Try again once it is back."
            raise _Stay(503, _UNWRITTEN, text) from None
        if error.reason == Stage.UNSEEN.value:
            return Notice("warn", "The operator's answer was lost", _PERHAPS)
        text = error.args[0]
        says_it_acted = case.visit.field("outcome") == "committed"
        if says_it_acted and delivery.needs_mirror(case.ledger, case.effect):
            text += " Until it is recorded, it does not stop a retry. Tell an engineer."
        return Notice("warn", "It is not recorded yet", text)


@contextmanager
def _reading_the_form() -> Iterator[None]:
    """Only around what checks typed text: a `ValueError` from anywhere else is a bug."""
    try:
        yield
    except ValueError as error:
        raise _Stay(422, _UNWRITTEN, str(error)) from None


def _back(visit: Visit, effect: Effect, notice: Notice) -> Response:
    path = effect_path(*address(effect))
    return visit.redirect(keeping_view(path, visit.request.query_params), notice)


def _resolve(case: _Case) -> Notice:
    visit, ledger, effect, policy, read = case
    if (choice := (CHOICES | {CORRECTED: CORRECTION}).get(visit.field("outcome"))) is None:
        raise _Stay(422, _UNWRITTEN, "Choose what happened.")
    # A field of another choice is hidden, and may still hold what was typed.
    text = visit.field("result").strip() if choice.outcome == "COMMITTED" else ""
    new_key = bool(visit.field("new_key")) and choice is CHOICES["failed"]
    if choice is CORRECTION and not text:
        raise _Stay(422, _UNWRITTEN, "Give the result that the application should get.")
    with _reading_the_form():
        given = choice.given(visit.field("reason"), typed_result(text) if text else None, new_key)
    assured = [risk for risk in Risk if visit.field(risk)]
    ending, proposal = form.Form(ledger, read, given, assured, policy, OPERATOR_SECONDS).submit(
        effect
    )
    if ending is Ending.CONFLICT and form.news(read, effect):
        text = f"It was recorded as not having happened, and you say that it did. {_BLOCKED}"
        raise _Stay(409, f"{_STALE}, and is now a conflict", text)
    if ending is Ending.CONFLICT:
        return Notice("warn", "That goes against the record, so it is now a conflict", _BLOCKED)
    if proposal is None:
        return Notice("good", "The record already says that", "Nothing more was written.")
    if ending is Ending.NOT_NEEDED:
        return Notice("good", "It was settled that way meanwhile", "Your word was not needed.")
    return Notice("good", f"Recorded: {choice.label}", consequences.on_a_page(proposal, policy))


def _approve(case: _Case) -> Notice:
    visit, ledger, effect, spec, read = case
    form.require_current(read, effect)
    if ledger.cluster_user() in tally(effect, spec, ledger.now()).approvers:
        raise _Stay(422, _UNWRITTEN, "You have already approved it, and nobody counts twice.")
    reason, policy = _reason(visit), policy_of(ledger, effect)
    stored = approve.decide(ledger, effect, "Approve", reason=reason, timeout=OPERATOR_SECONDS)
    then = consequences.after_approval(stored, policy, ledger.now())
    return Notice("good", "You approved it", labels.plain(then))


def _deny(case: _Case) -> Notice:
    form.require_current(case.read, case.effect)
    if not (reason := _reason(case.visit)):
        text = "Say why you deny it: the caller is told, and the history keeps it."
        raise _Stay(422, _UNWRITTEN, text)
    approve.decide(case.ledger, case.effect, "Deny", reason=reason, timeout=OPERATOR_SECONDS)
    return Notice("good", "You denied it", consequences.OF_DENIAL)


def _reason(visit: Visit) -> str | None:
    with _reading_the_form():
        return approve.storable_reason(visit.field("reason").strip())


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
    if (is_settled and not visit.field("reason")) or not visit.is_refresh:
        return _back(visit, effect, notice)
    # In place, so that what was typed stays.
    return page.render(visit, ledger, latest, since=stamp, keeps_stamp=True, notice=notice)


_DECISIONS: dict[str, tuple[str, Callable[[_Case], Notice]]] = {
    "resolve": ("resolve", _resolve),
    "approve": ("approve", _approve),
    "deny": ("approve", _deny),
}
