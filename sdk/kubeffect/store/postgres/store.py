"""Effects as rows. Runs stay in the cluster, which is not asked until one is."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

from pydantic import ValidationError

from kubeffect.api.base import Json, Metadata, Resource
from kubeffect.api.effect import MAX_MESSAGE_LENGTH, Effect
from kubeffect.api.run import EffectRun
from kubeffect.concurrency import ticks
from kubeffect.core.effects.arguments import printable
from kubeffect.store.deadline import TIMEOUT, Deadline
from kubeffect.store.errors import StoreError, Unreachable, Unreadable
from kubeffect.store.kubernetes import account
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect.store.postgres import Argument, Row, first_call, queries
from kubeffect.store.postgres.errors import (
    DatabaseUnavailable,
    NoNamespace,
    NotGranted,
    RowConflict,
)
from kubeffect.store.postgres.policies import CopiedPolicies
from kubeffect.store.protocol import BoundPod, Change, EffectQuery, Event, PolicySource, R
from kubeffect.store.reads import listed_effects

if TYPE_CHECKING:
    from kubeffect.store.postgres.database import Database

log = logging.getLogger("kubeffect")

_EPOCH = datetime.fromtimestamp(0, UTC)
# Longer than any one write loop goes on after a lost reply.
_UNCONFIRMED_SECONDS = 2 * 3600
_MAX_UNCONFIRMED = 10_000


class PostgresStore:
    def __init__(self, database: "Database", cluster: KubernetesStore) -> None:
        self.database, self.cluster = database, cluster
        self.policy_source: PolicySource = CopiedPolicies(database, lambda: cluster.policy_source)
        # The rows whose last write had no answer. Past the limit, every read is confirmed.
        self._unconfirmed: set[tuple[str, str]] = set()
        self._confirm_all_until = 0.0
        # By uid: what `claim_first` has written, for as long as its caller holds it.
        self._first_claims: WeakValueDictionary[str | None, Effect] = WeakValueDictionary()

    @cached_property
    def default_namespace(self) -> str:
        """As kubectl's. With no cluster in sight, the one that the role is granted."""
        if chosen := account.namespace(self.cluster.client.target):
            return chosen
        granted = self.database.known().granted
        # A guess could change with the next grant, and every key would then be new.
        if len(named := sorted(set(granted) - {"*"})) > 1:
            raise NoNamespace(f"The database role serves {', '.join(named)}. Choose a namespace.")
        return named[0] if named else "default"

    def now(self) -> datetime:
        return self.database.clock.now()

    def user(self, deadline: Deadline | None = None) -> str:
        if deadline:
            deadline.when_late = DatabaseUnavailable
        if user := self.database.known(deadline).user:
            return user
        if (hello := self.database.hello(deadline)).user is None:
            raise NotGranted(f"the role {hello.role} has no grant")
        return hello.user

    @cached_property
    def bound_pod(self) -> BoundPod | None:
        return account.bound_pod()

    def get(
        self, kind: type[R], namespace: str, name: str, deadline: Deadline | None = None
    ) -> R | None:
        if kind is not Effect:
            return self.cluster.get(kind, namespace, name, deadline)
        is_unsure = (namespace, name) in self._unconfirmed or ticks() < self._confirm_all_until
        function = "confirm_effect" if is_unsure else "get_effect"
        (text,) = self.database.read(function, namespace, name, deadline=deadline)
        try:
            return kind.model_validate_json(text) if text else None
        except ValidationError as error:
            raise Unreadable(error, name) from None

    def create(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        if not isinstance(record, Effect):
            return self.cluster.create(record, timeout, dry_run=dry_run)
        content, end = content_of(record), ticks() + timeout
        if not dry_run and (values := first_call.claim(content)):
            (answer,) = self._write("claim_first", record, values, timeout)
            if answer:
                claimed = _as_created(record, *answer.split())
                self._first_claims[claimed.metadata.uid] = claimed
                return cast(R, claimed)
        row = self._write("create_effect", record, (content, dry_run), end - ticks())
        return cast(R, _as_created(record, *row))

    def replace(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        if not isinstance(record, Effect):
            return self.cluster.replace(record, timeout, dry_run=dry_run)
        meta, version, end = record.metadata, None, ticks() + timeout
        claimed = None if dry_run else self._first_claims.get(meta.uid)
        if claimed and (values := first_call.commit(claimed, record)):
            (version,) = self._write("commit_first", record, values, timeout)
        if not version:
            arguments = (meta.resource_version, content_of(record), dry_run)
            (version,) = self._write("replace_effect", record, arguments, end - ticks())
        metadata = meta.replace(resource_version=version, generation=(meta.generation or 0) + 1)
        return cast(R, record.replace(metadata=metadata))

    def delete(self, record: Resource) -> None:
        if isinstance(record, Effect):
            self._write("delete_effect", record, (record.metadata.resource_version,), TIMEOUT)
        else:
            self.cluster.delete(record)

    def effects(self, query: EffectQuery) -> Iterator[Effect]:
        return listed_effects(query, self._find(query.namespace, queries.criteria(query)))

    def runs(
        self, namespace: str | None, step: str | None = None, name: str | None = None
    ) -> Iterator[EffectRun]:
        return self.cluster.runs(namespace, step, name)

    def count(self, namespace: str | None) -> int:
        """Past 10,000 in a namespace, it is an estimate."""
        spaces = queries.namespaces_of(self.database, namespace)
        return sum(int(self.database.read("count_effects", each)[0] or 0) for each in spaces)

    def export(self, kind: type[Resource], namespace: str | None) -> Iterator[Json]:
        return self._find(namespace, {}) if kind is Effect else self.cluster.export(kind, namespace)

    def follow(
        self, query: EffectQuery, on_change: Callable[[Change], None], on_gap: Callable[[], None]
    ) -> AbstractContextManager[None]:
        return queries.follow(self.database, query, on_change, on_gap)

    def require_namespace(self, namespace: str) -> None:
        """Every read has raised already, unless the database keeps it."""

    def emit(self, subject: Metadata, event: Event) -> None:
        """The operator passes it on to the cluster."""
        message = printable(event.message, MAX_MESSAGE_LENGTH)
        details = event._replace(message=message)._asdict() | {"at": event.at.isoformat()}
        try:
            self._add_errands(subject.namespace, [subject.name], "Event", details, timeout=2)
        except StoreError as error:
            log.warning("Could not emit the Event %s: %s", event.reason, error)

    def ask_for_mirrors(self, namespace: str, names: list[str], keep: timedelta) -> bool:
        """It does not wait for them. False if the operator has 1,000 others to make first."""
        return self._add_errands(namespace, names, "Mirror", {"seconds": keep.total_seconds()})

    def _add_errands(
        self, namespace: str, names: list[str], kind: str, details: Json, timeout: float = TIMEOUT
    ) -> bool:
        arguments = namespace, names, kind, json.dumps(details, ensure_ascii=False)
        return self.database.read("add_errands", *arguments, deadline=Deadline(timeout)) == ["t"]

    def _find(self, namespace: str | None, wanted: Json) -> Iterator[Json]:
        for each in queries.namespaces_of(self.database, namespace):
            yield from queries.find(self.database, each, wanted)

    def _write(
        self, function: str, effect: Effect, arguments: Sequence[Argument], timeout: float
    ) -> Row:
        place = effect.metadata.namespace, effect.metadata.name
        try:
            row = self.database.call(function, *place, *arguments, timeout=timeout)
        except BaseException as error:
            is_refusal = isinstance(error, StoreError) and error.is_refusal
            if not (is_refusal or isinstance(error, Unreachable)):
                self._note_unconfirmed(place)
            raise
        if row[0] is None:
            raise RowConflict(f"others kept changing {place[1]}")
        return row

    def _note_unconfirmed(self, place: tuple[str, str]) -> None:
        if len(self._unconfirmed) >= _MAX_UNCONFIRMED:
            self._confirm_all_until = ticks() + _UNCONFIRMED_SECONDS
            self._unconfirmed.clear()
        self._unconfirmed.add(place)


def _as_created(effect: Effect, uid: str | None, version: str | None) -> Effect:
    created = _EPOCH + timedelta(seconds=int(version or 0) // 1_000_000)
    metadata = effect.metadata.replace(
        uid=uid, resource_version=version, generation=1, creation_timestamp=created
    )
    return effect.replace(metadata=metadata)


def content_of(effect: Effect) -> str:
    """What a row keeps of it. The rest of `metadata` is in columns, or is the cluster's own."""
    meta = effect.metadata
    wanted: dict[str, Any] = {"spec": True, "status": True}
    given = {"annotations": meta.annotations, "labels": (meta.model_extra or {}).get("labels")}
    if kept := {name for name, members in given.items() if members}:
        wanted["metadata"] = kept
    return effect.model_dump_json(exclude_none=True, include=wanted)
