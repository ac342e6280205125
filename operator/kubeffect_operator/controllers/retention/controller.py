"""Delete the runs and the Effects that have outlived their policy's `retain`.

Only a namespace with such a policy is read. One thread takes the namespaces in turn, a page at a
time, and keeps nothing between pages but its place. Runs come first, since they keep their steps.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import ValidationError

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import EffectRun
from kubeffect.core import retention
from kubeffect.core.policy.former_policies import RetentionNote
from kubeffect.store.errors import Conflict, Unreadable
from kubeffect.store.kubernetes.collection import Collection
from kubeffect.store.kubernetes.errors import ApiError
from kubeffect.store.reads import steps_of
from kubeffect_operator.controllers.generations import GenerationFilter
from kubeffect_operator.controllers.retention.former_policies import FormerPolicies
from kubeffect_operator.manager import Manager
from kubeffect_operator.telemetry.logs import about, cause, decided, log
from kubeffect_operator.workqueue import Lane, key_of

PAGE_SIZE = 250
DELETIONS_PER_SECOND = 50
# However short `retain` is, a large namespace is being listed for a tenth of the time at most.
_REST_PER_SECOND_LISTED = 9

Record = Effect | EffectRun


@dataclass
class _Scan:
    kind: type[Record] = EffectRun
    token: str = ""
    seconds_listed: float = 0
    deleted: int = 0
    notes: Sequence[RetentionNote] = ()


class RetentionController:
    def __init__(self, manager: Manager, on_deleted: Callable[[str], object]) -> None:
        self._on_deleted = on_deleted
        self._store = manager.store
        self._namespaces = Lane(manager.queue, "retention", self.step)
        self._scans: dict[str, _Scan] = {}
        self._generations = GenerationFilter()
        self._former = FormerPolicies(manager.store)
        self._next_deletion = 0.0

    def on_policy(self, change: str, body: Json) -> None:
        if self._generations.is_news(change, body):
            self._former.on_policy(change, body)
            self._namespaces.add(body["metadata"]["namespace"])

    def step(self, namespace: str) -> float | None:
        """Deal with one page. Returns the seconds until the next, if any policy has `retain`."""
        # Taken out, so that a scan that fails begins anew.
        scan = self._scans.pop(namespace, _Scan())
        policies, scan.notes = self._former.read(namespace)
        interval = retention.interval(policies)
        if interval is None:
            return None
        self._sweep(namespace, scan, policies)
        if scan.kind is EffectRun and not scan.token:
            scan.kind = Effect
            self._sweep(namespace, scan, policies)
        if scan.token:
            self._scans[namespace] = scan
            return 0
        if scan.deleted:
            log.info("Retention deleted %d records in %s", scan.deleted, namespace)
        return max(interval.total_seconds(), _REST_PER_SECOND_LISTED * scan.seconds_listed)

    def _sweep(self, namespace: str, scan: _Scan, policies: list[EffectPolicy]) -> None:
        for record in _candidates(scan.kind, self._next_page(namespace, scan)):
            if _is_due(record, policies, scan.notes, self._store.now()):
                try:
                    scan.deleted += self._delete(record, scan.notes)
                except Unreadable:
                    _log_kept(record, "Unreadable", "one of its runs or steps cannot be read")
                except Conflict:
                    if self._store.get(scan.kind, namespace, record.metadata.name) is None:
                        break  # Another replica is at work on this page: take the next.
                except ApiError as error:
                    if error.status not in (400, 403, 422):
                        raise
                    # Another admission rule may guard this one, which must not shield the rest.
                    _log_kept(record, "DeletionRefused", cause(error))

    def _next_page(self, namespace: str, scan: _Scan) -> list[Json]:
        # With a selector one page could cost a read of everything, and a list from the API
        # server's cache (`resourceVersion=0`) comes whole.
        records, began = Collection(self._store.client, scan.kind, namespace), time.monotonic()
        try:
            items, scan.token = records.page(PAGE_SIZE, scan.token)
        except ApiError as error:
            if error.status != 410 or not scan.token:
                raise
            # A long backlog outlasts its token. What was deleted will not be listed again.
            scan.token = ""
            return self._next_page(namespace, scan)
        scan.seconds_listed += time.monotonic() - began
        return items

    def _delete(self, record: Record, notes: Sequence[RetentionNote]) -> bool:
        time.sleep(max(0, self._next_deletion - time.monotonic()))
        self._next_deletion = time.monotonic() + 1 / DELETIONS_PER_SECOND
        if not self._may_go(record, notes):
            return False
        self._store.delete(record)
        if isinstance(record, Effect):
            self._on_deleted(record.metadata.namespace)
        decided(record, "RetentionEnded", "Deleted, so its key can be used again")
        return True

    def _may_go(self, record: Record, notes: Sequence[RetentionNote]) -> bool:
        store, meta = self._store, record.metadata
        # Whoever corrects a mistaken `retain` must not have to wait for the end of the page.
        policies = store.policy_source.policies(meta.namespace)
        if isinstance(record, EffectRun):
            steps = steps_of(store, record)
            return retention.run_has_expired(record, steps, policies, store.now(), notes)
        is_expired = retention.has_expired(record, policies, store.now(), notes)
        return is_expired and next(store.runs(meta.namespace, meta.name), None) is None


def _is_due(
    record: Record, policies: list[EffectPolicy], notes: Sequence[RetentionNote], now: datetime
) -> bool:
    """As far as the record itself tells."""
    if isinstance(record, EffectRun):
        return retention.is_old(record, policies, now)
    return retention.has_expired(record, policies, now, notes)


def _candidates(kind: type[Record], items: list[Json]) -> Iterator[Record]:
    for item in items:
        # One with a finalizer stays after its deletion, and must not be counted again.
        if "deletionTimestamp" not in item["metadata"]:
            try:
                yield kind.model_validate(item)
            except ValidationError:
                extra = about(kind, *key_of(item), "Unreadable")
                log.warning("Kept: it cannot be read", extra=extra)


def _log_kept(record: Record, reason: str, why: str) -> None:
    meta = record.metadata
    log.warning("Kept: %s", why, extra=about(type(record), meta.namespace, meta.name, reason))
