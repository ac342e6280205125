"""Find Effects, look one up, wait for one, and follow their changes."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import chain, islice

from kubeffect.api.base import NAME_PATTERN
from kubeffect.api.effect import Attention, Effect, State
from kubeffect.api.policy import Approvals, matches_action
from kubeffect.api.run import EffectRun, RunOutcome
from kubeffect.concurrency import pauses
from kubeffect.core.effects import adoption, attention, kept
from kubeffect.core.effects.attention import attention_of
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.effects.leases import note_lapse
from kubeffect.core.effects.resolutions import disputes_failure
from kubeffect.core.effects.transitions import SETTLED, has_lapsed, known_state
from kubeffect.core.messages.display import visible
from kubeffect.core.policy import approvals, ready, retries
from kubeffect.core.policy.ready import Readiness
from kubeffect.core.runs.outcomes import assess
from kubeffect.engine import outbox
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import InvalidCall, SetupError
from kubeffect.services.feed import Address, Feed, address
from kubeffect.services.policy import SpecReader, spec_reader
from kubeffect.store import mirrored
from kubeffect.store.errors import StoreError
from kubeffect.store.protocol import EffectQuery
from kubeffect.store.reads import steps_of

# With the kind in front, as `kubectl get -o name` prints it.
_NAME = re.compile(rf"(?:effects?(?:\.kubeffect\.io)?/)?({NAME_PATTERN})")

# A database may hold millions. These bound how many of its rows are in memory at once.
MAX_FOUND = 100_000
MAX_SORTED = 10_000

ANY_REASON = "any"
APPROVED = "Approved"
"""Shown in place of AwaitingApproval, once a request `is_approved`."""


@dataclass(frozen=True)
class EffectFilter:
    """An Effect matches if it meets every field that is set."""

    action: str | None = None
    """It may end in `*`."""
    states: tuple[State, ...] = ()
    since: timedelta | datetime | None = None
    awaiting_retry: bool = False
    needs_attention: bool = False
    ready: bool = False
    everywhere: bool = False
    """In every namespace, and not only the ledger's."""
    seeded: bool = False
    would_replay: bool = False
    would_refuse: str | None = None
    """A reason, or `ANY_REASON`."""

    def matches(self, effect: Effect, spec_of: SpecReader, now: datetime) -> bool:
        start = now - self.since if isinstance(self.since, timedelta) else self.since
        return (
            (self.action is None or matches_action(self.action, effect.spec.action))
            and (not self.states or known_state(effect, now) in self.states)
            and (not self.awaiting_retry or retries.awaits_retry(effect))
            and (not self.needs_attention or attention_of(effect, now) is not None)
            and (not self.ready or readiness(effect, spec_of, now) is not None)
            and (start is None or self.since_of(effect, spec_of, now) >= start)
            and (not self.seeded or adoption.is_seeded(effect))
            and (not self.would_replay or adoption.would_replay(effect) > 0)
            and (self.would_refuse is None or _would_refuse(effect, self.would_refuse))
        )

    def since_of(self, effect: Effect, spec_of: SpecReader, now: datetime) -> datetime:
        """Ready work is as old as its answer."""
        found = readiness(effect, spec_of, now) if self.ready else None
        return found.since if found else since(effect, now)

    def namespace(self, ledger: LedgerContext) -> str | None:
        return None if self.everywhere else ledger.namespace

    def queries(self, ledger: LedgerContext) -> list[EffectQuery]:
        """Together they hold every match."""
        is_exact = self.action is not None and not self.action.endswith("*")
        query = EffectQuery(self.namespace(ledger), action=self.action if is_exact else None)
        if self.ready:
            requests = replace(query, states=[State.PENDING_APPROVAL])
            # In this order, since a request that is denied in between moves to the second.
            return [requests, replace(query, is_unacknowledged=True)]
        if self.awaiting_retry:
            return [replace(query, states=[State.FAILED])]
        if self.states:
            lapsed = [State.EXECUTING] if State.AMBIGUOUS in self.states else []
            return [replace(query, states=[*self.states, *lapsed])]
        if self.needs_attention:
            unsettled = [state for state in State if state not in SETTLED]
            return [replace(query, states=unsettled), replace(query, attention=Attention.CONFLICT)]
        return [query]


def _would_refuse(effect: Effect, wanted: str) -> bool:
    return any(wanted.lower() in (ANY_REASON, r.lower()) for r in adoption.would_refuse(effect))


def has_kept_evidence(effect: Effect, now: datetime) -> bool:
    """Whether a `present` that came under its lease would settle a doubt."""
    return kept.settle(effect, max(now, effect.status.lease_expires_at or now)) is not None


def is_approved(effect: Effect, spec_of: SpecReader, now: datetime) -> bool:
    return ready.is_approved(effect, _terms(effect, spec_of), now)


def readiness(effect: Effect, spec_of: SpecReader, now: datetime) -> Readiness | None:
    found = ready.readiness(effect, _terms(effect, spec_of), now)
    return found if found and ready.may_resume(spec_of(effect)) else None


