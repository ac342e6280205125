"""A `World` in which some calls run under `mode: Observe`, and act where no verifier looks."""

from kubeffect.api.policy import Mode
from kubeffect.core.claims import observing
from kubeffect.core.claims.claim import Claim
from kubeffect.core.effects.identity import Identity
from kubeffect.core.policy.evaluation import Grant
from tests.faults.promises import require
from tests.faults.world import POLICY, SUBJECT, WINDOW, World

OBSERVING = Grant(POLICY.replace(spec=POLICY.spec.replace(mode=Mode.OBSERVE)), None)


class ObservingWorld(World):
    def __init__(self, seed):
        super().__init__(seed)
        self.roles.append(self.observer)
        self.rests[self.observer] = 4 * WINDOW
        self._ran_beside = set()
        self._has_looked_since = False

    def observer(self):
        """A repeat. The first call of a key is an ordinary claim, as the other callers make."""
        claim = Claim(SUBJECT, "pay", Identity("d"), self.new_id(), "w", "pod", OBSERVING)

        def count(effect, now):
            if effect.status.state == "FAILED" or observing.is_recorded(claim, effect):
                return None
            return observing.count(claim, effect, now)

        yield from self.update("observer", count)

    def observe(self, role, before, after):
        super().observe(role, before, after)
        if role == "observer":
            self._ran_beside.add(after.spec.attempt.id)
            self._has_looked_since = False
            self.reached["counted while a resolution waited"] += after.spec.resolution is not None
        self._has_looked_since |= role == "person"
        if before and after and after.spec.attempt.id in self._ran_beside:
            last = after.status.history[-1]
            self.reached[f"{last.reason} beside an unclaimed call"] += 1
            if after.status.state == "FAILED" != before.status.state:
                by_a_person = last.source == "Resolution" and self._has_looked_since
                require(by_a_person, "only a person frees a key on which a call ran unclaimed")
