"""One of our kinds as JSON, beyond what `Store` offers: watches, pages and status."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from kubeffect.api.base import Json, Metadata, Readiness, Resource
from kubeffect.store.deadline import TIMEOUT
from kubeffect.store.kubernetes.client import MERGE_PATCH, Client, Query, parse_object
from kubeffect.store.kubernetes.errors import ignoring
from kubeffect.store.kubernetes.paths import path
from kubeffect.store.kubernetes.watch import Watch

T = TypeVar("T")


class Collection:
    """In one namespace or in all. Objects come as JSON, so one that cannot be read hides none."""

    def __init__(
        self, client: Client, kind: type[Resource], namespace: str | None, fields: str = ""
    ) -> None:
        self.path = path(kind, namespace)
        self._client, self._kind = client, kind.__name__
        self._selector = {"fieldSelector": fields} if fields else {}

    def watch(
        self,
        on_event: Callable[[str, Json], None],
        timeout: float,
        relist: Callable[[], str] | None = None,
    ) -> Watch:
        return Watch(
            self._client, self.path, on_event, self._selector, relist=relist, timeout=timeout
        )

    def version(self) -> str:
        """The present one, found without reading the collection."""
        page = self._client.request("GET", self.path, query={"limit": 1})
        return str(page["metadata"]["resourceVersion"])

    def items(self) -> Iterator[Json]:
        return self._client.items(self.path, self._selector)

    def page(self, size: int, token: str = "") -> tuple[list[Json], str]:
        """Also returns the next page's token, which is empty after the last."""
        query: Query = {**self._selector, "limit": size, "continue": token}
        page = self._client.request("GET", self.path, query=query, timeout=6 * TIMEOUT)
        return page["items"] or [], page["metadata"].get("continue", "")

    def cached(self, keep: Callable[[Json], T], since: str) -> tuple[list[T], str]:
        """From the API server's cache, which finds a few among many quickly. With its version.

        That is no older than `since`, for which "0" takes any.
        The cache does not page, so each object is cut down by `keep` as soon as it is parsed.
        """

        def cut_down(found: Json) -> object:
            meta = found.get("metadata") if found.get("kind") == self._kind else None
            return keep(found) if isinstance(meta, dict) and "uid" in meta else found

        query = {**self._selector, "resourceVersion": since}
        reply = self._client.send("GET", self.path, query=query, timeout=6 * TIMEOUT)
        text = reply.decode(errors="replace")
        del reply  # Or it would be held twice for as long as it is parsed.
        page = parse_object(text, cut_down)
        return page["items"] or [], page["metadata"]["resourceVersion"]

    def patch_status(self, meta: Metadata, status: Readiness) -> bool:
        """False if the object has changed or gone since `meta` was read."""
        patch = {"metadata": {"resourceVersion": meta.resource_version}, "status": status.to_dict()}
        with ignoring(404, 409):
            where = f"{self.path}/{meta.name}/status"
            self._client.request("PATCH", where, patch, content_type=MERGE_PATCH)
            return True
        return False
