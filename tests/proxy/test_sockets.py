"""An upstream at an address ends a request as one with a name does, on other connections."""

import asyncio
import socket
import struct
import threading
from contextlib import ExitStack
from functools import partial

import httpcore2 as httpcore
import pytest

from kubeffect.proxy import sockets

LARGE = bytes(range(256)) * 2**15


@pytest.fixture(params=["127.0.0.1", "localhost"])
def host(request):
    return request.param


def pool_for(url):
    return httpcore.AsyncConnectionPool(network_backend=sockets.backend_for(httpcore.URL(url)))


def post(host, port, target, body=b"{}", **timeout):
    async def once():
        async with pool_for(url) as pool:
            return await pool.request("POST", url, content=body, extensions={"timeout": timeout})

    url = f"http://{host}:{port}/{target}"
    return asyncio.run(once())


@pytest.mark.parametrize(
    ("url", "is_ours"),
    [
        ("http://127.0.0.1:8080", True),
        ("http://[::1]", True),
        ("https://127.0.0.1", False),
        ("http://localhost", False),
    ],
)
def test_names_and_tls_are_left_to_httpcore(url, is_ours):
    assert (sockets.backend_for(httpcore.URL(url)) is not None) is is_ours


def test_a_large_body_arrives_whole_each_way(host, upstream, order):
    upstream.scripts[order] = lambda handler: handler.reply(body=handler.received.body)
    assert post(host, upstream.server_port, order, LARGE).content == LARGE


def test_a_closed_port_is_an_error_of_connecting(host):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(httpcore.ConnectError):
            post(host, bound.getsockname()[1], "")


def test_a_listener_that_is_full_is_waited_for_only_so_long(host):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, ExitStack() as stack:
        stack.enter_context(socket.create_connection(full.getsockname()))
        with pytest.raises(httpcore.ConnectTimeout):
            post(host, full.getsockname()[1], "", connect=0.05)


@pytest.mark.parametrize("body", [b"", LARGE], ids=["while reading", "while writing"])
def test_a_reset_does_not_end_a_reply_that_has_no_length(host, body):
    def reset():
        with server.accept()[0] as accepted:
            accepted.recv(1024)
            accepted.sendall(b"HTTP/1.1 200 OK\r\n\r\npart")
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=reset, daemon=True).start()
        with pytest.raises(httpcore.ReadError):
            post(host, server.getsockname()[1], "", body)


def test_an_idle_connection_is_used_again_until_the_upstream_closes_it(host, upstream, order):
    used, url = [], f"http://{host}:{upstream.server_port}/{order}"
    upstream.scripts[order] = lambda handler: (used.append(handler.connection), handler.reply())

    async def thrice():
        async with pool_for(url) as pool:
            send = partial(pool.request, "POST", url, content=b"{}")
            replies = [await send(), await send()]
            used[0].shutdown(socket.SHUT_WR)
            return [reply.status for reply in (*replies, await send())]

    assert asyncio.run(thrice()) == [201] * 3
    assert [each is used[0] for each in used] == [True, True, False]


def test_a_reply_that_is_always_ready_leaves_turns_for_other_requests(host):
    async def read_twice(server):
        backend = sockets.backend_for(httpcore.URL(f"http://{host}")) or httpcore.AnyIOBackend()
        stream = await backend.connect_tcp(host, server.getsockname()[1])
        with server.accept()[0] as accepted:
            accepted.sendall(b"12")
            await stream.read(1)
            other = asyncio.create_task(asyncio.Event().wait())
            other.cancel()
            assert await stream.read(1) == b"2"
            has_had_a_turn = other.done()
        await stream.aclose()
        return has_had_a_turn

    with socket.create_server(("127.0.0.1", 0)) as server:
        assert asyncio.run(read_twice(server))
