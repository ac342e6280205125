"""Whether a reply holds a credential or a cookie, so that it must not be stored."""

import base64
import html
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

from kubeffect.core.effects.secrets import is_credential_header
from kubeffect.proxy.messages import Reply, Request

# A shorter one would be found in many a reply by chance.
_SHORTEST_CREDENTIAL = 8
_JSON_ESCAPE = re.compile(r'\\u([0-9A-Fa-f]{4})|\\(["\\/])')
# One that the reply hands out, in JSON, a form or XML. A page's token is none.
_NEW_CREDENTIAL = re.compile(
    r"(?:secret|password|(?:api|private|secret|access)[-_]?key"
    r"|(?:access|refresh|session|auth|api|(?<![a-z])id)[-_]?token|(?<![-\w])token)"
    r'(?:"\s*:\s*"[^"]{8}|=[^&"\s]{8}|>[^<\s]{8})',
    re.IGNORECASE,
)


def has_credential(text: str, request: Request, reply: Reply) -> bool:
    """`text` is bytes as Latin-1, as headers are."""
    fields = [*request.headers, *reply.headers, *parse_qsl(request.query, encoding="latin-1")]
    secrets = {
        spelling
        for name, value in fields
        if is_credential_header(name)
        for secret in _secrets(name, value)
        for spelling in (secret, _unquoted(secret))
        if len(spelling) >= _SHORTEST_CREDENTIAL
    }
    return any(
        _NEW_CREDENTIAL.search(reading) or any(secret in reading for secret in secrets)
        for reading in _readings(text)
    )


def _secrets(name: str, value: str) -> Iterator[str]:
    if "cookie" in name:
        for cookie in value.split(";")[: 1 if name == "set-cookie" else None]:
            yield from (cookie.strip(), cookie.partition("=")[2].strip(' "'))
        return
    scheme, _, rest = value.partition(" ")
    yield from (value, rest.strip())
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(rest + "==").decode("latin-1").partition(":")
            yield password or user  # Some APIs take their key as the user.


def _readings(text: str) -> set[str]:
    """Encoders differ in what they escape, so the text is unescaped, and not the secret escaped."""
    plain = _JSON_ESCAPE.sub(lambda match: match[2] or chr(int(match[1], 16)), text)
    found = {text, plain, _unquoted(plain)}
    with suppress(ValueError):  # A number with thousands of digits.
        found.add(html.unescape(plain))
    return found


def _unquoted(text: str) -> str:
    return unquote(text, encoding="latin-1")
