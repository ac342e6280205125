"""One key, its provider and everyone who writes its record, around the real `core`.

Each actor is a generator that yields wherever another may come between. A seed picks who goes
next, who pauses or dies, and what becomes of each write. No rule of the API server helps here.
"""

import random
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kubeffect.api.effect import Resolution, State
from kubeffect.api.observation import Observation
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core import claims, evidence, leases, reports, resolutions, retention, schedules
from kubeffect.core.checks import new_check
from kubeffect.core.history import Reason
from kubeffect.core.identity import Identity
from kubeffect.core.policy import Grant
from kubeffect.core.transitions import has_lapsed, in_conflict
from tests.proof import promises

LEASE, WINDOW = timedelta(seconds=20), timedelta(seconds=30)
POLICY = EffectPolicy.model_validate(
    {"metadata": {"name": "all"}, "spec": {"actions": ["*"], "lease": "20s", "retain": "30s"}}
)
VERIFIER = EffectVerifier.model_validate(
    {
        "metadata": {"name": "provider"},
        "spec": {
            "strength": "IndependentSystem",
            "absenceIsFinalAfter": f"{WINDOW.seconds}s",
            "http": {
                "url": "https://provider.example",
                "records": "body",
                "select": "true",
                "match": "true",
            },
        },
    }
)
PLAN = schedules.Plan((timedelta(seconds=1), timedelta(seconds=10)), WINDOW)
SUBJECT = claims.Subject("shop", "refund", "refund")


@dataclass(frozen=True)
class Act:
    attempt: int
    is_late: bool
    shown_at: datetime


