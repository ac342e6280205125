"""Whatever `core` decides, the API server accepts from the role that decided it.

The walk itself is pure and long. The first write of each shape that it meets is then sent.
"""

import random
from datetime import UTC, datetime, timedelta

from kubeffect.api.effect import Approval, Check, Effect, Resolution, State
from kubeffect.api.observation import Observation, Observed
from kubeffect.api.policy import EffectPolicy
from kubeffect.core import restores, seeds
from kubeffect.core.claims import observing
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim
from kubeffect.core.effects import history, kept, leases, reports, resolutions, workers
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.effects.transitions import MOVES, in_conflict
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy import approvals, ready
from kubeffect.core.policy.evaluation import Grant
from kubeffect.core.verification import evidence, finality, pushed
from tests.resources.by_hand import REQUEST

WALKS, STEPS = 200, 100
POLICY = EffectPolicy.model_validate({"metadata": {"name": "all"}, "spec": {"actions": ["*"]}})
GUARDED = EffectPolicy.model_validate(
    POLICY.to_dict() | {"spec": {"actions": ["*"], "rules": [{"decision": "RequireApproval"}]}}
)
OBSERVING = EffectPolicy.model_validate(
    POLICY.to_dict() | {"spec": {"actions": ["*"], "mode": "Observe", "maxAttempts": 2}}
)
SILENT = EffectPolicy.model_validate(
    POLICY.to_dict() | {"spec": {"actions": ["*"], "onDoubt": "Silent"}}
)
EXECUTORS = ("executor", "executor-2")


