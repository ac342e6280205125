"""What policy says to a call, without making it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.api.policy import Decision, EffectPolicy, EffectPolicySpec
from kubeffect.core.effects.keys import KeyTemplate, effect_name
from kubeffect.core.policy.evaluation import Denial, Grant, PolicyInput, governing, under
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import InvalidCall
from kubeffect.store.errors import StoreError

SpecReader = Callable[[Effect], EffectPolicySpec | None]

_RUNS_ANYWAY = "That is what Enforce would do. Until then the call runs anyway, unprotected."


def policies(ledger: LedgerContext) -> list[EffectPolicy]:
    return ledger.store.policy_source.policies(ledger.namespace)


def policy_of(ledger: LedgerContext, effect: Effect) -> EffectPolicy | Denial:
    """The one that governs it now, which need not be the one that allowed its attempt."""
    in_its_namespace = ledger.store.policy_source.policies(effect.metadata.namespace)
    return governing(in_its_namespace, effect.spec.action)


def spec_reader(ledger: LedgerContext, *, strict: bool = False) -> SpecReader:
    """Each namespace is read once.

    An Effect is worth showing without its policy, so a failed read gives none. Work is ready only
    if its policy says so, and with `strict` that read raises.
    """

    @cache
    def in_namespace(namespace: str) -> list[EffectPolicy]:
        try:
            return ledger.store.policy_source.policies(namespace)
        except StoreError:
            if strict:
                raise
            return []

    def spec_of(effect: Effect) -> EffectPolicySpec | None:
        policy = governing(in_namespace(effect.metadata.namespace), effect.spec.action)
        return None if isinstance(policy, Denial) else policy.spec

    return spec_of


def explain(
    among: Sequence[EffectPolicy], action: str, arguments: Json, user: str, context: Json
) -> tuple[bool, Json]:
    """Whether Enforce allows the call, perhaps after approval; and which policy and rule say so."""
    policy = governing(among, action)
    decision = under(policy, PolicyInput(action, None, arguments, arguments, user, context))
    facts: Json = {"decision": _verdict(decision)}
    if isinstance(policy, EffectPolicy):
        if policy.spec.observes:
            facts |= {"mode": policy.spec.mode, "note": _RUNS_ANYWAY}
        facts |= {"policy": policy.metadata.name, "onDoubt": policy.spec.on_doubt}
        if decision.rule is not None and policy.spec.rules:
            facts |= {"rule": decision.rule, "when": policy.spec.rules[decision.rule].when}
        if policy.spec.key is not None:
            with suppress(InvalidCall):  # The denial says why.
                key = KeyTemplate(policy.spec.key).fill(arguments)
                facts |= {"key": key, "effect": effect_name(key)}
    if isinstance(decision, Denial):
        facts |= {"reason": decision.reason, "message": decision.message}
    else:
        facts["recorded"] = decision.recorded
    given = {name: value for name, value in facts.items() if value is not None}
    return isinstance(decision, Grant), given


def _verdict(decision: Grant | Denial) -> str:
    if isinstance(decision, Denial):
        return "Paused" if decision.is_pause else Decision.DENY
    return Decision.REQUIRE_APPROVAL if decision.needs_approval else Decision.ALLOW
