"""The figures of a run. Those of its rounds add up."""

from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, dataclass, field

from chaos.checker import Violation
from kubeffect.api.base import Json

_SHOWN_FOR_A_RULE = 3
# The figures that each of these faults must raise. A run without them has not tested their rules.
_SIGNS = {
    "webhook-early": ("doubts_committed_by_a_kept_webhook",),
    "webhook-repeated": ("webhooks_repeated", "doubts_committed_by_a_webhook"),
    "webhook-lost": ("webhooks_lost",),
    "webhook-refusal": ("doubts_freed_by_a_webhook",),
    "webhook-reordered": ("webhooks_out_of_order",),
    "provider-read-throttled": ("reads_throttled",),
    "verifier-killed": ("shared_jobs_killed",),
    "verifier-job-deleted": ("shared_jobs_deleted",),
    "proxy-killed": ("proxy_doubts_after_a_kill",),
    "proxy-terminated": ("proxy_reports_after_sigterm",),
    "proxy-frozen": ("proxy_reports_after_a_freeze",),
    "proxy-caller-killed": ("proxy_reports_after_a_hang_up",),
    "database-request-dropped": ("writes_dropped",),
    "database-reply-dropped": ("replies_to_commits_dropped",),
    "database-crashed": ("connections_lost_in_crashes",),
    "pgbouncer-restarted": ("connections_lost_with_pgbouncer",),
    "synchronous-replica-promoted": ("commits_unacknowledged_at_a_failover",),
    "lagging-replica-promoted": ("claims_lost_that_paid", "refusals_while_stopped", "keys_seeded"),
    "cluster-lost": ("mirrors_lost_with_the_cluster", "calls_without_a_cluster"),
    "mirrors-deleted": ("mirrors_deleted",),
    "person-resolves": ("resolutions_through_mirrors",),
    "person-reconciles": ("checks_asked_through_mirrors",),
}


@dataclass(frozen=True)
class Summary:
    figures: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    violations: list[Violation] = field(default_factory=list)
    rounds: int = 0
    seconds: float = 0

    def __add__(self, other: "Summary") -> "Summary":
        figures = self.figures.copy()
        figures.update(other.figures)  # Unlike `+`, it keeps a zero.
        return Summary(
            figures,
            self.faults + other.faults,
            self.violations + other.violations,
            self.rounds + other.rounds,
            self.seconds + other.seconds,
        )

    @property
    def share_settled_by_evidence(self) -> float | None:
        doubts = self.figures["doubts"]
        return self.figures["doubts_settled_by_evidence"] / doubts if doubts else None

    @property
    def faults_of_proxies(self) -> int:
        return sum(count for kind, count in self.faults.items() if kind.startswith("proxy-"))

    def never_occurred(self, kinds: Collection[str]) -> list[Violation]:
        """What a run with these kinds of fault was to meet, and did not."""
        missed = [
            Violation("never_occurred", kind, f"{figure} is 0. Raise --faults, or use --only.")
            for kind in kinds
            for figure in _SIGNS.get(kind, ())
            if not self.figures[figure]
        ]
        if not self.figures["proxy_sends"]:
            missed.append(Violation("never_occurred", "proxy", "proxy_sends is 0. Raise --calls."))
        return missed

    def as_json(self) -> Json:
        return {
            "rounds": self.rounds,
            "seconds": round(self.seconds),
            **self.figures,
            "share_settled_by_evidence": self.share_settled_by_evidence,
            "faults": self.faults.total(),
            "faults_of_proxies": self.faults_of_proxies,
            "faults_by_kind": dict(sorted(self.faults.items())),
            "violations": [asdict(violation) for violation in self.violations],
        }

    def __str__(self) -> str:
        broken = Counter(violation.rule for violation in self.violations)
        share = self.share_settled_by_evidence
        rows = [
            *((name.replace("_", " "), f"{count:,}") for name, count in self.figures.items()),
            ("share settled by evidence", "-" if share is None else f"{share:.1%}"),
            ("faults of proxies", f"{self.faults_of_proxies:,}"),
            ("faults", f"{self.faults.total():,}"),
            *((f"  {kind}", f"{count:,}") for kind, count in sorted(self.faults.items())),
            ("violations", f"{broken.total():,}"),
        ]
        lines = [f"{name:<48}{value:>10}" for name, value in rows]
        for rule, count in broken.items():
            examples = [v for v in self.violations if v.rule == rule][:_SHOWN_FOR_A_RULE]
            lines += [f"  {rule:<46}{count:>10,}", *(f"    {v.key}: {v.detail}" for v in examples)]
        return "\n".join(lines)
