"""Move a namespace's Effects from the cluster into the database."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from kubeffect.api.effect import Effect
from kubeffect.concurrency import poll
from kubeffect.core import mirrors, restores
from kubeffect.core.restores import RestoreOutcome
from kubeffect.errors import SetupError
from kubeffect.services import bulk
from kubeffect.store.postgres import Phase, admin, transfer
from kubeffect.store.postgres.store import PostgresStore
from kubeffect.store_admin import Say, quietly, shared
from kubeffect.store_admin.attempts import TIMEOUT, Attempts
from kubeffect.store_admin.fence import Fence, Marks, in_another_database
from kubeffect.store_admin.shared import Moved
from kubeffect.store_admin.status import EVER, RECORDS_MISSING, SILENT_OPERATOR, of_namespace

# How late a heartbeat may be, and how long after it the operator may take to note it.
_LATE_SECONDS, _NOTE_SECONDS = 1, 5


def enable(
    store: PostgresStore,
    namespace: str,
    *,
    timeout: float = TIMEOUT,
    abandon: bool = False,
    replace_database: bool = False,
    say: Say = quietly,
) -> Moved:
    with admin.one_at_a_time(store.database, namespace):
        attempts = Attempts(namespace, timeout, abandon, say)
        return _Enable(store, namespace, attempts, say).run(replace_database)


@dataclass
class _Enable:
    store: PostgresStore
    namespace: str
    attempts: Attempts
    say: Say
    phase: Phase = "Opening"
    result: Moved = field(default_factory=Moved)
    outcomes: dict[str, RestoreOutcome] = field(default_factory=dict)
    """Of the last page's Effects that were merged."""
    to_show: list[str] = field(default_factory=list)

    def run(self, replace_database: bool) -> Moved:
        database, namespace = self.store.database, self.namespace
        fence = Fence(self.store.cluster, namespace)
        fence.check()
        marks, ledger = fence.read(), database.hello().ledger
        if marks.ledger is None:
            self._need_no_other_cluster(fence)
        elif marks.ledger != ledger and not replace_database:
            raise SetupError(in_another_database(namespace, marks.ledger))
        self.phase = self._prepare(marks)
        fence.put_up(ledger, replacing=marks.ledger)
        self.say(f"The cluster now leaves the calls of {namespace} to the database.")
        self._move_all()
        if self.phase == "Opening":
            if admin.check_memory(database, namespace, marks.heartbeats):
                admin.stop(database, namespace, RECORDS_MISSING, EVER)
            self._enter("Closing")  # It then takes a copy of the policies, and still no claim.
        # A rebuilt cluster may not have its policies yet.
        shared.copy_policies(self.store, namespace, even_none=self.phase != "Open")
        self.result.is_stopped = bool(admin.check_memory(database, namespace, marks.heartbeats))
        self._enter("Open")
        fence.end_move()
        if self.to_show:
            self.store.ask_for_mirrors(namespace, self.to_show, mirrors.LINGER)
        return self.result

    def _need_no_other_cluster(self, fence: Fence) -> None:
        """A rebuilt one has no marks either. But an operator notes each beat in its own cluster."""
        database, namespace = self.store.database, self.namespace
        if not (beats := admin.last_heartbeats(database, namespace)):
            return
        due = beats[0] + min(beats[0] - beats[-1], SILENT_OPERATOR)
        wait = (due - self.store.now()).total_seconds() + _LATE_SECONDS
        goes_on = poll(lambda: of_namespace(database, namespace).heartbeat_at != beats[0], wait)
        if goes_on and not poll(lambda: fence.read().ledger, _NOTE_SECONDS):
            raise SetupError(
                f"The database keeps {namespace} for the operator of another cluster. Check the "
                "context and the URL. To change clusters, stop that operator first."
            )

    def _prepare(self, marks: Marks) -> Phase:
        database, namespace = self.store.database, self.namespace
        hello = database.hello()
        phase, is_served = hello.phases.get(namespace), namespace in hello.served
        if not is_served and self._is_all_in_the_cluster(marks):
            self.attempts.wait_for_the_silent(self.store.cluster)
            admin.start_afresh(database, namespace)
            return "Opening"
        if marks.ledger not in (None, hello.ledger) or not (is_served or (phase and marks.ledger)):
            admin.stop(database, namespace, RECORDS_MISSING, EVER)
        if phase and is_served:
            return phase
        admin.set_phase(database, namespace, "Opening")
        return "Opening"

    def _is_all_in_the_cluster(self, marks: Marks) -> bool:
        if marks.ledger or transfer.count(self.store.database, self.namespace, at_most=1):
            return False
        # The label alone may have come from Git, after the cluster and the database were lost.
        first = next(shared.cluster_pages(self.store.cluster, self.namespace))
        return not any(each.spec.mirror for each in first) and (
            bool(first) or not marks.is_labelled
        )

    def _enter(self, phase: Phase) -> None:
        admin.set_phase(self.store.database, self.namespace, phase)
        self.phase = phase

    def _move_all(self) -> None:
        """Until a whole listing shows nothing but mirrors."""
        cluster = self.store.cluster
        has_found = True
        while has_found:
            if self.phase != "Open":
                self.attempts.wait(cluster, "enable", "disable")
            has_found = False
            for page in shared.cluster_pages(cluster, self.namespace):
                if originals := [each for each in page if not each.spec.mirror]:
                    has_found = True
                    if self.phase == "Open":  # Or their keys could run here meanwhile.
                        self._enter("Closing")
                        break
                    self._move(originals)

    def _move(self, found: list[Effect]) -> None:
        cluster = self.store.cluster
        shared.need_no_finalizers(found)
        page = {e.metadata.name: e for e in found if not self.attempts.holds_up(e, cluster.now())}
        self.outcomes.clear()
        decide = partial(self._row_for, page, self.store.user())
        written = transfer.rewrite(self.store.database, self.namespace, self.phase, page, decide)
        for name, outcome in self.outcomes.items():
            self.result.count(name, outcome)
        if self.phase != "Opening":  # While a stray had its name, a row could get no mirror.
            needed = (each.metadata.name for each in written if mirrors.is_needed(each))
            self.to_show = [*self.to_show, *needed][:500]
        deleted = bulk.each(partial(shared.delete_unchanged, cluster), list(page.values()))
        self.result.add(sum(deleted), self.say)

    def _row_for(
        self, page: dict[str, Effect], user: str, name: str, row: Effect | None, now: datetime
    ) -> Effect | None:
        original = page[name]
        if self.phase == "Opening" and (row is None or _is_copy_of(row, original)):
            return original
        self.outcomes[name], merged = restores.restore(original, row, user, now)
        return merged


def _is_copy_of(row: Effect, original: Effect) -> bool:
    """As it is, or as it was. Not so if the cluster has been restored from an older snapshot."""
    is_earlier = row.status.history == original.status.history[: len(row.status.history)]
    return is_earlier and row.spec.attempt.number <= original.spec.attempt.number
