"""From an ID token's claims to the name that the inbox may impersonate."""

from collections.abc import Mapping

from kubeffect.inbox.config import Impersonation
from kubeffect.store.target import Impersonated


class Refused(Exception):
    """Its text is for the person, and holds no token."""


def impersonated(claims: Mapping[str, object], settings: Impersonation) -> Impersonated:
    """Raises `Refused` unless the settings list the name. Groups that they do not are left out."""
    claim = settings.username_claim
    if not isinstance(name := claims.get(claim), str) or not name.strip():
        raise Refused(
            f"Your ID token has no {claim}, so the inbox cannot tell who you are. An administrator "
            "must add the scope that gives it, or choose another usernameClaim."
        )
    # At some providers anybody can type in any address.
    if claim == "email" and claims.get("email_verified") is not True:
        raise Refused(
            "Your provider does not say that your email address is verified. Verify it there, or "
            "ask an administrator to choose another usernameClaim."
        )
    if (user := settings.username_prefix + name) not in settings.users:
        raise Refused(
            f"{user:.200} is not among this inbox's users. An administrator can add that name to "
            "impersonate.users."
        )
    given = claims.get(settings.groups_claim)
    listed = given if isinstance(given, list) else [given]
    groups = {settings.groups_prefix + group for group in listed if isinstance(group, str)}
    return Impersonated(user, tuple(sorted(groups.intersection(settings.groups))))
