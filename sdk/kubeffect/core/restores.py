"""What a record from a backup does to the cluster's. It may add a doubt, and never removes one."""

from datetime import datetime
from enum import Enum, auto

from kubeffect.api.base import Metadata
from kubeffect.api.effect import (
    MAX_MESSAGE_LENGTH,
    RECONCILE_ANNOTATION,
    Attention,
    Effect,
    Source,
    State,
)
from kubeffect.core.effects import history
from kubeffect.core.effects.arguments import printable
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.effects.transitions import (
    LEASE_EXPIRED,
    NOT_ACTED,
    RESOLUTION_OVERTAKEN,
    SETTLED,
    contradict,
    give_up,
    in_conflict,
    without_condition,
)
from kubeffect.core.policy import approvals
from kubeffect.core.seeds import was_created_by_seed


class RestoreOutcome(Enum):
    CREATED = auto()
    CREATED_IN_DOUBT = auto()
    UNCHANGED = auto()
    CONFLICT = auto()
    HISTORY_FULL = auto()
    CREATED_UNFINISHED = auto()
    RUN_DIFFERS = auto()


def restore(
    saved: Effect, current: Effect | None, user: str, now: datetime
) -> tuple[RestoreOutcome, Effect | None]:
    """What becomes of the saved record, and what to write, if anything."""
    if current is None:
        if saved.status.state is State.EXECUTING:
            return RestoreOutcome.CREATED_IN_DOUBT, _interrupted(_portable(saved), user, now)
        return RestoreOutcome.CREATED, _portable(saved)
    is_known = _continues(current, saved) or _agrees(current, saved)
    if (is_known and not _lacks_unclaimed_call(current, saved)) or _has_weighed(current, saved):
        return RestoreOutcome.UNCHANGED, None
    if not history.has_room_for_an_extra(current):
        return RestoreOutcome.HISTORY_FULL, None
    return RestoreOutcome.CONFLICT, _disputed(current, saved, user, now)


def portable_metadata(old: Metadata) -> Metadata:
    """Without what belongs to the old cluster, and what was asked of its operator."""
    annotations = {k: v for k, v in (old.annotations or {}).items() if k != RECONCILE_ANNOTATION}
    metadata = Metadata(name=old.name, namespace=old.namespace, annotations=annotations or None)
    return metadata.replace(labels=getattr(old, "labels", None))


def _portable(saved: Effect) -> Effect:
    effect = without_condition(saved, RESOLUTION_OVERTAKEN).with_status(check=None)
    # An approval may have been used since the backup was made.
    spec = saved.spec.replace(resolution=None, approvals=approvals.denials(saved) or None)
    return effect.replace(metadata=portable_metadata(saved.metadata), spec=spec)


def _interrupted(saved: Effect, user: str, now: datetime) -> Effect:
    entry = history.new_entry(saved, Source.RESTORE, Reason.RESTORED_WHILE_RUNNING, user, now)
    doubt = without_condition(saved, LEASE_EXPIRED).with_status(
        state=State.AMBIGUOUS,
        attention=Attention.CONFLICT if in_conflict(saved) else Attention.OUTCOME_UNKNOWN,
        history=(*saved.status.history, entry.replace(state=State.AMBIGUOUS)),
    )
    return give_up(doubt, now) if saved.spec.attempt.silent else doubt


def _continues(current: Effect, saved: Effect) -> bool:
    """Whether `current` is the saved record, as it was or as it went on."""
    was, now = saved.status, current.status
    if now.history[: len(was.history)] != was.history:
        return False
    if was.state is State.COMMITTED and now.state is not State.COMMITTED:
        return False
    if current.spec.attempt.id != saved.spec.attempt.id:
        # An attempt that the history does not list may be any attempt of that number.
        is_listed = bool(history.entries_of(saved, saved.spec.attempt.number))
        is_later = current.spec.attempt.number > saved.spec.attempt.number
        if was.state is State.PENDING_APPROVAL:  # A request gets a new id when it starts.
            return current.spec.attempt.number >= saved.spec.attempt.number
        return is_later and (is_listed or was.state is State.FAILED)
    is_unlisted_failure = (was.state, now.state) == (State.EXECUTING, State.FAILED)
    return len(now.history) > len(was.history) or is_unlisted_failure


