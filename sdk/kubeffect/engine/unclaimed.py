"""The calls that run under `mode: Observe` with no claim."""

import json
import logging
from collections.abc import Callable, Sequence

from kubeffect.api.base import Json
from kubeffect.api.effect import AttemptSpec, Effect
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.core.messages.subject import Subject
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.permit import Permit

log = logging.getLogger("kubeffect")
seed_log = logging.getLogger("kubeffect.unrecorded")
"""Each of its messages is one line of a file for `kubeffect seed`."""


class Unclaimed(Permit):
    """It has been counted on the record of its key, and there is nothing more to write."""

    def keep_alive(self) -> None:
        """It has no lease."""

    def abandon(self) -> None:
        """It has nothing to give up."""

    def may_send(self) -> bool:
        return True

    def bind(self, facts: Json) -> bool:
        return True

    def finish(self, report: Report) -> Effect | None:
        return None


class Unrecorded(Unclaimed):
    """The ledger did not answer, so the log may be its only record.

    Its claim may have been stored all the same. `report_later` gives that claim its outcome.
    """

    def __init__(
        self,
        context: LedgerContext,
        subject: Subject,
        attempt: AttemptSpec,
        policy: EffectPolicySpec,
        *,
        action: str,
        cause: str,
        report_later: Callable[[Report, Sequence[Json]], None],
    ) -> None:
        super().__init__(context, subject, attempt, policy)
        self._action = action
        self._report_later = report_later
        self._binds: list[Json] = []
        self._warn(f"runs with no record, because its policy observes. The ledger said: {cause}")

    def bind(self, facts: Json) -> bool:
        self._binds.append(facts)
        return True

    def finish(self, report: Report) -> Effect | None:
        if report.reason is Reason.RETURNED:
            result = {} if report.result is None else {"result": json.loads(report.result)}
            row = {"action": self._action, "key": self.subject.key, **result}
            seed_log.warning("%s", json.dumps(row))
        elif report.reason is Reason.NOT_EXECUTED:
            self._warn("had no record, and did nothing")
        else:
            self._warn("had no record, and may have acted. Look it up before you enforce")
        self._report_later(report, self._binds if report.reason is Reason.RAISED else ())
        return None

    def _warn(self, what: str) -> None:
        log.warning("The call of %s with the key %r %s", self._action, self.subject.key, what)
