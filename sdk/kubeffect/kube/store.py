"""kubeffect's resources on the API server, and the one loop that changes a record."""

import json
import math
import random
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple, TypeVar, overload

from pydantic import ValidationError

from kubeffect.api.base import API_VERSION, Resource
from kubeffect.api.effect import Effect
from kubeffect.api.run import STEP_LABEL_PREFIX, EffectRun
from kubeffect.kube.client import (
    TIMEOUT,
    ApiError,
    Client,
    KubeError,
    Unreachable,
    parse_object,
    path_of,
)

R = TypeVar("R", bound=Resource)
T = TypeVar("T")

ROOT = f"/apis/{API_VERSION}"

DecideOn = Callable[[R | None, datetime], R | None]
"""Given the record and the time, what to write; `None` writes nothing.

It is asked again after a conflict or a lost reply, so it must recognise its own earlier write.
"""
Decide = DecideOn[Effect]


class BoundPod(NamedTuple):
    name: str
    uid: str


class Unread(Enum):
    UNREAD = "unread"


class Deadline:
    """A bound on one operation, over all of its requests.

    It runs from now, or from `not_before()` if that is later.
    """

    def __init__(
        self, seconds: float = TIMEOUT, not_before: Callable[[], float] = lambda: -math.inf
    ) -> None:
        self._seconds = seconds
        self._made_at = time.monotonic()
        self._not_before = not_before
        self._backoff = 0.01

    @property
    def _end(self) -> float:
        return max(self._made_at, self._not_before()) + self._seconds

    def request_timeout(self) -> float:
        left = self._end - time.monotonic()
        if left <= 0:
            raise Unreachable(f"the API server did not answer within {self._seconds:g}s")
        # One silent request must leave time to find out what became of it.
        return min(left, self._seconds / 2)

    def pause_or_raise(self, error: KubeError) -> None:
        asked = error.details.get("retryAfterSeconds", 0) if isinstance(error, ApiError) else 0
        pause = asked + self._backoff * random.uniform(0.5, 1.5)
        self._backoff = min(2 * self._backoff, 1.0)
        if time.monotonic() + pause + 0.05 >= self._end:
            raise error
        time.sleep(pause)

    def retry(self, request: Callable[[float], T]) -> T:
        """Only for requests that are harmless to repeat."""
        while True:
            timeout = self.request_timeout()
            try:
                return request(timeout)
            except KubeError as error:
                if not error.is_transient:
                    raise
                self.pause_or_raise(error)


