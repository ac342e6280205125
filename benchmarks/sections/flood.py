"""A flood of doubts, beside a tenth of it."""

from benchmarks.doubts import settle
from benchmarks.findings import Figure, Findings

_DOUBTS = 10_000


def measure(share: float) -> Findings:
    count = max(100, round(share * _DOUBTS))
    # They are there before the operator, whose first listing of them is its peak.
    few, many = (settle(each, before_start=True) for each in (count // 10, count))
    return Findings(
        figures=[
            Figure(label=f"settling {few.count:,}", value=few.seconds, unit="s"),
            Figure(label=f"settling {many.count:,}", value=many.seconds, unit="s"),
            Figure(
                label=f"time for each of {many.count:,} / of {few.count:,}",
                value=few.rate / many.rate,
                at_most=1.25,
            ),
            Figure(
                label="the operator's peak memory", value=many.megabytes, unit="MB", at_most=150
            ),
        ]
    )