class World:
    grant = Grant(POLICY, None)
    # The longest rest of callers and of operators, in windows, and how often the person looks.
    tempers = ((0, 0, 0.02), (1, 0, 0.5), (6, 0, 0.02), (4, 6, 0.9))

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.effect = None
        self.acts = []
        self.started = set()
        self.may_yet_send = set()
        self.bindings = {}
        self.answers = {}
        self.deletions = 0
        self.deletions_before = {}
        self.reached = Counter()
        self._asleep_until = {}
        # Worlds differ, so that some have long runs of failures and others a slow operator.
        self._loss = self.random.choice((0.05, 0.3))
        self._refusals = self.random.choice((0.1, 0.5, 0.9))
        callers, operators, self._attentiveness = self.random.choice(self.tempers)
        self._rests = {self.caller: callers * WINDOW, self.operator: operators * WINDOW}
        self._roles = [self.caller] * self.random.choice((2, 3)) + [self.operator] * 2
        self._roles += [self.verifier, self.person, self.retention]

    def run(self, steps):
        actors = [role() for role in self._roles]
        for _ in range(steps):
            self.now += timedelta(seconds=self.random.expovariate(4))
            index = self.random.randrange(len(actors))
            if self._asleep_until.get(index, self.now) > self.now:
                continue
            luck = self.random.random()
            if luck < 0.02:
                self._asleep_until[index] = self.now + self.random.uniform(0.5, 6) * LEASE
            elif luck < 0.03 or next(actors[index], "ended") == "ended":
                actors[index].close()
                actors[index] = self._roles[index]()
                if rest := self._rests.get(self._roles[index]):
                    self._asleep_until[index] = self.now + self.random.random() * rest
            promises.hold_now(self)

    def write(self, role, read, wanted):
        """Conditional on what was read. True only if its sender learns that it was stored."""
        yield
        luck = self.random.random()
        if luck < self._loss / 2:
            self.reached[f"{role}'s write lost"] += 1
            return False
        if self.effect is not read:
            self.reached[f"{role} lost a race"] += 1
            return False
        self.observe(role, read, wanted)
        self.effect = wanted
        if wanted is None:  # Deleting a record re-arms its key.
            self.acts, self.started = [], set()
            self.deletions += 1
        else:
            self.deletions_before.setdefault(wanted.spec.attempt.id, self.deletions)
        yield
        if luck < self._loss:
            self.reached[f"{role}'s reply dropped"] += 1
            is_report = role == "holder" and wanted.status.state is not State.EXECUTING
            if is_report and self.random.random() < 0.7:
                yield from self.pause(at_most=10)  # It is tried again in the background.
        return luck >= self._loss

    def change(self, role, decide):
        """The loop of `Store.change`, with a gap at every point where a network has one."""
        while True:
            read = self.effect
            yield
            wanted = decide(read, self.now)
            if wanted is None:
                return read
            if (yield from self.write(role, read, wanted)):
                return wanted

    def update(self, role, decide):
        return self.change(role, lambda effect, now: effect and decide(effect, now))

    def update_own(self, claimed, decide):
        """As `Hold` does, this takes a later record of the same key for none."""

        def own(effect):
            if effect is None:
                return None
            is_recreated = reports.was_recreated(claimed, effect)
            promises.know_the_own_record(self, claimed, effect, is_recreated)
            self.reached["holder met a later record"] += is_recreated
            return None if is_recreated else effect

        return own((yield from self.change("holder", lambda e, now: own(e) and decide(e, now))))

    def caller(self):
        attempt_id = self.random.randbytes(8).hex()
        claim = claims.Claim(SUBJECT, "pay", Identity("d"), attempt_id, "worker", "pod", self.grant)
        effect = yield from self.change("caller", lambda e, now: claims.arrive(claim, e, now))
        if effect is None or not claims.is_own(claim, effect):
            refusal = claims.refusal(claim, effect, self.now)
            self.reached[f"told {refusal.reason}" if refusal else "replayed"] += 1
            promises.replay_only_what_acted(effect, refusal)
            return
        attempt, reason = effect.spec.attempt, Reason.NOT_EXECUTED
        if claims.may_execute(claim, effect, self.now):
            reason = yield from self._execute(effect)
        else:
            self.reached["claim learnt of too late"] += 1
        yield
        report = reports.Report(reason)
        effect = yield from self.update_own(
            effect, lambda e, now: reports.record(attempt, report, e, now)
        )
        promises.keep_the_report(attempt, reason, effect)

    def _execute(self, claimed):
        attempt = claimed.spec.attempt
        promises.start_once_and_on_record(self, attempt)
        self.started.add(attempt.number)
        self.may_yet_send.add(attempt.id)
        try:
            if not (yield from self.prepare(claimed)):
                return Reason.NOT_EXECUTED
            yield
            if self.random.random() < self._refusals:
                return self.random.choice((Reason.NOT_EXECUTED,) * 3 + (Reason.RAISED,))
            is_late = not promises.holds_lease(self, attempt)
            self.acts.append(Act(attempt.number, is_late, self.now + self.random.random() * WINDOW))
            self.reached["late send"] += is_late
            if self.random.random() < 0.4:
                yield from self.pause()
            return self.random.choice((Reason.RETURNED, Reason.RAISED))
        finally:
            self.may_yet_send.discard(attempt.id)

    def prepare(self, claimed):
        """What a worker does before it sends. False if it learns that it may not."""
        while self.random.random() < 0.5:
            yield from self.renew(claimed)
        return True

    def renew(self, claimed):
        if self.random.random() < 0.6:
            yield from self.pause()
        yield from self.update_own(
            claimed, lambda e, now: leases.renew(e, claimed.spec.attempt.id, now + LEASE, now)
        )

    def pause(self, at_most=3):
        until = self.now + self.random.uniform(0.8, at_most) * LEASE
        while self.now < until:
            yield

    def operator(self):
        yield from self.update("timer", leases.note_lapse)
        yield from self.update(
            "operator", lambda e, now: resolutions.answer(e, now, store_result=True)
        )
        yield from self.update("timer", lambda e, now: schedules.note(e, PLAN, now))
        yield from self.update("timer", self._begin_check)
        yield from self.update("operator", self._collect_check)

    def _begin_check(self, effect, now):
        is_wanted = schedules.is_due(effect, now) or self.random.random() < 0.1
        if effect.status.check or not is_wanted or evidence.obstacle(effect, now):
            return None
        check = new_check(effect, POLICY, VERIFIER, self.random.randbytes(8).hex(), now)
        self.bindings[check.job] = evidence.binding(effect)
        return evidence.begin(effect, check)

    def _collect_check(self, effect, now):
        check = effect.status.check
        if check is None or check.job not in self.answers:
            return None
        seen = self.answers[check.job]
        recorded = evidence.record(effect, check, seen, "operator", now, store_result=True)
        return schedules.after_check(recorded, check, PLAN, now)

    def verifier(self):
        check = self.effect and self.effect.status.check
        if check and check.job not in self.answers:
            self.answers[check.job] = yield from self.read_provider(self.bindings[check.job])

    def read_provider(self, binding):
        shown = sum(act.shown_at <= self.now for act in self.acts)
        self.reached["act not shown yet"] += shown < len(self.acts)
        truth = ("absent", "present", "conflicting")[min(shown, 2)]
        yield
        observed = self.random.choice([truth] * 9 + ["unknown"])
        return Observation(attempt_id=binding.attempt_id, observed=observed)

    def person(self):
        """Knows what the provider has done so far, but not whether a worker is only paused."""
        effect = self.effect
        if effect is None or effect.spec.resolution or self.random.random() > self._attentiveness:
            return
        if not (effect.status.attention or has_lapsed(effect, self.now)):
            return
        truth = "COMMITTED" if self.acts else "FAILED"
        resolution = Resolution(
            attempt=effect.spec.attempt.number,
            outcome=self.random.choice((truth, truth, "AMBIGUOUS")),
            by="on-call",
            reason="looked",
            seen=len(effect.status.history) if in_conflict(effect) else None,
        )
        if not promises.holds_lease(self, effect.spec.attempt):
            wanted = effect.but(spec=effect.spec.but(resolution=resolution))
            yield from self.write("person", effect, wanted)

    def retention(self):
        if self.effect and retention.has_expired(self.effect, [POLICY], self.now):
            yield from self.write("retention", self.effect, None)

    def observe(self, role, before, after):
        """A write is about to land."""
        promises.hold_across(self, role, before, after)
        if after is None:
            self.reached[f"{before.status.state} deleted"] += 1
        elif before is not None:
            old, new = before.status, after.status
            for entry in new.history[len(old.history) :]:
                self.reached[f"{old.state} to {new.state} by {entry.source}"] += 1
                self.reached[entry.reason] += 1
            for condition in set(new.conditions or ()) - set(old.conditions or ()):
                self.reached[f"{condition.type}: {condition.reason}"] += 1
            self.reached["conflict cleared"] += in_conflict(before) and not in_conflict(after)
            is_unlisted = new.state is State.EXECUTING and new.history == old.history
            self.reached["unlisted claim"] += role == "caller" and is_unlisted
