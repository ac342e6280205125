"""A store in this process's memory, for tests. It has no rules but compare-and-swap."""

import copy
import itertools
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Self

from kubeffect.api.base import Json, Metadata, Resource
from kubeffect.api.effect import Effect
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import EffectRun
from kubeffect.api.verifier import EffectVerifier
from kubeffect.store.deadline import TIMEOUT, Deadline
from kubeffect.store.errors import Conflict
from kubeffect.store.protocol import Change, EffectQuery, Event, R

_Address = tuple[type[Resource], str, str]


class MemoryPolicies:
    def __init__(self) -> None:
        self._policies: dict[tuple[str, str], EffectPolicy] = {}
        self._verifiers: dict[tuple[str, str], EffectVerifier] = {}

    def apply(self, manifest: EffectPolicy | EffectVerifier) -> None:
        place = manifest.metadata.namespace, manifest.metadata.name
        if isinstance(manifest, EffectPolicy):
            self._policies[place] = _versioned(manifest, self._policies.get(place))
        else:
            self._verifiers[place] = _versioned(manifest, self._verifiers.get(place))

    def remove_policy(self, namespace: str, name: str) -> None:
        self._policies.pop((namespace, name), None)

    def policies(self, namespace: str, deadline: Deadline | None = None) -> list[EffectPolicy]:
        return [each for place, each in sorted(self._policies.items()) if place[0] == namespace]

    def verifiers(self, namespace: str) -> list[EffectVerifier]:
        return [each for place, each in sorted(self._verifiers.items()) if place[0] == namespace]

    def verifier(
        self, namespace: str, name: str, deadline: Deadline | None = None
    ) -> EffectVerifier | None:
        return self._verifiers.get((namespace, name))


class MemoryStore:
    default_namespace = "default"
    bound_pod = None

    def __init__(self, user: str = "worker") -> None:
        self.policy_source = MemoryPolicies()
        self.clock_ahead = timedelta()
        self._user = user
        # As JSON, so that no reader shares a mutable part with the writer.
        self._records: dict[_Address, str] = {}
        self._followers: list[tuple[EffectQuery, Callable[[Change], None]]] = []
        # Reentrant: followers are told under it, which keeps changes in order, and they may write.
        self._lock = threading.RLock()

    @property
    def cluster(self) -> Self:
        return self

    def as_user(self, user: str) -> Self:
        """The same records, written to by someone else. Its clock is this one's as set now."""
        other = copy.copy(self)
        other._user = user
        return other

    def now(self) -> datetime:
        return datetime.now(UTC) + self.clock_ahead

    def user(self, deadline: Deadline | None = None) -> str:
        return self._user

    def get(
        self, kind: type[R], namespace: str, name: str, deadline: Deadline | None = None
    ) -> R | None:
        text = self._records.get((kind, namespace, name))
        return kind.model_validate_json(text) if text else None

    def create(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        created = record.metadata.replace(creation_timestamp=self.now().replace(microsecond=0))
        with self._lock:
            if _address(record) in self._records:
                raise Conflict(f"{record.metadata.name} exists")
            return self._put(record.replace(metadata=created), None, dry_run)

    def replace(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        with self._lock:
            return self._put(record, self._unchanged(record), dry_run)

    def delete(self, record: Resource) -> None:
        with self._lock:
            old = self._unchanged(record)
            del self._records[_address(record)]
            self._tell(old, None)

    def effects(self, query: EffectQuery) -> Iterator[Effect]:
        return (each for each in self._all(Effect, query.namespace) if _matches(query, each))

    def runs(
        self, namespace: str | None, step: str | None = None, name: str | None = None
    ) -> Iterator[EffectRun]:
        for run in self._all(EffectRun, namespace):
            has_step = step is None or any(each.effect == step for each in run.status.steps)
            if has_step and name in (None, run.metadata.name):
                yield run

    def count(self, namespace: str | None) -> int:
        return sum(1 for _ in self._all(Effect, namespace))

    def export(self, kind: type[Resource], namespace: str | None) -> Iterator[Json]:
        return (record.to_dict() for record in self._all(kind, namespace))

    @contextmanager
    def follow(
        self, query: EffectQuery, on_change: Callable[[Change], None], on_gap: Callable[[], None]
    ) -> Iterator[None]:
        self._followers.append((query, on_change))
        try:
            yield
        finally:
            self._followers.remove((query, on_change))

    def require_namespace(self, namespace: str) -> None:
        """Every namespace exists."""

    def emit(self, subject: Metadata, event: Event) -> None:
        """Nobody is on call."""

    def _unchanged(self, record: R) -> R:
        meta = record.metadata
        old = self.get(type(record), meta.namespace, meta.name)
        if old is None or old.metadata.resource_version != meta.resource_version:
            raise Conflict(f"{meta.name} has changed")
        return old

    def _put(self, record: R, old: R | None, dry_run: bool) -> R:
        text = _versioned(record, old).model_dump_json(exclude_none=True)
        stored = type(record).model_validate_json(text)
        if not dry_run:
            self._records[_address(record)] = text
            self._tell(old, stored)
        return stored

    def _all(self, kind: type[R], namespace: str | None) -> Iterator[R]:
        with self._lock:
            found = sorted(
                (address[1:], text)
                for address, text in self._records.items()
                if address[0] is kind and namespace in (None, address[1])
            )
        return (kind.model_validate_json(text) for _, text in found)

    def _tell(self, old: Resource | None, new: Resource | None) -> None:
        for query, on_change in self._followers[:]:
            if isinstance(new, Effect) and _matches(query, new):
                on_change(Change(new.metadata.namespace, new.metadata.name, new))
            elif isinstance(old, Effect) and _matches(query, old):
                on_change(Change(old.metadata.namespace, old.metadata.name, None))


_versions = itertools.count(1)


def _versioned(record: R, old: R | None) -> R:
    """As the API server does, it counts a generation for each change outside `metadata`."""
    uid, generation = str(uuid.uuid4()), 1
    if old is not None:
        has_changed = record.replace(metadata=old.metadata).to_dict() != old.to_dict()
        uid, generation = old.metadata.uid or uid, (old.metadata.generation or 0) + has_changed
    version = str(next(_versions))
    meta = record.metadata.replace(uid=uid, generation=generation, resource_version=version)
    return record.replace(metadata=meta)


def _address(record: Resource) -> _Address:
    return type(record), record.metadata.namespace, record.metadata.name


def _matches(query: EffectQuery, effect: Effect) -> bool:
    ready = effect.status.ready
    return (
        query.namespace in (None, effect.metadata.namespace)
        and query.name in (None, effect.metadata.name)
        and query.action in (None, effect.spec.action)
        and (not query.states or effect.status.state in query.states)
        and query.attention in (None, effect.status.attention)
        and query.compensates in (None, effect.spec.attempt.compensates)
        and query.idempotency_key in (None, effect.spec.attempt.idempotency_key)
        and (not query.was_retried or effect.spec.attempt.number != 1)
        and (not query.is_unacknowledged or (ready is not None and not ready.acknowledged))
    )
