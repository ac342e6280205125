"""What a request on a protected route asks the engine for: its key, its identity and its caller."""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from kubeffect.api.base import Json
from kubeffect.api.effect import MAX_IDEMPOTENCY_KEY_LENGTH
from kubeffect.core.effects import call_context, key_text
from kubeffect.core.effects.arguments import Unusable, Walk, as_text, digest, tree_of
from kubeffect.core.effects.callers import Caller
from kubeffect.core.effects.idempotency import IdempotencyOptions
from kubeffect.core.effects.identity import Identity
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.effects.secrets import Secret, is_credential_header
from kubeffect.engine.intent import Intent
from kubeffect.errors import InvalidCall
from kubeffect.proxy import bodies, headers, overrides, rivals
from kubeffect.proxy.bodies import unreadable
from kubeffect.proxy.config import ProxyConfig, Route
from kubeffect.proxy.messages import Request
from kubeffect.proxy.problems import Cause, Problem
from kubeffect.proxy.routes import Match

# A String of RFC 9651, as the IETF's draft has it, or bare, as Stripe's clients send it.
_IDEMPOTENCY_KEY = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])*)"|([!#-~][ -~]*)')

_ALWAYS_READ = ("content-encoding", "content-length", "content-type", headers.IDEMPOTENCY_KEY)


class _HeaderValues(Json):
    """For key templates, which may spell a name in any letter case."""

    def __missing__(self, name: str) -> Any:
        if name == name.lower():
            raise KeyError(name)
        return self[name.lower()]


def intent_of(request: Request, config: ProxyConfig, match: Match) -> Intent:
    route = config.routes[match.index]
    assert route.action is not None
    body = _body(request, match)
    _require_clear_headers(request, config, route)
    given = _HeaderValues(_header_values(request))
    content = rivals.in_query_and_body(bodies.form(request.query), body, route.ignore)
    adopted = _idempotency_key(request)
    named = {**content, "path": match.values, "header": given, "idempotencyKey": adopted}
    key, name = _key(route, named)
    # A header that is absent counts as null, so that no record can lack it.
    whole = {
        **content,
        "method": request.method,
        "header": {n: given.get(n) for n in route.headers},
    }
    try:
        counted = _without(route.ignore, whole)
    except Unusable as error:
        raise unreadable(f"Its body or its query cannot be used: {error}.") from None

    def identify(data: Json) -> str:
        # The path itself, and not its placeholders, whose names the file may change.
        return digest(data | {"path": match.segments})

    def before_ignoring() -> Iterator[Identity]:
        for ignored in _earlier_lists(route.ignore):
            with suppress(Unusable):
                yield Identity(identify(_without(ignored, whole)))

    return Intent(
        action=route.action,
        key=key,
        name=name,
        identity=Identity(identify(counted), earlier=before_ignoring),
        arguments=counted | {"path": match.values},
        named=named,
        idempotency=IdempotencyOptions(adopted, keeps_first=True),
        context=_context(request.context),
        caller=_caller(request, config),
    )


def spelled_like_callers(key: str, request: Request) -> str:
    """The upstream may take only the spelling that it gets without the proxy."""
    if headers.joined(request.headers, headers.IDEMPOTENCY_KEY).startswith('"') or key[0] == '"':
        return '"' + re.sub(r'["\\]', r"\\\g<0>", key) + '"'
    return key


def _body(request: Request, match: Match) -> Any:
    try:
        body = bodies.body_of(request)
    except Problem:
        # A policy that only observes lets it through, and it must not reach another route.
        overrides.refuse_in_body(request, match, bodies.Opaque())
        raise
    overrides.refuse_in_body(request, match, body)
    return body


def _without(ignored: Sequence[str], whole: Json) -> Json:
    counted: Json = Walk(takes_secrets=True).visit(whole, 0, tree_of(ignored))
    return counted


def _earlier_lists(ignore: tuple[str, ...]) -> set[tuple[str, ...]]:
    """What `ignore` was, if paths were since added at its end, or one anywhere."""
    places = range(len(ignore))
    return {ignore[:n] for n in places} | {ignore[:n] + ignore[n + 1 :] for n in places}


