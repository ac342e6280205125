"""Requests that ask the upstream to take them for another method."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_plus

from kubeffect.proxy import bodies
from kubeffect.proxy.messages import Request
from kubeffect.proxy.problems import Cause, Problem
from kubeffect.proxy.routes import Match

# Such as X-HTTP-Method-Override, `_method`, `$httpMethod`, and a query's plain `method`.
_HEADER = re.compile("x[-_](?:http[-_])?method(?:[-_]override)?")
_PARAMETER = re.compile(r"(?:^|[&;])[\W_]*(?:x.)?(?:http.?)?method(?:.override)?=\s*([a-z]+)")
# PHP reads a dot or a space in a name as an underscore.
_FIELD = re.compile(r" *[_. ]method(?:\[\])?")


def refuse_override(request: Request, match: Match) -> None:
    has_header = any(_HEADER.fullmatch(name) for name, _ in request.headers)
    if has_header or (match.other_methods and match.other_methods.intersection(_named(request))):
        detail = "It names another method than its own. Send it with that method instead."
        raise Problem(Cause.UNCLEAR_ROUTE, detail)


def _named(request: Request) -> Iterator[str]:
    body = bodies.body_of(request)
    # Rack reads a body that has no type as a form.
    forms = [request.query, request.body.decode("latin-1") if type(body) is bodies.Opaque else ""]
    for form in forms:
        yield from map(str.upper, _PARAMETER.findall(unquote_plus(form).lower()))
    for name, value in body.items() if isinstance(body, dict) else ():
        if _FIELD.fullmatch(name.lower()):
            yield from re.findall("[A-Z]+", str(value).upper())
