"""From checked rows to the store."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from kubeffect.api.effect import Effect
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.seeds import SeedOutcome, decide_seed
from kubeffect.engine.context import LedgerContext
from kubeffect.services import bulk
from kubeffect.services.seed.rows import Row
from kubeffect.store.writes import Unread, change


class SeedResult(NamedTuple):
    row: Row
    outcome: SeedOutcome
    action: str
    """The one that the key belongs to."""


def check_permission(ledger: LedgerContext, row: Row) -> None:
    _, created = decide_seed(row.seed, ledger.namespace, None, ledger.user(), ledger.now())
    assert created is not None
    bulk.dry_run(ledger, created)


def write(ledger: LedgerContext, rows: Sequence[Row], *, dry_run: bool) -> Iterator[SeedResult]:
    """In order. Each row stands alone, so it may stop anywhere and be run again."""
    return bulk.each(partial(_write, ledger, ledger.user(), dry_run), rows)


def _write(ledger: LedgerContext, user: str, dry_run: bool, row: Row) -> SeedResult:
    outcome, namespace = SeedOutcome.UNCHANGED, ledger.namespace

    def decide(current: Effect | None, now: datetime) -> Effect | None:
        nonlocal outcome
        outcome, changed = decide_seed(row.seed, namespace, current, user, now)
        return None if dry_run else changed

    # Most keys are new, and then the create is the only request.
    assume = Unread.UNREAD if dry_run else None
    name = effect_name(row.seed.key)
    stored = change(ledger.store, Effect, namespace, name, decide, ledger.deadline(), assume=assume)
    return SeedResult(row, outcome, stored.spec.action if stored else row.seed.action)
