"""What every request must pass, and what every reply carries."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from starlette.datastructures import FormData, Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kubeffect.inbox.problems import Problem
from kubeffect.inbox.sessions import Session, SignIn, is_same_secret

MAX_FORM_BYTES = 256 * 2**10
MAX_UNKNOWN_BYTES = 32 * 2**10
"""What is read from someone with no session, only to show them what they typed."""
MAX_UPLOADS = 2
"""Of those larger than a form, at once. Each takes several times its size in memory."""
UPLOAD_SECONDS = 300
_MAX_FIELDS = 200
HEALTH_PATH = "/healthz"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, a browser would send its forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, sign_in: SignIn) -> None:
        self._app, self._sign_in = app, sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # Pages hold customers' data. Static files change with an upgrade.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        app = self._app
        if scope["path"] == HEALTH_PATH:  # A kubelet asks by the pod's address.
            app = PlainTextResponse("ok\n")
        elif self._sign_in.origin(_host(Headers(scope=scope))) is None:
            text = "The inbox does not answer under this host name. Use its own address.\n"
            app = PlainTextResponse(text, 421)
        elif (root := self._sign_in.secret_root) and scope["path"].startswith(f"{root}/"):
            scope = {**scope, "root_path": root}
        await app(scope, receive, with_headers)


def _host(headers: Headers) -> str:
    return headers.get("host", "").lower()


def require_own_origin(request: Request, sign_in: SignIn) -> None:
    """A client that is no browser sends neither header, and still needs the form's token."""
    own, headers = sign_in.origin(_host(request.headers)), request.headers
    site = headers.get("sec-fetch-site", "same-origin")
    if headers.get("origin", own) != own or site not in ("same-origin", "none"):
        raise Problem(403, "That came from another site", "Nothing was written.")


def stated_length(request: Request) -> int:
    """The server reads no more than that."""
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise Problem(411, "That has no length", "Send it with a Content-Length.")
    return int(length)


def require_size(request: Request, limit: int) -> None:
    """Before any of it is read."""
    if stated_length(request) > limit:
        size = f"{limit // 2**20} MiB" if limit > MAX_FORM_BYTES else f"{limit // 2**10} KiB"
        text = f"The limit is {size}, and nothing was written. Send it in smaller parts."
        raise Problem(413, "That is too large", text)


@asynccontextmanager
async def read_form(request: Request, uploads: asyncio.Semaphore) -> AsyncIterator[FormData]:
    """A large one waits for its turn, and keeps it until it has been dealt with."""
    async with AsyncExitStack() as held:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                if stated_length(request) > MAX_FORM_BYTES:
                    await held.enter_async_context(uploads)
                parsing = request.form(max_files=1, max_fields=_MAX_FIELDS)
                form = await held.enter_async_context(parsing)
        except TimeoutError:
            text = "It did not all arrive in time, and nothing was written. Send it again."
            raise Problem(408, "That took too long", text) from None
        yield form


def require_csrf_token(form: FormData, session: Session) -> None:
    if not is_same_secret(str(form.get("csrf", "")), session.csrf):
        text = "It is from before you last signed in, and nothing was written. Open it again."
        raise Problem(403, "That page is out of date", text)
