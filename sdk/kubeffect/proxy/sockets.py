"""Connections to an upstream that needs no name look-up and no TLS, such as one in the same pod.

httpcore's own take a task group to open, and a turn of the loop for each read and write. On
loopback that costs more than the exchange. Beside a look-up or a handshake, it does not matter.
"""

# ruff: noqa: ASYNC109 - httpcore names these parameters.

import asyncio
import errno
import ipaddress
import os
import socket
from contextlib import ExitStack, suppress

import httpcore2 as httpcore


def backend_for(url: httpcore.URL) -> httpcore.AsyncNetworkBackend | None:
    """`None` stands for httpcore's own."""
    try:
        ipaddress.ip_address(url.host.decode())
    except ValueError:
        return None
    return _Backend() if url.scheme == b"http" else None


class _Backend(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> httpcore.AsyncNetworkStream:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            with ExitStack() as unless_connected:
                opened = unless_connected.enter_context(socket.socket(family))
                await _connect(opened, (host, port), timeout)
                unless_connected.pop_all()
        except TimeoutError:
            raise httpcore.ConnectTimeout from None
        except OSError as error:
            raise httpcore.ConnectError(error) from None
        return _Stream(opened)


async def _connect(opened: socket.socket, address: tuple[str, int], timeout: float | None) -> None:
    opened.setblocking(False)
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if (code := opened.connect_ex(address)) == errno.EINPROGRESS:
        with suppress(OSError):
            opened.getpeername()  # On loopback, it has connected by now.
            return
        loop, has_ended = asyncio.get_running_loop(), asyncio.Event()
        loop.add_writer(opened, has_ended.set)
        try:
            async with asyncio.timeout(timeout):
                await has_ended.wait()
        finally:
            loop.remove_writer(opened)
        code = opened.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    if code:
        raise OSError(code, os.strerror(code))


class _Stream(httpcore.AsyncNetworkStream):
    """The proxy bounds a whole exchange, and gives no `timeout` for a read or a write."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._loop = asyncio.get_running_loop()
        self._has_read = self._is_broken = False

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._has_read:
            await asyncio.sleep(0)  # Or a reply that is always ready would hold up all else.
        self._has_read = True
        try:
            data = await self._loop.sock_recv(self._socket, max_bytes)
        except OSError as error:
            raise httpcore.ReadError(error) from None
        if self._is_broken and not data:
            raise httpcore.ReadError  # A reset is told only once, and then looks like an end.
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            if buffer:
                await self._loop.sock_sendall(self._socket, buffer)
        except OSError as error:
            self._is_broken = True
            raise httpcore.WriteError(error) from None

    async def aclose(self) -> None:
        self._socket.close()

    def get_extra_info(self, info: str) -> bool | None:
        """By `is_readable`, the pool knows that the upstream has closed an idle connection."""
        if info != "is_readable":
            return None
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True