class Store:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._user: tuple[object, str] | None = None
        self.bound_pod: BoundPod | None = None
        """The pod that our token is bound to, once `user` has asked."""

    def now(self) -> datetime:
        return self.client.clock.now()

    @property
    def known_user(self) -> str | None:
        return self._user[1] if self._user and self._user[0] is self.client.config else None

    def user(self, deadline: Deadline | None = None) -> str:
        """Who the API server says that we are."""
        if self._user is None or self.known_user is None:
            path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            reply = (deadline or Deadline()).retry(
                lambda timeout: parse_object(
                    self.client.send("POST", path, json.dumps(review).encode(), timeout=timeout)
                )
            )
            info = reply["status"]["userInfo"]
            self.bound_pod = _bound_pod(info.get("extra", {}))
            self._user = (self.client.config, info["username"])
        return self._user[1]

    def get(
        self, kind: type[R], namespace: str, name: str, deadline: Deadline | None = None
    ) -> R | None:
        path = path_of(ROOT, namespace, kind.plural, name)
        try:
            return (deadline or Deadline()).retry(
                lambda timeout: _read(kind, self.client.send("GET", path, timeout=timeout))
            )
        except ApiError as error:
            if _is_missing(error, name):
                return None
            raise

    def all(self, kind: type[R], namespace: str, deadline: Deadline | None = None) -> list[R]:
        """For the kinds that people write, of which there are few."""
        path = path_of(ROOT, namespace, kind.plural)
        reply = (deadline or Deadline()).retry(
            lambda timeout: parse_object(self.client.send("GET", path, timeout=timeout))
        )
        return [kind.from_list(item) for item in reply["items"]]

    def effects(self, namespace: str | None, fields: dict[str, str]) -> Iterator[Effect]:
        selector = ",".join(f"{field}={_escape(value)}" for field, value in fields.items())
        path = path_of(ROOT, namespace, Effect.plural)
        return map(Effect.model_validate, self.client.items(path, {"fieldSelector": selector}))

    def count(self, namespace: str | None) -> int | None:
        """How many Effects are stored, without reading them. The API server need not say."""
        path = path_of(ROOT, namespace, Effect.plural)
        page = self.client.request("GET", path, query={"limit": 1})
        meta = page["metadata"]
        remaining: int | None = meta.get("remainingItemCount") if meta.get("continue") else 0
        return None if remaining is None else remaining + len(page["items"] or ())

    def runs(self, namespace: str | None, step: str | None = None) -> Iterator[EffectRun]:
        """`step` keeps those that have the Effect of that name as a step."""
        query = {"labelSelector": STEP_LABEL_PREFIX + step} if step else {}
        path = path_of(ROOT, namespace, EffectRun.plural)
        return map(EffectRun.model_validate, self.client.items(path, query))

    def steps_of(self, run: EffectRun) -> dict[str, Effect]:
        """The Effects of its steps that exist, by name, each read afresh."""
        found = (self.get(Effect, run.metadata.namespace, s.effect) for s in run.status.steps)
        return {effect.metadata.name: effect for effect in found if effect}

    @overload
    def change(
        self,
        namespace: str,
        name: str,
        decide: Decide,
        deadline: Deadline | None = None,
        assume: Effect | Unread | None = Unread.UNREAD,
        *,
        on_conflict: Callable[[], object] = ...,
    ) -> Effect | None: ...

    @overload
    def change(
        self,
        namespace: str,
        name: str,
        decide: DecideOn[R],
        deadline: Deadline | None = None,
        assume: R | Unread | None = Unread.UNREAD,
        *,
        kind: type[R],
    ) -> R | None: ...

    def change(
        self,
        namespace: str,
        name: str,
        decide: DecideOn[Any],
        deadline: Deadline | None = None,
        assume: Resource | Unread | None = Unread.UNREAD,
        *,
        kind: type[Resource] = Effect,
        on_conflict: Callable[[], object] = lambda: None,
    ) -> Resource | None:
        """Read, decide, and write unless someone else did first; else start again.

        `assume` saves the first read. A wrong guess costs only a refused write.
        """
        deadline = deadline or Deadline()
        while True:
            assumed_new = assume is None
            if assume is Unread.UNREAD:
                assume = self.get(kind, namespace, name, deadline)
            current, assume = assume, Unread.UNREAD
            changed: Resource | None = decide(current, self.now())
            if changed is None:
                return current
            timeout = deadline.request_timeout()
            try:
                return self._write(changed, timeout)
            except KubeError as error:
                if _is_conflict(error):
                    on_conflict()
                elif error.is_transient:
                    deadline.pause_or_raise(error)
                # A full quota forbids a create before the API server looks whether it exists.
                elif not (_is_missing(error, name) or (assumed_new and _is_forbidden(error))):
                    raise

    def update(self, effect: Effect, decide: Callable[[Effect, datetime], Effect | None]) -> Effect:
        """`change`, from an Effect that was just read. Nothing is written once it is deleted."""
        meta = effect.metadata

        def decide_if_there(current: Effect | None, now: datetime) -> Effect | None:
            return decide(current, now) if current and current.metadata.uid == meta.uid else None

        return self.change(meta.namespace, meta.name, decide_if_there, assume=effect) or effect

    async def try_write(
        self, effect: Effect, deadline: Deadline, on_conflict: Callable[[], object] = lambda: None
    ) -> Effect | None:
        """One write on the event loop. After `None`, `change` finds out what became of it."""
        try:
            reply = await self.client.try_send(*_write_request(effect), deadline.request_timeout())
            return Effect.model_validate_json(reply) if reply else None
        except ApiError:
            on_conflict()
        except ValidationError:
            pass
        return None

    def _write(self, record: R, timeout: float) -> R:
        return _read(type(record), self.client.send(*_write_request(record), timeout=timeout))


def _bound_pod(extra: dict[str, list[str]]) -> BoundPod | None:
    name, uid = (extra.get(f"authentication.kubernetes.io/pod-{part}") for part in ("name", "uid"))
    return BoundPod(name[0], uid[0]) if name and uid else None


def _read(kind: type[R], reply: bytes) -> R:
    try:
        return kind.model_validate_json(reply)
    except ValidationError:
        parse_object(reply)  # A reply that is cut short, or someone else's, is as good as lost.
        raise


def _write_request(record: Resource) -> tuple[str, str, bytes]:
    meta = record.metadata
    if meta.resource_version is None:
        method, path = "POST", path_of(ROOT, meta.namespace, record.plural)
    else:
        method, path = "PUT", path_of(ROOT, meta.namespace, record.plural, meta.name)
        # Nothing applies a record, and field ownership is a third of its size.
        record = record.but(metadata=meta.but(managedFields=[{}]))
    return method, path, record.model_dump_json(exclude_none=True).encode()


def _is_missing(error: KubeError, name: str) -> bool:
    """The object is not there, as opposed to its CRD or its namespace."""
    return isinstance(error, ApiError) and error.status == 404 and error.details.get("name") == name


def _is_forbidden(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.status == 403


def _is_conflict(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.status == 409


def _escape(value: str) -> str:
    return value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
