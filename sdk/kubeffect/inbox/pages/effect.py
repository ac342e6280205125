"""One Effect in plain words, with what this person can say of it."""

import json
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from kubeffect.api.base import is_name
from kubeffect.api.effect import Effect, Resolution, State
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.core.effects import history
from kubeffect.core.effects.attention import attention_of
from kubeffect.core.effects.proposals import Stamp
from kubeffect.core.effects.stored_replies import in_words
from kubeffect.core.effects.transitions import in_conflict, known_state
from kubeffect.core.messages.display import flattened
from kubeffect.core.policy import approvals
from kubeffect.core.seeds import was_created_by_seed
from kubeffect.core.verification.arguments import PLAIN_NUMBER
from kubeffect.core.verification.evidence import open_request
from kubeffect.core.verification.links import links_of
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import ChangeRefused
from kubeffect.inbox import labels
from kubeffect.inbox.choices import CHOICES, CORRECTED, CORRECTION, Choice
from kubeffect.inbox.problems import Problem
from kubeffect.inbox.sessions import Notice
from kubeffect.inbox.visit import Visit
from kubeffect.services import approve, query
from kubeffect.services.delivery import record_of, waiting_resolution
from kubeffect.services.descriptions import consequences, standing, timeline
from kubeffect.services.descriptions.request import tally
from kubeffect.services.descriptions.worker import worker_account
from kubeffect.services.policy import spec_reader
from kubeffect.services.queue.items import place_of
from kubeffect.services.resolve import form


class Offer(NamedTuple):
    choice: Choice
    consequence: str
    is_risky: bool
    """The worker may still send the call that this lets run again."""
    takes_result: bool


class Request(NamedTuple):
    given: list[tuple[str, str, str]]
    """Who, what they said, and why."""
    counting: int
    required: int
    why_not: str
    """Why this person cannot answer it."""
    has_approved: bool
    if_approved: str


def name_in_path(visit: Visit) -> str:
    if not is_name(name := visit.request.path_params["name"]):
        raise Problem(404, "There is no such page", "Check the address.")
    return str(name)


def find(visit: Visit, *verbs: str) -> tuple[LedgerContext, Effect]:
    ledger = visit.ledger(visit.request.path_params["namespace"], *verbs)
    if (effect := query.by_name(ledger, name_in_path(visit), or_mirror=True)) is None:
        text = "No call has this name here. Its record may have been deleted."
        raise Problem(404, "There is no such record", text, link=("Look up a key", "/lookup"))
    return ledger, effect


def spec_of(ledger: LedgerContext, effect: Effect) -> EffectPolicySpec | None:
    """A failed read raises. A page without its policy would lack a field or a warning."""
    return spec_reader(ledger, strict=True)(effect)


def stamp_of(text: str) -> Stamp:
    if (stamp := Stamp.parse(text)) is None:
        text = "It does not say what you had read, so nothing was written. Open the page again."
        raise Problem(400, "That request is not whole", text)
    return stamp


def show(visit: Visit) -> Response:
    ledger, effect = find(visit)
    if (unless := visit.query("unless")) and unless == _version(
        effect, waiting_resolution(ledger, effect), ledger.now()
    ):
        return Response(status_code=204)
    since = stamp_of(visit.query("since")) if visit.query("since") else None
    return render(visit, ledger, effect, since=since, keeps_stamp=visit.is_refresh)


def _version(effect: Effect, waits: Resolution | None, now: datetime) -> str:
    return (
        f"{effect.metadata.resource_version}-{known_state(effect, now)}-{waits and waits.outcome}"
    )


def render(
    visit: Visit,
    ledger: LedgerContext,
    effect: Effect,
    *,
    since: Stamp | None = None,
    keeps_stamp: bool = False,
    notice: Notice | None = None,
    status: int = 200,
) -> Response:
    """What came after `since` is marked. With `keeps_stamp`, the open form is still from then."""
    now, policy, namespace = ledger.now(), spec_of(ledger, effect), ledger.namespace
    state, result = known_state(effect, now), history.stored_result(effect)
    waits, is_pending = waiting_resolution(ledger, effect), approvals.is_pending(effect)
    with_message = effect.replace(spec=effect.spec.replace(resolution=waits))
    offers = _offers(with_message, policy, visit.session.user, now)
    has_verifier = bool(policy and policy.verifier) and not is_pending
    return visit.render(
        "effect.html",
        status,
        **({"notice": notice} if notice else {}),
        effect=effect,
        now=now,
        state=state,
        attention=attention_of(effect, now),
        waiting_since=query.since(effect, now),
        place=place_of(effect, now),
        meaning=standing.meaning(effect, policy, now),
        policy=policy,
        is_seeded=was_created_by_seed(effect),
        is_conflict=in_conflict(effect),
        arguments=list(flattened(effect.spec.attempt.arguments)),
        context=_context(effect),
        facts=list(flattened(effect.status.facts)),
        result=in_words(result) if result is not None and state is State.COMMITTED else None,
        links=links_of(effect, policy),
        worker=worker_account(effect),
        is_check_wanted=open_request(effect) is not None,
        steps=timeline.steps(effect, now),
        no_history=timeline.NO_HISTORY,
        waits=waits,
        offers=offers,
        may_be_number=bool(PLAIN_NUMBER.fullmatch(visit.field("result").strip())),
        may_resolve=bool(offers) and visit.may("resolve", namespace),
        may_check=has_verifier and visit.may("reconcile", namespace),
        request=_request(visit, effect, policy, now) if is_pending else None,
        if_denied=consequences.OF_DENIAL,
        since=since,
        change=labels.of_change(since, effect) if since and keeps_stamp else None,
        stamp=str(since if since and keeps_stamp else form.stamp_for(effect)),
        version=_version(effect, waits, now),
    )


def _context(effect: Effect) -> list[tuple[str, str]]:
    """Any client may have written it."""
    if not (text := effect.spec.attempt.context):
        return []
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(text), dict):
            return list(flattened(values))
    return [("context", text)]


def _offers(
    effect: Effect, policy: EffectPolicySpec | None, user: str, now: datetime
) -> dict[str, Offer]:
    offers = {}
    for name, choice in CHOICES.items():
        if proposal := form.offer(effect, choice.given("offered"), user, now):
            is_commit = choice.outcome == "COMMITTED" and effect.status.state is not State.FAILED
            takes_result = is_commit and bool(policy and policy.store_result)
            consequence = consequences.on_a_page(proposal, policy)
            offers[name] = Offer(
                choice, consequence, proposal.frees_a_live_workers_key, takes_result
            )
    if form.takes_another_result(effect, policy, user, now):
        offers[CORRECTED] = Offer(CORRECTION, consequences.OF_CORRECTION, False, True)
    return offers


def _request(
    visit: Visit, effect: Effect, policy: EffectPolicySpec | None, now: datetime
) -> Request:
    user, why_not = visit.session.user, ""
    try:
        approve.require_open(record_of(effect), user)
    except ChangeRefused as error:
        why_not = error.args[0]
    if not visit.may("approve", effect.metadata.namespace):
        why_not = "You can read this request, but you may not approve or deny it."
    given, approvers, required, if_approved = tally(effect, policy, now)
    return Request(given, len(approvers), required, why_not, user in approvers, if_approved)
