"""What the checker counts of each key."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from chaos.case import SETTLED, Case
from chaos.logs import LEASE_SECONDS, Act, LeaseRequest, Line, Record, Step
from kubeffect.api.base import Json
from kubeffect.api.effect import Attention, Source, State

_ROUTINE_STEPS = [Step.STARTED, Step.RETURNED, Step.ANSWERED]
_ROUTINE_HISTORY = [(1, "Caller", "Claimed", "EXECUTING"), (1, "Executor", "Returned", "COMMITTED")]


def figures_of(case: Case) -> dict[str, int]:
    return _figures(case) | _evidence_figures(case) | _proxy_figures(case) | _row_figures(case)


def routine_figures(records: Sequence[Record], effect: Json) -> dict[str, int] | None:
    """For a key that was claimed, paid, reported and answered within one lease, and no more.

    Nearly all are. They break no rule, and this finds that out ten times as fast.
    """
    acts = [each for each in records if type(each) is Act]
    lines = [each for each in records if type(each) is Line]
    claims = sum(type(each) is LeaseRequest for each in records)
    if len(records) - claims != 4 or len(acts) != 1 or [e.step for e in lines] != _ROUTINE_STEPS:
        return None
    (act,), (started, returned, answered), status = acts, lines, effect["status"]
    history = [(e["attempt"], e["source"], e["reason"], e["state"]) for e in status["history"]]
    if history != _ROUTINE_HISTORY or status.keys() != {"state", "result", "history"}:
        return None
    lease_end = datetime.fromisoformat(status["history"][0]["at"]).timestamp() + LEASE_SECONDS
    is_routine = (
        (status["state"], status["result"]) == ("COMMITTED", f'"{act.receipt}"')
        and answered.detail == act.receipt
        and act.attempt == started.attempt == returned.attempt == 1
        and effect["spec"]["attempt"]["number"] == 1
        and max(started.at, act.received_at) <= lease_end
    )
    once = ("calls", "first_sends", "tries", "attempts", "acts")
    figures = dict.fromkeys(once, 1) | {"background_calls": int(started.detail == "background")}
    return figures if is_routine else None


def _figures(case: Case) -> dict[str, int]:
    doubts, late = case.doubts(), list(filter(case.follows_a_lapse, case.acts))
    is_conflict = case.attention is Attention.CONFLICT
    settled = {e.attempt for e in case.history if e.evidence and e.state in SETTLED}
    resolved = {e.attempt for e in case.history if e.source is Source.RESOLUTION}
    by_evidence = 0 if is_conflict else len(doubts & settled - resolved)
    waited = {line.attempt for line in case.steps(Step.WAITED_AWAKE, Step.WAITED_STALLED)}
    return {
        "calls": 1,
        "first_sends": int(bool(case.steps(Step.STARTED) or case.forgotten_starts)),
        "replays": _replays(case),
        "refusals": len(case.steps(Step.REFUSED)),
        "long_calls": int(bool(waited)),
        "long_calls_undisturbed": int(any(case.undisturbed_waits())),
        # A proxy's long call is paid first, and waits for its reply.
        "long_calls_sent_on_a_renewal": int(
            not case.is_proxied
            and any(act.attempt in waited and act not in late for act in case.acts if case.effect)
        ),
        "background_calls": int(any(s.detail == "background" for s in case.steps(Step.STARTED))),
        "tries": len(case.steps(Step.ANSWERED, Step.REFUSED)),
        "attempts": len(case.steps(Step.STARTED)) + len(case.forgotten_starts),
        "acts": len(case.acts),
        "doubts": len(doubts),
        "doubts_settled_by_evidence": by_evidence,
        "doubts_in_conflict": len(doubts) if is_conflict else 0,
        "doubts_freed_after_a_kill": sum(
            line.worker in case.killed_at for line, _ in case.freed_unreported()
        ),
        "sends_after_a_lapse": len(late),
        "second_payments": len(case.acts[1:]),
    }


def _replays(case: Case) -> int:
    if case.is_proxied:
        return sum(told.is_replayed for told in case.tries)
    return max(len(case.steps(Step.ANSWERED)) - len(case.steps(Step.RETURNED)), 0)


def _evidence_figures(case: Case) -> dict[str, int]:
    delivered = [each for each in case.deliveries if each.answer]
    attempts = [each.attempt for each in delivered]
    settling = list(filter(None, map(case.settling_webhook, case.doubts())))
    return {
        "webhooks": len(delivered),
        "webhooks_lost": len(case.deliveries) - len(delivered),
        "webhooks_repeated": len(attempts) - len(set(attempts)),
        "webhooks_out_of_order": sum(later < earlier for earlier, later in pairwise(attempts)),
        "doubts_committed_by_a_webhook": sum(e.state is State.COMMITTED for e in settling),
        "doubts_committed_by_a_kept_webhook": sum(
            bool(case.kept_webhook(entry.attempt)) for entry in settling
        ),
        "doubts_freed_by_a_webhook": sum(e.state is State.FAILED for e in settling),
        "reads": len(case.reads),
        "reads_throttled": sum(read.paused_at is not None for read in case.reads),
    }


def _proxy_figures(case: Case) -> dict[str, int]:
    outcomes, doubts = Counter(told.outcome for told in case.tries), case.doubts()
    met = [sent for sent in case.sends if sent.fault]
    in_doubt = Counter(sent.fault for sent in met if sent.attempt in doubts)
    reported = Counter(sent.fault for sent in met if case.report(sent.attempt))
    return {
        "proxy_calls": int(case.is_proxied),
        "proxy_tries": len(case.tries),
        "proxy_sends": len(case.sends),
        "proxy_replays": _replays(case) if case.is_proxied else 0,
        "proxy_doubts": len(doubts) if case.is_proxied else 0,
        "proxy_said_done": outcomes["done"],
        "proxy_said_did_not_run": outcomes["did_not_run"],
        "proxy_said_not_sure_if_saved": outcomes["not_sure_if_saved"],
        "proxy_said_nothing": len(case.tries) - len(case.replies),
        "proxy_sends_that_met_a_fault": len(met),
        "proxy_leases_that_met_a_fault": sum(
            lease.met_a_mishap for lease in case.lease_requests if lease.try_id
        ),
        "proxy_doubts_after_a_kill": in_doubt["proxy-killed"],
        "proxy_reports_after_sigterm": reported["proxy-terminated"],
        "proxy_reports_after_a_freeze": reported["proxy-frozen"],
        "proxy_reports_after_a_hang_up": reported["proxy-caller-killed"],
    }


def _row_figures(case: Case) -> dict[str, int]:
    """Only those that are not zero, since the cluster store has none."""
    forgotten = {line.attempt for line, _ in case.forgotten_starts}
    resumed_at = max((loss.resumed_at for loss in case.losses), default=0)
    earlier = (act for act in case.acts if act.received_at < resumed_at)
    resolved = sum(entry.source is Source.RESOLUTION for entry in case.history)
    is_stopped = (line.detail == "DatabaseStopped" for line in case.steps(Step.REFUSED))
    figures = {
        "rows_set_back": len(case.losses),
        "claims_lost": len(case.forgotten_starts),
        "claims_lost_that_paid": sum(act.attempt in forgotten for act in earlier),
        "refusals_while_stopped": sum(is_stopped),
        "rows_taken_from_mirrors": int(case.was_taken_from_its_mirror),
        "keys_seeded": len(case.seeds),
        "keys_mirrored": int(bool(case.sightings)),
        "mirror_versions_seen": len(case.sightings),
        "resolutions_through_mirrors": resolved if case.words else 0,
    }
    return {name: count for name, count in figures.items() if count}
