"""No spelling of a path passes through to what a lenient server takes for a protected route."""

import posixpath
import re
import unicodedata
from urllib.parse import quote, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeffect.proxy.routes import Pattern, Router, UnclearPath, Unroutable

PROTECTED = [
    "POST /v1/refunds",
    "POST /v1/charges/{id}/capture",
    "POST /api/chat.postMessage",
    "POST /v1/jobs/{name}:delete",
    "POST /v1/jobs/{name}:undelete",
    "POST /2010-04-01/Accounts/{sid}/Messages.json",
    "POST /2010-04-01/Accounts/{sid}/Messages/{id}.json",
    "POST /api/orders/",
    "POST /v1/payment_links",
    "POST /v1/customers",
    "POST /v1/customers/{id}",
    "POST /v1/customers/merge",
    "GET /send",
]
PASSED = ["POST /*", "GET /*", "HEAD /*", "PUT /*"]
ROUTES = [*PASSED, *PROTECTED]


def router(routes, protected):
    patterns = dict(enumerate(map(Pattern, routes)))
    ours = {n: pattern for n, pattern in patterns.items() if routes[n] in protected}
    return Router(ours, {n: pattern for n, pattern in patterns.items() if n not in ours})


ROUTER = router(ROUTES, PROTECTED)


def route_of(request):
    try:
        return ROUTES[ROUTER.find(*request.split(" ")).index]
    except Unroutable:
        return None


ORDINARY = {
    "POST /v1/refunds": "POST /v1/refunds",
    "POST /v1/%72efunds": "POST /v1/refunds",
    "POST /v1/refunds/re_1/cancel": "POST /*",
    "POST /v1/refunds_search": "POST /*",
    "POST /v1/payment_intents/pi_3N/confirm": "POST /*",
    "POST /api/chat.postMessage": "POST /api/chat.postMessage",
    "POST /api/chat.postEphemeral": "POST /*",
    "POST /api/chat.update": "POST /*",
    "POST /v1/jobs/nightly.eu:delete": "POST /v1/jobs/{name}:delete",
    "POST /v1/jobs/nightly%3Adelete": "POST /v1/jobs/{name}:delete",
    "POST /v1/jobs/nightly:undelete": "POST /v1/jobs/{name}:undelete",
    "POST /v1/jobs/all:batchDelete": "POST /*",
    "POST /v1/projects/-/keys:list": "POST /*",
    "POST /2010-04-01/Accounts/AC1/Messages.json": PROTECTED[5],
    "POST /2010-04-01/Accounts/AC1/Messages/SM1.json": PROTECTED[6],
    "POST /2010-04-01/Accounts/AC1/Calls.json": "POST /*",
    "POST /api/orders/": "POST /api/orders/",
    "POST /api/orders/7/notes/": "POST /*",
    "POST /": "POST /*",
    "GET /v1/refunds": "GET /*",
    "HEAD /v1/refunds/": "HEAD /*",
    "GET /.well-known/openid-configuration": "GET /*",
    "GET /send": "GET /send",
    "PUT /projects/group%2Fproject/a;b//c": "PUT /*",
}


@pytest.mark.parametrize(("sent", "route"), ORDINARY.items())
def test_an_ordinary_path_takes_its_route(sent, route):
    assert route_of(sent) == route


IDS = ["ann+pay@mail.example", "+15551234567", "1.2.3", "Zoë", "注文", "a b", "50%", "a=b,c", "-"]


@pytest.mark.parametrize("name", IDS)
def test_an_id_may_be_any_text(name):
    for spelled in (quote(name, safe=""), quote(name, safe="@+=,")):
        assert ROUTER.find("POST", f"/v1/customers/{spelled}").values == {"id": name}
        assert ROUTER.find("POST", f"/v1/charges/{spelled}/capture").values == {"id": name}


