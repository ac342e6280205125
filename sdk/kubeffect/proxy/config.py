"""The proxy's file: its upstream, who calls it, and which routes are protected."""

import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cached_property
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt

from kubeffect.api.base import Model
from kubeffect.api.times import Duration
from kubeffect.core.effects.keys import KeyTemplate, check_action
from kubeffect.core.effects.secrets import is_credential_header
from kubeffect.core.effects.status_codes import MAY_MEAN_REJECTED
from kubeffect.manifests import files
from kubeffect.manifests.files import BadManifest, Document
from kubeffect.proxy import headers
from kubeffect.proxy.routes import Pattern, Router

MAX_ROUTES = 256
_HOST_AND_PATH = re.compile(
    r"(?:[-\w.]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]+)?(?:/[-\w.~%:@/]*)?", re.ASCII
)
_PLACEHOLDER = re.compile(r"\{(?:(?:body|query)\..+|(?:path|header)\.[^.]+|idempotencyKey)\}")
_SOURCES = "body.NAME, query.NAME, path.NAME, header.NAME or idempotencyKey"

Problems = Iterator[tuple[str, str]]


def _upstream(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("http", "https") or not _HOST_AND_PATH.fullmatch(rest):
        raise ValueError("write it like https://pay.example.com, with no credential or query")
    try:
        _ = urlsplit(url).port
    except ValueError:
        raise ValueError("its address or its port is not valid") from None
    return url.rstrip("/")


def _callers(value: object) -> object:
    if isinstance(value, str) and value.lower() == "one":
        return ()
    if not (isinstance(value, list) and value) or "one" in map(str.lower, map(str, value)):
        raise ValueError("give `one`, or the headers that tell callers apart, as [Authorization]")
    return tuple(value)


def _header(name: str) -> str:
    if not headers.NAME.fullmatch(name):
        raise ValueError("is not the name of a header")
    if not headers.is_forwarded(name.lower()):
        raise ValueError("is a header that the proxy does not pass on. Name another")
    return name.lower()


def _accepted_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        try:
            parse(text)
        except ValueError as error:
            raise ValueError(error.args[0].removesuffix(".")) from None
        return text

    return AfterValidator(check)


def _rejected(status: int) -> int:
    if status not in MAY_MEAN_REJECTED:
        listed = ", ".join(map(str, MAY_MEAN_REJECTED))
        raise ValueError(f"it cannot prove that nothing was done. Only these can: {listed}")
    return status


HeaderName = Annotated[str, AfterValidator(_header)]
Timeout = Annotated[Duration, Field(ge=timedelta(seconds=1), le=timedelta(hours=1))]


class Route(Model):
    match: Annotated[str, Field(max_length=1024), _accepted_by(Pattern)]
    action: Annotated[str, _accepted_by(check_action)] | None = None
    key: Annotated[str, _accepted_by(KeyTemplate)] | None = None
    ignore: tuple[str, ...] = ()
    headers: tuple[HeaderName, ...] = ()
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
    body_bytes: Annotated[StrictInt, Field(ge=1, le=16 * 2**20)] = 2**20
    open_requests: Annotated[StrictInt, Field(ge=1, le=10_000)] = 500


class ProxyConfig(Model):
    upstream: Annotated[str, AfterValidator(_upstream)]
    callers: Annotated[tuple[HeaderName, ...], BeforeValidator(_callers)]
    """Empty if there is one."""
    routes: tuple[Route, ...] = Field(max_length=MAX_ROUTES)
    timeout: Timeout = timedelta(seconds=60)
    reuse_connections: StrictBool = False
    limits: Limits = Limits()

    def router(self) -> Router:
        protected, passed = (
            {n: route.pattern for n, route in enumerate(self.routes) if route.pass_through is kind}
            for kind in (False, True)
        )
        return Router(protected, passed)


def load(file: str) -> ProxyConfig:
    documents = files.read(file)
    if not documents:
        raise files.bad_file(file, "is empty. Give it an `upstream`, `callers` and `routes`.")
    if len(documents) > 1:
        raise BadManifest(
            documents[1].diagnostic("", "a second document begins. Join it to the first.")
        )
    return from_document(documents[0])


def from_document(document: Document) -> ProxyConfig:
    config = document.as_model(ProxyConfig)
    if problems := list(_problems(config)):
        raise BadManifest(*(document.diagnostic(*problem) for problem in problems))
    return config


def summary(config: ProxyConfig) -> Iterator[str]:
    yield f"Upstream: {config.upstream}"
    yield f"Callers: {'told apart by ' + ', '.join(config.callers) if config.callers else 'one'}"
    for route in config.routes:
        protected = f"protected as {route.action}, with the key {route.key}"
        yield f"{route.match}: {'passed through' if route.pass_through else protected}"
    yield "Any other request: refused"


def _problems(config: ProxyConfig) -> Problems:
    if not config.routes:
        yield "routes", "is empty, so every request would be refused. Add a route."
    for index, route in enumerate(config.routes):
        found = [*_own_problems(route), *_clashes(index, config.routes)]
        yield from ((f"routes[{index}]{field}", message) for field, message in found)


def _clashes(index: int, routes: tuple[Route, ...]) -> Problems:
    route = routes[index]
    ours = route.pattern
    for number, other in enumerate(routes):
        # Protected routes are tried first, and otherwise the file's order holds.
        is_earlier = (other.pass_through, number) < (route.pass_through, index)
        if other.pass_through or not is_earlier or other.pattern.method != ours.method:
            continue
        if other.pattern.covers(ours):
            yield ".match", f"routes[{number}] takes all of its requests. Remove or narrow one."
            return
        if other.pattern.is_like(ours):
            yield ".match", f"an upstream could take it for routes[{number}]. Remove one."
            return


def _own_problems(route: Route) -> Problems:
    if route.pass_through:
        if route.model_fields_set - {"match", "pass_through", "timeout"}:
            yield "", "passThrough protects nothing. Remove it, or all else but match and timeout."
        return
    if route.action is None or route.key is None:
        missing = "an action" if route.key else "a key" if route.action else "an action and a key"
        yield "", f"give it {missing}, or passThrough: true if it only reads."
        return
    yield from ((".key", message) for message in _key_problems(route))
    for index, name in enumerate(route.headers):
        if is_credential_header(name):
            yield (
                f".headers[{index}]",
                "is a credential, so it belongs in `callers`.",
            )
        elif name == headers.IDEMPOTENCY_KEY:
            yield f".headers[{index}]", "clients invent one at each try. Remove it."
    for index, path in enumerate(route.ignore):
        steps = tuple(path.split("."))
        if steps[0] not in ("body", "query") or not all(steps):
            yield f".ignore[{index}]", "write it like body.sent_at or query.nonce."
        elif steps in route.template.paths:
            yield f".ignore[{index}]", "it is in the key, so it is part of the request's identity."


def _key_problems(route: Route) -> Iterator[str]:
    if not route.template.paths:
        yield f"every request would have this key. Put in a placeholder: {_SOURCES}."
    for source, *steps in route.template.paths:
        shown = "{" + ".".join((source, *steps)) + "}"
        if not _PLACEHOLDER.fullmatch(shown):
            yield f"{shown} is no part of a request. A placeholder is {_SOURCES}."
        elif source == "path" and steps[0] not in route.pattern.names:
            yield f"{shown} needs {{{steps[0]}}} in the route's match."
        elif source == "header" and is_credential_header(steps[0]):
            yield f"{shown} is a credential: it would be stored, and a new one would run it again."
        elif source == "header" and not headers.is_forwarded(steps[0].lower()):
            yield f"{shown} is a header that the proxy does not pass on. Name another."
