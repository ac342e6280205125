import pytest

from tests.lint.repository import policy, run, said, verifier, write

GOOD = policy(verifier="pay") + verifier()


@pytest.mark.parametrize("profile", ["Standard", "Regulated"])
@pytest.mark.parametrize("strength", ["PersistedState", "IndependentSession", "IndependentSystem"])
def test_a_profile_needs_its_strength(profile, strength):
    text = policy(verifier="pay") + verifier(strength=strength)

    result = run("certify", "-", "--profile", profile, stdin=text)

    if (profile, strength) == ("Regulated", "PersistedState"):
        assert (said(result), result.exit_code) == (["error effect_strength_insufficient"], 2)
    else:
        assert (result.stdout, result.exit_code) == (f"Certified for {profile}: 1 action.\n", 0)


def overlay(text):
    return {"a.yaml": GOOD, "kustomization.yaml": f"resources: [a.yaml]\n{text}"}


DEMANDING = policy(verification={"verifier": "pay", "minStrength": "IndependentSystem"})


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("effect_verifier_missing", {"a.yaml": GOOD + policy("b", actions=["mail"])}),
        ("effect_verifier_missing", {"a.yaml": policy(verifier="pay") + verifier("pay", "b")}),
        (
            "effect_strength_insufficient",
            {"a.yaml": DEMANDING + verifier(strength="PersistedState")},
        ),
        ("NothingToCheck", {"a.yaml": verifier()}),
        ("policy_not_enforced", {"a.yaml": policy(verifier="pay", mode="Observe") + verifier()}),
        ("NothingToCheck", {}),
        ("UnknownKind", {"a.yaml": GOOD + policy("b").replace("Policy", "Polcy")}),
        ("UnreadableFile", {"a.yaml": GOOD, "b.yaml": policy("b") + "x: ["}),
        ("VerifierNotReady", {"a.yaml": policy(verifier="pay") + verifier(http={"match": "("})}),
        ("DuplicateObject", {"a.yaml": verifier(strength="PersistedState") + GOOD}),
        ("NotRendered", overlay("patches: [{target: {kind: Effect.*}, patch: '[]'}]")),
        ("NotRendered", overlay("patches: [{patch: 'kind: EffectVerifier'}]")),
        ("NotRendered", overlay("components: [https://example.com/more]")),
        ("NotRendered", overlay("namePrefix: live-")),
    ],
)
def test_what_is_wrong_or_unknown_is_never_certified(code, files):
    write(files)

    result = run("certify", ".", "--profile", "Standard")

    assert f"error {code}" in said(result)
    assert result.exit_code == 2


def test_a_patch_of_another_kind_does_not_matter():
    write(overlay("patches: [{target: {kind: Deployment}, patch: '[]'}]"))

    assert run("certify", ".", "--profile", "Regulated").exit_code == 0


def test_lint_only_notes_a_policy_that_observes_and_knows_the_context():
    def linted(when):
        text = policy(mode="Observe", rules=[{"when": when, "decision": "Allow"}])
        result = run("lint", "--strict", "-", stdin=text)
        return sorted(said(result)), result.exit_code

    assert linted("has(context.agent)") == (["note NotEnforced"], 0)
    assert linted("has(contxt.agent)") == (["error InvalidExpression", "note NotEnforced"], 1)
