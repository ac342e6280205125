"""A `World` whose application calls once, and from then on only takes up what is ready."""

from kubeffect.core.policy import ready
from tests.faults.approving import ApprovingWorld, is_approved
from tests.faults.promises import require
from tests.faults.pushing import PushingWorld

# What ends the work. After anything else, the application leaves the record as it is.
_ENDS = ("Returned", "GivenUp", "DeniedByApprover")


class ResumingWorld(PushingWorld):
    tempers = ((0, 0, 0.02), (0, 1, 0.5), (1, 1, 0.5))

    def __init__(self, seed):
        super().__init__(seed)
        # How many answers the record has had, and how many of them the application has acted on.
        self._given = self._taken_up = 0
        self._judged = None

    def call(self, worker):
        read, given = self.effect, self._given
        if read is None:
            yield from super().call(worker)
        elif readiness := self._readiness():
            yield
            told = yield from super().call(worker)
            self.reached[f"resumed as {readiness.reason}"] += 1
            yield
            if told in _ENDS:
                self._taken_up = max(self._taken_up, given)
                if self.random.random() < 0.3:
                    yield from self.pause()
                self.reached["acknowledged after a later answer"] += self._given > given
                seen = ready.digest(read)
                yield from self.update("resumer", lambda e, _: ready.acknowledge(seen, e))

    def _readiness(self):
        return ready.readiness(self.effect, self.grant.policy.spec.approval_terms, self.now)

    def observe(self, role, before, after):
        super().observe(role, before, after)
        if before is None or after is None:
            self._taken_up = self._given
            return
        old, new = before.status, after.status
        has_ended = old.state != new.state in ("COMMITTED", "FAILED")
        sources = [entry.source for entry in new.history[len(old.history) :]]
        if has_ended and sources in ([], ["Executor"]):  # A late failure is not listed.
            if new.state == "COMMITTED":  # Its caller has the result.
                self._taken_up = self._given
            self.reached["a retry failed"] += self._given > self._taken_up
            return
        self._given += (
            has_ended
            or (role == "approver" and is_approved(after, self.now))
            or (_is_given_up(after) and not _is_given_up(before))
        )

    def hold_now(self):
        super().hold_now()
        effect = self.effect
        if effect is self._judged or self._given == self._taken_up:
            return
        self._judged, status = effect, effect.status
        has_answer = status.state in ("COMMITTED", "FAILED") or _is_given_up(effect)
        is_disputed = status.attention == "Conflict" or effect.spec.resolution
        if (has_answer or is_approved(effect, self.now)) and not is_disputed:
            require(self._readiness(), "no readiness is lost")


def _is_given_up(effect):
    status = effect.status
    has_lapsed = any(condition.type == "LeaseExpired" for condition in status.conditions or ())
    return status.attention is None and (has_lapsed or status.state == "AMBIGUOUS")


class ApprovedResumingWorld(ResumingWorld, ApprovingWorld):
    pass
