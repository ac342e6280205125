"""Each stated limit: what is within it is sent, and what is past it is refused at once."""

import json
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from kubeffect.proxy import limits
from tests.support.http_proxy import HttpProxy
from tests.support.proxy_intents import FORM, JSON
from tests.support.raw_http import head, read_answer
from tests.support.waiting import eventually

BODY_BYTES, OPEN_REQUESTS = 16 * 2**20, 4
CHUNKED, EXPECT = "Transfer-Encoding: chunked", "Expect: 100-continue"
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


@pytest.fixture(scope="module")
def front(unserved, upstream):
    unserved.policy()
    config = {
        "upstream": upstream.url,
        "callers": "one",
        "limits": {"bodyBytes": BODY_BYTES, "openRequests": OPEN_REQUESTS},
        "routes": [
            {"match": "POST /pay/{order}", "action": "pay", "key": "pay:{path.order}"},
            {"match": "GET /*", "passThrough": True},
            {"match": "PUT /*", "passThrough": True},
        ],
    }
    with closing(HttpProxy(unserved, config)) as front:
        yield front


def exchange(front, *pieces):
    with front.connect() as client:
        for piece in pieces:
            client.sendall(piece)
        return read_answer(client)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@contextmanager
def reading_body(front, line, length):
    """A connection whose request the proxy has let in."""
    with front.connect() as client:
        client.sendall(head(line, f"Content-Length: {length}", EXPECT))
        assert client.recv(len(CONTINUE), socket.MSG_WAITALL) == CONTINUE
        yield client


def test_the_target_has_a_limit(front, upstream, order):
    longest = f"/{order}".ljust(limits.MAX_TARGET_BYTES, "a")

    assert front.request("GET", longest).status == 201
    assert front.request("GET", f"{longest}?a").status == 414
    assert len(upstream.about(order)) == 1


def test_the_headers_have_limits(front, upstream, order):
    room = limits.MAX_HEADER_BYTES - len("hostproxya")
    many = [f"a{n}: 1" for n in range(limits.MAX_HEADERS)]

    assert exchange(front, head(f"GET /{order}", "a: " + "a" * (room + 1))).status == 431
    assert exchange(front, head(f"GET /{order}", *many)).status == 431
    assert exchange(front, b"GET /".ljust(4 * limits.MAX_HEADER_BYTES + 1, b"a")).status == 400
    assert not upstream.about(order)
    assert exchange(front, head(f"GET /{order}", "a: " + "a" * room)).status == 201


@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_a_body_that_is_declared_too_large_is_not_awaited(front, upstream, order, method):
    answer = exchange(front, head(f"{method} /pay/{order}", f"Content-Length: {BODY_BYTES + 1}"))

    assert (answer.status, answer.problem, answer.outcome) == (413, "body-too-large", "did_not_run")
    assert not upstream.about(order)


def test_a_client_that_sends_all_before_it_reads_gets_the_refusal(front, order):
    assert front.request("POST", f"/pay/{order}", bytes(BODY_BYTES + 1)).status == 413


def test_a_chunked_body_is_refused_as_it_passes_the_limit(front, upstream, order):
    start, largest = head(f"POST /pay/{order}", CHUNKED), chunk(bytes(BODY_BYTES))

    assert exchange(front, start, largest, chunk(b"a")).status == 413
    assert exchange(front, start, largest, chunk(b"")).status == 201
    assert [len(each.body) for each in upstream.about(order)] == [BODY_BYTES]


def test_a_chunked_body_is_the_same_request(front, upstream, order):
    start = head(f"POST /pay/{order}", CHUNKED, f"Content-Type: {JSON}", "Content-Length: 2")
    first = exchange(front, start, chunk(b'{"a"'), chunk(b": 1}"), b"0\r\nX-Late: 1\r\n\r\n")

    assert first.headers["Connection"] == "close"  # It gave two lengths.
    assert front.request("POST", f"/pay/{order}", {"a": 1}).body == first.body
    (got,) = upstream.about(order)
    assert (got.body, got.headers.get_all("Content-Length")) == (b'{"a": 1}', ["8"])
    assert not {"transfer-encoding", "x-late"} & {name.lower() for name in got.headers}


def test_a_client_that_asks_is_told_whether_to_send_its_body(front, upstream, order):
    with front.connect() as client:
        client.sendall(head(f"POST /pay/{order}", f"Content-Length: {BODY_BYTES + 1}", EXPECT))
        # To the end: its next request would be taken for the body.
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 413")

    with reading_body(front, f"POST /pay/{order}", 2) as client:
        client.sendall(b"ab")
        assert read_answer(client).status == 201
    assert [(it.body, it.headers["Expect"]) for it in upstream.about(order)] == [(b"ab", None)]


def test_half_a_body_uses_no_key_and_keeps_no_room(front, unserved, upstream, order):
    for _ in range(OPEN_REQUESTS + 1):
        with reading_body(front, f"POST /pay/{order}", 2) as client:
            client.sendall(b"a")
            client.shutdown(socket.SHUT_WR)
            assert client.recv(1) == b""

    assert unserved.effect(f"pay:{order}") is None
    assert front.request("POST", f"/pay/{order}", b"ab").status == 201
    assert [each.body for each in upstream.about(order)] == [b"ab"]


