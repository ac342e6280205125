"""Requests that ask the upstream to take them for another method."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote_plus

from kubeffect.core.effects.secrets import Secret
from kubeffect.proxy import bodies, headers
from kubeffect.proxy.messages import Request
from kubeffect.proxy.problems import Cause, Problem
from kubeffect.proxy.routes import METHODS, Match, served_as

_HEADER = re.compile("x-(?:http-)?method(?:-override)?")
# Such as `_method`, `$httpMethod` and `X-HTTP-Method-Override`. PHP reads a dot as an underscore.
_FIELD = re.compile(
    r"[ \[]*(?:[_.$]{1,2}(?:http.?)?method|[_.$]?(?:x.)?(?:http.?)?method.?override)"
    r"(?:$|[\[\]\0])",
    re.IGNORECASE,
)
# In a query, these are overrides to a few servers and filters to many.
_PLAIN_PARAMETER = re.compile("(?:http.?)?method", re.IGNORECASE)
_PAIR = re.compile("(?:^|[&;])([^&;=]*)=([^&;]*)")
# In a multipart body or in JSON.
_QUOTED_FIELD = re.compile(r'["=]_method\b', re.IGNORECASE)
_JSON_ESCAPE = re.compile(r"\\u(00[0-9A-Fa-f]{2})")


def refuse_in_head(request: Request, match: Match) -> None:
    if any(_HEADER.fullmatch(headers.as_cgi_reads(name)) for name, _ in request.headers):
        raise _override()
    pairs = _pairs(request.query)
    _refuse_fields(request, pairs)
    for name, value in pairs:
        if _PLAIN_PARAMETER.fullmatch(name) and _methods(value) & match.other_methods:
            raise _override()


def refuse_in_body(request: Request, match: Match, body: Any) -> None:
    if isinstance(body, dict):
        _refuse_fields(request, body.items())
    elif type(body) is bodies.Opaque and match.other_methods:
        if headers.content_coding(request.headers):
            detail = "Its body could name another method, which is protected. Send it uncompressed."
            raise Problem(Cause.UNCLEAR_ROUTE, detail)
        text = request.body.decode("latin-1")
        if _QUOTED_FIELD.search(_JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)):
            raise _override()
        # Rack reads a body that has no type as a form.
        _refuse_fields(request, _pairs(text))


def _refuse_fields(request: Request, fields: Iterable[tuple[str, object]]) -> None:
    for name, value in fields:
        if _FIELD.match(name) and _methods(value) - {served_as(request.method)}:
            raise _override()


def _pairs(form: str) -> list[tuple[str, str]]:
    """As the most lenient server would split it."""
    return [(unquote_plus(name), unquote_plus(value)) for name, value in _PAIR.findall(form)]


def _methods(value: object) -> set[str]:
    # What servers read in different ways may name any.
    if Secret in map(type, value if isinstance(value, list) else [value]):
        return set(METHODS)
    words = re.findall("[A-Z]+", str(value).upper())
    return {served_as(word) for word in words if word in METHODS}


def _override() -> Problem:
    detail = "It names another method than its own. Send it with that method instead."
    return Problem(Cause.UNCLEAR_ROUTE, detail)
