"""Mistakes in a policy that show without a call."""

import pytest

from kubeffect.api.policy import Rule
from kubeffect.core.policy import rules
from kubeffect.manifests.crds import crds


def errors(when):
    _, found = rules.compiled([Rule(when=when, decision="Deny")])
    return [each.message for each in found.values()]


@pytest.mark.parametrize("when", ["5", "args.amount + 5", "'args.amount > 5'", "[true]"])
def test_a_rule_that_can_never_be_true_or_false_is_an_error(when):
    assert errors(when) == ["rules[0] must give true or false."]


@pytest.mark.parametrize("when", ["args.urgent", "args.amount > 5", "1 < 1.5", "true"])
def test_a_rule_that_may_be_true_or_false_compiles(when):
    assert not errors(when)


def test_an_unknown_name_is_answered_with_the_known_ones():
    (message,) = errors("amount > 5")
    assert message.endswith(
        "undeclared reference to 'amount' (variables: action, args, context, user)."
    )


def test_no_new_policy_field_has_a_default_for_older_libraries_to_deny():
    def defaulted(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from [path + name] if "default" in field else []
            yield from defaulted(field, f"{path}{name}.")

    (crd,) = (each for each in crds() if each["spec"]["names"]["kind"] == "EffectPolicy")
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert set(defaulted(spec, "")) == {
        "lease",
        "maxDuration",
        "storeResult",
        "paused",
        "approvals.required",
        "approvals.expiresAfter",
        "verification.when",
        "verification.schedule",
    }