NEAR = [
    "/v1/refunds/",
    "//v1/refunds",
    "/v1//refunds",
    "/V1/Refunds",
    "/v1/refunds.json",
    "/v1/refunds.a.b",
    "/v1/refunds.",
    "/v1/refunds/.json",
    "/v1/refunds;a=b",
    "/v1;a/refunds",
    "/v1/refunds%3Bx",
    "/v1%2Frefunds",
    "/v1%252Frefunds",
    "/v1\\refunds",
    "/v1%5Crefunds",
    "/v1/%2572efunds",
    "/v1/refunds%00",
    "/v1/refunds%0A",
    "/v1/refunds%20",
    "/v1/refunds%3F",
    "/v1/refunds%23",
    "/v1/refunds#x",
    "/v1/%u0072efunds",
    "/v1/refunds%",
    "/v1/%C1%B2efunds",
    "/v1/./refunds",
    "/v1/x/../refunds",
    "/v1/x/%2e%2e/refunds",
    "/v1/x/..;/refunds",
    "/v1/refund%C5%BF",
    "/v1/%EF%BD%92efunds",
    "/v1/%E2%84%9Defunds",
    "/v1%EF%BC%8Frefunds",
    "/v1/refunds%EF%BC%8Ecsv",
    "/v1/ref%E2%80%8Bunds",
    "/v1/payment-links",
    "/v1/paymentLinks",
    "/v1/charges//capture",
    "/v1/charges/a%2Fb/capture",
    "/api/chat.postmessage",
    "/api/chat.postMessage.csv",
    "/api/orders",
    "/v1/jobs/a:Delete",
    "/v1/jobs/a.b:delete.csv",
    "/2010-04-01/Accounts/AC1/Messages",
    "/2010-04-01/Accounts/AC1/Messages.csv",
    "/v1/customers/",
    "/v1/customers/MERGE",
    "http://127.0.0.1/v1/refunds",
    "v1/refunds",
    "*",
]


@pytest.mark.parametrize("path", NEAR)
def test_a_near_spelling_is_refused(path):
    with pytest.raises(UnclearPath):
        ROUTER.find("POST", path)


@pytest.mark.parametrize("sent", ["post /v1/refunds", "Post /x", "HEAD /send", "TRACE /x"])
def test_a_method_is_spelled_exactly(sent):
    assert route_of(sent) is None


@pytest.mark.parametrize("path", ["/../a", "/%2e%2e/a", "/%252e%252e/a", "/..%5Ca", "/..;/a"])
def test_no_path_climbs_out_of_the_upstreams_own(path):
    assert route_of(f"PUT {path}") is None


# What some server does to a path, in the order in which they would.
HABITS = [
    lambda path: re.sub(";[^/]*", "", path),
    unquote,
    unquote,
    lambda path: unicodedata.normalize("NFKC", path),
    lambda path: re.split("[?#\0]", path)[0],
    lambda path: path.replace("\\", "/"),
    lambda path: re.sub(";[^/]*", "", path),
    lambda path: "/".join(each.strip() for each in path.split("/")),
    lambda path: re.sub("/+", "/", path),
    posixpath.normpath,
    lambda path: re.sub(r"(?<=[^/.])\.[^/]*$", "", path),
    lambda path: re.sub(r"\.\w+$", "", path),
    lambda path: path.rstrip("/"),
    lambda path: path.upper().lower(),
    lambda path: path.replace("-", "_"),
]
HANDLERS = {
    "/v1/refunds": "/v1/refunds",
    "/v1/payment_links": "/v1/payment_links",
    "/v1/charges/ch_1/capture": "/v1/charges/[^/]+/capture",
    "/v1/jobs/a:delete": "/v1/jobs/[^/]+:delete",
}
NOISE = ["/", "/.", "/x/..", ";a", "\\", " ", "\t", "\0", "?", "#", ".", ".json", ".a.b", "\u3000"]


def escaped(text):
    return "".join(f"%{byte:02X}" for byte in text.encode())


CHANGES = [
    str.upper,
    escaped,
    lambda it: escaped(escaped(it)),
    lambda it: chr(ord(it) + 0xFEE0) if len(it) == 1 and "!" <= it <= "~" else it,
    lambda it: {"/": "\\", "_": "-", "s": "\u017f", "i": "\u0131", "k": "\u212a"}.get(it, it),
    *(lambda it, noise=noise: noise + it for noise in NOISE),
]


@st.composite
def spellings(draw):
    pieces = [*draw(st.sampled_from([*HANDLERS])), ""]
    edges = [n for n, piece in enumerate(pieces) if piece in "/_"]
    places = st.sampled_from(edges) | st.integers(0, len(pieces) - 1)
    for place, change in draw(st.lists(st.tuples(places, st.sampled_from(CHANGES)), max_size=3)):
        pieces[place] = change(pieces[place])
    return quote("".join(pieces), safe="/%;\\:")


def readings(path):
    """By every server that has any of the habits."""
    found = {path}
    for habit in HABITS:
        found |= set(map(habit, found))
    return found


@settings(max_examples=1000)
@given(spellings())
def test_what_any_lenient_server_reads_as_protected_never_passes_through(path):
    if route_of(f"POST {path}") == "POST /*":
        assert not any(re.fullmatch("|".join(HANDLERS.values()), it) for it in readings(path))


@pytest.mark.parametrize("path", ["/V1//%2572efunds;a/", "/v1/x/../payment-links.json"])
def test_the_model_is_lenient(path):
    assert readings(path) & HANDLERS.keys()
