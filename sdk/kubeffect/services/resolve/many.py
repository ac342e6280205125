"""Check each row of a file against its Effect. `proposals.submit` writes those that fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, partial

from kubeffect.api.effect import MAX_KEY_LENGTH, Effect
from kubeffect.api.policy import EffectPolicy
from kubeffect.core.effects import proposals, workers
from kubeffect.core.effects.arguments import printable
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.engine.context import LedgerContext
from kubeffect.services import bulk
from kubeffect.services.resolve.proposals import (
    Proposal,
    ResolutionResult,
    ResolutionStatus,
    check_permissions,
    disputed,
    stores_result,
)
from kubeffect.services.resolve.rows import Row
from kubeffect.store import mirrored
from kubeffect.store.protocol import Store


def propose(
    ledger: LedgerContext, rows: Sequence[Row], timeout: float, progress: bulk.Progress
) -> list[Proposal | ResolutionResult]:
    """For each row, what to write or why not to. It raises if a namespace would refuse them."""
    store, user = ledger.store, ledger.cluster_user()
    policies_in = cache(store.cluster.policy_source.policies)
    is_mirrored = cache(lambda name: bool(mirrored.namespaces(store, name, ledger.deadline())))
    checks = bulk.each(partial(_propose, store, policies_in, is_mirrored, user), rows)
    plans = list(progress(checks, len(rows), "Checking"))
    check_permissions(ledger, [plan for plan in plans if isinstance(plan, Proposal)], timeout)
    return plans


def _skipped(why: str, *next_command: str) -> ResolutionResult:
    return ResolutionResult(ResolutionStatus.SKIPPED, why, next_command)


def _propose(
    store: Store,
    policies_in: Callable[[str], list[EffectPolicy]],
    is_mirrored: Callable[[str], bool],
    user: str,
    row: Row,
) -> Proposal | ResolutionResult:
    effect = store.get(Effect, row.namespace, row.name)
    if effect is None and is_mirrored(row.namespace):
        return _skipped(f"it has no mirror. {mirrored.MirrorsOnly(row.namespace)}")
    if effect is None:
        return _skipped("there is no such Effect in this cluster.")
    if row.uid not in (None, effect.record_id) or (row.stamp and not row.stamp.is_of(effect)):
        why = "the row was listed in another cluster, or its Effect was deleted and made again."
        return _skipped(why, "show", row.name)
    if row.key is not None and row.key != effect.spec.key:
        if store.get(Effect, row.namespace, effect_name(printable(row.key, MAX_KEY_LENGTH))):
            return _skipped("the row has one Effect's name and another's key.")
        if effect.spec.mirror:
            return _skipped(f"its key may be another's. {mirrored.MirrorsOnly(row.namespace)}")
    plan = _plan(effect, row, policies_in, user, store.now())
    return plan if isinstance(plan, Proposal) else replace(plan, key=effect.spec.key)


def _plan(
    effect: Effect,
    row: Row,
    policies_in: Callable[[str], list[EffectPolicy]],
    user: str,
    now: datetime,
) -> Proposal | ResolutionResult:
    # No `seen`: a file shows no history, so it must never clear a Conflict.
    resolution = row.given.resolution(row.attempt, user)
    store_result = stores_result(policies_in, effect, resolution)
    if proposals.stands(effect, resolution, store_result=store_result):
        return ResolutionResult(ResolutionStatus.UNCHANGED)
    if in_conflict(effect):
        return _skipped("it has a Conflict, which a file cannot clear.", "show", row.name)
    if proposals.raises_conflict(effect, resolution):
        return disputed(effect, resolution)
    objection = proposals.objection(effect, resolution, now, store_result=store_result)
    objection = objection or _news(effect, row)
    return _skipped(objection) if objection else Proposal(effect, resolution, store_result)


def _news(effect: Effect, row: Row) -> str | None:
    if row.stamp is None:
        return None if row.seen is None else proposals.news_since(effect, row.seen)
    ended = row.stamp.worker_ended(may_send_now=workers.may_send(effect))
    return row.stamp.change(effect) or (ended if row.given.outcome == "FAILED" else None)
