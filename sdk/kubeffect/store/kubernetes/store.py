"""Effects and runs as custom resources on the API server."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

from pydantic import ValidationError

from kubeffect.api.base import GROUP, Json, Metadata, Resource
from kubeffect.api.effect import Effect
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import STEP_LABEL_PREFIX, EffectRun
from kubeffect.api.verifier import EffectVerifier
from kubeffect.store.deadline import TIMEOUT, Deadline
from kubeffect.store.errors import Conflict, ListExpired, SignInFailed, Unreadable
from kubeffect.store.kubernetes import access, events, ledger_note
from kubeffect.store.kubernetes.client import MERGE_PATCH, Client, parse_object, path_of
from kubeffect.store.kubernetes.collection import Collection
from kubeffect.store.kubernetes.errors import ApiError, ignoring
from kubeffect.store.kubernetes.paths import ROOT, path, selector
from kubeffect.store.kubernetes.watch import Watch
from kubeffect.store.protocol import BoundPod, Change, EffectQuery, Event, R
from kubeffect.store.reads import listed, listed_effects

# Unless it is strict, the API server drops the fields that its CRD lacks.
_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}
# Each speaks of the whole collection, without reading what may be 100,000 Effects.
_FIRST_PAGE = {"limit": 1}
_NONE_CACHED = {"resourceVersion": "0", "fieldSelector": "metadata.name=-"}


class KubernetesPolicies:
    def __init__(self, client: Client) -> None:
        self._client = client

    def policies(self, namespace: str, deadline: Deadline | None = None) -> list[EffectPolicy]:
        return self._all(EffectPolicy, namespace, deadline)

    def verifiers(self, namespace: str) -> list[EffectVerifier]:
        return self._all(EffectVerifier, namespace, None)

    def verifier(
        self, namespace: str, name: str, deadline: Deadline | None = None
    ) -> EffectVerifier | None:
        return _get(self._client, EffectVerifier, namespace, name, deadline)

    def _all(self, kind: type[R], namespace: str, deadline: Deadline | None) -> list[R]:
        page = self._client.read(path(kind, namespace), deadline=deadline)
        return [listed(kind, item) for item in page["items"]]


class KubernetesStore:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.policy_source = KubernetesPolicies(client)
        self.bound_pod: BoundPod | None = None
        self._user: tuple[object, str] | None = None

    @property
    def cluster(self) -> "KubernetesStore":
        return self

    @property
    def default_namespace(self) -> str:
        return self.client.config.namespace

    def now(self) -> datetime:
        return self.client.clock.now()

    def user(self, deadline: Deadline | None = None) -> str:
        """It is asked again with each new credential, which may be someone else's."""
        known, config = self._user, self.client.config
        if known is None or known[0] is not config or config.has_expired():
            self._user = known = (deadline or Deadline()).retry(self._review_user)
        return known[1]

    def _review_user(self, timeout: float) -> tuple[object, str]:
        config = self.client.authenticator.current(timeout)
        reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        reply = self.client.send("POST", reviews, json.dumps(review).encode(), timeout=timeout)
        info = parse_object(reply)["status"]["userInfo"]
        if not info.get("username"):  # As with an ID token whose claim is empty.
            raise SignInFailed("The API server takes the token, but finds no user name in it.")
        self.bound_pod = _bound_pod(info.get("extra", {}))
        return config, info["username"]

    def may(self, verb: str, kind: type[Resource], namespace: str | None) -> bool:
        return access.may(self.client, namespace, verb, kind.plural, GROUP)

    def get(
        self, kind: type[R], namespace: str, name: str, deadline: Deadline | None = None
    ) -> R | None:
        return _get(self.client, kind, namespace, name, deadline)

    def create(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        where = path(type(record), record.metadata.namespace)
        return self._write("POST", where, record, timeout, dry_run)

    def replace(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        meta = record.metadata
        # Nothing applies a record, and field ownership is a third of its size.
        record = record.replace(metadata=meta.replace(managedFields=[{}]))
        where = path(type(record), meta.namespace, meta.name)
        return self._write("PUT", where, record, timeout, dry_run)

    def delete(self, record: Resource, *, dry_run: bool = False) -> None:
        meta = record.metadata
        unchanged = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        with _telling_conflicts(meta.name):
            where = path(type(record), meta.namespace, meta.name)
            # A delete that has a body ignores its query.
            options = {"preconditions": unchanged, "dryRun": ["All"] if dry_run else []}
            self.client.request("DELETE", where, options)

    def merge_patch(
        self, kind: type[Resource], namespace: str, name: str, patch: Json, *, dry_run: bool = False
    ) -> None:
        """As `kubectl patch` does, whatever the stored version. No other store has it."""
        query = _DRY_RUN if dry_run else None
        self.client.request("PATCH", path(kind, namespace, name), patch, query, MERGE_PATCH)

    def served_plurals(self) -> set[str]:
        """Those of our kinds that the API server knows. Asking needs no role."""
        return {resource["name"] for resource in self.client.request("GET", ROOT)["resources"]}

    def effects(self, query: EffectQuery) -> Iterator[Effect]:
        found = Collection(self.client, Effect, query.namespace, selector(query)["fieldSelector"])
        return listed_effects(query, _cached(found) if query.may_be_stale else found.items())

    def runs(
        self, namespace: str | None, step: str | None = None, name: str | None = None
    ) -> Iterator[EffectRun]:
        query = {"labelSelector": STEP_LABEL_PREFIX + step} if step else {}
        query |= {"fieldSelector": f"metadata.name={name}"} if name else {}
        for item in self.client.items(path(EffectRun, namespace), query):
            yield listed(EffectRun, item)

    def count(self, namespace: str | None) -> int | None:
        page = self.client.read(path(Effect, namespace), _FIRST_PAGE)
        meta = page["metadata"]
        remaining: int | None = meta.get("remainingItemCount") if meta.get("continue") else 0
        return None if remaining is None else remaining + len(page["items"] or ())

    def export(self, kind: type[Resource], namespace: str | None) -> Iterator[Json]:
        try:
            yield from self.client.items(path(kind, namespace))
        except ApiError as error:
            if error.status == 410:
                raise ListExpired("The API server's listing expired.") from None
            raise

    @contextmanager
    def follow(
        self, query: EffectQuery, on_change: Callable[[Change], None], on_gap: Callable[[], None]
    ) -> Iterator[None]:
        where = path(Effect, query.namespace)

        def present_version() -> str:
            # A cached list cannot ask to be as new as etcd: on a quiet cluster, that times out.
            page = self.client.read(where, _NONE_CACHED if query.may_be_stale else _FIRST_PAGE)
            return str(page["metadata"]["resourceVersion"])

        def skip_the_gap() -> str:
            version = present_version()
            on_gap()
            return version

        def on_event(kind: str, item: Json) -> None:
            place = item["metadata"]["namespace"], item["metadata"]["name"]
            try:
                change = Change(*place, None if kind == "DELETED" else listed(Effect, item))
            except Unreadable:
                change = Change(*place, None, is_unreadable=True)
            on_change(change)

        watch = Watch(self.client, where, on_event, selector(query), relist=skip_the_gap)
        watch.start(present_version())
        try:
            yield
        finally:
            watch.stop()

    def require_namespace(self, namespace: str) -> None:
        with ignoring(403):  # A viewer need not be allowed to read namespaces.
            self.client.request("GET", path_of("/api/v1", None, "namespaces", namespace))

    def mirrored(self, namespace: str | None, deadline: Deadline | None = None) -> list[str]:
        return ledger_note.namespaces(self.client, namespace, deadline)

    def emit(self, subject: Metadata, event: Event) -> None:
        error = events.send(self.client, subject, event, "kubeffect", timeout=2)
        # For a worker, only a write tells a missing namespace from one that has no policy.
        if error is not None and error.lacks_namespace:
            raise error

    def _write(self, method: str, where: str, record: R, timeout: float, dry_run: bool) -> R:
        payload, name = record.model_dump_json(exclude_none=True).encode(), record.metadata.name
        with _telling_conflicts(name):
            query = _DRY_RUN if dry_run else None
            reply = self.client.send(method, where, payload, query, timeout=timeout)
        return _read(type(record), name, reply)


def _get(
    client: Client, kind: type[R], namespace: str, name: str, deadline: Deadline | None
) -> R | None:
    where = path(kind, namespace, name)
    try:
        return (deadline or Deadline()).retry(
            lambda timeout: _read(kind, name, client.send("GET", where, timeout=timeout))
        )
    except ApiError as error:
        if _is_missing(error, name):
            return None
        raise


def _cached(collection: Collection) -> Iterator[Json]:
    """It comes whole, and takes a fraction of the memory as text."""

    def pack(item: Json) -> bytes:
        # Recorded arguments that look like an Effect have been packed before it.
        return json.dumps(item, separators=(",", ":"), default=json.loads).encode()

    packed, _ = collection.cached(pack, "0")
    yield from map(json.loads, packed)


def _read(kind: type[R], name: str, reply: bytes) -> R:
    try:
        return kind.model_validate_json(reply)
    except ValidationError as error:
        parse_object(reply)  # A reply that is cut short, or someone else's, is as good as lost.
        raise Unreadable(error, name) from None


@contextmanager
def _telling_conflicts(name: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == 409 or _is_missing(error, name):
            raise Conflict(f"others kept changing {name}") from error
        raise


def _is_missing(error: ApiError, name: str) -> bool:
    """The object is not there, as opposed to its CRD or its namespace."""
    return error.status == 404 and error.details.get("name") == name and not error.lacks_namespace


def _bound_pod(extra: dict[str, list[str]]) -> BoundPod | None:
    name, uid = (extra.get(f"authentication.kubernetes.io/pod-{part}") for part in ("name", "uid"))
    return BoundPod(name[0], uid[0]) if name and uid else None
