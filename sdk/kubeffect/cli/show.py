import json
import textwrap
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import datetime
from functools import partial

import click

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.api.policy import Approvals, EffectPolicySpec
from kubeffect.api.times import moment
from kubeffect.cli import timeline
from kubeffect.cli.coverage import coverage
from kubeffect.cli.lookup import complete_effect, find_effect
from kubeffect.cli.options import ledger_options
from kubeffect.cli.output import (
    OBJECT_FORMATS,
    cell,
    counted,
    for_this_cluster,
    hint,
    output_option,
    print_effect,
    styled,
)
from kubeffect.core import mirrors
from kubeffect.core.effects import adoption, history
from kubeffect.core.effects.attention import GIVEN_UP, attention_of, is_given_up
from kubeffect.core.effects.leases import note_lapse
from kubeffect.core.effects.transitions import in_conflict, known_state
from kubeffect.core.messages.cluster_flags import suggests_a_command
from kubeffect.core.messages.display import age
from kubeffect.core.policy import approvals, retries
from kubeffect.core.seeds import was_created_by_seed
from kubeffect.core.verification.evidence import open_request
from kubeffect.core.verification.links import links_of
from kubeffect.engine.context import LedgerContext
from kubeffect.services.descriptions.standing import checks, meaning
from kubeffect.services.policy import spec_reader
from kubeffect.services.query import APPROVED, has_kept_evidence, is_approved, readiness, since
from kubeffect.services.ready import Receipt

_ENTRIES_ON_A_SCREEN = 10
Line = tuple[str, str]


@click.command()
@click.argument("key", shell_complete=complete_effect)
@output_option("wide", *OBJECT_FORMATS)
@ledger_options("viewer", allow_all=True)
def show(ledger: LedgerContext, everywhere: bool, key: str, output: str | None) -> None:
    """Show what was asked under KEY, what is known and why, and what to run next.

    KEY may also be the Effect's name.
    """
    with coverage(ledger, everywhere=True) if everywhere else nullcontext():
        _show(ledger, find_effect(ledger, key, everywhere=everywhere), output)


def _show(ledger: LedgerContext, effect: Effect, output: str | None) -> None:
    if output in OBJECT_FORMATS:
        print_effect(effect, output)
        return
    policy, now = spec_reader(ledger)(effect), ledger.now()
    lines = [*_labelled(_asked(effect)), "", *_state(effect, policy, now)]
    lines += _labelled(_known(effect, policy, now))
    # Whoever resolves a Conflict vouches for having read the whole history.
    limit = None if output == "wide" or in_conflict(effect) else _ENTRIES_ON_A_SCREEN
    sections = {
        "Timeline:": timeline.lines(effect, now, limit),
        "Next:": list(_next(effect, policy, now)),
    }
    for heading, body in sections.items():
        if body:
            lines += ["", styled(heading, bold=True), *(f"  {line}" for line in body)]
    click.echo("\n".join(lines))


def _label(label: str) -> str:
    return styled(f"{label and f'{label}:':<17}", bold=True)


def _labelled(rows: Iterator[Line]) -> list[str]:
    return [f"{_label(label)}{styled(text)}" for label, text in rows]


def _wrapped(label: str, text: str) -> Iterator[Line]:
    """A message with a command in it stays on one line, to be copied."""
    is_whole, text = "kubectl " in text or suggests_a_command(text), for_this_cluster(text)
    lines = [text] if is_whole else textwrap.wrap(text, 80, break_on_hyphens=False)
    return (("" if index else label, line) for index, line in enumerate(lines))


def _as_json(values: Json) -> str:
    return json.dumps(values, ensure_ascii=False)


def _asked(effect: Effect) -> Iterator[Line]:
    attempt = effect.spec.attempt
    yield "Effect", f"{effect.metadata.namespace}/{effect.metadata.name}"
    yield "Action", effect.spec.action
    yield "Key", effect.spec.key
    if was_created_by_seed(effect):
        yield "Arguments", "any, since it was seeded"
        return  # No attempt was made, and no provider was given its idempotency key.
    yield "Arguments", _as_json(attempt.arguments) if attempt.arguments else "none are recorded"
    if attempt.context:
        yield "Context", attempt.context
    if effect.status.facts:
        yield "Facts", _as_json(effect.status.facts)
    yield "Idempotency key", attempt.idempotency_key
    host = f" on {attempt.host}" if attempt.host else ""
    yield "Attempt", f"{attempt.number}, by {attempt.by}{host}"
    if attempt.trace_id:
        yield "Trace", attempt.trace_id
    if attempt.policy:
        yield "Policy", attempt.policy


