"""Several doubts whose checks share Jobs, between two operators and a kubelet that fails them."""

from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from unittest.mock import patch

from kubeffect.api.effect import Effect, Resolution
from kubeffect.api.observation import Observation
from kubeffect.core.batches import members, outcomes, pacing
from kubeffect.core.batches.outcomes import Ending, Outcome
from kubeffect.core.batches.queue import CheckQueue
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim
from kubeffect.core.effects import reports, resolutions
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy.evaluation import Grant
from kubeffect.core.verification import verdicts
from tests.faults.promises import require
from tests.faults.simulation import Simulation
from tests.faults.world import PLAN, POLICY, VERIFIER

_POLICY = POLICY.model_validate(
    POLICY.to_dict()
    | {"spec": POLICY.to_dict()["spec"] | {"verification": {"verifier": "provider"}}}
)
_KEYS = tuple(f"refund-{number}" for number in range(6))
_LINE = ("shop", "provider")
_DELETED = Outcome(Ending.LOST, "deleted")
_CALM_ROUNDS, _CALM_ROUND = 60, timedelta(seconds=20)


@dataclass(eq=False)
class Job:
    checks: list
    """Each a member and its binding."""
    runs: list = field(default_factory=list)
    """Each a termination message, or how the program ended with none."""
    is_open: bool = True


