"""`REPORT.md`: the same report, for a person. Others' text appears only as code."""

import re
from collections.abc import Iterable, Iterator

from kubeffect.api.run import StopKind, TransactionOutcome
from kubeffect.api.times import format_time
from kubeffect.core.messages.display import visible
from kubeffect.services.reports.model import RunReport

MEANINGS = {
    TransactionOutcome.RECONCILIATION_REQUIRED: "Some of it has or may have landed, and it is not "
    "known to be complete.",
    TransactionOutcome.ROLLED_BACK: "It wrote, and a verifier confirmed the undo.",
    TransactionOutcome.VERIFIED: "It finished, and a verifier confirmed every step.",
    TransactionOutcome.COMPLETED_UNVERIFIED: "It finished under Demo, which asks for no evidence.",
    TransactionOutcome.REJECTED_POLICY: "A gate refused it, and nothing landed.",
    TransactionOutcome.CANCELED: "It was cancelled, and nothing landed.",
    TransactionOutcome.HALTED_BEFORE_EFFECT: "A check stopped it, and nothing landed.",
    TransactionOutcome.FAILED_PLATFORM: "It failed, and nothing landed.",
}
STOPPERS = {
    StopKind.GATE: "A policy or the profile refused it",
    StopKind.CHECK: "A check stopped it",
    StopKind.CANCEL: "It was interrupted",
    StopKind.ERROR: "An error stopped it",
}


def render(report: RunReport) -> str:
    blocks = (
        f"# Run {_code(report.run.key)}: {report.transaction_outcome}",
        "## What happened",
        *_what_happened(report),
        "## The check that failed",
        *_failed_check(report),
        "## What to do next",
        *_next_steps(report),
        "## Steps",
        _steps(report),
        *_history(report),
    )
    return "\n\n".join(blocks) + "\n"


def _what_happened(report: RunReport) -> Iterator[str]:
    run = report.run
    yield MEANINGS[report.transaction_outcome]
    if report.refusal:
        yield f"The command was not started this time: {_code(report.refusal.message)}"
    facts = {
        "Transaction outcome": report.transaction_outcome,
        "Execution outcome": report.execution_outcome,
        "Reason": report.reason,
        "Safe to retry": "yes" if report.safe_to_retry else "no",
        "EffectRun": run.name,
        "Namespace": run.namespace,
        "Profile": run.profile,
        "Attempt": run.attempt,
        "As of": format_time(report.generated_at),
    }
    yield "\n".join(f"- {name}: {_code(str(fact))}" for name, fact in facts.items() if fact)


def _failed_check(report: RunReport) -> Iterator[str]:
    if (check := report.failed_check) is None:
        why = f" The outcome's reason is {_code(report.reason)}." if report.reason else ""
        yield f"None is on record.{why}"
        return
    where = f", at the step {_code(check.effect)}" if check.effect else ""
    yield f"{STOPPERS[check.kind]}: {_code(check.code)}{where}."
    if check.detail:
        yield f"The last answer about that step: {_code(check.detail)}"


def _next_steps(report: RunReport) -> Iterator[str]:
    for advice in report.next_steps:
        yield advice.text
        if advice.command:
            yield f"    {visible(advice.command)}"


def _steps(report: RunReport) -> str:
    rows = [
        (s.step, s.action, s.effect, e.standing, e.verdict, e.strength, "yes" if e.undone else None)
        for s, e in zip(report.steps, report.effect_journal, strict=True)
    ]
    heads = ("Step", "Action", "Effect", "Standing", "Verdict", "Strength", "Undone")
    return _table(heads, rows) if rows else "None is on record."


def _history(report: RunReport) -> Iterator[str]:
    rows = [
        (format_time(past.at), past.attempt, past.event, past.transaction_outcome, past.reason)
        for past in report.history
    ]
    if rows:
        yield "## Outcomes so far"
        yield _table(("When", "Attempt", "Event", "Outcome", "Reason"), rows)


def _table(heads: tuple[str, ...], rows: Iterable[Iterable[object]]) -> str:
    def cell(value: object) -> str:
        # A bar ends a cell even inside code.
        return _code(str(value).replace("|", r"\x7c")) if value else ""

    lines = (heads, ["---"] * len(heads), *(map(cell, row) for row in rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _code(text: str) -> str:
    text = visible(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if text != text.strip("` ") else ""
    return f"{fence}{padding}{text}{padding}{fence}"
