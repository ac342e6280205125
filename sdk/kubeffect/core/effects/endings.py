"""The choice between `FAILED` and `AMBIGUOUS`, for an executor or for one HTTP request."""

from collections.abc import Collection
from dataclasses import dataclass

from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.core.effects.status_codes import was_rejected, with_status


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


def of_reply(status: int, rejected: Collection[int]) -> Report:
    """For the one request of an attempt. `rejected` are the statuses that prove it did nothing."""
    if 200 <= status < 300:
        return Report(Reason.RETURNED)
    if status in rejected:
        return Report(Reason.NOT_EXECUTED, was_rejected(status))
    return of_error("UnclearReply", status)


def of_no_reply(cause: str, status: int | None, *, has_begun: bool) -> Report:
    """Once a request's first byte may have left, no kind of error proves anything."""
    if has_begun:
        return of_error(cause, status)
    return Report(Reason.NOT_EXECUTED, f"Nothing was sent ({cause}).")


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
