"""Each kind of reply reaches its caller as it came, and a repeat gets what could be stored."""

import gzip
import http.client
import os
import re
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from kubeffect.proxy.limits import READ_AHEAD_BYTES
from tests.proxy.refunds import (
    ALICE,
    READS,
    command,
    raw_refund,
    refund,
    route,
    running,
    state,
)
from tests.support.waiting import eventually

BODY = '{"id": "re_é"}'.encode()
MIB = 2**20
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(scope="module")
def front(shop, upstream):
    routes = [route(), READS, {"match": "HEAD /*", "passThrough": True}]
    with running(shop, upstream, routes) as front:
        yield front


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def sized(body, status=b"200 OK", more=b""):
    return b"HTTP/1.1 %s\r\nContent-Length: %d\r\n%s\r\n%s" % (status, len(body), more, body)


FRAMINGS = {
    "chunked": (CHUNKED + chunk(BODY[:3]) + chunk(BODY[3:]) + chunk(b""), 200, BODY),
    "with a trailer": (CHUNKED + chunk(BODY) + b"0\r\nChecksum: 1\r\n\r\n", 200, BODY),
    "ended by closing": (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, 200, BODY),
    "after a 1xx": (b"HTTP/1.1 103 Early Hints\r\nLink: <a>\r\n\r\n" + sized(BODY), 200, BODY),
    "no content": (b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
    "empty": (sized(b"", b"202 Accepted"), 202, b""),
    "binary": (sized(bytes(range(256))), 200, bytes(range(256))),
    "text with a NUL": (sized(b"a\0b"), 200, b"a\0b"),
}


@pytest.mark.parametrize(("sent", "status", "body"), FRAMINGS.values(), ids=FRAMINGS)
def test_any_framing_is_answered_replayed_and_passed(front, upstream, order, sent, status, body):
    upstream.scripts[order] = lambda it: it.wfile.write(sent)

    answers = [refund(front, order), refund(front, order), front.request("GET", f"/{order}")]

    assert [(each.status, each.body) for each in answers] == 3 * [(status, body)]
    assert [each.method for each in upstream.about(order)] == ["POST", "GET"]


UNFINISHED = {
    "chunks with no end": CHUNKED + chunk(BODY),
    "a 1xx alone": b"HTTP/1.1 100 Continue\r\n\r\n",
    "another protocol": b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n",
    "no such status": sized(BODY, b"999 What"),
}


@pytest.mark.parametrize("sent", UNFINISHED.values(), ids=UNFINISHED)
def test_what_is_no_whole_reply_is_a_doubt(front, shop, upstream, order, sent):
    upstream.scripts[order] = lambda it: it.wfile.write(sent)

    assert (refund(front, order).problem, state(shop, order)) == ("no-reply", "AMBIGUOUS")


def test_a_head_request_keeps_its_length(front, upstream, order):
    upstream.scripts[order] = lambda it: it.reply(200, BODY)

    answer = front.request("HEAD", f"/{order}")

    assert (answer.status, answer.headers["Content-Length"]) == (200, str(len(BODY)))


def test_the_upstream_cannot_speak_for_the_proxy(front, upstream, order):
    upstream.scripts[order] = lambda it: it.reply(500, headers={"Kubeffect-Outcome": "done"})

    assert refund(front, order).headers.get_all("Kubeffect-Outcome") == ["not_sure_if_saved"]


PACKED = {
    "gzip": ("gzip", gzip.compress(BODY), True),
    "deflate": ("deflate", zlib.compress(BODY), True),
    "deflate with no header": ("Deflate", zlib.compress(BODY, wbits=-15), True),
    "identity": ("identity", BODY, True),
    "corrupt": ("gzip", gzip.compress(BODY)[:-4], False),
    "in two members": ("gzip", 2 * gzip.compress(BODY), False),
    "twice": ("gzip, gzip", gzip.compress(gzip.compress(BODY)), False),
    "unknown": ("br", b"\x0b\x07\x80", False),
    "a bomb": ("gzip", gzip.compress(bytes(8 * MIB)), False),
}


@pytest.mark.parametrize(("encoding", "packed", "is_stored"), PACKED.values(), ids=PACKED)
def test_a_compressed_reply_commits_and_is_replayed_unpacked_or_not_at_all(
    front, shop, upstream, order, encoding, packed, is_stored
):
    upstream.scripts[order] = lambda it: it.reply(201, packed, {"Content-Encoding": encoding})

    first, again = refund(front, order, headers={"Accept-Encoding": "br"}), refund(front, order)

    assert (first.body, first.headers["Content-Encoding"]) == (packed, encoding)
    assert (first.outcome, again.outcome, state(shop, order)) == ("done", "done", "COMMITTED")
    assert again.headers["Content-Encoding"] is None
    assert (again.status, again.problem or again.body) == (
        (201, BODY) if is_stored else (208, "already-done")
    )
    assert [each.headers["Accept-Encoding"] for each in upstream.about(order)] == ["identity"]


@pytest.mark.parametrize("size", [16 * 1024, MIB, READ_AHEAD_BYTES, READ_AHEAD_BYTES + MIB + 1])
def test_a_reply_too_large_to_store_reaches_its_first_caller_whole(front, upstream, order, size):
    body = os.urandom(size)
    upstream.scripts[order] = lambda it: it.reply(201, body)

    first, again = refund(front, order), refund(front, order)

    assert (first.status, first.outcome, first.body == body) == (201, "done", True)
    assert (again.status, again.outcome) == (208, "done")
    assert again.headers.get_all("Kubeffect-Effect") == [first.headers["Kubeffect-Effect"]]
    assert len(upstream.about(order)) == 1


@contextmanager
def opened(front, method, target):
    with closing(http.client.HTTPConnection("127.0.0.1", front.port, timeout=60)) as client:
        client.request(method, target, headers=ALICE)
        with closing(client.getresponse()) as reply:
            yield reply


def peak_memory(front):
    status = Path(f"/proc/{front.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def test_many_large_replies_at_once_take_bounded_memory(front, upstream, order):
    """All wait unread, where reading each ahead in full would take 160 MiB."""
    count, body = 40, bytes(READ_AHEAD_BYTES + MIB)
    upstream.scripts[order] = lambda it: it.reply(201, body)
    all_have_begun, before = threading.Barrier(count, timeout=60), peak_memory(front)

    def read(number):
        with opened(front, "POST", f"/refund?order={order}-{number}") as reply:
            all_have_begun.wait()
            return reply.status, sum(map(len, iter(lambda: reply.read(MIB), b"")))

    with ThreadPoolExecutor(count) as pool:
        assert set(pool.map(read, range(count))) == {(201, len(body))}
    assert peak_memory(front) - before < 100 * MIB

    # The room has come back, so a long reply is read to its end before it counts.
    upstream.scripts[order] = lambda it: it.wfile.write(CHUNKED + chunk(bytes(MIB)))
    assert refund(front, order).problem == "no-reply"


@pytest.mark.slow
def test_a_caller_that_reads_nothing_is_cut_off(front, upstream, order):
    upstream.scripts[order] = lambda it: it.reply(201, bytes(20 * MIB))
    with front.connect() as caller:
        caller.sendall(raw_refund(order))
        caller.recv(1)
        its_end = re.compile(f":{front.port:04X} \\w+:{caller.getsockname()[1]:04X} ")
        assert its_end.search(Path("/proc/net/tcp").read_text())

        eventually(lambda: not its_end.search(Path("/proc/net/tcp").read_text()), 150)

    assert refund(front, order).status == 208


def test_a_long_reply_that_breaks_off_is_not_taken_for_whole(front, shop, upstream, order):
    sent = CHUNKED + chunk(bytes(READ_AHEAD_BYTES + 1))
    upstream.scripts[order] = lambda it: it.wfile.write(sent)

    with pytest.raises(http.client.IncompleteRead):
        refund(front, order)

    assert (state(shop, order), refund(front, order).status) == ("COMMITTED", 208)


def test_a_read_is_streamed_and_ends_when_its_caller_hangs_up(front, upstream, order):
    goes_on, has_ended = threading.Event(), threading.Event()

    def events(it):
        it.wfile.write(CHUNKED + chunk(b"one\n"))
        goes_on.wait()
        it.wfile.write(chunk(b"two\n"))
        it.rfile.read()
        has_ended.set()

    upstream.scripts[order] = events
    with opened(front, "GET", f"/{order}") as reply:
        assert reply.readline() == b"one\n"
        goes_on.set()
        assert reply.readline() == b"two\n"

    assert has_ended.wait(30)  # Sooner than the route's time-out.


def test_requests_that_follow_each_other_on_one_connection_are_all_answered(front, order):
    read = b"GET /first HTTP/1.1\r\nHost: proxy\r\n\r\n"
    last = b"GET /last HTTP/1.1\r\nHost: proxy\r\nConnection: close\r\n\r\n"
    with front.connect() as caller:
        caller.sendall(read + 2 * raw_refund(order) + last)
        received = b"".join(iter(lambda: caller.recv(MIB), b""))

    assert received.count(b"HTTP/1.1 201 ") == received.count(b'{"id": "re_') == 4


def test_show_prints_a_stored_reply_for_a_person(front, shop, upstream, order):
    upstream.scripts[order] = lambda it: it.reply(201, b'{\n  "id": "re_1\x1b"\n}')
    refund(front, order)

    shown = command(shop, "viewer", "show", order)

    assert re.search(r'Result: +HTTP 201: \{ "id": "re_1\S+" \}\n', shown)
    assert "\x1b" not in shown