def _terms(effect: Effect, spec_of: SpecReader) -> Approvals:
    """Only a request that someone has answered costs a read of its policy."""
    policy = spec_of(effect) if approvals.is_pending(effect) and effect.spec.approvals else None
    return policy.approval_terms if policy else Approvals()


def since(effect: Effect, now: datetime) -> datetime:
    """When it began to need attention; if it needs none, when something last happened to it."""
    entries, observed = effect.status.history, effect.status.observed
    entered = entries[-1].at if entries else effect.metadata.creation_timestamp
    called = observed.last_call_at if observed else None
    latest = max(filter(None, (entered, called)), default=None)
    return attention.since(note_lapse(effect, now) or effect) or latest or now


def matching(
    ledger: LedgerContext, chosen: EffectFilter, may_be_stale: bool = False
) -> Iterator[Effect]:
    """In no order. With `needs_attention` or `ready`, one may come twice."""
    found, spec_of = candidates(ledger, chosen, may_be_stale), spec_reader(ledger, strict=True)
    return (effect for effect in found if chosen.matches(effect, spec_of, ledger.now()))


def find(ledger: LedgerContext, chosen: EffectFilter, may_be_stale: bool = False) -> list[Effect]:
    """The matching Effects as they are stored, oldest first."""
    # Ready work shrinks only by being read.
    limit = MAX_FOUND if ledger.flags.has_database and not chosen.ready else None
    found = list(islice(_distinct(ledger, chosen, may_be_stale), limit and limit + 1))
    if limit and len(found) > limit:
        message = (
            f"More than {limit:,} Effects match, which is too many to hold. Narrow the filters."
        )
        scope = "-A" if chosen.everywhere else f"-n {ledger.namespace}"
        command = f"kubeffect list --all --summary {scope}"
        raise InvalidCall(message, reason="TooMany", command=command)
    return _oldest_first(ledger, chosen, found)


def _distinct(ledger: LedgerContext, chosen: EffectFilter, may_be_stale: bool) -> Iterator[Effect]:
    """Only the few that need attention or are ready can come twice, so only they are remembered."""
    seen: set[Address] = set()
    for effect in matching(ledger, chosen, may_be_stale):
        if address(effect) not in seen:
            yield effect
        if chosen.needs_attention or chosen.ready:
            seen.add(address(effect))


def _oldest_first(ledger: LedgerContext, chosen: EffectFilter, found: list[Effect]) -> list[Effect]:
    now, spec_of = ledger.now(), spec_reader(ledger)
    return sorted(found, key=lambda e: (chosen.since_of(e, spec_of, now), e.metadata.name))


def stream(ledger: LedgerContext, chosen: EffectFilter) -> list[Effect] | Iterator[Effect]:
    """`search`, with no limit: past `MAX_SORTED`, rows come one by one and in no order."""
    if not ledger.flags.has_database:
        return search(ledger, chosen)
    rest = _distinct(ledger, chosen, may_be_stale=not chosen.ready)
    if len(found := list(islice(rest, MAX_SORTED + 1))) > MAX_SORTED:
        return chain(found, rest)
    if not (found or chosen.everywhere):
        require_namespace(ledger)
    return _oldest_first(ledger, chosen, found)


def search(ledger: LedgerContext, chosen: EffectFilter) -> list[Effect]:
    """`find` for a person: it may be a moment old, and a mistyped namespace is an error."""
    # Ready work is read by programs, which act on it.
    found = find(ledger, chosen, may_be_stale=not chosen.ready)
    if not (found or chosen.everywhere):
        require_namespace(ledger)
    return found


def candidates(
    ledger: LedgerContext,
    chosen: EffectFilter,
    cached: bool = False,
    on_unreadable: Callable[[Address], None] | None = None,
) -> Iterator[Effect]:
    """Every match, among others."""
    for query in chosen.queries(ledger):
        # A cache does not page, and nearly every Effect is COMMITTED.
        is_few = bool(query.attention or (query.states and State.COMMITTED not in query.states))
        asked = replace(query, may_be_stale=cached and is_few, on_unreadable=on_unreadable)
        yield from ledger.store.effects(asked)


def require_namespace(ledger: LedgerContext) -> None:
    """A namespace that was mistyped lists as empty, which would look like a true answer."""
    try:
        ledger.store.require_namespace(ledger.namespace)
    except StoreError as error:
        if not error.lacks_namespace:
            raise
        message = f"There is no namespace {ledger.namespace}. See `kubectl get namespaces`."
        raise SetupError(message) from None


def require_records(
    ledger: LedgerContext, *, everywhere: bool = False, patient: bool = True
) -> None:
    """Raises where this ledger sees only mirrors, which would pass for all that there is."""
    namespace = None if everywhere else ledger.namespace
    mirrored.require_records(ledger.store, namespace, ledger.deadline() if patient else None)


def by_name(ledger: LedgerContext, name: str, *, or_mirror: bool = False) -> Effect | None:
    """`None` only if there is no such record. A mirror may be behind, but takes a person's word."""
    if (effect := _get(ledger, name)) is None:
        require_records(ledger)
    return effect if or_mirror or effect is None else mirrored.refuse_mirror(effect)


