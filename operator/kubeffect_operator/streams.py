"""kopf's watches, seen from its HTTP session: kopf itself tells nobody how they fare."""

import asyncio
from collections.abc import Callable

import aiohttp

from kubeffect.store.errors import StoreError
from kubeffect.store.kubernetes.watch import Liveness
from kubeffect_operator.telemetry.health import Probe

Relist = Callable[[str], object]

_POLL_SECONDS = 0.5
_NO_OBJECT = "metadata.name=-"  # No name starts with a hyphen.


class Stream:
    """`relist` takes the place of kopf's list. It is given the oldest version that it may show.

    kopf holds a whole list parsed, with a task for each object: 10,000 doubts would take 200 MB.
    """

    def __init__(self, path: str, timeout: float, relist: Relist | None = None) -> None:
        self.path, self.relist = path, relist
        self._liveness = Liveness(timeout)
        self._has_listed = False
        self.probe = Probe(path, self._liveness.is_alive, lambda: self._has_listed)

    def follow(self, body: aiohttp.StreamReader) -> None:
        self._has_listed = True  # kopf watches only once it has listed.
        self._poll(body, 0)

    def _poll(self, body: aiohttp.StreamReader, seen: int) -> None:
        # On kopf's own event loop, so a loop that is stuck fails the probe too.
        if body.total_bytes > seen or body.is_eof():
            self._liveness.beat()
        # Closing a response leaves an exception on its body, even after an orderly end.
        if not (body.is_eof() or body.exception()):
            loop = asyncio.get_running_loop()
            loop.call_later(_POLL_SECONDS, self._poll, body, body.total_bytes)


def observer(streams: list[Stream]) -> aiohttp.ClientMiddlewareType:
    async def observe(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        stream = next((s for s in streams if request.url.path.endswith(s.path)), None)
        is_watch = "watch" in request.url.query
        if stream and not is_watch:
            request.url = request.url.update_query(resourceVersion="0")  # From the cache.
            if stream.relist:
                return await _as_empty_list(request, send, stream.relist)
        response = await send(request)
        if stream and is_watch and response.status == 200:
            stream.follow(response.content)
        return response

    return observe


async def _as_empty_list(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType, relist: Relist
) -> aiohttp.ClientResponse:
    """kopf watches from this list's version. Ours is no older, so nothing falls in between."""
    request.url = request.url.update_query(fieldSelector=_NO_OBJECT)
    response = await send(request)
    if response.status == 200:
        version = (await response.json())["metadata"]["resourceVersion"]
        try:
            await asyncio.to_thread(relist, version)
        except StoreError as error:
            raise aiohttp.ClientConnectionError(str(error)) from None  # kopf then tries again.
    return response
