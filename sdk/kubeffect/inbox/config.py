"""The settings of an inbox that many people share."""

import re
from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from kubeffect.api.base import Model
from kubeffect.listening import is_loopback
from kubeffect.manifests import settings_file

SECRET_VARIABLE = "KUBEFFECT_INBOX_CLIENT_SECRET"
DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _private(url: str) -> str:
    with suppress(ValueError):  # Its text may quote a password.
        parts = urlsplit(url)
        is_plain = re.fullmatch(r"[!-~]+", url) and not re.search(r"[@?#\\]", url)
        is_private = parts.scheme == "https" or (
            parts.scheme == "http" and is_loopback(parts.hostname)
        )
        if is_plain and is_private and parts.hostname and parts.port != 0:
            return url
    raise ValueError("write it like https://login.example.com. Only loopback may be http://")


def _origin(url: str) -> str:
    """As a browser spells it."""
    parts = urlsplit(_private(url))
    if parts.path.strip("/"):
        raise ValueError("it cannot have a path. Give the inbox a host name of its own")
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(DEFAULT_PORTS[parts.scheme])}"


def _person(name: str) -> str:
    if not (name and name == name.strip() and name.isprintable()):
        raise ValueError("give a name on one line, with no space around it")
    if name.startswith("system:") or name == "*":
        raise ValueError("list people and their groups by name. Neither * nor system: is allowed")
    return name


Name = Annotated[str, AfterValidator(_person)]
Word = Annotated[str, Field(min_length=1)]


class Oidc(Model):
    issuer: Annotated[str, AfterValidator(_private)]
    client_id: Word
    scopes: tuple[Word, ...] = ("email", "profile")
    """Besides `openid`."""
    ca_file: Word | None = None

    @model_validator(mode="before")
    @classmethod
    def _holds_no_secret(cls, given: object) -> object:
        if isinstance(given, dict) and "clientSecret" in given:
            raise ValueError(f"leave out clientSecret, and set the variable {SECRET_VARIABLE}")
        return given


class Impersonation(Model):
    users: tuple[Name, ...] = Field(min_length=1)
    groups: tuple[Name, ...] = ()
    username_claim: Word = "email"
    username_prefix: str = ""
    groups_claim: Word = "groups"
    groups_prefix: str = ""

    @model_validator(mode="after")
    def _names_can_match(self) -> Self:
        for names, prefix, setting in (
            (self.users, self.username_prefix, "usernamePrefix"),
            (self.groups, self.groups_prefix, "groupsPrefix"),
        ):
            if stray := next((name for name in names if not name.startswith(prefix)), None):
                raise ValueError(f"{stray:.200} can never match. It must begin with {setting}")
        return self


class InboxConfig(Model):
    url: Annotated[str, AfterValidator(_origin)]
    oidc: Oidc
    impersonate: Impersonation | None = None
    """Without it, each person's ID token is passed on."""


def load(file: str) -> InboxConfig:
    return settings_file.read(file, "Give `url` and `oidc`.").as_model(InboxConfig)