def _agrees(current: Effect, saved: Effect) -> bool:
    if in_conflict(saved) and not (in_conflict(current) and _mark(current) == _mark(saved)):
        return False
    states = {current.status.state, saved.status.state}
    if states <= set(NOT_ACTED):
        return _other_block(saved, current) is None
    if (
        states == {State.COMMITTED}
        and was_created_by_seed(current)
        and not was_created_by_seed(saved)
    ):
        return current.spec.action == saved.spec.action  # As if the import had come first.
    if current.spec.attempt.id != saved.spec.attempt.id:
        return False
    if states == {State.COMMITTED}:
        return current.spec.action == saved.spec.action and saved.status.result in (
            None,
            current.status.result,
        )
    return states <= {State.EXECUTING, State.AMBIGUOUS}


def _other_block(saved: Effect, current: Effect) -> str | None:
    """What the backup holds against a call that the cluster would let run."""
    blocks = {"a denial": approvals.denial_of, "a permanent refusal": history.permanent_refusal}
    calls = (Identity.of(saved.spec.attempt), *map(Identity.of, saved.status.history))
    for name, block_of in blocks.items():
        if any(block_of(saved, call) and not block_of(current, call) for call in calls):
            return name
    return None


def _lacks_unclaimed_call(current: Effect, saved: Effect) -> bool:
    """Such a call adds no entry, so equal histories do not show that the cluster knows of it."""
    if not history.ran_unclaimed(saved) or saved.status.state in SETTLED:
        return False
    if current.status.state is State.COMMITTED or history.ran_unclaimed(current):
        return False
    return not any(
        map(history.is_persons_failure, history.entries_of(current, saved.spec.attempt.number))
    )


def _mark(saved: Effect) -> str:
    """Tells one version of a record from another. It is stored, so its form may not change."""
    return f"[{saved.spec.attempt.id}/{saved.status.state}/{len(saved.status.history)}]"


def _has_weighed(current: Effect, saved: Effect) -> bool:
    said = (entry.message for entry in current.status.history if entry.source is Source.RESTORE)
    return any(message and message.endswith(_mark(saved)) for message in said)


def _disputed(current: Effect, saved: Effect, user: str, now: datetime) -> Effect:
    attempt, mark, block = saved.spec.attempt, _mark(saved), _other_block(saved, current)
    why = (
        f"A backup has this key as {saved.status.state}"
        f"{' and in Conflict' if in_conflict(saved) else ''}"
        f"{f', with {block}' if block else ''}"
        f"{', with a call under mode: Observe' if history.ran_unclaimed(saved) else ''}, "
        f"at attempt {attempt.number} of {saved.spec.action} by {attempt.by}."
    )
    message = f"{printable(why, MAX_MESSAGE_LENGTH - len(mark) - 1)} {mark}"
    entry = history.new_entry(current, Source.RESTORE, Reason.BACKUP_DISAGREES, user, now)
    if _has_the_likelier_call(saved, current):
        entry = entry.replace(result=history.stored_result(saved))
        entry = history.with_arguments(entry, history.owner(saved))
    return contradict(current, entry.replace(message=message), why)


def _has_the_likelier_call(saved: Effect, current: Effect) -> bool:
    """Whether a person who says COMMITTED means the backup's arguments."""
    was, now_is = saved.status.state, current.status.state
    if now_is is State.COMMITTED or was in NOT_ACTED:
        return False  # A committed Effect goes on replaying what it did before.
    if was is State.COMMITTED or now_is in NOT_ACTED:
        return True
    # Both are in doubt. A later attempt of the same record shows that ours had failed.
    is_same_record = saved.status.history[:1] == current.status.history[:1]
    is_later = saved.spec.attempt.number > current.spec.attempt.number
    return is_same_record and is_later and not in_conflict(current)