class BatchingWorld(Simulation):
    steps = 4000

    def __init__(self, seed):
        super().__init__(seed)
        self.jobs = {}
        self._poison = self.random.choice((None, _KEYS[0]))
        self._trouble = self.random.choice((0.2, 0.6))
        self._attempt_ids = {}
        self._counted = set()
        self._concluded = {}
        self._failed_alone = set()
        self.records["provider"] = VERIFIER
        for key in _KEYS:
            self.records[key] = self._in_doubt(key, None)
            self._note_attempt(self.records[key])
        self.roles = [self.operator] * 2 + [self.kubelet, self.deleter, self.caller, self.person]
        self.rests = dict.fromkeys((self.deleter, self.person), timedelta(seconds=200))

    def run(self):
        with patch.object(members, "CROWD", self.random.choice((2, members.CROWD))):
            self._run_until_calm()

    def _run_until_calm(self):
        super().run()
        self._loss = self._trouble = 0
        for _ in range(_CALM_ROUNDS):
            if not any(map(self._waits, _KEYS)):
                break
            self.now += _CALM_ROUND
            for role in (self.operator, self.kubelet):
                list(role())
        for key in _KEYS:
            effect = self.records[key]
            is_excused = effect.spec.attempt.id in self._failed_alone
            is_open = effect.status.state == "AMBIGUOUS" and effect.status.attention != "Conflict"
            require(not self._waits(key) and (is_excused or not is_open), "no check is lost")

    def _waits(self, key):
        effect = self.records[key]
        return effect.spec.resolution or effect.status.check or self._due_at(effect)

    def _due_at(self, effect):
        return members.due_at(effect, PLAN, self.now)

    def _in_doubt(self, key, effect):
        """An attempt and its lost reply, in one write."""
        subject, grant = Subject("shop", key, key), Grant(_POLICY, None)
        claim = Claim(subject, "pay", Identity("d"), self.new_id(), "worker", "pod", grant)
        claimed = decide_claim(claim, effect, self.now)
        lost = reports.Report(Reason.RAISED)
        return claimed and reports.record(claimed.spec.attempt, lost, claimed, self.now)

    def _note_attempt(self, effect):
        key, attempt = effect.spec.key, effect.spec.attempt
        self._attempt_ids[key, attempt.number] = attempt.id
        if self.random.random() < 0.4:
            require(key not in self.acts, "no key acts twice")
            self.acts.append(key)

    def caller(self):
        for key in _KEYS:
            if self.records[key].status.state == "FAILED":
                yield from self.change("caller", key, lambda e, _, key=key: self._retry(key, e))

    def _retry(self, key, effect):
        return self._in_doubt(key, effect) if effect.status.state == "FAILED" else None

    def person(self):
        """Frees a key while its check is under way, so that its next attempt meets that check."""
        effect = self.records[key := self.random.choice(_KEYS)]
        if effect.status.attention == "OutcomeUnknown" and key not in self.acts:
            word = Resolution(
                attempt=effect.spec.attempt.number, outcome="FAILED", by="on-call", reason="looked"
            )
            wanted = effect.replace(spec=effect.spec.replace(resolution=word))
            yield from self.write("person", key, effect, wanted)

    def deleter(self):
        yield
        if names := [name for name, job in self.jobs.items() if job.is_open]:
            del self.jobs[self.random.choice(names)]
            self.reached["Job deleted"] += 1

    def kubelet(self):
        for job in [job for job in self.jobs.values() if job.is_open and not job.runs]:
            yield
            starts = 2 if self.random.random() < self._trouble / 2 else 1
            job.runs = [self._run([binding for _, binding in job.checks]) for _ in range(starts)]
            self.reached["Job started twice"] += starts > 1

    def _run(self, bindings):
        if any(binding.key == self._poison for binding in bindings):
            self.reached["a check killed a shared Job"] += len(bindings) > 1
            return Ending.CRASHED
        fate = None
        if self.random.random() < self._trouble:
            fate = self.random.choice(("cut", "cut", "slow", "throttled", *list(Ending)[1:]))
            self.reached[f"Job {getattr(fate, 'name', fate)}"] += 1
        if isinstance(fate, Ending):
            return fate
        count = len(bindings)
        if fate in ("slow", "throttled"):
            count = self.random.randint(fate == "slow", count)
        answers = {place: self._read(bindings[place]) for place in range(count)}
        found = verdicts.Verdicts(answers, retry_after=10 if fate == "throttled" else 0)
        message = verdicts.pack(found, is_alone=len(bindings) == 1).decode()
        return message[: self.random.randrange(len(message))] if fate == "cut" else message

    def _read(self, binding):
        """Each answer says whose it is, where only the promises look."""
        said = {"attempt_id": binding.attempt_id, "evidence": binding.attempt_id}
        if binding.key in self.acts:
            return Observation(observed="present", result=binding.key, **said)
        return Observation(observed="absent", **said)

    def operator(self):
        """It remembers nothing from one pass to the next, as after a restart."""
        for key in _KEYS:
            if self.records[key].spec.resolution:
                yield from self.change(
                    "operator", key, partial(resolutions.answer, store_result=True)
                )
        checks = (members.running_check(self.records[key]) for key in _KEYS)
        names = {check.job for check in checks if check}
        for name in sorted(names | {name for name, job in self.jobs.items() if job.is_open}):
            yield from self._collect(name)
        yield from self._dispatch()

    def _dispatch(self):
        verifier, queue = self.records["provider"], CheckQueue()
        name = pacing.next_job(verifier)
        if name in self.jobs or pacing.starts_at(verifier, self.now, is_requested=False) > self.now:
            return
        for key in _KEYS:
            effect = self.records[key]
            if due := self._due_at(effect):
                queue.add(("shop", key), members.demand_of(effect, _POLICY, due))
            if effect.status.check and not (members.running_check(effect) or due):
                yield from self.change(
                    "operator", key, lambda e, now: members.note_schedule(e, PLAN, now)
                )
        taken = queue.take(_LINE, pacing.batch_size(verifier), self.now)
        waiting = [(self.records[key], _POLICY) for key in taken]
        waiting = [pair for pair in waiting if self._due_at(pair[0])]
        if not waiting:
            return
        yield
        room = self.random.choice((2000, 100_000))
        job = Job(members.fill(waiting, verifier, name, room, self.now))
        yield
        self.reached["two operators made one Job"] += name in self.jobs
        self.jobs.setdefault(name, job)

    def _collect(self, name):
        # Read first: an Effect names a Job only once that exists.
        named = {key: members.running_check(self.records[key]) for key in _KEYS}
        yield
        job = self.jobs.get(name)
        listed = [member for member, _ in job.checks] if job else []
        for key, check in named.items():
            if check and check.job == name and all(check != each.check for each in listed):
                yield from self._conclude(key, check, None, _DELETED)
        if job is None:
            return
        for member in listed if job.is_open else ():
            if not members.is_implied(member) and members.join(self.records[member.name], member):
                yield from self.change("operator", member.name, partial(_joined, member))
        if not job.runs:
            return
        bindings = [binding for _, binding in job.checks]
        outcome = outcomes.merge([_outcome(run, bindings) for run in job.runs])
        if name == pacing.next_job(self.records["provider"]):
            yield from self.change("operator", "provider", partial(_after_end, name, outcome))
        self.reached["a cut left some answers"] += outcome.was_cut and bool(outcome.answers)
        for place, member in enumerate(listed):
            yield from self._conclude(member.name, member.check, place, outcome, member)
        job.is_open &= any(self._check_of(each.name, each) == each.check for each in listed)

    def _check_of(self, key, member):
        return members.with_implied_check(self.records[key], member).status.check

    def _conclude(self, key, check, place, outcome, member=None):
        def conclude(effect, now):
            joined = members.with_implied_check(effect, member)
            wanted = outcomes.conclude(
                joined, check, place, outcome, PLAN, "operator", now, store_result=True
            )
            self._concluded[id(wanted)] = check
            return wanted

        if self._check_of(key, member) == check:
            yield from self.change("operator", key, conclude)

    def observe(self, role, before, after):
        if not isinstance(after, Effect):
            return
        key, old, new = after.spec.key, before.status, after.status
        if role == "caller":
            self._note_attempt(after)
        if (check := new.check) and check.batch.runs_again:
            self.reached["a check ran again"] += 1
        elif check and check != old.check:
            require(check.attempt_id == after.spec.attempt.id, "a check joins for its own attempt")
        if new.checks != old.checks:
            self._hold_at_a_verdict(before, after)
        if new.state != old.state and role != "caller":
            has_acted = key in self.acts
            require(new.state != "FAILED" or not has_acted, "what is FAILED did not act")
            require(new.state != "COMMITTED" or has_acted, "what is COMMITTED acted")
            self.reached[f"{new.state} by {new.history[-1].source}"] += 1

    def _hold_at_a_verdict(self, before, after):
        key, check, new = after.spec.key, self._concluded[id(after)], after.status
        self.reached["an implied check was answered"] += before.status.check is None
        require((key, check.started_at) not in self._counted, "an answer counts once")
        self._counted.add((key, check.started_at))
        self.reached["a verdict met a later attempt"] += check.attempt != after.spec.attempt.number
        require(new.result in (None, f'"{key}"'), "no verdict lands on another")
        for entry in new.history[len(before.status.history) :]:
            if entry.evidence.observed != "unknown":
                own = self._attempt_ids[key, entry.attempt]
                require(entry.evidence.summary.startswith(own), "no verdict lands on another")
                self.reached["answered in a shared Job"] += check.batch.size > 1
            else:
                require(check.batch.size == 1, "one check's failure spoils no other")
                self._failed_alone.add(check.attempt_id)
                self.reached["the check that kills ended alone"] += key == self._poison


def _joined(member, effect, _):
    return members.join(effect, member)


def _after_end(job, outcome, verifier, now):
    jobs = pacing.after_end(verifier, job, outcome, now)
    is_same = jobs == pacing.status_of(verifier)
    return None if is_same else verifier.replace(status=verifier.status.replace(jobs=jobs))


def _outcome(run, bindings):
    if isinstance(run, Ending):
        return Outcome(run, "it failed")
    if (found := verdicts.unpack(run, bindings)) is None:
        return Outcome(Ending.CRASHED, "it wrote nothing that can be read")
    fullness = 1 if found.was_cut else len(run) / 4096
    return Outcome(Ending.EXITED, "-", found.answers, found.retry_after, found.was_cut, fullness)
