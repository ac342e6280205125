"""For people's commands: the database for the namespaces that it keeps, and else the cluster.

No claim goes through it. A worker that fell back to the cluster could run a key a second time.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime

from kubeffect.api.base import Json, Metadata, Resource
from kubeffect.api.effect import Effect
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import EffectRun
from kubeffect.api.verifier import EffectVerifier
from kubeffect.store.deadline import TIMEOUT, Deadline
from kubeffect.store.errors import StoreError, Unreadable
from kubeffect.store.kubernetes import config
from kubeffect.store.kubernetes.client import Client
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect.store.postgres import queries
from kubeffect.store.postgres.store import PostgresStore
from kubeffect.store.protocol import BoundPod, Change, EffectQuery, Event, R, Store
from kubeffect.store.reads import listed_effects
from kubeffect.store.target import Target


class RoutedStore:
    def __init__(self, rows: PostgresStore, home: Callable[[], str]) -> None:
        """`home` gives the namespace of the command, whose store says who the user is."""
        self.rows, self.cluster, self._home = rows, rows.cluster, home
        self.policy_source = _Policies(self)
        self.covers_cluster = True
        """Whether "every namespace" includes those in the cluster."""
        self.on_unreadable: Callable[[Unreadable], None] | None = None
        """With it, a list goes on past a row that cannot be read."""
        self._latest: Store = rows

    def with_cluster(self, target: Target, home: Callable[[], str]) -> "RoutedStore":
        cluster = KubernetesStore(Client(target, is_lazy=True))
        return RoutedStore(PostgresStore(self.rows.database, cluster), home)

    def of(self, namespace: str) -> Store:
        """Where there is no cluster, or a move has begun, the database says why it cannot serve."""
        is_kept = self.rows.database.known().phases.get(namespace, "Closed") != "Closed"
        self._latest = store = self.rows if is_kept or not self.has_cluster else self.cluster
        return store

    @property
    def has_cluster(self) -> bool:
        return config.exists(self.cluster.client.target)

    def served(self) -> list[str]:
        return self.rows.database.hello().served

    def is_copy(self, effect: Effect) -> bool:
        return effect.spec.mirror is not None and self._reads_rows_of(effect.metadata.namespace)

    def _reads_rows_of(self, namespace: str) -> bool:
        return namespace in self.rows.database.known().served

    def mirrored(self, namespace: str | None, deadline: Deadline | None = None) -> list[str]:
        if (self.of(namespace) is self.rows) if namespace else not self.covers_cluster:
            return []
        noted = self.cluster.mirrored(namespace, deadline)
        return [each for each in noted if not self._reads_rows_of(each)]

    @property
    def default_namespace(self) -> str:
        return self.rows.default_namespace

    @property
    def bound_pod(self) -> BoundPod | None:
        return self.of(self._home()).bound_pod

    def now(self) -> datetime:
        """By the store that was last asked, whose record is the one being judged."""
        return self._latest.now()

    def user(self, deadline: Deadline | None = None) -> str:
        return self.of(self._home()).user(deadline)

    def get(
        self, kind: type[R], namespace: str, name: str, deadline: Deadline | None = None
    ) -> R | None:
        return self.of(namespace).get(kind, namespace, name, deadline)

    def create(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        return self.of(record.metadata.namespace).create(record, timeout, dry_run=dry_run)

    def replace(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        return self.of(record.metadata.namespace).replace(record, timeout, dry_run=dry_run)

    def delete(self, record: Resource) -> None:
        self.of(record.metadata.namespace).delete(record)

    def effects(self, query: EffectQuery) -> Iterator[Effect]:
        for store, namespace in self._parts(query.namespace):
            self._latest = store
            if namespace and store is self.rows:
                yield from self._rows(namespace, query)
            else:
                yield from (each for each in store.effects(query) if not self.is_copy(each))

    def runs(
        self, namespace: str | None, step: str | None = None, name: str | None = None
    ) -> Iterator[EffectRun]:
        return self.cluster.runs(namespace, step, name)

    def count(self, namespace: str | None) -> int | None:
        """The cluster's own count of every namespace would include mirrors."""
        return self.of(namespace).count(namespace) if namespace else None

    def export(self, kind: type[Resource], namespace: str | None) -> Iterator[Json]:
        parts = self._parts(namespace) if kind is Effect else [(self.cluster, namespace)]
        for store, part in parts:
            for item in store.export(kind, part):
                is_mirror = "mirror" in item.get("spec", ())
                if not (is_mirror and self._reads_rows_of(item["metadata"]["namespace"])):
                    yield item

    @contextmanager
    def follow(
        self, query: EffectQuery, on_change: Callable[[Change], None], on_gap: Callable[[], None]
    ) -> Iterator[None]:
        def pass_on(change: Change) -> None:
            if not (change.effect and self.is_copy(change.effect)):
                on_change(change)

        with ExitStack() as following:
            for store in self._stores(query.namespace):
                following.enter_context(store.follow(query, pass_on, on_gap))
            yield

    def require_namespace(self, namespace: str) -> None:
        self.of(namespace).require_namespace(namespace)

    def emit(self, subject: Metadata, event: Event) -> None:
        self.of(subject.namespace).emit(subject, event)

    def _stores(self, namespace: str | None) -> list[Store]:
        if namespace:
            return [self.of(namespace)]
        return [self.cluster, self.rows] if self.covers_cluster else [self.rows]

    def _parts(self, namespace: str | None) -> Iterator[tuple[Store, str | None]]:
        """What to read, and in which store."""
        if namespace:
            yield self.of(namespace), namespace
            return
        before = self.served()
        if self.covers_cluster:
            yield self.cluster, None
        # Reading one that has moved out meanwhile fails. Left out, it would be in neither part.
        for each in sorted({*before, *self.served()}):
            yield self.rows, each

    def _rows(self, namespace: str, query: EffectQuery) -> Iterator[Effect]:
        for item in queries.find(self.rows.database, namespace, queries.criteria(query)):
            try:
                yield from listed_effects(query, [item])
            except Unreadable as error:
                if self.on_unreadable is None:
                    raise
                self.on_unreadable(error)


class _Policies:
    """The database's copy is what workers go by. Once that has expired, people still have work."""

    def __init__(self, store: RoutedStore) -> None:
        self._store, self._in_cluster = store, store.cluster.policy_source

    def policies(self, namespace: str, deadline: Deadline | None = None) -> list[EffectPolicy]:
        store = self._store.of(namespace)
        try:
            return store.policy_source.policies(namespace, deadline)
        except StoreError as error:
            if store is self._store.rows and error.is_refusal:
                with suppress(StoreError):
                    return self._in_cluster.policies(namespace, deadline)
            raise

    def verifiers(self, namespace: str) -> list[EffectVerifier]:
        return self._in_cluster.verifiers(namespace)

    def verifier(
        self, namespace: str, name: str, deadline: Deadline | None = None
    ) -> EffectVerifier | None:
        return self._in_cluster.verifier(namespace, name, deadline)
