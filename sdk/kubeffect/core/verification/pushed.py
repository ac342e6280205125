"""What evidence that a provider has pushed does to the record.

Nobody asked for it, so it may come twice, late, early or out of order. This finds the attempt that
it is about, and what in the record it goes against. The rest is as for any other evidence.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, Entry, Source, State, Verdict
from kubeffect.api.observation import Observation, Observed
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import Strength
from kubeffect.core.effects import adoption, history, idempotency, used_keys
from kubeffect.core.effects.callers import OTHER_CALLER
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import MISMATCH, Identity, is_same_call
from kubeffect.core.effects.transitions import NOT_ACTED, in_conflict
from kubeffect.core.policy.evaluation import Denial
from kubeffect.core.verification import finality, findings
from kubeffect.core.verification.arguments import compare
from kubeffect.core.verification.finality import PushedCheck
from kubeffect.core.verification.findings import Finding


@dataclass(frozen=True, kw_only=True, repr=False)
class Push:
    """It names a key, an idempotency key, or both."""

    key: str | None = None
    idempotency_key: str | None = None
    observed: Observed
    source: str
    strength: Strength = Strength.PERSISTED_STATE
    arguments: Json = field(default_factory=dict)
    """What the provider says that the call was, by the paths of the policy's `record`."""
    result: str | None = None
    """JSON text."""
    finality_ref: str | None = None
    finality_for: str | None = None


def attempt_of(effect: Effect, push: Push) -> int | None:
    """`None` if no attempt has used its idempotency key."""
    if push.idempotency_key is None:
        return effect.spec.attempt.number
    return used_keys.attempt_with(effect, push.idempotency_key)


def record(
    effect: Effect, push: Push, policy: EffectPolicy | Denial, user: str, now: datetime
) -> Effect | None:
    """`None` if it adds nothing, as when it is repeated."""
    finding = _finding(effect, push, policy, now)
    is_earlier = finding.check.attempt != effect.spec.attempt.number
    has_failed = is_earlier or effect.status.state in NOT_ACTED
    shows_a_record = push.observed is Observed.PRESENT or finding.reason is Reason.CONFLICTING
    if has_failed and not shows_a_record:
        return None
    store_result = isinstance(policy, EffectPolicy) and policy.spec.store_result
    changed = findings.with_finding(effect, finding, user, now, store_result=store_result)
    if changed == effect:
        return None
    entry = changed.status.history[-1]
    return None if in_conflict(changed) and _was_weighed(effect, entry) else changed


def explain(effect: Effect, push: Push, policy: EffectPolicy | Denial, now: datetime) -> str:
    return _finding(effect, push, policy, now).explanation


def _finding(effect: Effect, push: Push, policy: EffectPolicy | Denial, now: datetime) -> Finding:
    check, observation = _check(effect, push, policy, now), _observation(effect, push)
    if check.attempt == effect.spec.attempt.number and (objection := _objection(effect, push)):
        return Finding(check, observation, Reason.CONFLICTING, objection=objection)
    return findings.weigh(effect, check, observation, now)


def _check(effect: Effect, push: Push, policy: EffectPolicy | Denial, now: datetime) -> PushedCheck:
    attempt, latest = attempt_of(effect, push), effect.spec.attempt
    assert attempt is not None
    # A policy that cannot be read may ask for the strongest.
    least = Strength.INDEPENDENT_SYSTEM if isinstance(policy, Denial) else policy.spec.min_strength
    return PushedCheck(
        source=push.source,
        attempt=attempt,
        attempt_id=latest.id if attempt == latest.number else "",
        facts_digest=finality.facts_digest(effect),
        quiet_since=history.quiet_since(effect),
        strength=push.strength,
        absence_is_final_after=None,
        min_strength=least,
        started_at=now,
    )


def _observation(effect: Effect, push: Push) -> Observation:
    # A refusal of other arguments is no refusal of these.
    differing = _differing(effect, push)
    return Observation(
        attempt_id=effect.spec.attempt.id,
        observed=push.observed,
        finality_ref=None if differing else push.finality_ref,
        finality_for=push.finality_for,
        evidence=f"It differs in {', '.join(differing)}." if differing else None,
        **({} if push.result is None else {"result": json.loads(push.result)}),
    )


def _differing(effect: Effect, push: Push) -> list[str]:
    """Only the latest attempt's arguments are on record."""
    if attempt_of(effect, push) != effect.spec.attempt.number:
        return []
    agreement = compare(push.arguments, effect.spec.attempt.arguments or {})
    return [path for path, agrees in agreement.items() if agrees is False]


def _objection(effect: Effect, push: Push) -> str | None:
    """How it goes against the latest attempt's record, in a way that a verifier's answer cannot."""
    is_absence = push.observed is Observed.ABSENT
    if is_absence and _may_be_of_an_earlier_attempt(effect, push):
        return None
    if _differing(effect, push):
        return "has other arguments than those recorded"
    if is_absence and effect.status.state is State.COMMITTED:
        return "says that a committed call did not take effect"
    is_by_key = push.observed is Observed.PRESENT and push.idempotency_key is None
    if is_by_key and (_had_another_call_in_doubt(effect) or _let_another_call_run(effect)):
        return "may be about another call with other arguments, and has no idempotency key"
    return None


def _may_be_of_an_earlier_attempt(effect: Effect, push: Push) -> bool:
    """Each of those has failed, so a late word that one did is no news."""
    latest = effect.spec.attempt
    if latest.number - 1 == len(history.never_started(effect) - {latest.number}):
        return False
    names_its_key = latest.idempotency_key in (push.idempotency_key, push.finality_for)
    return push.finality_for != latest.id and not (names_its_key and idempotency.is_new(effect))


def _had_another_call_in_doubt(effect: Effect) -> bool:
    # A doubt that has ended has a definite entry. A late check's shows a later attempt's state.
    entries: defaultdict[int, list[Entry]] = defaultdict(list)
    for entry in effect.status.history:
        if not entry.evidence or entry.evidence.verdict != Verdict.INDETERMINATE:
            entries[entry.attempt].append(entry)
    started = entries.keys() - history.never_started(effect)
    calls = (history.arguments_of(effect, n) for n in started if not _failed_outright(entries[n]))
    return any(not is_same_call(Identity.of(effect.spec.attempt), call) for call in calls)


def _let_another_call_run(effect: Effect) -> bool:
    """`mode: Observe` did, and that call's record must not commit this one."""
    others = adoption.would_refuse(effect).keys() & {MISMATCH, OTHER_CALLER}
    return effect.status.state is not State.COMMITTED and bool(others)


def _failed_outright(entries: list[Entry]) -> bool:
    was_doubted = any(entry.state is State.AMBIGUOUS for entry in entries)
    ending = next((entry for entry in entries if entry.state is State.FAILED), None)
    return not was_doubted and ending is not None and ending.source is Source.EXECUTOR


def _was_weighed(effect: Effect, entry: Entry) -> bool:
    """A person has decided with this very word before them, so its repeat calls for no other."""
    entries = effect.status.history
    decided = max((n for n, e in enumerate(entries) if e.source is Source.RESOLUTION), default=0)
    seen = [earlier for earlier in entries[:decided] if _word(earlier) == _word(entry)]
    return any(entry.result in (None, earlier.result) for earlier in seen)


def _word(entry: Entry) -> object:
    found = entry.evidence
    said = found and (
        found.source,
        found.strength,
        found.observed,
        found.finality_ref,
        found.summary,
    )
    return entry.attempt, said
