"""The proxy's settings: its upstream, who calls it, and which routes are protected.

A validator raises a `Mistake` with advice, or a bare `ValueError`, which `config_file` explains.
"""

import re
from datetime import timedelta
from functools import cached_property
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    ValidationInfo,
)

from kubeffect.api.base import Model
from kubeffect.api.effect import MAX_KEY_LENGTH
from kubeffect.core.effects.keys import KeyTemplate, check_action
from kubeffect.core.effects.status_codes import MAY_MEAN_REJECTED
from kubeffect.manifests.settings_file import Timeout
from kubeffect.proxy import config_checks as checks
from kubeffect.proxy.config_checks import Mistake
from kubeffect.proxy.routes import Pattern, Router

MAX_ROUTES = 256
MAX_BODY_BYTES = 16 * 2**20
MAX_OPEN_REQUESTS = 10_000

_HOST_AND_PATH = re.compile(
    r"(?:[-\w.]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]+)?(?:/[-\w.~%:@/]*)?", re.ASCII
)


def _upstream(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("http", "https") or not _HOST_AND_PATH.fullmatch(rest):
        raise ValueError
    if urlsplit(url).port == 0:  # It raises for a port or an address that is not valid.
        raise ValueError
    return url.rstrip("/")


def _callers(value: object) -> object:
    if isinstance(value, str) and value.lower() == "one":
        return ()
    # A word alone is not taken for a header, since it may be `many` or `none`.
    if not (isinstance(value, list) and value) or "one" in map(str.lower, map(str, value)):
        raise ValueError
    return value


def _match(text: str) -> str:
    try:
        Pattern(text)
    except ValueError as error:
        raise Mistake(error.args[0]) from None
    return text


def _key(text: str, info: ValidationInfo) -> str:
    match = info.data.get("match")
    if problems := list(checks.key_problems(text, Pattern(match) if match else None)):
        raise Mistake(" ".join(dict.fromkeys(problems)))
    return text


def _ignored(path: str, info: ValidationInfo) -> str:
    return checks.ignored(path, KeyTemplate(info.data.get("key") or ""))


def _rejected(status: int) -> int:
    if status not in MAY_MEAN_REJECTED:
        listed = ", ".join(map(str, MAY_MEAN_REJECTED))
        raise Mistake(f"it cannot prove that nothing was done. Remove it. These can: {listed}.")
    return status


class Route(Model):
    match: Annotated[str, Field(max_length=1024), AfterValidator(_match)]
    action: Annotated[str, AfterValidator(check_action)] | None = None
    key: Annotated[str, Field(max_length=MAX_KEY_LENGTH), AfterValidator(_key)] | None = None
    ignore: tuple[Annotated[str, AfterValidator(_ignored)], ...] = ()
    headers: tuple[Annotated[str, AfterValidator(checks.identity_header)], ...] = ()
    rejected: tuple[Annotated[int, AfterValidator(_rejected)], ...] = ()
    timeout: Timeout | None = None
    pass_through: StrictBool = False

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(self.match)

    @cached_property
    def template(self) -> KeyTemplate:
        return KeyTemplate(self.key or "")


class Limits(Model):
    body_bytes: Annotated[StrictInt, Field(ge=1, le=MAX_BODY_BYTES)] = 2**20
    open_requests: Annotated[StrictInt, Field(ge=1, le=MAX_OPEN_REQUESTS)] = 500


class ProxyConfig(Model):
    upstream: Annotated[str, AfterValidator(_upstream)]
    callers: Annotated[
        tuple[Annotated[str, AfterValidator(checks.header)], ...], BeforeValidator(_callers)
    ]
    """Empty if there is one."""
    routes: tuple[Route, ...] = Field(min_length=1, max_length=MAX_ROUTES)
    timeout: Timeout = timedelta(seconds=60)
    reuse_connections: StrictBool = False
    limits: Limits = Limits()

    @property
    def shown_upstream(self) -> str:
        """Without its path, which is the credential of a chat's webhook."""
        scheme, host, path, _, _ = urlsplit(self.upstream)
        return f"{scheme}://{host}{'/...' if path else ''}"

    def router(self) -> Router:
        protected, passed = (
            {n: route.pattern for n, route in enumerate(self.routes) if route.pass_through is kind}
            for kind in (False, True)
        )
        return Router(protected, passed)