class Walk:
    """Each step returns who writes, and what; `None` if `core` decides on no write."""

    def __init__(self, seed, users):
        self.random = random.Random(seed)
        self.users = users
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.effect = None
        self.attempts = {}
        self.request = 0
        self.digest = 0
        self.is_guarded = False
        self.policy = POLICY
        self.versions = []

    def writes(self):
        """Opens with a run of routine failures, so that many walks pass the listed attempts."""
        opening = [self.claim, self.fail] * self.random.choice((0, 0, 1, history.LISTED_ATTEMPTS))
        needs_approval = self.random.random() < 0.4
        if self.random.random() < 0.5:  # The worker dies, and a witness speaks before any caller.
            witnesses = ([self.ask, self.check, self.verdict], [self.propose, self.answer])
            opening += [self.claim, self.exit, self.wait, *self.random.choice(witnesses)]
        steps = (self.claim, self.report, self.renew, self.bind, self.lapse, self.ask, self.check)
        steps += (self.verdict, self.propose, self.answer, self.restore, self.exit)
        of_a_worker = (self.report, self.renew, self.bind, self.refuse_for_good)
        if needs_approval:
            opening.append(self.guard)
            steps += (self.change_arguments, self.approve, self.claim, self.note_denial)
        if self.random.random() < 0.4:
            steps += (self.observed_call, self.refuse_for_good, self.change_arguments, self.seed)
        if self.random.random() < 0.4:
            self.policy = self.random.choice((POLICY, SILENT))
            steps += (self.push, self.settle_by_kept, self.acknowledge)
        for step in (*opening, self.claim, *self.random.choices(steps, k=STEPS)):
            self.now += timedelta(seconds=self.random.choice((0.001, 0.25, 1, 61)))
            if not self.attempts and step in of_a_worker:
                continue
            role, changed = step()
            if changed is not None and changed != self.effect:
                yield step.__name__, role, self.effect, changed
                self.effect = changed
                self.versions.append(changed)
                if changed.status.state is State.EXECUTING:
                    attempt = changed.spec.attempt
                    self.attempts.setdefault(attempt.number, (role, attempt))

    def claim(self, observes=False):
        role, subject = self.random.choice(EXECUTORS), Subject("default", "walk", "walk")
        attempt_id, grant = self.random.randbytes(8).hex(), Grant(self.policy, {"amount": 0.1})
        if self.is_guarded and self.digest % 4 != 3:
            grant = Grant(GUARDED, grant.recorded, rule=0)
        if observes:
            grant = Grant(OBSERVING, grant.recorded)
        digest = f"digest-{self.digest}"
        claim = Claim(
            subject,
            "pay",
            Identity(digest),
            attempt_id,
            self.users[role],
            "pod",
            grant,
            has_ended=lambda _: self.random.random() < 0.5,
        )
        changed = decide_claim(claim, self.effect, self.now)
        if changed is None and observes:
            changed = observing.count(claim, self.effect, self.now)
        return role, changed

    def observed_call(self):
        return self.claim(observes=True)

    def refuse_for_good(self):
        return self.fail(permanent=True)

    def guard(self):
        self.is_guarded = True
        return None, None

    def change_arguments(self):
        self.digest += 1
        return self.claim()

    def approve(self):
        """A denial comes as the command writes it, or as a patch that leaves it to be recorded."""
        effect, user = self.effect, self.users["approver"]
        if not approvals.is_pending(effect) or approvals.denials(effect):
            return None, None
        decision = self.random.choice(("Approve", "Deny"))
        at = self.now.replace(microsecond=0)
        word = Approval(attempt=effect.spec.attempt.number, decision=decision, at=at)
        patched = effect.replace(spec=effect.spec.replace(approvals={user: word}))
        return "approver", self.random.choice((patched, approvals.give(effect, user, word, at)))

    def note_denial(self):
        return "operator", approvals.record_denial(self.effect, self.now)

    def latest(self):
        """The last attempt that started."""
        return self.attempts[max(self.attempts)]

    def fail(self, permanent=False):
        role, attempt = self.latest()
        report = reports.Report(Reason.NOT_EXECUTED, "declined", permanent=permanent)
        return role, reports.record(attempt, report, self.effect, self.now)

    def report(self):
        role, attempt = self.random.choice([self.latest(), *list(self.attempts.values())[-3:]])
        reason = self.random.choice((Reason.RETURNED, Reason.NOT_EXECUTED, Reason.RAISED))
        result = self.random.choice((None, "1.0")) if reason is Reason.RETURNED else None
        report = reports.Report(reason, result=result)
        return role, reports.record(attempt, report, self.effect, self.now)

    def renew(self):
        role, attempt = self.latest()
        until = self.now + timedelta(minutes=1)
        return role, leases.renew(self.effect, attempt.id, until, self.now)

    def bind(self):
        role, attempt = self.latest()
        return role, leases.bind(self.effect, attempt.id, {"id": self.random.random()}, self.now)

    def wait(self):
        self.now += timedelta(hours=1)
        return None, None

    def lapse(self):
        return "operator", leases.note_lapse(self.effect, self.now)

    def exit(self):
        user = self.users["operator"]
        return "operator", workers.note_gone(self.effect, user, workers.CONTAINER_EXITED, self.now)

    def ask(self):
        self.request += 1
        metadata = self.effect.metadata.replace(annotations={REQUEST: str(self.request)})
        return "resolver", self.effect.replace(metadata=metadata)

    def check(self):
        effect, request = self.effect, evidence.open_request(self.effect)
        if request is None or effect.status.check:
            return "operator", None
        if obstacle := evidence.obstacle(effect, self.now):
            return "operator", evidence.decline(effect, request, *obstacle, self.now)
        check = Check(
            job="job",
            request=request,
            attempt=effect.spec.attempt.number,
            attempt_id=effect.spec.attempt.id,
            facts_digest=finality.facts_digest(effect),
            quiet_since=history.quiet_since(effect),
            verifier="refunds",
            strength=self.random.choice(("IndependentSystem",) * 4 + ("PersistedState",)),
            min_strength="IndependentSession",
            absence_is_final_after=30,
            started_at=self.now,
        )
        return "operator", evidence.begin(effect, check)

    def verdict(self):
        if (check := self.effect.status.check) is None:
            return "operator", None
        observed = self.random.choice([*Observed, Observed.ABSENT])
        seen = Observation(attempt_id=check.attempt_id, observed=observed, result={"id": 1})
        user = self.users["operator"]
        recorded = evidence.record(self.effect, check, seen, user, self.now, store_result=True)
        return "operator", recorded

    def push(self):
        choice = self.random.choice
        said = pushed.Push(
            key="walk",
            observed=choice([*Observed, Observed.PRESENT]),
            source="webhook",
            arguments={"amount": choice((0.1, 0.1, 0.1, 2))},
            result=choice((None, "4")),
            finality_ref="declined",
            finality_for=self.effect.spec.attempt.id,
        )
        if not history.has_room_for_an_extra(self.effect):
            return None, None
        return "settler", pushed.record(self.effect, said, POLICY, self.users["settler"], self.now)

    def settle_by_kept(self):
        return self.random.choice((*EXECUTORS, "operator")), kept.settle(self.effect, self.now)

    def acknowledge(self):
        return self.random.choice(EXECUTORS), ready.acknowledge(
            ready.digest(self.effect), self.effect
        )

    def propose(self):
        effect, choice = self.effect, self.random.choice
        outcome = choice(("COMMITTED", "FAILED", "FAILED", "FAILED", "AMBIGUOUS"))
        resolution = Resolution(
            attempt=max(1, effect.spec.attempt.number - choice((0, 0, 0, 1))),
            outcome=outcome,
            by=self.users["resolver"],
            reason="looked",
            result="2" if outcome == "COMMITTED" else None,
            new_idempotency_key=choice((None, outcome == "FAILED")),
            permanent=choice((None, None, None, outcome == "FAILED")),
            seen=choice((None, len(effect.status.history))),
        )
        return "resolver", effect.replace(spec=effect.spec.replace(resolution=resolution))

    def answer(self):
        return "operator", resolutions.answer(self.effect, self.now, store_result=True)

    def seed(self):
        if self.random.random() < 0.7:
            return None, None
        seed, user = seeds.Seed("pay", "walk", "3"), self.users["restorer"]
        return "restorer", seeds.decide_seed(seed, "default", self.effect, user, self.now)[1]

    def restore(self):
        """Mostly an earlier version of this record, and now and then one of another making."""
        saved, user = self.random.choice(self.versions), self.users["restorer"]
        if history.entries_of(saved, saved.spec.attempt.number):
            assert restores.restore(saved, self.effect, user, self.now)[1] is None
        if self.random.random() < 0.8:
            return None, None
        attempt = saved.spec.attempt.replace(id="elsewhere", number=99)
        saved = saved.replace(spec=saved.spec.replace(attempt=attempt))
        return "restorer", restores.restore(saved, self.effect, user, self.now)[1]


