"""Doubts that share Jobs, beside a Job for each check."""

from benchmarks.doubts import settle
from benchmarks.findings import Figure, Findings

_DOUBTS = 1000
# A Job for each settles them at an even pace, and all of them would take a quarter of an hour.
_SAMPLE = 60


def measure(share: float) -> Findings:
    shared = settle(max(10, round(share * _DOUBTS)))
    apart = settle(max(5, round(share * _SAMPLE)), is_shared=False)
    together, each = f"{shared.count:,} in shared Jobs", f"{apart.count:,} with a Job each"
    return Findings(
        figures=[
            Figure(label=f"settling {together}", value=shared.rate, unit="a second"),
            Figure(label=f"settling {each}", value=apart.rate, unit="a second"),
            Figure(label="shared Jobs / a Job each", value=shared.rate / apart.rate, at_least=20),
            Figure(label="checks in a shared Job", value=shared.count / shared.jobs, unit=""),
            *(
                Figure(
                    label=f"{what} for each of {label}",
                    value=total / cost.count,
                    unit="",
                    at_most=most,
                )
                for what, label, cost, total, most in (
                    ("writes", together, shared, shared.writes, 5),
                    ("writes", each, apart, apart.writes, None),
                    ("reads", together, shared, shared.reads, None),
                    ("reads", each, apart, apart.reads, None),
                )
            ),
        ]
    )
