"""Headers, with their names in lower case, and which of them cross the proxy."""

import re
from collections.abc import Iterable

Headers = list[tuple[str, str]]
"""Each value is its bytes as Latin-1, so that it goes on as it came."""

IDEMPOTENCY_KEY = "idempotency-key"
TOKEN = "kubeffect-token"
CONTEXT = "kubeffect-context"
OUTCOME = "kubeffect-outcome"
EFFECT = "kubeffect-effect"
REPLAYED = ("idempotent-replayed", "true")

_PUNCTUATION = re.compile("[^a-z0-9]")
_NOT_FORWARDED = frozenset(
    {
        # About one connection.
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "expect",
        "host",
        # Some servers route by these, and not by the path.
        "x-original-url",
        "x-rewrite-url",
        "x-script-name",
        "script-name",
        "path-info",
        # CGI makes HTTP_PROXY of it, and the upstream's own requests would go there.
        "proxy",
    }
)


def decoded(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in raw]


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]


def values(headers: Headers, name: str) -> list[str]:
    return [value for each, value in headers if each == name]


def joined(headers: Headers, name: str) -> str:
    return ", ".join(values(headers, name))


def with_header(headers: Headers, name: str, value: str) -> Headers:
    return [*(each for each in headers if each[0] != name), (name, value)]


def content_coding(headers: Headers) -> str:
    coding = joined(headers, "content-encoding").lower()
    return "" if coding == "identity" else coding


def as_cgi_reads(name: str) -> str:
    """To CGI, WSGI, Rack and PHP, `X_Tenant` is `X-Tenant`."""
    return _PUNCTUATION.sub("-", name)


def is_forwarded(name: str) -> bool:
    name = as_cgi_reads(name)
    return name not in _NOT_FORWARDED and not name.startswith("kubeffect-")


def forwarded(headers: Headers) -> Headers:
    dropped = {name.strip() for name in joined(headers, "connection").lower().split(",")}
    if values(headers, "transfer-encoding"):
        dropped.add("content-length")
    return [each for each in headers if is_forwarded(each[0]) and each[0] not in dropped]
