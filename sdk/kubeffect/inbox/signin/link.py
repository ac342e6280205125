"""On one's own machine: whoever has the printed link is the kubeconfig's user."""

import re
import secrets

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute

from kubeffect.engine.context import LedgerContext
from kubeffect.inbox.config import is_loopback
from kubeffect.inbox.sessions import Session, Sessions, is_same_secret

_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([a-z0-9.]+))(?::[0-9]+)?")


class LinkSignIn:
    can_sign_out = False

    def __init__(self, ledger: LedgerContext, port: int) -> None:
        self.token = secrets.token_urlsafe()
        self.browser_token: str | None = secrets.token_urlsafe()
        """It works once, since other users can read a browser's command line."""
        self._ledger, self._user = ledger, ledger.cluster_user()
        # Cookies know no ports, and two inboxes must not sign each other out.
        self._sessions = Sessions(f"kubeffect-inbox-{port}", is_secure=False)

    def routes(self) -> list[BaseRoute]:
        return []

    def origin(self, host: str) -> str | None:
        """Any port, for a tunnel. No other name, or a site could point its own at loopback."""
        match = _HOST.fullmatch(host)
        return f"http://{host}" if match and is_loopback(match[1] or match[2]) else None

    async def session_of(self, request: Request) -> Session | None:
        session = None if "token" in request.query_params else self._sessions.of(request)
        return session if session and session.is_live() else None

    async def begin(self, request: Request) -> Response | None:
        given, known = request.query_params.get("token", ""), self._sessions.of(request)
        # So that the token leaves the address bar.
        response = RedirectResponse(request.url.path, 303)
        if known and known.is_live():
            return response
        if self.browser_token and is_same_secret(given, self.browser_token):
            self.browser_token = None
        elif not is_same_secret(given, self.token):
            return None
        self._sessions.start(Session(self._user, self._ledger), response)
        return response

    def advice(self) -> str:
        return "Open the link that `kubeffect inbox` printed. It is new at each start."
