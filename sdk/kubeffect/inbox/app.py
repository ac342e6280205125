"""The routes, and the one path that every page's request takes."""

import logging
from collections.abc import Callable
from contextlib import AsyncExitStack

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from kubeffect.core.messages.display import visible
from kubeffect.errors import EffectError, SetupError
from kubeffect.inbox import guards
from kubeffect.inbox.pages import bulk, decide, effect, lookup, queue, run
from kubeffect.inbox.problems import Problem, explain
from kubeffect.inbox.rendering import render
from kubeffect.inbox.visit import Inbox, Visit
from kubeffect.store.errors import StoreError

log = logging.getLogger("kubeffect")

Handler = Callable[[Visit], Response]

_EFFECT = "/effects/{namespace}/{name}"


def build(inbox: Inbox) -> ASGIApp:
    def route(method: str, path: str, handler: Handler, limit: int | None = None) -> Route:
        async def endpoint(request: Request) -> Response:
            return await _serve(inbox, handler, request, limit or guards.MAX_FORM_BYTES)

        return Route(path, endpoint, methods=[method])

    routes = [
        route("GET", "/", queue.show),
        route("GET", "/doubts.csv", queue.download),
        route("POST", "/selection", bulk.selection),
        route("GET", _EFFECT, effect.show),
        route("POST", _EFFECT, decide.decide),
        route("GET", "/bulk", bulk.form),
        route("POST", "/bulk", bulk.upload, bulk.MAX_UPLOAD_BYTES + guards.MAX_FORM_BYTES),
        route("GET", "/bulk/{batch}", bulk.show),
        route("POST", "/bulk/{batch}", bulk.confirm),
        route("GET", "/bulk/{batch}/results.csv", bulk.download),
        route("GET", "/lookup", lookup.show),
        route("GET", "/runs/{namespace}/{name}", run.show),
        route("GET", "/runs/{namespace}/{name}/report.json", run.download),
        *([route("POST", "/auth/logout", _sign_out)] if inbox.sign_in.can_sign_out else []),
        *inbox.sign_in.routes(),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    handlers = dict.fromkeys((Problem, HTTPException, ClientDisconnect, Exception), _show_problem)
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False  # Behind an ingress it would lead to http://.
    return guards.Guard(app, inbox.sign_in)


async def _serve(inbox: Inbox, handler: Handler, request: Request, limit: int) -> Response:
    sign_in, form, is_post = inbox.sign_in, FormData(), request.method == "POST"
    if is_post:
        guards.require_own_origin(request, sign_in)
    session = await sign_in.session_of(request)
    async with AsyncExitStack() as open_files:
        if is_post and (session or guards.stated_length(request) <= guards.MAX_UNKNOWN_BYTES):
            guards.require_size(request, limit)
            parsing = guards.read_form(request, inbox.uploads)
            request.state.form = form = await open_files.enter_async_context(parsing)
            session = session and await sign_in.session_of(request)  # That may have taken long.
        if session is None:
            can_leave = not (is_post or "hx-request" in request.headers)
            if can_leave and (response := await sign_in.begin(request)):
                return response
            raise Problem(401, "You are not signed in", sign_in.advice())
        request.state.visit = visit = Visit(inbox, session, request, form)
        if is_post:
            guards.require_csrf_token(form, session)
        try:
            return await run_in_threadpool(handler, visit)
        except (StoreError, EffectError, SetupError) as error:
            raise explain(error, request.path_params.get("namespace")) from None


def _sign_out(visit: Visit) -> Response:
    text = "You may still be signed in at your company's provider."
    log.info("%s signed out", visible(visit.session.user))
    problem = Problem(200, "You have signed out", text, link=("Sign in again", "/auth/login"))
    page = render(visit.request, "problem.html", problem=problem, typed={})
    visit.inbox.sign_in.sessions.sign_out(visit.session, page)
    return page


async def _show_problem(request: Request, error: Exception) -> Response:
    if isinstance(error, Problem):
        problem = error
    elif isinstance(error, HTTPException) and error.status_code in (404, 405):
        problem = Problem(error.status_code, "There is no such page", "Check the address.")
    elif isinstance(error, HTTPException):
        problem = Problem(error.status_code, "That request cannot be read", error.detail)
    else:
        text = "The inbox's log has the cause. Before you try again, see what was recorded."
        problem = Problem(500, "Something went wrong", text)
    form, visit = getattr(request.state, "form", {}), getattr(request.state, "visit", None)
    # So that nobody has to write it again.
    typed = {name: form[name] for name in ("reason", "result") if isinstance(form.get(name), str)}
    return render(
        request, "problem.html", problem.status, visit=visit, problem=problem, typed=typed
    )
