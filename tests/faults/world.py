"""One key, its provider and everyone who writes its record, around the real `core`."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from kubeffect.api.effect import Resolution, State
from kubeffect.api.observation import Observation
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.api.worker import Container, Worker
from kubeffect.core import retention, schedules
from kubeffect.core.claims import refusals
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim, is_own, may_execute
from kubeffect.core.effects import leases, reports, resolutions, workers
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.effects.transitions import has_lapsed, in_conflict
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy.evaluation import Grant
from kubeffect.core.verification import evidence
from kubeffect.core.verification.evidence import new_check
from tests.faults import promises
from tests.faults.simulation import LEASE, Simulation

WINDOW = timedelta(seconds=30)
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
SUBJECT = Subject("shop", "refund", "refund")


@dataclass(frozen=True)
class Act:
    attempt: int
    attempt_id: str
    is_late: bool
    shown_at: datetime


class World(Simulation):
    grant = Grant(POLICY, None)
    verifier_spec = VERIFIER
    # In windows, before the provider shows an act.
    least_lag = 0
    # How often a check is asked for before it is due.
    impatience = 0.1
    # The longest rest of callers and of operators, in windows, and how often the person looks.
    tempers = ((0, 0, 0.02), (1, 0, 0.5), (6, 0, 0.02), (4, 6, 0.9))

    def __init__(self, seed):
        super().__init__(seed)
        self.started = set()
        self.may_yet_send = set()
        self.failed_by_a_person = set()
        self.bindings = {}
        self.answers = {}
        self.deletions = 0
        self.deletions_before = {}
        self._containers = {}
        self._ended = set()
        self._exits = {}
        # Worlds differ, so that some have long runs of failures and others a slow operator.
        self._refusals = self.random.choice((0.1, 0.5, 0.9))
        callers, operators, self._attentiveness = self.random.choice(self.tempers)
        self.rests = {self.caller: callers * WINDOW, self.operator: operators * WINDOW}
        self.roles = [self.caller] * self.random.choice((2, 3)) + [self.operator] * 2
        self.roles += [self.verifier, self.person, self.retention]

    @property
    def effect(self):
        return self.records.get(SUBJECT.name)

    def hold_now(self):
        promises.hold_now(self)

    def after_a_dropped_reply(self, role, written):
        is_report = role == "holder" and written.status.state is not State.EXECUTING
        if is_report and self.random.random() < 0.7:
            yield from self.pause(at_most=10)  # It is tried again in the background.

    def update(self, role, decide):
        return self.change(role, SUBJECT.name, lambda effect, now: effect and decide(effect, now))

    def update_own(self, claimed, decide):
        """As `Hold` does, this takes a later record of the same key for none."""

        def own(effect):
            if effect is None:
                return None
            is_recreated = reports.was_recreated(claimed, effect)
            promises.know_the_own_record(self, claimed, effect, is_recreated)
            self.reached["holder met a later record"] += is_recreated
            return None if is_recreated else effect

        return own((yield from self.update("holder", lambda e, now: own(e) and decide(e, now))))

    def caller(self):
        """A process, which is one instance of a container on one of two machines."""
        name = next(name for name in "abc" if name not in self._containers)
        container = Container(name=name, pod="pod", pod_uid="uid", alive_at=self.now)
        pid, machine = self.random.randrange(1, 1 << 30), self.random.choice("xy")
        worker = Worker(
            pid=pid, start_ticks=0, boot_id=machine, pid_namespace=0, container=container
        )
        self._containers[name] = container
        try:
            yield from self.call(worker)
        finally:
            del self._containers[name]
            self._ended.add(pid)
            # A pod's status lags, so the next instance may claim before this exit shows.
            shown_at = self.now + self.random.random() * 2 * LEASE
            exited = workers.ContainerExit(self.now.replace(microsecond=0), 137, "Error")
            self._exits.setdefault(name, []).append((shown_at, exited))

    def new_claim(self, worker):
        def has_ended(attempt):
            theirs = attempt.worker
            return theirs.pid in self._ended if theirs.boot_id == worker.boot_id else None

        return Claim(
            *(SUBJECT, "pay", Identity("d"), self.new_id(), "worker", "pod", self.grant),
            worker=worker,
            has_ended=has_ended,
        )

    def call(self, worker):
        """Returns what its caller learns: a refusal's reason, or how the call ended."""
        claim = self.new_claim(worker)
        effect = yield from self.change(
            "caller", SUBJECT.name, lambda e, now: decide_claim(claim, e, now)
        )
        if effect is None or not is_own(claim, effect):
            refusal = refusals.refusal(claim, effect, self.now)
            self.reached[f"told {refusal.reason}" if refusal else "replayed"] += 1
            promises.replay_only_what_acted(effect, refusal)
            if refusal and effect:
                yield from self.after_a_refusal(effect)
            return refusal.reason if refusal else Reason.RETURNED
        attempt, reason = effect.spec.attempt, Reason.NOT_EXECUTED
        if may_execute(claim, effect, self.now):
            reason = yield from self._execute(effect)
        else:
            self.reached["claim learnt of too late"] += 1
        yield
        report = reports.Report(reason)
        effect = yield from self.update_own(
            effect, lambda e, now: reports.record(attempt, report, e, now)
        )
        promises.keep_the_report(attempt, reason, effect)
        return reason

    def after_a_refusal(self, effect):
        yield from ()

    def after_a_send(self, attempt, has_acted):
        """The provider has just acted on the attempt's request, or refused it."""

    def _execute(self, claimed):
        attempt = claimed.spec.attempt
        promises.start_once_and_on_record(self, attempt)
        self.started.add(attempt.number)
        self.may_yet_send.add(attempt.id)
        try:
            if not (yield from self.prepare(claimed)):
                return Reason.NOT_EXECUTED
            yield
            if self.random.random() < 0.15:
                yield from self._go_silent(attempt)
            if self.random.random() < self._refusals:
                self.after_a_send(attempt, has_acted=False)
                return self.random.choice((Reason.NOT_EXECUTED,) * 3 + (Reason.RAISED,))
            is_late = not promises.holds_lease(self, attempt)
            shown_at = self.now + self.random.uniform(self.least_lag, 1) * WINDOW
            self.acts.append(Act(attempt.number, attempt.id, is_late, shown_at))
            self.after_a_send(attempt, has_acted=True)
            self.reached["late send"] += is_late
            self.reached["sent after a person's wrong word"] += (
                attempt.id in self.failed_by_a_person
            )
            self.reached["sent after an overdue absence"] += self._was_overdue(attempt)
            if self.random.random() < 0.4:
                yield from self.pause()
            return self.random.choice((Reason.RETURNED, Reason.RAISED))
        finally:
            self.may_yet_send.discard(attempt.id)

    def _go_silent(self, attempt):
        """As if frozen, and if it can, until just after someone has looked for its act."""
        until = self.now + 12 * LEASE
        while self.now < until and leases.is_running(self.effect, attempt.id):
            if self._was_overdue(attempt):
                return
            yield

    def _was_overdue(self, attempt):
        """A verifier found nothing, more than a window after the attempt's lease had ended."""
        status = self.effect.status
        found = (e.evidence for e in status.history if e.evidence and e.attempt == attempt.number)
        return status.state is State.EXECUTING and any(
            each.observed == "absent" and each.read_at > status.lease_expires_at + WINDOW
            for each in found
        )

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

    def operator(self):
        yield from self.update("timer", leases.note_lapse)
        yield from self.update("timer", self._note_exit)
        yield from self.update(
            "operator", lambda e, now: resolutions.answer(e, now, store_result=True)
        )
        yield from self.update("timer", lambda e, now: schedules.note(e, PLAN, now))
        yield from self.update("timer", self._begin_check)
        yield from self.update("operator", self._collect_check)

    def _note_exit(self, effect, now):
        container = workers.awaited_container(effect)
        exits = reversed(self._exits.get(container.name, ())) if container else ()
        latest = next((exited for shown_at, exited in exits if shown_at <= now), None)
        if latest is None:
            return None
        self.reached["shown an earlier instance's exit"] += latest.finished_at < container.alive_at
        return workers.note_exit(effect, latest, "operator", now)

    def _begin_check(self, effect, now):
        is_wanted = schedules.is_due(effect, now) or self.random.random() < self.impatience
        if effect.status.check or not is_wanted or evidence.obstacle(effect, now):
            return None
        check = new_check(effect, POLICY, self.verifier_spec, self.new_id(), now)
        self.bindings[check.job] = evidence.binding(effect)
        return evidence.begin(effect, check)

    def _collect_check(self, effect, now):
        check = effect.status.check
        if check is None or check.job not in self.answers or not evidence.may_record(effect, check):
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
            wanted = effect.replace(spec=effect.spec.replace(resolution=resolution))
            yield from self.write("person", SUBJECT.name, effect, wanted)

    def retention(self):
        if self.effect and retention.has_expired(self.effect, [POLICY], self.now):
            yield from self.write("retention", SUBJECT.name, self.effect, None)

    def observe(self, role, before, after):
        promises.hold_across(self, role, before, after)
        if after is None:  # Deleting a record re-arms its key.
            self.acts, self.started = [], set()
            self.deletions += 1
            self.reached[f"{before.status.state} deleted"] += 1
            return
        self.deletions_before.setdefault(after.spec.attempt.id, self.deletions)
        if before is not None:
            old, new = before.status, after.status
            for entry in new.history[len(old.history) :]:
                self.reached[f"{old.state} to {new.state} by {entry.source}"] += 1
                self.reached[entry.reason] += 1
                if entry.state is State.FAILED and not promises.has_reported(before):
                    if entry.source == "Resolution":
                        self.failed_by_a_person.add(before.spec.attempt.id)
                    elif entry.source == "Verifier" and old.worker_gone:
                        self.reached[f"FAILED after {old.worker_gone.reason}"] += 1
            for condition in set(new.conditions or ()) - set(old.conditions or ()):
                self.reached[f"{condition.type}: {condition.reason}"] += 1
            self.reached["conflict cleared"] += in_conflict(before) and not in_conflict(after)
            is_unlisted = new.state is State.EXECUTING and new.history == old.history
            self.reached["unlisted claim"] += role == "caller" and is_unlisted
