"""The proxy's own replies. A caller may be a stranger, so they quote no rule, user or record."""

import json
from enum import Enum

from kubeffect.core.effects.callers import OTHER_CALLER
from kubeffect.errors import (
    AgentOutcome,
    AmbiguousEffect,
    ApprovalRequired,
    ArgumentsMismatch,
    EffectError,
    EffectInProgress,
    EffectPaused,
    LedgerUnavailable,
    PolicyDenied,
)
from kubeffect.proxy import headers
from kubeffect.proxy.messages import Reply

TYPE_PREFIX = "tag:kubeffect.io,2026:proxy/"


class Cause(Enum):
    """Each has a status and a title. Its name gives the problem's type, which is public."""

    ALREADY_DONE = 208, "It has already happened"
    NO_KEY = 400, "The request has no key"
    UNREADABLE_REQUEST = 400, "The request cannot be read"
    UNCLEAR_ROUTE = 400, "The request's route is not clear"
    NO_TOKEN = 401, "The proxy needs its token"
    NO_ROUTE = 403, "The proxy has no such route"
    DENIED = 403, "The request is denied"
    OTHER_CALLER = 403, "The key belongs to another caller"
    SLOW_BODY = 408, "The body did not arrive in time"
    IN_PROGRESS = 409, "The first request is still running"
    BODY_TOO_LARGE = 413, "The body is too large"
    TARGET_TOO_LONG = 414, "The path and the query are too long"
    MISMATCH = 422, "The key belongs to another request"
    AWAITING_APPROVAL = 423, "The request awaits approval"
    OUTCOME_UNKNOWN = 424, "Nobody knows whether it happened"
    HEADERS_TOO_LARGE = 431, "The headers are too large"
    INTERNAL_ERROR = 500, "The proxy failed"
    NOT_SENT = 502, "Nothing was sent"
    NO_REPLY = 502, "The upstream gave no whole reply"
    PAUSED = 503, "Its policy is paused"
    NO_LEDGER = 503, "The record of requests cannot be reached"
    BUSY = 503, "Too many requests are open"
    STOPPING = 503, "The proxy is stopping"
    TIMED_OUT = 504, "The upstream gave no whole reply in time"

    def __init__(self, status: int, title: str) -> None:
        self.status, self.title = status, title

    @property
    def slug(self) -> str:
        return self.name.lower().replace("_", "-")


SEE_LOG = "The proxy's log says why."
DOUBT = "It will not be sent again until a verifier or a person has said what happened."

_REFUSALS: dict[type[EffectError], tuple[Cause, str]] = {
    EffectInProgress: (Cause.IN_PROGRESS, "Send it again later, for that request's reply."),
    AmbiguousEffect: (Cause.OUTCOME_UNKNOWN, f"{DOUBT} Then send the same request again."),
    ApprovalRequired: (Cause.AWAITING_APPROVAL, "Send it again once a person has approved it."),
    PolicyDenied: (Cause.DENIED, f"It was not sent. {SEE_LOG}"),
    EffectPaused: (Cause.PAUSED, "It was not sent. Send it again later."),
    LedgerUnavailable: (Cause.NO_LEDGER, f"It was not sent. Send it again later. {SEE_LOG}"),
    # Never another key: if this is a redelivery, that would make the call twice.
    ArgumentsMismatch: (
        Cause.MISMATCH,
        "It was not sent. If a field changes from one delivery to the next and is no part of what "
        "the request does, list it in the route's `ignore`. Otherwise a person must decide.",
    ),
}
_ANOTHERS = "It was not sent. A credential that has been rotated is another caller's too."


class Problem(Exception):
    def __init__(
        self,
        cause: Cause,
        detail: str,
        outcome: AgentOutcome = "did_not_run",
        *,
        reason: str | None = None,
        effect: str | None = None,
    ) -> None:
        super().__init__(detail)
        self.cause, self.detail, self.outcome = cause, detail, outcome
        self.reason, self.effect = reason, effect

    @classmethod
    def of_refusal(cls, error: EffectError, effect: str) -> "Problem":
        if error.reason == OTHER_CALLER:
            return cls.of_other_caller(effect)
        cause, detail = _REFUSALS[type(error)]
        return cls(cause, detail, error.agent_outcome, reason=error.reason, effect=effect)

    @classmethod
    def of_other_caller(cls, effect: str) -> "Problem":
        return cls(Cause.OTHER_CALLER, _ANOTHERS, "needs_review", effect=effect)

    def reply(self) -> Reply:
        cause = self.cause
        members = {
            "type": TYPE_PREFIX + cause.slug,
            "title": cause.title,
            "status": cause.status,
            "detail": self.detail,
            "outcome": self.outcome,
            "reason": self.reason,
            "effect": self.effect,
            # Stripe's SDK for Node takes JSON with no `error` for a success, whatever its status.
            "error": {
                "type": "kubeffect",
                "code": cause.slug,
                "message": f"{cause.title}. {self.detail}",
                **({"reason": self.reason} if self.reason else {}),
            },
        }
        fields = [("content-type", "application/problem+json"), (headers.OUTCOME, self.outcome)]
        if self.effect:
            fields.append((headers.EFFECT, self.effect))
        if cause.status in (409, 503):
            fields.append(("retry-after", "1"))
        if cause is Cause.NO_TOKEN:
            fields.append(("www-authenticate", "Kubeffect-Token"))
        if cause is Cause.ALREADY_DONE:
            fields.append(headers.REPLAYED)
        body = json.dumps({name: value for name, value in members.items() if value is not None})
        return Reply(cause.status, fields, f"{body}\n".encode(), cause.slug)
