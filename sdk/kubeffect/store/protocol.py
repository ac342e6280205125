"""What a store must do. `tests/store/test_contract.py` holds each store to it."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

from kubeffect.api.base import Json, Metadata, Resource
from kubeffect.api.effect import Attention, Effect, State
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import EffectRun
from kubeffect.api.verifier import EffectVerifier
from kubeffect.store.deadline import TIMEOUT, Deadline
from kubeffect.store.errors import Unreadable
from kubeffect.store.target import Target

R = TypeVar("R", bound=Resource)


@dataclass(frozen=True)
class EffectQuery:
    """An Effect matches if it has every field that is set. No namespace means all of them."""

    namespace: str | None
    name: str | None = None
    action: str | None = None
    states: Collection[State] = ()
    """Any of these, as stored: an attempt whose lease has lapsed is still `EXECUTING`."""
    attention: Attention | None = None
    compensates: str | None = None
    idempotency_key: str | None = None
    """The latest attempt's."""
    was_retried: bool = False
    is_unacknowledged: bool = False
    """It has a `status.ready` that nobody has acknowledged, which a later attempt may hide."""
    may_be_stale: bool = False
    """Lets a store answer from a cache. That is enough to find a record, never to decide.
    A feed then starts where that cache stands, so that nothing falls between it and a list."""
    on_unreadable: Callable[[tuple[str, str]], None] | None = None
    """With it, a list goes on past what cannot be read, and gives it each namespace and name."""


class Change(NamedTuple):
    namespace: str
    name: str
    effect: Effect | None
    """`None` if it was deleted, has ceased to match or cannot be read: `get` tells which."""
    is_unreadable: bool = False


class BoundPod(NamedTuple):
    name: str
    uid: str


class Event(NamedTuple):
    """A notice for whoever is on call. It is a courtesy; the history is the record."""

    reason: str
    message: str
    at: datetime
    is_warning: bool
    occasion: str
    """Whoever emits an Event for the same object, reason and occasion emits the same one."""


class PolicySource(Protocol):
    """Policies and verifiers. People write them, and a store only reads them."""

    def policies(self, namespace: str, deadline: Deadline | None = None) -> list[EffectPolicy]: ...

    def verifiers(self, namespace: str) -> list[EffectVerifier]: ...

    def verifier(
        self, namespace: str, name: str, deadline: Deadline | None = None
    ) -> EffectVerifier | None: ...


class Store(Protocol):
    """Keeps Effects and runs, and decides nothing. Every failure is a `StoreError`.

    A read that takes a deadline is tried again until then. A write is sent once, since only the
    loop in `store.writes` can tell whether it is still right.
    """

    @property
    def policy_source(self) -> PolicySource: ...

    @property
    def cluster(self) -> "Store":
        """Where runs are, and where people speak. It is this store, unless Effects are rows."""

    @property
    def default_namespace(self) -> str: ...

    def now(self) -> datetime:
        """The store's time, by which leases lapse. It does not block."""

    def user(self, deadline: Deadline | None = None) -> str:
        """Who the store says that we are."""

    @property
    def bound_pod(self) -> BoundPod | None:
        """The pod that our credentials are bound to, once `user` has asked."""

    def get(
        self, kind: type[R], namespace: str, name: str, deadline: Deadline | None = None
    ) -> R | None:
        """Never stale."""

    def create(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        """Gives it a uid and a version. Raises `Conflict` if its name is taken."""

    def replace(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        """Compare-and-swap: raises `Conflict` unless the stored version is the record's own."""

    def delete(self, record: Resource) -> None:
        """Raises `Conflict` unless the stored version is the record's own."""

    def effects(self, query: EffectQuery) -> Iterator[Effect]: ...

    def runs(
        self, namespace: str | None, step: str | None = None, name: str | None = None
    ) -> Iterator[EffectRun]:
        """`step` keeps those that have the Effect of that name as a step."""

    def count(self, namespace: str | None) -> int | None:
        """How many Effects are stored, if that can be told without reading them."""

    def export(self, kind: type[Resource], namespace: str | None) -> Iterator[Json]:
        """Every record as it is stored, also one that this release cannot read."""

    def follow(
        self, query: EffectQuery, on_change: Callable[[Change], None], on_gap: Callable[[], None]
    ) -> AbstractContextManager[None]:
        """The change feed: from entering the block, each change to an Effect that matches or did.

        Changes that follow each other closely may come as one, the last.
        Both callbacks may run on any thread. After `on_gap`, some changes were missed: read again.
        """

    def require_namespace(self, namespace: str) -> None:
        """Raises if it is known not to exist. A mistyped one would otherwise just look empty."""

    def emit(self, subject: Metadata, event: Event) -> None:
        """For a caller that was denied. It fails only if the namespace does not exist."""


class RowStore(Store, Protocol):
    """One that is not its own `cluster`. People reach its records through their mirrors."""

    def ask_for_mirrors(self, namespace: str, names: list[str], keep: timedelta) -> bool:
        """It does not wait for them, and the operator may have no room."""


@runtime_checkable
class SeesMirrors(Protocol):
    """A store that reads Effects from the cluster."""

    def mirrored(self, namespace: str | None, deadline: Deadline | None = None) -> list[str]:
        """The namespaces of which it sees only mirrors. No namespace means any."""


class Authorizer(Protocol):
    """The cluster, which says what a person may do on either store."""

    def may(self, verb: str, kind: type[Resource], namespace: str | None) -> bool:
        """No namespace means all of them."""


class Router(Store, Protocol):
    """Two stores as one. See `store/routed.py`."""

    covers_cluster: bool
    on_unreadable: Callable[[Unreadable], None] | None

    def with_cluster(self, target: Target, home: Callable[[], str]) -> "Router":
        """It shares the database's connections, and signs in to the cluster anew."""

    def of(self, namespace: str) -> Store:
        """The store that keeps its Effects."""

    @property
    def has_cluster(self) -> bool:
        """Whether one was chosen. It may not answer."""

    def served(self) -> list[str]:
        """The namespaces whose rows can be read now."""

    def is_copy(self, effect: Effect) -> bool:
        """Whether it mirrors a row that is itself read."""
