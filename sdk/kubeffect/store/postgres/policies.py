"""The copy of a namespace's policies that lets workers do without the cluster."""

import json
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from kubeffect.api.base import Json
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.store.deadline import Deadline
from kubeffect.store.postgres import POLICY_COPY_LASTS, errors, schema
from kubeffect.store.protocol import PolicySource
from kubeffect.store.reads import listed

if TYPE_CHECKING:
    from kubeffect.store.postgres.database import Database

_METADATA = ("namespace", "name", "uid", "generation", "creationTimestamp")


class CopiedPolicies:
    """Verifiers are not copied: only a run asks for them, and runs are in the cluster."""

    def __init__(self, database: "Database", in_cluster: Callable[[], PolicySource]) -> None:
        self._database, self._in_cluster = database, in_cluster

    def policies(self, namespace: str, deadline: Deadline | None = None) -> list[EffectPolicy]:
        copy, is_expired, version = self._database.read("policies", namespace, deadline=deadline)
        if int(version or 0) != schema.VERSION:  # It may be migrated under a running worker.
            raise errors.wrong_schema(int(version or 0))
        if copy is None or is_expired == "t":
            raise errors.no_policies(namespace, is_expired=copy is not None)
        return [listed(EffectPolicy, item) for item in json.loads(copy)]

    def verifiers(self, namespace: str) -> list[EffectVerifier]:
        return self._in_cluster().verifiers(namespace)

    def verifier(
        self, namespace: str, name: str, deadline: Deadline | None = None
    ) -> EffectVerifier | None:
        return self._in_cluster().verifier(namespace, name, deadline)


def copy(
    database: "Database",
    namespace: str,
    policies: Iterable[Json],
    read_at: datetime,
    lasts: timedelta = POLICY_COPY_LASTS,
) -> None:
    """As the cluster stores them, so that a worker judges for itself what it cannot read."""
    plain = [
        each | {"metadata": {name: each["metadata"][name] for name in _METADATA}}
        for each in policies
    ]
    text, seconds = json.dumps(plain, ensure_ascii=False), lasts.total_seconds()
    database.read("copy_policies", namespace, text, read_at.isoformat(), f"{seconds:f} seconds")
