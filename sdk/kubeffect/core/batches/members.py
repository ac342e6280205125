"""Which check an Effect waits for, and how it joins a Job.

The Job is made first, and lists its members. Each Effect then takes its own `Check` from that
list, so whoever finds the Job can carry on. In a crowded Job, that write would be half of a
scheduled check's cost. So there the check is *implied*: the list alone says that it runs.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from kubeffect.api.base import Model
from kubeffect.api.batching import Batch
from kubeffect.api.effect import Check, Effect
from kubeffect.api.observation import Binding
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.times import Timestamp
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core import schedules
from kubeffect.core.verification import evidence

CROWD = 8
"""From this many checks, their Effects are spared the writes that only show progress."""


@dataclass(frozen=True, slots=True)
class Demand:
    """A check that has no Job yet."""

    verifier: str
    due: datetime
    is_requested: bool
    store_result: bool
    limit: int | None

    def goes_with(self, other: "Demand") -> bool:
        """A pod gives results for all of its checks or for none. Suspects keep to themselves."""
        mine = (self.verifier, self.store_result, self.limit)
        return mine == (other.verifier, other.store_result, other.limit)


class Member(Model):
    name: str
    uid: str | None = None
    finished: int
    """How many checks the Effect had finished when it was read."""
    follows: Timestamp | None = None
    """When the check began that this one runs again."""
    check: Check


def running_check(effect: Effect) -> Check | None:
    check = effect.status.check
    return None if check and check.batch and check.batch.runs_again else check


def due_at(effect: Effect, plan: schedules.Plan | None, now: datetime) -> datetime | None:
    """When it needs its next Job, whether or not its schedule has been stored."""
    if running_check(effect):
        return None
    if evidence.open_request(effect) is not None:
        return now
    due = schedules.next_check_at(schedules.note(effect, plan, now) or effect)
    # A rerun goes to the back, so that checks which keep failing starve no other.
    return max(due, now) if due and effect.status.check else due


def demand_of(effect: Effect, policy: EffectPolicy, due: datetime) -> Demand:
    assert policy.spec.verifier is not None
    batch = effect.status.check and effect.status.check.batch
    is_requested, limit = evidence.open_request(effect) is not None, batch.limit if batch else None
    return Demand(policy.spec.verifier, due, is_requested, policy.spec.store_result, limit)


def note_schedule(effect: Effect, plan: schedules.Plan | None, now: datetime) -> Effect | None:
    """Also drops a rerun that is no longer wanted."""
    if running_check(effect):
        return None
    due = due_at(effect, plan, now)
    wanted = effect if due and due <= now else effect.with_status(check=None)
    noted = schedules.note(wanted, plan, now) or wanted
    return None if noted == effect else noted


def fill(
    waiting: Iterable[tuple[Effect, EffectPolicy]],
    verifier: EffectVerifier,
    job: str,
    room: int,
    now: datetime,
) -> list[tuple[Member, Binding]]:
    """The first of them, and as many more as fit into `room` bytes."""
    taken: list[tuple[Member, Binding]] = []
    for effect, policy in waiting:
        check = evidence.new_check(effect, policy, verifier, job, now)
        member, binding = _member(effect, check), evidence.binding(effect)
        room -= size_of(member) + size_of(binding)
        if taken and room < 0:
            break
        taken.append((member, binding))

    def order(pair: tuple[Member, Binding]) -> tuple[bool, bytes]:
        # Another in each Job: a check on which the provider always balks must not always be first.
        shuffled = hashlib.sha256(f"{job}/{pair[0].name}".encode()).digest()
        return pair[0].check.request is None, shuffled

    return [(_among(member, len(taken)), binding) for member, binding in sorted(taken, key=order)]


def size_of(model: Model) -> int:
    return len(json.dumps(model.to_dict()))


def join(effect: Effect, member: Member) -> Effect | None:
    """`None` if it has joined already, or has had another check or attempt since it was read."""
    if running_check(effect) or effect.spec.attempt.id != member.check.attempt_id:
        return None
    return evidence.begin(effect, member.check) if _is_next(effect, member) else None


def is_implied(member: Member) -> bool:
    check = member.check
    is_crowded = check.batch is not None and check.batch.size >= CROWD
    return is_crowded and check.request is None and member.follows is None


def with_implied_check(effect: Effect, member: Member | None) -> Effect:
    """As if it had joined at once. So what is found of its attempt counts after a later one too."""
    if member and is_implied(member) and _is_next(effect, member):
        return effect.with_status(check=member.check)
    return effect


def _is_next(effect: Effect, member: Member) -> bool:
    return _position(effect) == (member.uid, member.finished, member.follows)


def _position(effect: Effect) -> tuple[str | None, int, datetime | None]:
    earlier = effect.status.check
    return effect.metadata.uid, effect.status.checks or 0, earlier.started_at if earlier else None


def _member(effect: Effect, check: Check) -> Member:
    uid, finished, follows = _position(effect)
    earlier = effect.status.check and effect.status.check.batch
    check = check.replace(batch=(earlier or Batch(size=1)).replace(runs_again=None))
    return Member(
        name=effect.metadata.name, uid=uid, finished=finished, follows=follows, check=check
    )


def _among(member: Member, size: int) -> Member:
    assert member.check.batch is not None
    return member.replace(check=member.check.replace(batch=member.check.batch.replace(size=size)))
