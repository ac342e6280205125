"""What a route may name of a request, and whether any request can reach it."""

import re
from collections.abc import Iterator, Set

from kubeffect.core.effects import key_text
from kubeffect.core.effects.keys import KeyTemplate
from kubeffect.core.effects.secrets import is_credential_header
from kubeffect.errors import InvalidCall
from kubeffect.manifests.settings_file import HEADER_NAME
from kubeffect.proxy import headers
from kubeffect.proxy.routes import Pattern, Router, Unroutable

_SOURCES = "{body.NAME}, {query.NAME}, {path.NAME}, {header.NAME} or {idempotencyKey}"
_PLACEHOLDER = re.compile(r"\{(?:(?:body|query)\..+|(?:path|header)\.[^.]+|idempotencyKey)\}")
_BRACES = re.compile(r"\{[^{}]*\}")
# Neither an index nor a wildcard selects anything, and nor do two paths with no comma between.
_NO_FIELD = re.compile(r"[\[\]]|\.\*(?:\.|$)|[\s,](?:body|query)\.")
_NEW_AT_EACH_TRY = (headers.IDEMPOTENCY_KEY, "traceparent", "date")
_ANY_TEXT = "x7q0z"
_ANY_REST = "/".join([_ANY_TEXT] * 32)


class Mistake(ValueError):
    """Its text says what to do, and quotes no value."""


def header(name: str) -> str:
    if not HEADER_NAME.fullmatch(name):
        raise Mistake("is not the name of a header. Give the name alone, with no value.")
    if not headers.is_forwarded(name.lower()):
        raise Mistake("is a header that the proxy does not pass on. Name another.")
    if name.lower() in _NEW_AT_EACH_TRY:
        raise Mistake("clients make a new one for each try, so no repeat would match. Remove it.")
    return name.lower()


def identity_header(name: str) -> str:
    if is_credential_header(name := header(name)):
        raise Mistake("is a credential. Move it to `callers`.")
    return name


def ignored(path: str, key: KeyTemplate) -> str:
    steps = tuple(path.split("."))
    if steps[0] not in ("body", "query") or not all(steps) or _NO_FIELD.search(path):
        raise Mistake(
            "write it like body.sent_at or query.nonce, with no index or `*`. A form's a[b] is "
            "body.a.b."
        )
    if steps in key.paths:
        raise Mistake("it is in the key, so it is part of the request's identity. Remove it.")
    return path


def key_problems(text: str, pattern: Pattern | None) -> Iterator[str]:
    """`pattern` is that of its route, if that is valid."""
    if "{{" in text:
        yield 'write a placeholder in single braces, like "refund:{body.id}".'
        return
    # These would be part of each key, and to remove one later would run its requests again.
    if unseen := "curly quotes" if text.startswith(("\u201c", "\u2018")) else key_text.stray(text):
        yield f"it holds {unseen}. Remove that."
    try:
        paths = KeyTemplate(text).paths
    except InvalidCall as error:
        advice = error.args[0].rpartition("cannot be filled: ")[2]
        yield f"{advice} The placeholders are {_SOURCES}."
        return
    if not paths:
        yield f"every request would have this key. Put in {_SOURCES}."
    for source, *steps in paths:
        shown = "{" + ".".join((source, *steps)) + "}"
        if not _PLACEHOLDER.fullmatch(shown):
            yield f"{shown} is no part of a request. Write {_SOURCES}."
        elif source == "path" and pattern and steps[0] not in pattern.names:
            yield f"{shown} is not in the route's path. Put {{{steps[0]}}} into its match."
        elif source == "header" and (objection := _objection(steps[0].lower())):
            yield f"{shown} {objection}."


def _objection(name: str) -> str | None:
    if name == headers.IDEMPOTENCY_KEY:
        return "may come quoted or bare, which would be two keys. Write {idempotencyKey}"
    if is_credential_header(name):
        return "is a credential: it would be stored, and a new one would run it again. Use an id"
    if name in _NEW_AT_EACH_TRY:
        return "is new at each try, so each repeat would run. Use an id"
    if not headers.is_forwarded(name):
        return "is a header that the proxy does not pass on. Name another"
    return None


def key_shape(key: KeyTemplate) -> str | None:
    """Its text around the ids. `None` if it holds one that names the request, and no object."""
    if any(path[0] in ("idempotencyKey", "header") for path in key.paths):
        return None
    return _BRACES.sub("{}", key.text)


def unreachable(matches: dict[int, str], passed: Set[int]) -> Iterator[tuple[int, int]]:
    """Each route that loses even its most general path, with a route that it loses it to."""
    patterns = {index: Pattern(match) for index, match in matches.items()}

    def is_reached(index: int, among: Set[int]) -> bool:
        path = _BRACES.sub(_ANY_TEXT, matches[index].split()[1]).replace("*", _ANY_REST)
        protected, others = (
            {n: patterns[n] for n in sorted(kind)} for kind in (among - passed, among & passed)
        )
        try:
            return Router(protected, others).find(patterns[index].method, path).index == index
        except Unroutable:
            return False

    for index in matches:
        if not is_reached(index, matches.keys()):
            rivals = (n for n in matches if n != index and not is_reached(index, {index, n}))
            yield index, next(rivals, index)