def new_entry(old, new):
    return next(iter(new.status.history[len(old.status.history) :]), None)


def shape(step, old, new):
    if old is None:
        return step, new.status.state
    states = (old.status.state, new.status.state)
    states += (old.status.worker_gone is None, new.status.worker_gone is None)
    states += (history.ran_unclaimed(old), old.status.observed == new.status.observed)
    states += (new.spec.attempt.silent,)
    if (entry := new_entry(old, new)) is None:
        return step, states, old.status.attention is new.status.attention
    conflicts = (in_conflict(old), in_conflict(new))
    return step, states, conflicts, entry.reason, entry.attempt == new.spec.attempt.number


def test_the_api_server_accepts_whatever_core_decides(writer):
    roles = (*EXECUTORS, "resolver", "operator", "restorer", "approver", "settler")
    users = {role: writer.user(role) for role in roles}
    shapes = {}
    for seed in range(WALKS):
        for step, role, old, new in Walk(seed, users).writes():
            shapes.setdefault(shape(step, old, new), (role, old, new))

    for number, (described, (role, old, new)) in enumerate(shapes.items()):
        metadata = {"name": f"walk-{number}", "namespace": writer.space.name}
        if old is not None:
            start = old.replace(metadata=old.metadata.replace(**metadata))
            stored = Effect.model_validate(writer.put_there(start.to_dict()))
            metadata["resource_version"] = stored.metadata.resource_version
        write = new.replace(metadata=new.metadata.replace(**metadata))
        assert not writer.refusal(role, write.to_dict()), described

    updates = [(old, new, new_entry(old, new)) for _, old, new in shapes.values() if old]
    made = {(old.status.state, new.status.state, e and e.source) for old, new, e in updates}
    assert made >= {(*move, source) for move, sources in MOVES.items() for source in sources}
    assert made >= {(State.FAILED, State.EXECUTING, None), (State.EXECUTING, State.FAILED, None)}
    reasons = {entry.reason for _, _, entry in updates if entry}
    assert reasons == set(Reason) - {Reason.RESTORED_WHILE_RUNNING}  # That one comes by a create.
    assert any(in_conflict(old) and not in_conflict(new) for old, new, _ in updates)