def _get(ledger: LedgerContext, name: str) -> Effect | None:
    return ledger.store.get(Effect, ledger.namespace, name, ledger.deadline())


def by_key(ledger: LedgerContext, key: str, *, or_mirror: bool = False) -> Effect | None:
    """With any outcome that this process has yet to write."""
    name = effect_name(key)
    outbox.catch_up(name, ledger.timeout)
    return by_name(ledger, name, or_mirror=or_mirror)


def _names(key_or_name: str) -> list[str]:
    as_name = _NAME.fullmatch(key_or_name)
    return [effect_name(key_or_name), *(as_name.groups() if as_name else ())]


def named(ledger: LedgerContext, key_or_name: str, *, everywhere: bool = False) -> list[Effect]:
    """Every Effect that the text could mean. Empty only if there is no such record."""
    names = _names(key_or_name)
    if everywhere:
        found = [e for name in names for e in ledger.store.effects(EffectQuery(None, name))]
    else:
        found = [effect for name in names if (effect := _get(ledger, name))]
    if not found:
        require_records(ledger, everywhere=everywhere)
    return found


def look_up(ledger: LedgerContext, key_or_name: str, *, everywhere: bool = False) -> Effect | None:
    """Text that fits two Effects is refused, never guessed at."""
    found = named(ledger, key_or_name, everywhere=everywhere)
    if len(places := sorted({effect.metadata.namespace for effect in found})) > 1:
        raise SetupError(f"It is in several namespaces: {', '.join(places)}. Choose one with -n.")
    if len(found) > 1:
        raise SetupError(
            f"That is the key of {found[0].metadata.name}, and the name of another Effect. For "
            f"the first, give its name. For the other, give its key: {visible(found[1].spec.key)}"
        )
    return found[0] if found else None


def run_by_name(ledger: LedgerContext, name: str, namespace: str | None = None) -> EffectRun | None:
    return ledger.store.get(EffectRun, namespace or ledger.namespace, name, ledger.deadline())


def runs_named(ledger: LedgerContext, key_or_name: str, namespace: str | None) -> list[EffectRun]:
    return [run for name in _names(key_or_name) for run in ledger.store.runs(namespace, name=name)]


def outcome_of(ledger: LedgerContext, run: EffectRun) -> RunOutcome:
    """From its steps as they are now."""
    return assess(run, steps_of(ledger.store, run), ledger.now())


def state_for_callers(effect: Effect, now: datetime) -> State:
    """A failure that a person disputes blocks the key, even before the operator has seen that."""
    return State.AMBIGUOUS if disputes_failure(effect) else known_state(effect, now)


def wait(
    ledger: LedgerContext,
    read: Callable[[], Effect | None],
    timeout: float,
    *,
    settled: bool,
    through_outages: bool = False,
) -> tuple[Effect | None, bool]:
    """Until it exists, and neither runs nor awaits approval; with `settled`, nor is in doubt.

    Returns the last reading, and whether that is the awaited one.
    """
    awaited, waits = SETTLED if settled else (*SETTLED, State.AMBIGUOUS), pauses(timeout)
    while True:
        try:
            effect = read()
        except StoreError as error:
            if not (through_outages and error.is_transient) or not (pause := next(waits, None)):
                raise
        else:
            is_over = effect is not None and state_for_callers(effect, ledger.now()) in awaited
            if is_over or not (pause := next(waits, None)):
                return effect, is_over
        time.sleep(pause)


def changes(ledger: LedgerContext, chosen: EffectFilter, listed: list[Effect]) -> Iterator[Effect]:
    """Each Effect that begins to match, changes while it matches, or has just ceased to."""

    def gist(effect: Effect, now: datetime) -> tuple[object, ...]:
        counted = effect.status.observed if chosen.would_replay or chosen.would_refuse else None
        spec, block = effect.spec, retries.block_of(effect)
        state, attention = known_state(effect, now), attention_of(effect, now)
        return state, attention, spec.attempt.number, spec.approvals, block, counted

    shown = {effect.record_id: (address(effect), gist(effect, ledger.now())) for effect in listed}
    running: dict[Address, Effect] = {}

    def read_again() -> Iterable[Effect]:
        missing = {place for place, _ in shown.values()}
        for effect in candidates(ledger, chosen):
            missing.discard(address(effect))
            yield effect
        feed.refresh(missing)

    with Feed(ledger.store, chosen.queries(ledger), read_again) as feed:
        feed.note_gap()  # Between the list and the feed.
        while True:
            for place, effect in feed.poll():
                running.pop(place, None)
                if effect is None:
                    continue
                uid, now = effect.record_id, ledger.now()
                if known_state(effect, now) is State.EXECUTING:
                    running[place] = effect
                _, before = shown.pop(uid, (None, None))
                if matches := chosen.matches(effect, spec_reader(ledger), now):
                    shown[uid] = place, gist(effect, now)
                if gist(effect, now) != before and (matches or before):
                    yield effect
            # No change tells of a lapse.
            feed.refresh(place for place, e in running.items() if has_lapsed(e, ledger.now()))
