"""The settings of an inbox that many people share."""

import ipaddress
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from kubeffect.api.base import Model
from kubeffect.manifests import settings_file

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _private(url: str) -> str:
    parts = urlsplit(url)
    is_plain = re.fullmatch(r"[!-~]+", url) and not re.search(r"[@?#\\]", url) and parts.port != 0
    is_private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
    if not (is_plain and is_private and parts.hostname):
        raise ValueError("write it like https://login.example.com. Only loopback may be http://")
    return url


def _origin(url: str) -> str:
    """As a browser spells it."""
    parts = urlsplit(_private(url))
    if parts.path.strip("/"):
        raise ValueError("it cannot have a path. Give the inbox a host name of its own")
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(_DEFAULT_PORTS[parts.scheme])}"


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


class Impersonation(Model):
    users: tuple[Name, ...] = Field(min_length=1)
    groups: tuple[Name, ...] = ()
    username_claim: Word = "email"
    username_prefix: str = ""
    groups_claim: Word = "groups"
    groups_prefix: str = ""


class InboxConfig(Model):
    url: Annotated[str, AfterValidator(_origin)]
    oidc: Oidc
    impersonate: Impersonation | None = None
    """Without it, each person's ID token is passed on."""


def load(file: str) -> InboxConfig:
    return settings_file.read(file, "Give `url` and `oidc`.").as_model(InboxConfig)
