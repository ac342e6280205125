"""One run of two steps, whose block may end while the thread that takes them is still at work."""

from dataclasses import dataclass

from kubeffect.api.effect import State
from kubeffect.api.observation import Observation
from kubeffect.api.run import FINAL_OUTCOMES, EffectRun, Phase, Profile, RunAttempt, Step
from kubeffect.core.claims import refusals
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim, is_own
from kubeffect.core.effects import reports
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy.evaluation import Grant
from kubeffect.core.runs import stops, writes
from kubeffect.core.runs.outcomes import assess
from kubeffect.core.runs.steps import is_confirmed
from kubeffect.core.verification import evidence
from kubeffect.core.verification.evidence import new_check
from tests.faults.promises import require
from tests.faults.simulation import LEASE, Simulation
from tests.faults.world import POLICY, VERIFIER

RUN, PROFILE = "transfer", Profile.STANDARD
KEYS = {effect_name(key): key for key in ("debit", "credit")}


@dataclass
class Work:
    """What one attempt's block hands to its thread."""

    attempt_id: str
    is_taken: bool = False
    is_over: bool = False
    noted: str | None = None
    """The last step that its thread has learnt to be on the run."""


class RunWorld(Simulation):
    steps = 600

    def __init__(self, seed):
        super().__init__(seed)
        self.roles = [self.holder, self.thread, self.thread, self.operator]
        self._work = {}
        self._confirmed = set()
        # Attempts that are known on record to have left work undone, and why.
        self._cut_short = {}

    def change_run(self, role, decide):
        """`decide` also gets the steps' Effects, read after the run and before the write."""
        return self.change(role, RUN, lambda run, now: decide(run, self._effects(run), now))

    def _effects(self, run):
        names = (step.effect for step in run.status.steps) if run else ()
        return {name: self.records[name] for name in names if name in self.records}

    def holder(self):
        """As `RunHolder` does."""
        work = Work(self.new_id())
        attempt = RunAttempt(number=1, id=work.attempt_id, by="worker", confirm_within=LEASE)
        start = writes.Start("shop", RUN, RUN, PROFILE, "s" * 32, attempt, LEASE, must_exist=False)

        def begin(run, effects, now):
            if run and run.spec.attempt.id == attempt.id:
                return None
            if run and (reassessed := writes.reassess(run, effects, "worker", now)):
                return reassessed
            is_refused = writes.refusal(start, run, effects, now)
            return None if is_refused else writes.begin(start, run, effects, now)

        if (yield from self.change_run("holder", begin)).spec.attempt.id != attempt.id:
            return
        self._work[attempt.id] = work
        joins_until = self.now + self.random.choice((0.2, 0.5, 1, 9)) * self.random.random() * LEASE
        while not work.is_over and self.now < joins_until:
            yield
            if self.random.random() < 0.1:
                yield from self.change_run(
                    "holder", lambda run, _, now: writes.renew(run, attempt.id, now + LEASE)
                )
        yield from self.change_run(
            "holder", lambda run, effects, now: writes.end(run, attempt.id, effects, now)
        )

    def thread(self):
        work = next((work for work in self._work.values() if not work.is_taken), None)
        if work is None:
            return
        work.is_taken = True  # If it dies, the block still ends, as after a child process.
        for name in KEYS:
            if stop := (yield from self._take_step(work, name)):
                yield from self._publish(work, stop)
                break
        work.is_over = True

    def _take_step(self, work, name):
        """As `RunStep` does around a call. Gives what stopped it, if anything did."""
        step = Step(effect=name, action="pay", arguments_digest="d", attempt=1)
        if stop := (yield from self._note(work, step)):
            return stop
        work.noted = name
        subject, grant = Subject("shop", name, KEYS[name]), Grant(POLICY, None)
        claim = Claim(subject, "pay", Identity("d"), self.new_id(), "worker", "pod", grant)
        effect = yield from self.change("step", name, lambda e, now: decide_claim(claim, e, now))
        is_ours = is_own(claim, effect)
        if not is_ours and (refusal := refusals.refusal(claim, effect, self.now)):
            return stops.stop_for(refusal)
        stop = yield from self._note(work, step.replace(receipt=self.new_id()))
        if is_ours:
            if not stop:
                yield from self.pause() if self.random.random() < 0.2 else [None]
                self._send(name)
            attempt = effect.spec.attempt
            report = reports.Report(Reason.NOT_EXECUTED if stop else Reason.RETURNED)
            yield from self.change(
                "step", name, lambda e, now: reports.record(attempt, report, e, now)
            )
        while not stop and not is_confirmed(self.records[name], PROFILE):
            yield
        return stop

    def _note(self, work, step):
        stop = None

        def decide(run, _, now):
            nonlocal stop
            stop = writes.obstacle(run, work.attempt_id, step.effect, now, is_undo=False)
            noted = run if stop else writes.note(run, step)
            return None if noted == run else noted

        run = yield from self.change_run("step", decide)
        if stop and run.status.outcome:
            self.reached[f"late step of a {run.status.outcome.transaction_outcome} run"] += 1
        self.reached["step of a replaced attempt"] += run.spec.attempt.id != work.attempt_id
        return stop

    def _send(self, name):
        run = self.records[RUN]
        outcome = run.status.outcome
        is_closed = outcome and (outcome.safe_to_retry or outcome.production_success)
        require(not is_closed, "nothing is sent once a run is called done or safe to retry")
        self.reached["sent after the block ended"] += run.status.phase is Phase.ENDED
        self.acts.append(name)

    def _publish(self, work, stop):
        """As `RunMember.change` does."""

        def decide(run, effects, now):
            stopped = writes.halt(run, work.attempt_id, stop)
            if stopped == run:
                return None
            if run.status.phase is Phase.ENDED:
                return writes.reassess(stopped, effects, "worker", now) or stopped
            return stopped

        yield from self.change_run("step", decide)
        self._cut_short[work.attempt_id] = "refused a step"

    def operator(self):
        for name in KEYS:
            if name in self.acts and name not in self._confirmed and self.random.random() < 0.5:
                yield from self.change("operator", name, self._confirm)
        yield from self.change_run(
            "operator", lambda run, effects, now: run and writes.reassess(run, effects, "op", now)
        )

    def _confirm(self, effect, now):
        if effect.metadata.name in self._confirmed or evidence.obstacle(effect, now):
            return None
        check = new_check(effect, POLICY, VERIFIER, self.new_id(), now)
        seen = Observation(attempt_id=check.attempt_id, observed="present")
        return evidence.record(effect, check, seen, "operator", now, store_result=True)

    def observe(self, role, before, after):
        if not isinstance(after, EffectRun):
            if role == "operator" and after.status.state is State.COMMITTED:
                self._confirmed.add(after.metadata.name)
            return
        attempt_id, outcome = after.spec.attempt.id, after.status.outcome
        ends = after.status.phase is Phase.ENDED and before.status.phase is Phase.RUNNING
        if ends and self._work[attempt_id].noted not in (None, *self._confirmed):
            self._cut_short[attempt_id] = "ended in the middle of a step"
            self.reached["ended in the middle of a step"] += 1
        if outcome and outcome.production_success and len(self.acts) == len(KEYS):
            self.reached["VERIFIED by a later attempt"] += after.spec.attempt.number > 1
            self.reached["VERIFIED"] += 1

    def hold_now(self):
        require(len(set(self.acts)) == len(self.acts), "no step acts twice")
        run = self.records.get(RUN)
        if run and (why := self._cut_short.get(run.spec.attempt.id)):
            outcomes = (run.status.outcome, assess(run, self._effects(run), self.now))
            is_final = any(o and o.transaction_outcome in FINAL_OUTCOMES for o in outcomes)
            require(not is_final, f"a run that {why} is not VERIFIED")
