"""The choice between `FAILED` and `AMBIGUOUS`, for an executor that raised."""

from dataclasses import dataclass

from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.core.effects.status_codes import with_status


@dataclass(frozen=True, kw_only=True)
class NotExecutedFacts:
    """A `NotExecuted` that ended an executor, and what else is known of that attempt."""

    text: str | None
    permanent: bool = False
    is_from_client: bool
    """An integrated client raised it, and not the executor's own code."""
    is_passed_on: bool
    """It had already ended another executor."""
    integrated_only: bool
    inner_call_may_have_acted: bool
    may_have_sent: bool


def of_error(type_name: str, status: int | None = None) -> Report:
    """Never the error's text, which may hold anything."""
    return Report(Reason.RAISED, with_status(type_name, status))


def of_refusal(refusal: NotExecutedFacts, status: int | None = None) -> Report:
    if objection := _objection(refusal):
        return Report(Reason.RAISED, with_status(f"NotExecuted, but {objection}", status))
    return Report(Reason.NOT_EXECUTED, refusal.text, permanent=refusal.permanent)


def _objection(refusal: NotExecutedFacts) -> str | None:
    if refusal.inner_call_may_have_acted:
        return "a protected call inside it may have acted"
    if refusal.may_have_sent:
        return "something may have been sent"
    if refusal.is_passed_on:
        return "from a protected call inside it"
    if refusal.is_from_client and not refusal.integrated_only:
        return "from a client, and the executor is not integrated_only"
    return None
