"""The operator's database: which namespaces it keeps, their heartbeats, and people's messages."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from kubeffect.api.effect import Effect, Source, State
from kubeffect.core import mirrors
from kubeffect.store.deadline import TIMEOUT
from kubeffect.store.errors import Conflict, StoreError
from kubeffect.store.kubernetes import ledger_note
from kubeffect.store.kubernetes.ledger_note import LedgerNote
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect.store.postgres.errors import BadUrl
from kubeffect.store.postgres.status import NamespaceStatus
from kubeffect.store.postgres.store import PostgresStore
from kubeffect.store.protocol import R

if TYPE_CHECKING:
    from kubeffect.store.postgres.database import Database

_HEARTBEAT = re.compile(r"[-0-9]{10}T[:0-9]{8}\.[0-9]{6}Z")


class Rows(PostgresStore):
    """With no `url_file`, it keeps no namespace, and nothing asks it anything."""

    def __init__(self, url_file: Path | None, cluster: KubernetesStore) -> None:
        super().__init__(_database(url_file) if url_file else cast("Database", None), cluster)
        self.policy_source = cluster.policy_source
        # `RowWatch` writes these two.
        self.statuses: dict[str, NamespaceStatus] = {}
        """Of the namespaces that it serves, as last seen."""
        self.is_followed = False
        """Whether the watch of their rows is up to date."""
        # By namespace: the one in the cluster's note, and then this replica's latest.
        self._heartbeats: dict[str, list[str]] = {}

    def serves(self, namespace: str) -> bool:
        return namespace in self.statuses

    def is_trusted(self, namespace: str) -> bool:
        """Writes a heartbeat, unless an earlier one is missing, and notes it in the cluster.

        While the cluster is away, it goes by the note as it was last read, and by its own last one.
        """
        client, known = self.cluster.client, self._heartbeats.get(namespace)
        try:
            note, version = ledger_note.read(client, namespace)
        except StoreError:
            if known is None:
                raise
            return self._beat(namespace, known[:1]) is not None
        if (beat := self._beat(namespace, [note.heartbeat if note else ""])) is None:
            return False
        # Another replica was first, or the cluster has gone since. The next one is noted instead.
        with suppress(StoreError):
            ledger_note.write(client, namespace, LedgerNote(self.ledger, beat), version)
        return True

    def _beat(self, namespace: str, noted: list[str]) -> str | None:
        own = self._heartbeats.get(namespace, [])[1:]
        earlier = [each for each in (*noted, *own) if _HEARTBEAT.fullmatch(each)]
        (beat,) = self.database.call("beat", namespace, earlier)
        self._heartbeats[namespace] = [*noted, *([beat] if beat else own)]
        return beat

    @property
    def ledger(self) -> str:
        return self.database.known().ledger

    def replace(self, record: R, timeout: float = TIMEOUT, *, dry_run: bool = False) -> R:
        """A person's word goes first, or an absence could free a key that they know paid."""
        if isinstance(record, Effect) and _is_failed_by_evidence(record):
            place = record.metadata.namespace, record.metadata.name
            mirror = self.cluster.get(Effect, *place)
            if mirror and mirror.spec.mirror and self.deliver(self.get(Effect, *place), mirror):
                raise Conflict(f"{place[1]} has had a message")
        return super().replace(record, timeout, dry_run=dry_run)

    def deliver(self, row: Effect | None, mirror: Effect) -> bool:
        """Whether the mirror had anything for the row, which must have been read after it."""
        if row is None or (delivered := mirrors.deliver(row, mirror, self.now())) is None:
            return False
        again = self.cluster.get(Effect, mirror.metadata.namespace, mirror.metadata.name)
        if again and again.metadata == mirror.metadata:
            super().replace(delivered)
        return True


def _is_failed_by_evidence(effect: Effect) -> bool:
    last = effect.status.history[-1:]
    return effect.status.state is State.FAILED and any(e.source is Source.VERIFIER for e in last)


def _database(url_file: Path) -> "Database":
    from kubeffect.store.postgres.database import Database  # The driver takes 11 MB.

    return Database(lambda: _read(url_file))


def _read(url_file: Path) -> str:
    """For each new connection, since the kubelet replaces a mounted Secret that changes."""
    try:
        return url_file.read_text("utf-8-sig")
    except OSError as error:
        raise BadUrl(f"Cannot read the database URL in {url_file}: {error.strerror}.") from None
    except UnicodeError:
        raise BadUrl(f"The database URL in {url_file} is not UTF-8.") from None
