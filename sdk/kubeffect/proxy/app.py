"""The ASGI application: it lets a request in, finds its route, and sends the reply."""

import asyncio
import hmac
import logging
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from uvicorn._types import ASGIReceiveCallable, ASGISendCallable, ASGISendEvent, HTTPScope

from kubeffect.concurrency import ticks
from kubeffect.core.effects import endings
from kubeffect.engine import threads
from kubeffect.engine.context import LedgerContext
from kubeffect.proxy import bodies, headers, limits, metrics, overrides
from kubeffect.proxy.config import ProxyConfig, Route
from kubeffect.proxy.delivery import deliver
from kubeffect.proxy.intents import intent_of
from kubeffect.proxy.messages import Reply, Request
from kubeffect.proxy.problems import SEE_LOG, Cause, Problem
from kubeffect.proxy.protected import OUTCOMES, ProtectedRequest
from kubeffect.proxy.routes import Match, UnclearPath, Unroutable
from kubeffect.proxy.upstream import Forwarding, NoReply, Upstream

T = TypeVar("T")
log = logging.getLogger("kubeffect")

_SMALL_BODY_BYTES = 16 * 1024
_LASTING = (
    Cause.NO_KEY,
    Cause.NO_ROUTE,
    Cause.UNCLEAR_ROUTE,
    Cause.UNREADABLE_REQUEST,
    Cause.BODY_TOO_LARGE,
)


class App:
    def __init__(
        self, config: ProxyConfig, ledger: LedgerContext, upstream: Upstream, token: bytes
    ) -> None:
        self._config, self._ledger, self._token = config, ledger, token
        self._router = config.router()
        self._forwardings = [Forwarding(upstream, config, route) for route in config.routes]
        self._open = limits.OpenRequests(config.limits)
        metrics.OPEN.set_function(lambda: self._open.count)

    async def __call__(
        self, scope: HTTPScope, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        began, route, body = ticks(), None, None
        fields = headers.decoded(scope["headers"])
        with ExitStack() as stack:
            try:
                match = self._admit(scope, fields)
                route = self._config.routes[match.index]
                slot = stack.enter_context(self._open.one_more())
                body = await slot.read_body(fields, receive)
                request = _request(scope, fields, body)
                if route.action or match.other_methods:
                    slot.take_values(bodies.estimated_values(request))
                reply = await self._answer(request, match, slot)
            except (Exception, asyncio.CancelledError) as error:
                _log_refusal(route, problem := _as_problem(error))
                reply = problem.reply()
            _count(route, reply, ticks() - began)
            if _ends_unclearly(fields, was_read=body is not None):
                reply.headers.append(("connection", "close"))
            await deliver(reply, scope["method"], receive, _at_end(send, stack.close))

    def _admit(self, scope: HTTPScope, fields: headers.Headers) -> Match:
        given = headers.joined(fields, headers.TOKEN).encode("latin-1")
        if self._token and not hmac.compare_digest(given, self._token):
            raise Problem(Cause.NO_TOKEN, "Send it in the header Kubeffect-Token.")
        limits.require_small_head(scope)
        try:
            return self._router.find(scope["method"], scope["raw_path"].decode("ascii"))
        except Unroutable as error:
            cause = Cause.UNCLEAR_ROUTE if isinstance(error, UnclearPath) else Cause.NO_ROUTE
            raise Problem(cause, str(error)) from None

    async def _answer(self, request: Request, match: Match, slot: limits.Slot) -> Reply:
        forwarding = self._forwardings[match.index]
        overrides.refuse_in_head(request, match)
        if (action := forwarding.route.action) is None:
            if match.other_methods:  # Only then is its body any of our business.
                await _parsing(request, partial(_refuse_override_in_body, request, match))
            return await _pass_through(forwarding, request)
        try:
            intent = await _parsing(request, partial(intent_of, request, self._config, match))
        except Problem as problem:
            # An override may lead to another route, whose policy enforces.
            is_override = problem.cause is Cause.UNCLEAR_ROUTE
            if is_override or not await threads.in_thread(partial(self._ledger.observes, action)):
                raise
            log.warning(
                "A request of %s is sent with no record, since its policy only observes. "
                "Enforce would refuse it: %s",
                action,
                problem.detail,
            )
            reply = await _pass_through(forwarding, request)
            ending = endings.of_reply(reply.status, forwarding.route.rejected)
            reply.headers.append((headers.OUTCOME, OUTCOMES[ending.reason]))
            return reply
        try:
            return await ProtectedRequest(self._ledger, forwarding, request, intent, slot).answer()
        except (Exception, asyncio.CancelledError) as error:
            return _as_problem(error, intent.name).reply()


def _request(scope: HTTPScope, fields: headers.Headers, body: bytes) -> Request:
    path, query = scope["raw_path"].decode("ascii"), scope["query_string"].decode("ascii")
    if "#" in query:
        raise Problem(Cause.UNREADABLE_REQUEST, "Its query holds a `#`. Escape that as %23.")
    context = headers.joined(fields, headers.CONTEXT)
    return Request(scope["method"], path, query, headers.forwarded(fields), body, context)


def _at_end(send: ASGISendCallable, release: Callable[[], None]) -> ASGISendCallable:
    """The caller's next request may begin at once, and must not find this one still counted."""

    async def sending(message: ASGISendEvent) -> None:
        await send(message)
        if message["type"] == "http.response.body" and not message["more_body"]:
            release()

    return sending


def _ends_unclearly(fields: headers.Headers, *, was_read: bool) -> bool:
    """Whether the caller and we could disagree on where its next request begins."""
    names = {name for name, _ in fields}
    return {"content-length", "transfer-encoding"} <= names or ("expect" in names and not was_read)


def _refuse_override_in_body(request: Request, match: Match) -> None:
    overrides.refuse_in_body(request, match, bodies.body_of(request))


async def _parsing(request: Request, parse: Callable[[], T]) -> T:
    """A large body would hold up every other request."""
    return parse() if len(request.body) <= _SMALL_BODY_BYTES else await asyncio.to_thread(parse)


async def _pass_through(forwarding: Forwarding, request: Request) -> Reply:
    answer = await forwarding.streamed(request)
    if isinstance(answer, NoReply):
        log.warning("%s got no reply: %s", forwarding.route.match, answer.explanation)
        raise Problem(*answer.problem, "not_sure_if_saved" if answer.has_begun else "did_not_run")
    answer.result = "passed"
    return answer


def _as_problem(error: BaseException, effect: str | None = None) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, asyncio.CancelledError):
        detail = "It was not sent. Send it again later."
        return Problem(Cause.STOPPING, detail, "not_sure_if_saved", effect=effect)
    # Never the error's text, which may quote the request.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("A request failed with %s. Report this as a bug.\n%s", type(error).__name__, frames)
    return Problem(Cause.INTERNAL_ERROR, SEE_LOG, "not_sure_if_saved", effect=effect)


def _log_refusal(route: Route | None, problem: Problem) -> None:
    """Nobody reads the reply to a webhook, and its sender will never get through."""
    if problem.cause in _LASTING:
        what = route.match if route else "a request"
        log.warning("Refused %s as %s: %s", what, problem.cause.slug, problem.detail)


def _count(route: Route | None, reply: Reply, seconds: float) -> None:
    match, action = (route.match, route.action or "") if route else ("", "")
    outcome = headers.joined(reply.headers, headers.OUTCOME)
    metrics.REQUESTS.labels(match, action, reply.result, outcome).inc()
    metrics.DURATION.labels(match).observe(seconds)
