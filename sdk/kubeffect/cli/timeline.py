"""What has happened to an Effect and to its worker, in words."""

from collections.abc import Iterator
from datetime import UTC, datetime

from kubeffect.api.effect import Effect, Entry, Source, State
from kubeffect.cli.output import TablePrinter, for_this_cluster
from kubeffect.core.effects import history, workers
from kubeffect.core.effects.attention import is_silent
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import SETTLED, has_lapsed
from kubeffect.engine import processes
from kubeffect.proxy import replays

_HEADINGS = ("TIME (UTC)", "ATTEMPT", "STATE", "WHAT")
_GIVEN_UP = "it was given up, under onDoubt: Silent"
_ACCOUNT = "system:serviceaccount:"
_WORDS: dict[str, str] = {
    Reason.REQUESTED: "asked for approval",
    Reason.DENIED: "denied it",
    Reason.CLAIMED: "started the call",
    Reason.LEASE_LAPSED: "found that the lease had lapsed",
    Reason.RETURNED: "reported success",
    Reason.NOT_EXECUTED: "reported that nothing was done",
    Reason.RAISED: "raised",
    Reason.PRESENT: "found it at the provider",
    Reason.FINALLY_ABSENT: "found it absent for good",
    Reason.ABSENT_SO_FAR: "found nothing so far, which is not final",
    Reason.CONFLICTING: "found a duplicate or a wrong value",
    Reason.TOO_WEAK: "gave evidence that is too weak for the policy",
    Reason.UNKNOWN: "could not tell",
    Reason.RESOLVED: "resolved it",
    Reason.RESOLVED_WITH_NEW_KEY: "resolved it, with a new idempotency key",
    Reason.CANNOT_TELL: "looked, and could not tell",
    Reason.CONTRADICTED: "said that it took effect after all",
    Reason.RESTORED_WHILE_RUNNING: "restored it from a backup that was made while it ran",
    Reason.BACKUP_DISAGREES: "imported a backup that disagrees",
    Reason.SEEDED: "seeded it, as done outside kubeffect",
    Reason.RAN_UNCLAIMED: "ran a call with no claim, under mode: Observe",
    Reason.RESULT_CORRECTED: "set the result",
}


def moment(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")


def lines(effect: Effect, now: datetime, limit: int | None) -> list[str]:
    entries = effect.status.history
    shown = entries[-limit:] if limit else entries
    rows = [(entry.at, list(_rows(entry))) for entry in shown]
    if has_lapsed(effect, now) and (end := effect.status.lease_expires_at):
        lapse = (moment(end), str(effect.spec.attempt.number), "", "the lease ended with no report")
        rows.insert(sum(at <= end for at, _ in rows), (end, [lapse]))
    if is_silent(effect, now) and (ready := effect.status.ready):
        end_of_it = (moment(ready.at), str(effect.spec.attempt.number), "", _GIVEN_UP)
        rows.insert(sum(at <= ready.at for at, _ in rows), (ready.at, [end_of_it]))
    if not rows:
        return ["No history is stored. A backup tool may have dropped its status."]
    table = (dict(zip(_HEADINGS, row, strict=True)) for _, group in rows for row in group)
    left_out = len(entries) - len(shown)
    note = [f"-o wide also shows the {left_out} before these."] if left_out else []
    return [*TablePrinter().lines(table), *note]


def _rows(entry: Entry) -> Iterator[tuple[str, ...]]:
    evidence = entry.evidence
    who = entry.by.removeprefix(_ACCOUNT)
    if evidence:
        who = f"verifier {evidence.verifier}" if evidence.verifier else f"hook {evidence.hook}"
    if evidence and evidence.source:
        who = f"evidence from {evidence.source}"
    what = f"{who} {_WORDS.get(entry.reason, entry.reason)}"
    if evidence and evidence.source and entry.reason == Reason.CONFLICTING:
        what = f"{who} said {evidence.observed}, which goes against the record"
    if entry.message:
        what += f"{'' if entry.reason == Reason.RAISED else ':'} {entry.message}"
    yield moment(entry.at), str(entry.attempt), entry.state, what
    for detail in _details(entry):
        yield "", "", "", f"  {detail}"


def _details(entry: Entry) -> Iterator[str]:
    if evidence := entry.evidence:
        summary = f": {evidence.summary}" if evidence.summary else ""
        yield f"{evidence.verdict}, {evidence.strength}{summary}"
        if evidence.source:
            yield f"pushed by {entry.by.removeprefix(_ACCOUNT)}"
        if entry.reason == Reason.PRESENT and entry.state is State.EXECUTING:
            yield "kept, to settle a doubt if one comes"
        if evidence.finality_ref:
            is_final = entry.reason == Reason.FINALLY_ABSENT or not evidence.source
            yield f"{'final by' if is_final else 'it cites'} {evidence.finality_ref}"
    if entry.approved:
        for user, approval in entry.approved.approvals.items():
            yield f"approved by {user}" + (f": {approval.reason}" if approval.reason else "")
    if entry.permanent:
        yield "permanent: these arguments are not tried again"
    if entry.result is not None:
        label = "late result" if entry.source is Source.EXECUTOR else "result"
        yield f"{label}: {shortened(entry.result)}"


def shortened(result: str) -> str:
    result = replays.in_words(result)
    return result if len(result) <= 200 else f"{result[:200]}... (-o yaml has all of it)"


def worker_account(effect: Effect) -> list[str]:
    """Sentences for whoever must decide, on who may have acted without a report."""
    account = _own_worker(effect)
    if history.ran_unclaimed(effect) and effect.status.state not in SETTLED:
        account.append(
            "Under mode: Observe another call ran with no claim. It may have acted, or may yet."
        )
    return account


def _own_worker(effect: Effect) -> list[str]:
    """Empty once the attempt has reported or is settled."""
    attempt, where = effect.spec.attempt, workers.whereabouts(effect)
    if (gone := history.worker_gone(effect)) and not history.report_of(effect, attempt.number):
        seen = f"{gone.by} saw {gone.message or 'that it had ended'}"
        seen += f", and noted that at {moment(gone.at)} UTC."
        return [f"It was {where}.", f"It is gone, and cannot send. {seen}"]
    if not workers.may_send(effect):
        return []
    return [f"It is {where}, and has not reported.", _outlook(effect)]


def _outlook(effect: Effect) -> str:
    has_ended = processes.has_ended(effect.spec.attempt)
    if has_ended:
        return "It has ended, as this machine shows. The next call from here records that."
    if has_ended is False:
        return "It is still running on this machine, so it may yet send."
    if container := workers.awaited_container(effect):
        return for_this_cluster(
            "No exit of that container has been seen, so it may yet send. A missing pod proves "
            f"nothing, so look at its node too: kubectl get pod {container.pod} "
            f"-n {workers.pod_namespace(effect)} -o wide"
        )
    return "Nobody has seen it end, so it may yet send. Look for it on that host."
