"""A claim that this process holds: its lease, its facts and its report."""

import logging
import os
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.concurrency import native_lock
from kubeffect.core.effects import kept, leases, reports
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.core.effects.transitions import has_live_lease, in_conflict
from kubeffect.core.messages.subject import Subject
from kubeffect.engine import outbox
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.permit import Permit
from kubeffect.engine.renewer import Renewer
from kubeffect.store.deadline import Deadline
from kubeffect.store.errors import StoreError, safe_text
from kubeffect.store.writes import Unread, change

log = logging.getLogger("kubeffect")


class HeldClaim(Permit):
    def __init__(
        self, context: LedgerContext, subject: Subject, effect: Effect, policy: EffectPolicySpec
    ) -> None:
        super().__init__(context, subject, effect.spec.attempt, policy)
        self.kept_facts = effect.status.facts or {}
        self._claimed = effect
        self._known: Effect | None = effect
        self._learning = native_lock()
        lease_end = effect.status.lease_expires_at or context.store.now()
        claimed_at = lease_end - min(policy.lease, policy.max_duration)
        self._renew_until = claimed_at + policy.max_duration
        self._renewer = Renewer(context, f"Effect {subject.name}", policy.lease, lease_end)
        self._pid: int | None = os.getpid()

    def stop_renewing(self) -> None:
        self._renewer.stop()

    def abandon(self) -> None:
        self._pid = None
        self.stop_renewing()

    def keep_alive(self) -> None:
        if self._renewer.lease_end < self._renew_until:
            self._renewer.start(self._extend)

    def _extend(self, timeout: float) -> datetime | None:
        def extend(effect: Effect, now: datetime) -> Effect | None:
            until = min(now + self.policy.lease, self._renew_until)
            return leases.renew(effect, self.attempt.id, until, now)

        if self.context.store.now() >= self._renew_until:
            return None
        effect = self._change(extend, timeout)
        if effect is None or not leases.is_running(effect, self.attempt.id):
            return None
        end = effect.status.lease_expires_at or self._renewer.lease_end
        return end if end < self._renew_until else None

    def bind(self, facts: Json) -> bool:
        self._bind([facts])
        return self.may_send()

    def _bind(self, binds: Sequence[Json]) -> None:
        def add(effect: Effect, now: datetime) -> Effect | None:
            return leases.bind_each(effect, self.attempt.id, binds, now)

        self._change(add, self.context.timeout)

    def may_send(self) -> bool:
        effect = self._known
        return (
            effect is not None
            and leases.is_running(effect, self.attempt.id)
            and has_live_lease(effect, self.context.store.now())
            and not in_conflict(effect)
        )

    def finish(self, report: Report) -> Effect | None:
        """An outcome that cannot be written now is written in the background."""
        if os.getpid() != self._pid:
            return None  # A child that the executor forked does not speak for it.
        try:
            return self._report(report)
        except BaseException as error:
            log.warning(
                "The outcome of Effect %s is not recorded yet, and will be tried again: %s",
                self.subject.name,
                safe_text(error),
            )
            outbox.keep_trying(lambda: self._report_again(report))
            if not isinstance(error, StoreError):
                raise  # As from a signal handler: it is the caller's.
            return None
        finally:
            self.stop_renewing()

    def _report_again(self, report: Report) -> None:
        try:
            self._report(report)
        except StoreError as error:
            if not error.is_about_content or report == Report(report.reason):
                raise
            # If its result or its text is what is refused, the outcome is worth more than they are.
            self._report(Report(report.reason))
            log.warning("Effect %s is recorded without its result or its text", self.subject.name)

    def _report(self, report: Report) -> Effect | None:
        effect = self._change(partial(reports.record, self.attempt, report), self.context.timeout)
        if effect is None:
            log.error("Effect %s was deleted while it ran: its outcome is lost", self.subject.name)
        elif report.reason is Reason.RAISED:
            return self._change(kept.settle, self.context.timeout)
        return effect

    def _change(
        self, decide: Callable[[Effect, datetime], Effect | None], timeout: float
    ) -> Effect | None:
        known = self._known
        changed = change(
            self.context.store,
            Effect,
            self.subject.namespace,
            self.subject.name,
            lambda effect, now: (own := self._own(effect)) and decide(own, now),
            Deadline(timeout),
            assume=known or Unread.UNREAD,
        )
        self._learn(own := self._own(changed), since=known)
        return own

    def _learn(self, effect: Effect | None, since: Effect | None) -> None:
        """A renewal and the executor each write, and their replies may come in either order."""
        with self._learning:
            if self._known is since:
                self._known = effect
            elif self._known is not None and (effect or since):
                self._known = effect and max(self._known, effect, key=_version)

    def _own(self, effect: Effect | None) -> Effect | None:
        """A later record of the same key has attempts of the same numbers, which are others'."""
        return None if effect is None or reports.was_recreated(self._claimed, effect) else effect


class ObservedClaim(HeldClaim):
    """A claim under `mode: Observe`, where no trouble with the ledger keeps a call from sending."""

    _unwritten: Sequence[Json] = ()

    def may_send(self) -> bool:
        return True

    def bind(self, facts: Json) -> bool:
        binds = [*self._unwritten, facts]
        try:
            self._bind(binds)
            self._unwritten = ()
        except StoreError:
            self._unwritten = binds
        return True

    def _report(self, report: Report) -> Effect | None:
        if self._unwritten and report.reason is Reason.RAISED:
            self._bind(self._unwritten)  # A verifier will need them.
        return super()._report(report)


def _version(effect: Effect) -> tuple[int, str]:
    version = effect.metadata.resource_version or ""
    return len(version), version