def _require_clear_headers(request: Request, config: ProxyConfig, route: Route) -> None:
    """The upstream must not find another value than the one that is judged here."""
    in_key = (path[1].lower() for path in route.template.paths if path[0] == "header")
    read = {*_ALWAYS_READ, *config.callers, *route.headers, *in_key}
    spellings = {headers.as_cgi_reads(name): name for name in read}
    for name, _ in request.headers:
        if name not in read and (meant := spellings.get(headers.as_cgi_reads(name))):
            raise unreadable(f"Some servers take one of its headers for {meant}. Spell it so.")
    for name in route.headers:
        if len(headers.values(request.headers, name)) > 1:
            raise unreadable(f"It has the header {name} twice. Send it once.")


def _header_values(request: Request) -> Json:
    found: dict[str, list[str]] = {}
    for name, value in request.headers:
        if not is_credential_header(name):
            found.setdefault(name, []).append(_utf8(value))
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _utf8(value: str) -> str:
    return value.encode("latin-1").decode(errors="surrogateescape")


def _idempotency_key(request: Request) -> str | None:
    if not (given := headers.values(request.headers, headers.IDEMPOTENCY_KEY)):
        return None
    match = _IDEMPOTENCY_KEY.fullmatch(given[0]) if len(given) == 1 else None
    key = (match[2] or re.sub(r"\\(.)", r"\1", match[1])) if match else ""
    if not 0 < len(key) <= MAX_IDEMPOTENCY_KEY_LENGTH or key != key.strip():
        raise unreadable(
            f"Send one Idempotency-Key of 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} printable ASCII "
            "characters, quoted or bare, with no space at either end."
        )
    return key


def _key(route: Route, named: Json) -> tuple[str, str]:
    """With its Effect's name."""
    for path in route.template.paths:
        if objection := _objection(path, named):
            part = "the header Idempotency-Key" if len(path) == 1 else ".".join(path)
            raise Problem(Cause.NO_KEY, f"Its key needs {part}, {objection}.")
    try:
        key = route.template.fill(named)
        return key, effect_name(key)
    except InvalidCall as error:
        raise Problem(Cause.NO_KEY, error.args[0]) from None


def _objection(path: tuple[str, ...], named: Json) -> str | None:
    value: Any = named
    for step in path:
        if type(value) is bodies.Opaque:
            return (
                "and its body is not JSON or a form. Say which with Content-Type, and send it "
                "uncompressed, as UTF-8"
            )
        try:
            value = value[step]
        except (KeyError, TypeError):
            value = None
        if type(value) is Secret:
            return (
                "which servers read in different ways. Send it as UTF-8, with no other field of a "
                "like name, and write a `;` in a form as %3B"
            )
    if value is None or value == "":
        return "which it does not have"
    if type(value) not in (str, int, Decimal):
        return "once, as text or a number"
    try:
        text = as_text(value)
    except Unusable as error:
        return f"but {error}"
    if key_text.stands_for_nothing(text):
        return "which is a word for a missing value, so that other requests would have it too"
    if unseen := key_text.stray(text):
        return f"which holds {unseen}, so that a repeat could have another key. Remove that"
    return None


def _context(header: str) -> Json:
    try:
        context = json.loads(_utf8(header) or "{}")
    except (ValueError, RecursionError):
        context = None
    if not isinstance(context, dict):
        raise unreadable('Send one Kubeffect-Context, as a JSON object such as {"order": 42}.')
    try:
        return call_context.checked(context)
    except InvalidCall as error:
        raise unreadable(error.args[0]) from None


def _caller(request: Request, config: ProxyConfig) -> Caller | None:
    if not config.callers:
        return None
    named = [each for each in request.headers if each[0] in config.callers and each[1]]
    lines = (f"{name}: {value}\n" for name, value in sorted(named, key=lambda each: each[0]))
    return Caller("".join(lines).encode("latin-1"), salt=secrets.token_hex(8))
