"""From an ID token to the person whom the cluster sees, and never the inbox itself."""

from collections.abc import Mapping

from kubeffect.engine.context import LedgerContext
from kubeffect.inbox.config import Impersonation
from kubeffect.store.errors import SignInFailed, StoreError
from kubeffect.store.target import Bearer, Impersonated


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


def name_in_cluster(ledger: LedgerContext) -> str:
    """Of the person whom that ledger acts for. Raises `Refused`, or `StoreError` in an outage."""
    person = ledger.target.person
    try:
        name = ledger.cluster_user()
    except StoreError as error:
        reason = error.diagnose().reason
        if isinstance(person, Impersonated) and reason == "Forbidden":
            raise Refused(
                f"The cluster does not let the inbox act for you: {error}. An administrator must "
                "give the inbox's account the verb `impersonate` on that name."
            ) from None
        if isinstance(person, Bearer) and isinstance(error, SignInFailed):
            raise Refused(f"{error} An administrator must check your account.") from None
        if isinstance(person, Bearer) and reason == "Unauthorized":
            raise Refused(
                "The cluster does not accept your provider's token. Your email address may be "
                "unverified. If not, an administrator must have the API server trust this issuer "
                "and client, or set up impersonation."
            ) from None
        raise
    if isinstance(person, Impersonated) and name != person.user:  # A gateway may drop the headers.
        raise Refused("The cluster ignored the impersonation, and would see the inbox itself.")
    if name.startswith("system:"):
        raise Refused(f"The cluster takes you for {name:.200}, which is not a person's name.")
    return name


def require_tokens_to_count(ledger: LedgerContext) -> None:
    """A gateway that signs in for its clients would make everybody one user, with its rights."""
    try:
        ledger.on_behalf_of(Bearer(lambda: "not-a-token")).cluster_user()
    except StoreError as error:
        if error.diagnose().reason == "Unauthorized":
            return
        raise
    raise Refused(
        "The cluster accepts any token from this inbox, so it cannot tell who you are. An "
        "administrator must connect the inbox straight to the API server."
    )
