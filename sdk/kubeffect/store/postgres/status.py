"""How each namespace stands in the database, for any role that has a grant there."""

import json
from datetime import datetime
from typing import TYPE_CHECKING

from kubeffect.api.base import Model
from kubeffect.store.postgres import Phase

if TYPE_CHECKING:
    from kubeffect.store.postgres.database import Database


class NamespaceStatus(Model):
    name: str
    phase: Phase
    jobs: list[str]
    """Those of the role that asked."""
    stop_cause: str | None
    """NewTimeline, NewServer or HeartbeatMissing, while claims may have been lost."""
    lost_since: datetime | None
    is_seeded: bool
    """Whether `seed` has run since the stop."""
    heartbeat_at: datetime | None
    policies_confirmed_at: datetime | None
    policies_expire_at: datetime | None


def of_namespaces(database: "Database") -> list[NamespaceStatus]:
    (text,) = database.read("status")
    return [NamespaceStatus.model_validate(each) for each in json.loads(text or "[]")]
