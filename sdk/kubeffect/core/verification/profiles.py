"""How much evidence a profile needs, and whether a policy and its verifier can give it."""

from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import Profile
from kubeffect.api.verifier import EffectVerifier, Strength
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.core.verification.confirmation import meets

NEEDED_STRENGTH: dict[Profile, Strength | None] = {
    Profile.DEMO: None,
    Profile.STANDARD: Strength.PERSISTED_STATE,
    Profile.REGULATED: Strength.INDEPENDENT_SESSION,
}


def is_stricter(profile: Profile, other: Profile) -> bool:
    needed = NEEDED_STRENGTH[profile]
    return needed is not None and not meets(NEEDED_STRENGTH[other], needed)


def shortfall(
    profile: Profile, policy: EffectPolicy, verifier: EffectVerifier | None
) -> Diagnostic | None:
    """`verifier` is the one that the policy names, if it exists."""
    needed, name = NEEDED_STRENGTH[profile], policy.metadata.name
    if needed is None:
        return None
    if policy.spec.observes:
        message = f"{profile} needs protection, and the policy {name} only observes."
        return Diagnostic(
            Code.PROFILE_NEEDS_ENFORCING, "", f"{message} Remove its `mode: Observe`."
        )
    if policy.spec.verifier is None:
        message = f"{profile} needs a verifier, and the policy {name} names none."
        return Diagnostic(
            Code.PROFILE_NEEDS_VERIFIER, "", f"{message} Set its verification.verifier."
        )
    if verifier is None:
        message = f"{profile} needs the verifier {policy.spec.verifier}, which the policy {name}"
        return Diagnostic(
            Code.PROFILE_NEEDS_VERIFIER, "", f"{message} names. Add it to the policy's namespace."
        )
    # Evidence below the policy's own minimum confirms nothing, whatever the profile would accept.
    for who, minimum in ((profile, needed), (f"the policy {name}", policy.spec.min_strength)):
        if not meets(verifier.spec.strength, minimum):
            return Diagnostic(
                Code.PROFILE_NEEDS_STRENGTH,
                "",
                f"{who} needs {minimum} or better, and the verifier {verifier.metadata.name} is "
                f"{verifier.spec.strength}. Name a stronger one.",
            )
    return None
