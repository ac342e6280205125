"""Which policy governs an action, and whether it allows an attempt."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from kubeffect.api.base import Json
from kubeffect.api.policy import Decision, EffectPolicy
from kubeffect.core.cel.program import CelError, Inputs
from kubeffect.core.effects.arguments import Unusable, printable, select, storable
from kubeffect.core.effects.keys import KeyTemplate
from kubeffect.core.policy import rules
from kubeffect.errors import InvalidCall

AWAITING_APPROVAL = "AwaitingApproval"


@dataclass(frozen=True, repr=False)
class PolicyInput:
    """A call, as policy sees it."""

    action: str
    key: str | None
    """`None` asks what policy would say to a call with the right key."""
    arguments: Json
    """As plain data, for rules and `record`."""
    named: Mapping[str, object]
    """As they were passed, ignored ones too, for `key`."""
    user: str
    context: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Denial:
    reason: str
    message: str
    rule: int | None = None
    is_pause: bool = False


@dataclass(frozen=True)
class Grant:
    policy: EffectPolicy
    recorded: Json | None
    rule: int | None = None
    """The index of the rule that matched, if the policy has rules."""
    follows_denial: bool = False
    """A person has denied a call under this key."""
    would_refuse: str | None = None
    """Under `mode: Observe`: the reason for which Enforce would not start the call."""

    def unless(self, denial: Denial | None) -> "Grant | Denial":
        """The denial, if there is one. A policy that observes only notes its reason."""
        if denial is None or not self.policy.spec.observes:
            return denial or self
        # Enforce stops at the first denial, and asks for approval only if there is none.
        is_first = self.would_refuse in (None, AWAITING_APPROVAL)
        return replace(self, would_refuse=denial.reason) if is_first else self

    @property
    def needs_approval(self) -> bool:
        if self.follows_denial or self.rule is None or self.policy.spec.rules is None:
            return self.follows_denial
        return self.policy.spec.rules[self.rule].decision is Decision.REQUIRE_APPROVAL


def governing(policies: Iterable[EffectPolicy], action: str) -> EffectPolicy | Denial:
    ranked = [(_specificity(policy, action), policy) for policy in policies]
    best = max((rank for rank, _ in ranked), default=-1)
    if best < 0:
        return Denial(
            "NoPolicy", f"No EffectPolicy allows the action {action}. Apply one that does."
        )
    winners = [policy for rank, policy in ranked if rank == best]
    if len(winners) > 1:
        names = " and ".join(sorted(policy.metadata.name for policy in winners))
        return Denial(
            "PolicyTie", f"The policies {names} match {action} equally. Remove it from all but one."
        )
    # What is not understood may be a restriction, so nothing else in the policy can be trusted.
    if unknown := winners[0].spec.unknown_fields():
        return Denial(
            "PolicyUnreadable",
            f"This version of kubeffect does not understand `{unknown[0]}` in the policy "
            f"{winners[0].metadata.name}. Upgrade it to the version that the cluster runs.",
        )
    return winners[0]


def under(policy: EffectPolicy | Denial, call: PolicyInput) -> Grant | Denial:
    """What Enforce does with a call, given what `governing` said."""
    if isinstance(policy, Denial):
        return policy
    if denial := _wrong_key(policy, call):
        return denial
    rule = _allowing_rule(policy, call)
    if isinstance(rule, Denial):
        return rule
    recorded = _recorded(policy, call)
    if isinstance(recorded, Denial):
        return recorded
    # Last, so that a pause always means that the call is worth making again.
    if pause := pause_of(policy):
        return replace(pause, rule=rule)
    return Grant(policy, recorded, rule)


def decide(policy: EffectPolicy | Denial, call: PolicyInput) -> Grant | Denial:
    """`under` says what Enforce does. A policy that observes grants every call, and notes that."""
    decision = under(policy, call)
    if isinstance(policy, Denial) or not policy.spec.observes:
        return decision
    if isinstance(decision, Grant):
        held = AWAITING_APPROVAL if decision.needs_approval else None
        return Grant(policy, decision.recorded, would_refuse=held)
    recorded = _recorded(policy, call)
    return Grant(policy, None if isinstance(recorded, Denial) else recorded).unless(decision)


def _recorded(policy: EffectPolicy, call: PolicyInput) -> Json | Denial | None:
    paths = policy.spec.record
    try:
        return (storable(select(call.arguments, paths)) or None) if paths else None
    except Unusable as error:
        return Denial(
            "RecordTooLarge",
            f"The arguments that the policy {policy.metadata.name} records cannot be stored: "
            f"{error}. Name fewer or smaller ones in its `record`.",
        )


def pause_of(policy: EffectPolicy) -> Denial | None:
    """From the spec and the count, not the condition, so that an edit needs no operator."""
    name, limit, doubts = policy.metadata.name, policy.spec.pause_after, policy.status.doubts
    if policy.spec.paused:
        message = f"The policy {name} is paused. New attempts start once `paused` is false."
        return Denial("PausedBySpec", message, is_pause=True)
    if limit is not None and doubts is not None and doubts >= limit:
        message = (
            f"The policy {name} is paused, because its Effects in doubt have reached "
            f"`pauseAfter: {limit}`. New attempts start once enough of them are settled."
        )
        return Denial("TooManyDoubts", message, is_pause=True)
    return None


def for_attempt(decision: Grant | Denial, number: int) -> Grant | Denial:
    """The decision, once the record has shown which attempt this would be."""
    if isinstance(decision, Denial):
        return decision
    name, limit = decision.policy.metadata.name, decision.policy.spec.max_attempts
    if limit is not None and number > limit:
        message = (
            f"This would be attempt {number}, and the policy {name} has `maxAttempts: {limit}`. "
            "Fix what makes the call fail, then raise that limit."
        )
        return decision.unless(Denial("AttemptsExhausted", message))
    return decision


def _specificity(policy: EffectPolicy, action: str) -> float:
    if action in policy.spec.actions:
        return math.inf
    prefixes = (pattern[:-1] for pattern in policy.spec.actions if pattern.endswith("*"))
    return max((len(prefix) for prefix in prefixes if action.startswith(prefix)), default=-1)


def _wrong_key(policy: EffectPolicy, call: PolicyInput) -> Denial | None:
    name, template = policy.metadata.name, policy.spec.key
    if template is None:
        return None
    try:
        key = KeyTemplate(template).fill(call.named)
    except InvalidCall as error:
        return Denial("KeyMismatch", f"The policy {name} fixes the key. {error.args[0]}")
    if call.key in (None, key):
        return None
    return Denial(
        "KeyMismatch",
        f"The policy {name} requires the key {template!r}, and this call gives another. "
        "Use that template in the code, or correct the policy with `replacesKey`.",
    )


def _allowing_rule(policy: EffectPolicy, call: PolicyInput) -> int | Denial | None:
    name, listed = policy.metadata.name, policy.spec.rules
    if listed is None:
        return None
    try:
        conditions, broken = rules.compiled(listed)
    except ImportError:
        return Denial(
            "CelMissing",
            f"The policy {name} has rules, and CEL is not installed here. "
            "Install it with: pip install 'kubeffect[cel]'",
        )
    for index, invalid in broken.items():
        message = f"The policy {name} denies every call, because {invalid.message} Correct it."
        return Denial("InvalidRule", message, index)
    inputs = Inputs(
        {"args": call.arguments, "action": call.action, "user": call.user, "context": call.context}
    )
    for index, rule in enumerate(listed):
        try:
            if rule.when is not None and not conditions[index].holds(inputs):
                continue
        except CelError as error:
            message = f"The policy {name} denies this call, because {error}."
            return Denial("RuleError", f"{message} Correct the arguments or the rule.", index)
        if rule.decision is not Decision.DENY:
            return index
        when = printable(" ".join((rule.when or "any other call").split()), 200)
        message = f"The policy {name} denies this call by rules[{index}]: {when}"
        return Denial("DeniedByRule", message, index)
    return Denial(
        "NoRuleMatched",
        f"No rule of the policy {name} matches this call. To allow what no rule names, "
        "end them with `{decision: Allow}`.",
    )
