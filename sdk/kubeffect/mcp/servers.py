"""How to reach the server: as a child process, or at a URL."""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Protocol

import httpx2
import psutil
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from kubeffect.engine import processes
from kubeffect.errors import SetupError
from kubeffect.mcp import http_client, surrogates
from kubeffect.mcp.config import ServerAccess

MAX_MESSAGE_BYTES = 16 * 2**20


class ServerConnection(Protocol):
    is_child: bool
    has_redirected: bool
    """What answered with a redirect may have acted, so after one no refusal is proof."""

    def __call__(self) -> Any:
        """A context manager that gives the SDK's pair of streams, and the server's process."""

    def was_never_sent(self, cause: object) -> bool: ...


def server_for(command: Sequence[str], access: ServerAccess) -> ServerConnection:
    if command[0].lower().startswith(("http://", "https://")):
        if len(command) > 1 or access.environment:
            raise SetupError(
                "A server at a URL takes no arguments and no server.environment. "
                "Give it credentials with server.headersFromEnvironment."
            )
        headers = {name: _value(each) for name, each in access.headers_from_environment.items()}
        return _UrlServer(command[0], headers)
    if access.headers_from_environment:
        raise SetupError("Only a server at a URL takes headers. Use server.environment.")
    if shutil.which(command[0]) is None:
        raise SetupError(f"The server {command[0]!r:.200} is not a program on the PATH, or a URL.")
    # The SDK adds only HOME, PATH and the like. With HOME, the child would find ~/.kube/config.
    environment = {"KUBECONFIG": os.devnull} | {name: _value(name) for name in access.environment}
    return _ChildServer(
        StdioServerParameters(
            command=command[0], args=[*command[1:]], env=environment, encoding=surrogates.ENCODING
        )
    )


def _value(variable: str) -> str:
    if variable not in os.environ:
        raise SetupError(f"The config gives the server ${variable}, which is not set. Set it.")
    return os.environ[variable]


def _children_with_sessions() -> set[int]:
    """Those that lead one, as a server does and a credential plugin does not."""
    found = set()
    for child in psutil.Process().children():
        with suppress(OSError):
            if os.getsid(child.pid) == child.pid:
                found.add(child.pid)
    return found


class _ChildServer:
    is_child = True
    has_redirected = False

    def __init__(self, parameters: StdioServerParameters) -> None:
        self._parameters = parameters
        self._starting = asyncio.Lock()

    @asynccontextmanager
    async def __call__(self) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            # The SDK does not say which process it started, so they start one at a time.
            async with self._starting:
                before = _children_with_sessions()
                streams = await stack.enter_async_context(
                    stdio_client(self._parameters, sys.stderr)
                )
                new = _children_with_sessions() - before
            yield *streams, (processes.process(new.pop()) if len(new) == 1 else None)

    def was_never_sent(self, cause: object) -> bool:
        return False


class _UrlServer:
    is_child = False
    has_redirected = False

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        try:
            has_host = bool(httpx2.URL(url).host)
        except httpx2.InvalidURL:
            has_host = False
        if not has_host:
            raise SetupError("The server's URL is not valid. Write it like https://HOST:PORT/mcp.")
        self._url = url
        self._tls = httpx2.create_ssl_context()  # Too slow to make for every session.
        self._headers = {name: value.strip() for name, value in headers.items()}
        for name, value in self._headers.items():
            if not (value.isascii() and value.isprintable()):
                raise SetupError(f"The value for the header {name} is not one line of ASCII.")

    @asynccontextmanager
    async def __call__(self) -> AsyncIterator[Any]:
        async with (
            http_client.Client(
                headers=self._headers,
                verify=self._tls,
                timeout=httpx2.Timeout(10, read=None),
                limits=httpx2.Limits(max_connections=None),
                event_hooks={"response": [self._note]},
            ) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield *streams, None

    async def _note(self, response: httpx2.Response) -> None:
        self.has_redirected |= response.is_redirect

    def was_never_sent(self, cause: object) -> bool:
        """A connection may also be refused after a redirect, or to a GET that resumes a reply."""
        if not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
            return False
        return cause.request.method == "POST" and not self.has_redirected
