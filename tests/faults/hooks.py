"""A `World` whose callers ask an in-process hook about each doubt that they meet."""

from kubeffect.api.verifier import Strength
from kubeffect.core.effects import history
from kubeffect.core.verification import evidence, finality, hook_answers
from tests.faults.world import WINDOW, World


class HookWorld(World):
    tempers = ((0, 0, 0.02), (1, 0, 0.02), (1, 6, 0.5))
    least_lag = 0.9

    def __init__(self, seed):
        super().__init__(seed)
        if seed % 2:  # No Job answers, so all evidence is a hook's.
            self.roles.remove(self.verifier)

    def after_a_refusal(self, effect):
        """As `Inquiry` does."""
        if not hook_answers.may_ask(effect, self.now):
            return
        deletions = self.deletions_before[effect.spec.attempt.id]
        check = finality.HookCheck(
            hook="look_up",
            attempt=effect.spec.attempt.number,
            attempt_id=effect.spec.attempt.id,
            facts_digest=finality.facts_digest(effect),
            quiet_since=history.quiet_since(effect),
            strength=Strength.INDEPENDENT_SYSTEM,
            absence_is_final_after=WINDOW.seconds,
            min_strength=None,
            started_at=self.now,
        )
        seen = yield from self.read_provider(evidence.binding(effect))
        if self.random.random() < 0.5:
            yield from self.pause()

        def record(effect, now):
            if self.deletions != deletions:  # The record has another uid.
                return None
            return hook_answers.record(effect, check, seen, "worker", now, store_result=True)

        yield from self.update("hook", record)

    def observe(self, role, before, after):
        super().observe(role, before, after)
        if role == "hook":
            self.reached[f"a hook made {before.status.state} {after.status.state}"] += 1
            self.reached["a hook answered beside a Job"] += before.status.check is not None
