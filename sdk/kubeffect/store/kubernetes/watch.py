"""List, then watch, until it is stopped."""

import json
import logging
import random
import threading
import time
from collections.abc import Callable

from kubeffect.api.base import Json
from kubeffect.concurrency import ticks
from kubeffect.store.errors import StoreError, Unavailable
from kubeffect.store.kubernetes.client import Client, Query
from kubeffect.store.kubernetes.errors import ApiError

log = logging.getLogger("kubeffect")

WATCH_TIMEOUT = 180
_RETRY_SECONDS = 1
# The version is too old, or newer than any that the server has, as after a restore.
_MUST_RELIST = (410, 504)


class Liveness:
    """When a watch was last known to work.

    A quiet watch looks like a hung one, so the server is asked to end each stream early and often.
    There is time to give up on one hung stream and open another before the timeout runs out.
    """

    def __init__(self, timeout: float = WATCH_TIMEOUT) -> None:
        self.stream_seconds = max(int(timeout / 4), 1)
        self.silence_seconds = timeout / 3
        self._timeout = timeout
        self.beat()

    def beat(self) -> None:
        self._heard_at = ticks()

    def is_alive(self) -> bool:
        return ticks() - self._heard_at < self._timeout


class Watch:
    """Calls `on_event(type, object)` from a thread, and keeps no object itself.

    A listed object comes as `ADDED`. After a gap everything is listed again, and nothing says
    what was deleted meanwhile. `relist` replaces that list, and returns the version to go on from.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        on_event: Callable[[str, Json], None],
        query: Query | None = None,
        *,
        relist: Callable[[], str] | None = None,
        timeout: float = WATCH_TIMEOUT,
    ) -> None:
        self._client = client
        self._path = path
        self._on_event = on_event
        self._query = query or {}
        self._relist = relist or self._list
        self._liveness = Liveness(timeout)
        self._version: str | None = None
        self._has_listed = False
        self._is_stopped = False

    def __str__(self) -> str:
        selectors = (str(value) for name, value in self._query.items() if name != "limit")
        return " ".join((self._path, *selectors))

    def start(self, version: str | None = None) -> None:
        """From `version`, or else from a list."""
        self._version = version
        threading.Thread(target=self.run, name="kubeffect-watch", daemon=True).start()

    def stop(self) -> None:
        """No event follows. Its thread ends with the next line, or with the stream."""
        self._is_stopped = True

    def is_alive(self) -> bool:
        return self._liveness.is_alive()

    def has_listed(self) -> bool:
        return self._has_listed

    def run(self) -> None:
        while not self._is_stopped:
            try:
                if self._version is None:
                    self._version = self._relist()
                    self._has_listed = True
                self._follow()
            except (StoreError, ValueError) as error:
                if isinstance(error, ApiError) and error.status in _MUST_RELIST:
                    self._version = None
                log.warning("Watching %s: %s", self._path, error)
                asked = error.retry_after if isinstance(error, StoreError) else 0
                time.sleep(asked + _RETRY_SECONDS * random.uniform(0.5, 1))

    def _list(self) -> str:
        for page in self._client.pages(self._path, self._query):
            # Later lists prove nothing: they go on working while every stream fails.
            if not self._has_listed:
                self._liveness.beat()
            for item in page["items"] or ():
                self._on_event("ADDED", item)
        return str(page["metadata"]["resourceVersion"])

    def _follow(self) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": self._liveness.stream_seconds,
        }
        for line in self._client.lines(self._path, query, self._liveness.silence_seconds):
            if self._is_stopped:
                return
            event = json.loads(line)
            if not (isinstance(event, dict) and event.keys() >= {"type", "object"}):
                raise Unavailable("the reply was not a stream of events")
            if event["type"] == "ERROR":
                raise ApiError(event["object"].get("code", 500), event["object"])
            self._liveness.beat()
            if event["type"] != "BOOKMARK":
                self._on_event(event["type"], event["object"])
            self._version = event["object"]["metadata"]["resourceVersion"]
        self._liveness.beat()