def _state(effect: Effect, policy: EffectPolicySpec | None, now: datetime) -> Iterator[str]:
    state, attention = known_state(effect, now), attention_of(effect, now)
    need = f" ({cell(attention)} for {age(now - since(effect, now))})" if attention else ""
    if is_approved(effect, lambda _: policy, now):
        need = f" ({APPROVED})"
    elif is_given_up(effect, now):
        need = f" ({GIVEN_UP})"
    yield f"{_label('State')}{cell(state)}{need}"
    yield f"{_label('')}{meaning(effect, policy, now)}"
    if policy and policy.observes:
        yield f"{_label('Mode')}Observe. Until its policy enforces, every retry runs all the same."


def _known(effect: Effect, policy: EffectPolicySpec | None, now: datetime) -> Iterator[Line]:
    status, state = effect.status, known_state(effect, now)
    for condition in (note_lapse(effect, now) or effect).status.conditions or ():
        yield from _wrapped("Condition", f"{condition.type}: {condition.message}")
    if state is State.EXECUTING and status.lease_expires_at:
        yield "Lease", f"until {moment(status.lease_expires_at)} UTC"
    if has_kept_evidence(effect, now):
        yield "Evidence", "The provider says that it happened. That settles any doubt."
    if ready := readiness(effect, lambda _: policy, now):
        yield "Ready", f"{ready.reason} for {age(now - ready.since)}, and not yet acknowledged"
        yield "Receipt", str(Receipt.of(effect))
    if state is not State.EXECUTING or history.worker_gone(effect):
        for index, sentence in enumerate(timeline.worker_account(effect)):
            yield from _wrapped("" if index else "Worker", sentence)
    if state is State.COMMITTED:
        yield "Result", timeline.shortened(history.stored_result(effect) or "none is stored")
    if approvals.is_pending(effect):
        yield from _approvals(effect, policy.approval_terms if policy else Approvals(), now)
    if said := effect.spec.resolution:
        yield "Resolution", f"{said.outcome} by {said.by} waits for the operator: {said.reason}"
    if effect.spec.mirror and mirrors.holds_message(effect):
        yield "Mirror", "What was last written on it does not count until the operator records it."
    yield from _observed(effect)
    yield from checks(effect, now)
    for link in links_of(effect, policy):
        yield "Link", f"{link.title}: {link.url or f'none, since {link.why_not}'}"


def _observed(effect: Effect) -> Iterator[Line]:
    if count := adoption.would_replay(effect):
        yield "Would replay", f"{counted(count, 'call')} that ran under mode: Observe"
    for index, (reason, count) in enumerate(sorted(adoption.would_refuse(effect).items())):
        label = "" if index else "Would refuse"
        yield label, f"{counted(count, 'call')} that ran under mode: Observe, as {reason}"


def _approvals(effect: Effect, terms: Approvals, now: datetime) -> Iterator[Line]:
    counting = approvals.live(effect, terms, now)
    yield "Approvals", f"{len(counting)} of {approvals.required(effect, terms)}"
    for user, given in (effect.spec.approvals or {}).items():
        is_void = given.decision == "Approve" and user not in counting
        remark = ", which does not count" if is_void else ""
        why = f": {given.reason}" if given.reason else ""
        yield "", f"{given.decision} by {user} at {moment(given.at)} UTC{remark}{why}"


def _next(effect: Effect, policy: EffectPolicySpec | None, now: datetime) -> Iterator[str]:
    command = partial(hint, effect.metadata.namespace)
    name, state = effect.metadata.name, known_state(effect, now)
    attempt = ("--attempt", str(effect.spec.attempt.number))
    if effect.spec.resolution or (open_request(effect) and not effect.status.check):
        yield command("doctor")
    if state is State.EXECUTING:
        yield command("wait", name)
    elif state is State.PENDING_APPROVAL and not approvals.denials(effect):
        if not (is_approved(effect, lambda _: policy, now) or retries.block_of(effect)):
            yield command("approve", name, *attempt)
        yield command("deny", name, *attempt)
    elif state is State.AMBIGUOUS or in_conflict(effect):
        if policy and policy.verifier and not in_conflict(effect):
            yield command("reconcile", name)
        # The look-up at the provider takes a while, and evidence may arrive meanwhile.
        seen = ("--seen", str(len(effect.status.history)))
        outcomes = ["--committed"] if state is State.COMMITTED else ["--committed", "--failed"]
        for outcome in outcomes:
            # Last and with no value, so that the line cannot run until someone has said why.
            yield f"{command('resolve', name, outcome, *attempt, *seen)} --reason <how you know>"