def test_open_requests_have_a_limit(front, upstream, order):
    with ExitStack() as stack:
        for _ in range(OPEN_REQUESTS):
            stack.enter_context(reading_body(front, "PUT /held", 1))
        answer = front.request("POST", f"/pay/{order}")

    assert (answer.status, answer.problem, answer.headers["Retry-After"]) == (503, "busy", "1")
    assert not upstream.about(order)
    eventually(lambda: front.request("POST", f"/pay/{order}").status == 201)


def test_a_request_is_open_no_longer_once_its_reply_has_ended(front, upstream, order):
    with ExitStack() as stack:
        for _ in range(OPEN_REQUESTS - 1):
            stack.enter_context(reading_body(front, "PUT /held", 1))
        client = stack.enter_context(front.connect())
        # Together, so that the second begins at the moment when the first has been answered.
        client.sendall(head(f"GET /{order}") + head(f"GET /{order}", "Connection: close"))
        replies = stack.enter_context(client.makefile("rb")).read()

    assert replies.count(b"HTTP/1.1 201 ") == len(upstream.about(order)) == 2
    eventually(lambda: front.request("GET", "/after").status == 201)


def test_their_bodies_have_a_limit_together(front, upstream, order):
    release = threading.Event()
    upstream.scripts[f"/held/{order}"] = lambda it: (release.wait(), it.reply())
    with ExitStack() as stack:
        stack.callback(release.set)
        for _ in range(count := limits.MAX_HELD_BYTES // BODY_BYTES):
            held = stack.enter_context(reading_body(front, f"PUT /held/{order}", BODY_BYTES))
            held.sendall(bytes(BODY_BYTES))
        eventually(lambda: len(upstream.about(order)) == count)

        assert front.request("POST", f"/pay/{order}", b"a").problem == "busy"
        assert front.request("GET", "/no-body").status == 201

    eventually(lambda: front.request("POST", f"/pay/{order}", b"a").status == 201)


def test_the_values_in_them_have_a_limit(front, upstream, order):
    def send(line, count):
        # The count is made before any parsing, so commas in text serve, and cost less.
        return front.request(*line.split(), "," * count)

    assert send(f"POST /pay/{order}", limits.MAX_HELD_VALUES + 1).status == 413
    release = threading.Event()
    upstream.scripts[f"{order}-held"] = lambda it: (release.wait(), it.reply())
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.callback(release.set)
        held = pool.submit(send, f"POST /pay/{order}-held", limits.MAX_HELD_VALUES)
        eventually(lambda: upstream.about(order))

        assert send(f"POST /pay/{order}", 1).problem == "busy"
        assert send("PUT /not-parsed", limits.MAX_HELD_VALUES + 1).status == 201

    assert (held.result().status, len(upstream.about(order))) == (201, 1)
    eventually(lambda: send(f"POST /pay/{order}", 1).status == 201)


MEBIBYTE = 2**20
# Each would take hours if its cost were quadratic.
AWKWARD = {
    "separators": (b"&" * MEBIBYTE, None, 201),
    "semicolons": (b"a=" + b";" * MEBIBYTE, FORM, 201),
    "spaces": (b" " * MEBIBYTE, FORM, 201),
    "brackets": (b"a" + b"[]" * MEBIBYTE, FORM, 400),
    "digits": (b"0." + b"1" * MEBIBYTE, JSON, 201),
    "members": (json.dumps(dict.fromkeys(range(50_000))).encode(), JSON, 201),
    "dashes": (b"--X\r\n" + b"\r\n--" * MEBIBYTE, "multipart/form-data; boundary=X", 400),
}


@pytest.mark.parametrize(("body", "kind", "status"), AWKWARD.values(), ids=AWKWARD)
def test_an_awkward_body_gets_an_answer(front, order, body, kind, status):
    for method in ("POST", "PUT"):
        fields = {"Content-Type": kind} if kind else {}
        assert front.request(method, f"/pay/{order}", body, fields).status == status


@pytest.mark.slow
def test_a_slow_caller_is_not_awaited_for_ever_but_a_slow_upstream_is(front, upstream, order):
    release = threading.Event()
    upstream.scripts[f"/read/{order}"] = lambda it: (release.wait(), it.reply())
    with ExitStack() as stack:
        stack.callback(release.set)
        waiting, idle, silent, first, second, refused, body = (
            stack.enter_context(front.connect()) for _ in range(7)
        )
        waiting.sendall(head(f"GET /read/{order}"))
        for client in (idle, second):
            client.sendall(head("GET /"))
            assert read_answer(client).status == 201
        for client in (first, second):
            client.sendall(b"GET / HTTP/1.1\r\nX-Endless: ")
        refused.sendall(head("DELETE /", "Content-Length: 100000"))
        assert read_answer(refused).status == 403
        body.sendall(head(f"POST /pay/{order}", "Content-Length: 2") + b"a")

        def all_are_closed():
            for client in (first, second, refused):
                with suppress(OSError):
                    client.send(b"a")
            return len(select.select([silent, first, second, refused], [], [], 0)[0]) == 4

        eventually(all_are_closed, timeout=3 * limits.HEADER_SECONDS)
        assert read_answer(body).status == 408
        release.set()
        idle.sendall(head("GET /"))
        assert (read_answer(waiting).status, read_answer(idle).status) == (201, 201)
    assert not upstream.about(f"/pay/{order}")
