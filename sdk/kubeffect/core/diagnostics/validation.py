"""What keeps a policy or a verifier from being Ready, as far as they themselves can show."""

from collections.abc import Iterator, Sequence
from itertools import islice

from kubeffect.api.base import Resource
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.cel.program import CelError
from kubeffect.core.effects.keys import KeyTemplate
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.core.policy import rules
from kubeffect.core.verification.confirmation import meets
from kubeffect.core.verification.expressions import expression, expressions_of, sources_of
from kubeffect.core.verification.source_validation import source_errors
from kubeffect.errors import InvalidCall

PolicyOrVerifier = EffectPolicy | EffectVerifier
_Holders = dict[tuple[str, str], dict[str, None]]
"""For a namespace and a pattern of actions, the names of the policies that have it, in order."""

_RIVALS_NAMED = 10
_FIXED_ELSEWHERE = (
    Code.POLICY_TIE,
    Code.POLICY_UNREADABLE,
    Code.VERIFIER_MISSING,
    Code.VERIFIER_NOT_READY,
    Code.VERIFIER_TOO_WEAK,
)


def is_intrinsic(error: Diagnostic) -> bool:
    """Whether only a change to the object itself can fix it."""
    return error.code not in _FIXED_ELSEWHERE


def validate(
    resources: Sequence[PolicyOrVerifier],
) -> list[tuple[PolicyOrVerifier, list[Diagnostic]]]:
    """Each resource with its errors, in the order given. Statuses are not consulted."""
    holders: _Holders = {}
    for policy in sorted((r for r in resources if isinstance(r, EffectPolicy)), key=_key):
        namespace, name = _key(policy)
        for pattern in policy.spec.actions:
            holders.setdefault((namespace, pattern), {})[name] = None
    verifiers = {_key(r): r for r in resources if isinstance(r, EffectVerifier)}
    broken = {key: verifier_errors(verifier) for key, verifier in verifiers.items()}

    def errors(resource: PolicyOrVerifier) -> list[Diagnostic]:
        if isinstance(resource, EffectVerifier):
            return broken[_key(resource)]
        found = [*policy_errors(resource), *_ties(resource, holders)]
        if name := resource.spec.verifier:
            key = resource.metadata.namespace, name
            found += _unusable_verifier(resource, verifiers.get(key), broken.get(key, []))
        return found

    return [(resource, errors(resource)) for resource in resources]


def policy_errors(policy: EffectPolicy) -> Iterator[Diagnostic]:
    """Each of these denies every call of its actions."""
    for field in policy.spec.unknown_fields():
        message = "this version of kubeffect does not understand it. Upgrade the operator."
        yield Diagnostic(Code.POLICY_UNREADABLE, f"spec.{field}", message)
    if policy.spec.key is not None:
        try:
            KeyTemplate(policy.spec.key)
        except InvalidCall as error:
            message = f"{error.args[0]} Correct it, and name the old key in replacesKey."
            yield Diagnostic(Code.INVALID_TEMPLATE, "spec.key", message)
    _, broken = rules.compiled(policy.spec.rules or ())
    yield from broken.values()


def verifier_errors(verifier: EffectVerifier) -> list[Diagnostic]:
    errors: list[Diagnostic] = []
    for path, source in sources_of(verifier.spec).items():
        errors += source_errors(path, source)
        for field, text in expressions_of(source).items():
            try:
                expression(field, text)
            except CelError as error:
                errors.append(error.diagnostic(f"{path}.{field}"))
    return errors


def _key(resource: Resource) -> tuple[str, str]:
    return resource.metadata.namespace, resource.metadata.name


def _ties(policy: EffectPolicy, holders: _Holders) -> Iterator[Diagnostic]:
    namespace, name = _key(policy)
    # Two patterns match an action equally well only if they are the same pattern.
    for index, pattern in enumerate(policy.spec.actions):
        others = (other for other in holders[namespace, pattern] if other != name)
        if rivals := list(islice(others, _RIVALS_NAMED)):
            message = (
                f"{pattern} is also in {' and '.join(rivals)}, so its calls are denied. "
                "Remove it from all but one policy."
            )
            yield Diagnostic(Code.POLICY_TIE, f"spec.actions[{index}]", message)


def _unusable_verifier(
    policy: EffectPolicy, verifier: EffectVerifier | None, errors: list[Diagnostic]
) -> Iterator[Diagnostic]:
    field, named = "spec.verification.verifier", f"the EffectVerifier {policy.spec.verifier}"
    if verifier is None:
        message = f"{named} does not exist in this namespace. Apply it."
        yield Diagnostic(Code.VERIFIER_MISSING, field, message)
    if errors:
        message = f"{named} is not ready. Correct its {errors[0].field}."
        yield Diagnostic(Code.VERIFIER_NOT_READY, field, message)
    if verifier and not meets(verifier.spec.strength, policy.spec.min_strength):
        message = (
            f"{named} is only {verifier.spec.strength}, so its evidence settles nothing. "
            "Name a stronger verifier, or ask for less."
        )
        yield Diagnostic(Code.VERIFIER_TOO_WEAK, "spec.verification.minStrength", message)
