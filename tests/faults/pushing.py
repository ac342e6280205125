"""A `World` whose provider tells of each payment and refusal: truly, but at any time, and again."""

from collections import Counter
from dataclasses import replace

from kubeffect.api.observation import Observed
from kubeffect.api.policy import OnDoubt
from kubeffect.core.effects import kept
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.idempotency import IdempotencyOptions
from kubeffect.core.effects.identity import Identity
from kubeffect.core.verification import pushed
from kubeffect.core.verification.pushed import Push
from tests.faults import promises
from tests.faults.approving import ApprovingWorld
from tests.faults.promises import require
from tests.faults.simulation import LEASE
from tests.faults.world import SUBJECT, World

# A word may be listed when it proves nothing, when it settles, and when it goes against the record.
_MOST_LISTINGS = 3
_FIRST = "first-of-"


class PushingWorld(World):
    tempers = ((0, 0, 0.002), (0, 1, 0.02), (1, 6, 0.02))
    impatience = 0.5
    # In leases, before the first delivery of an event.
    delays = (0, 0, 1, 2)
    # How often an attempt's first request is refused, and it sends another.
    second_requests = 0.2

    def __init__(self, seed):
        super().__init__(seed)
        policy = self.grant.policy
        if seed % 3 == 0:
            policy = policy.replace(spec=policy.spec.replace(on_doubt=OnDoubt.SILENT))
        self.grant = replace(self.grant, policy=policy)
        self._amounts = self.random.choice(((10,), (10, 20), (10, 20, 30)))
        self._idempotency = IdempotencyOptions(adopted=self.random.choice((None, None, "order-1")))
        self.roles += [self.webhook] * 2
        self._forget()

    def _forget(self):
        """`retain` outlasts the provider's deliveries."""
        self._events = []
        self._delivering = {}
        self._listings = Counter()
        self._kept = set()
        self._doubted = {}
        self._refuted = set()

    def new_claim(self, worker):
        amount = self.random.choice(self._amounts)
        return replace(
            super().new_claim(worker),
            identity=Identity(f"d{amount}"),
            decision=replace(self.grant, recorded={"amount": amount}),
            idempotency=self._idempotency,
        )

    def call(self, worker):
        told = yield from super().call(worker)
        if told is Reason.RAISED:
            yield from self.update("holder", kept.settle)
        return told

    def after_a_send(self, attempt, has_acted):
        """Each event may have several forms, as a webhook and a settlement file would."""
        due = self.now + self.random.choice(self.delays) * LEASE
        for _ in range(self.random.choice((1, 2))):
            name = self.random.choice(
                ({"key": SUBJECT.key}, {"idempotency_key": attempt.idempotency_key})
            )
            named = self.random.choice((None, attempt.id, attempt.idempotency_key))
            said = (
                {"observed": Observed.PRESENT, "result": self.random.choice((None, '"receipt"'))}
                if has_acted
                else {"observed": Observed.ABSENT, "finality_ref": f"declined-{attempt.id}"}
                | {"finality_for": named}
            )
            arguments = self.random.choice(({}, attempt.arguments))
            push = Push(source="webhook", arguments=arguments, **name, **said)
            self._events.append((due, attempt, push))

    def webhook(self):
        if events := [event for due, *event in self._events if due <= self.now]:
            yield from self._deliver(*self.random.choice(self.random.choice((events, events[-2:]))))

    def prepare(self, claimed):
        """Its first request may be refused. It sends another only if the ledger heard in time."""
        attempt = claimed.spec.attempt
        if self.random.random() < self.second_requests:
            refusal = {"finality_ref": f"{_FIRST}{attempt.id}", "finality_for": attempt.id}
            push = Push(key=SUBJECT.key, observed=Observed.ABSENT, source="webhook", **refusal)
            yield from self._deliver(attempt, push)
            if not promises.holds_lease(self, attempt):
                return False
            self._events.append((self.now, attempt, push))
            self.reached["sent again after a refusal"] += 1
        return (yield from super().prepare(claimed))

    def _deliver(self, attempt, push):
        events = self._events

        def record(effect, now):
            if events is not self._events:
                return None
            require(pushed.attempt_of(effect, push), "every key that was used can be looked up")
            changed = self._record(effect, push, now)
            after = changed or effect
            require(self._record(after, push, now) is None, "a repeat writes nothing")
            self.reached["a repeat wrote nothing"] += changed is None
            self.reached["told of an earlier attempt"] += attempt.id != effect.spec.attempt.id
            self._delivering[id(changed)] = attempt, push
            return changed

        yield from self.update("settler", record)

    def _record(self, effect, push, now):
        changed = pushed.record(effect, push, self.grant.policy, "settler", now)
        is_freed = changed and changed.status.state == "FAILED" != effect.status.state
        # As the service does, which has its caller send it again.
        return None if is_freed and effect.spec.resolution else changed

    def read_provider(self, binding):
        if self.random.random() < 0.5:  # Its Job is slow to start, so a refusal can overtake it.
            yield from self.pause(at_most=5)
        return (yield from super().read_provider(binding))

    def operator(self):
        began, waiting = self.now, set(self._kept)
        effect = yield from self.update("operator", kept.settle)
        if effect and effect.spec.attempt.id in waiting and effect.status.attention != "Conflict":
            require(not promises.is_in_doubt(effect, began), "a kept present settles its doubt")
        yield from super().operator()

    def observe(self, role, before, after):
        super().observe(role, before, after)
        if after is None:
            self._forget()
        if before is None or after is None:
            return
        old, new, latest = before.status, after.status, before.spec.attempt
        added = new.history[len(old.history) :]
        by_a_witness = any(entry.source in ("Verifier", "Resolution") for entry in added)
        if new.state == "AMBIGUOUS" or (old.state == "EXECUTING" != new.state and by_a_witness):
            self._doubted[latest.id] = latest.arguments
        if latest.id in self._kept and new.state == "COMMITTED" != old.state and by_a_witness:
            self.reached["a kept present settled its doubt"] += role != "settler"
        is_new_conflict = new.attention == "Conflict" != old.attention
        if role == "settler":
            self._hold_at_a_push(before, after, is_new_conflict)
        elif is_new_conflict and by_a_witness and old.check and not new.check:
            is_overtaken = old.check.attempt_id in self._refuted
            require(not is_overtaken or self._was_misled(), "a check's Conflict has a cause")
        if old.check and not new.check and old.check.attempt_id in self._refuted:
            self.reached["a refusal overtook a check"] += 1

    def _hold_at_a_push(self, before, after, is_new_conflict):
        attempt, push = self._delivering.pop(id(after))
        old, new, latest = before.status, after.status, before.spec.attempt
        is_present = push.observed is Observed.PRESENT
        self._listings[id(push), new.history[-1].attempt] += 1
        require(max(self._listings.values()) <= _MOST_LISTINGS, "repeats fill no history")
        self.reached[f"{push.observed} made {old.state} {new.state}"] += 1
        if promises.holds_lease(self, latest):
            self.reached[f"{push.observed} under a live lease"] += 1
            if is_present and attempt.id == latest.id and new.attention != "Conflict":
                self._kept.add(latest.id)
        if new.state == "FAILED" != old.state:
            self._refuted.add(latest.id)
            require(attempt.id == latest.id, "a refusal frees only its own attempt")
            self.reached["a later attempt was refused"] += latest.number > 1
        if is_new_conflict:
            is_unclear = (is_present and push.key) and any(
                arguments != latest.arguments for arguments in self._doubted.values()
            )
            # Delivered again after its attempt has paid, it looks like a failure after a 200.
            is_outdated = (push.finality_ref or "").startswith(_FIRST) and self.acts
            require(is_unclear or is_outdated or self._was_misled(), "true evidence is no Conflict")
            self.reached["a present by key could be another call's"] += bool(is_unclear)

    def _was_misled(self):
        return any(act.attempt_id in self.failed_by_a_person for act in self.acts)


class OvertakingWorld(PushingWorld):
    """Its refusals come while a check runs, and a retry pays before that check reads."""

    tempers, impatience, delays = ((0, 0, 0.002),), 1, (1.5,)

    def __init__(self, seed):
        super().__init__(seed)
        self._amounts, self._refusals = (10,), 0.6

    def prepare(self, claimed):
        """It sends at once."""
        yield from ()
        return True

    def read_provider(self, binding):
        until = self.now + 10 * LEASE
        while self.now < until and not any(act.shown_at <= self.now for act in self.acts):
            yield
        return (yield from World.read_provider(self, binding))


class ApprovedPushingWorld(PushingWorld, ApprovingWorld):
    pass
