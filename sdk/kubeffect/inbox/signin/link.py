"""On one's own machine: whoever has the printed link is the kubeconfig's user.

A browser sends a cookie to every port of its host, and so to other accounts' servers. So it is good
only from the account that opened the link. Where the system does not say which that is, the cookie
is set for a path that those servers cannot guess, and the pages are served under it.
"""

import re
import secrets
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute

from kubeffect.engine.context import LedgerContext
from kubeffect.inbox.rendering import root_of
from kubeffect.inbox.sessions import Session, Sessions, is_same_secret
from kubeffect.inbox.signin.peer import account_of
from kubeffect.listening import is_loopback

_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([a-z0-9.]+))(?::[0-9]+)?")


@dataclass(eq=False, kw_only=True)
class _LinkSession(Session):
    account: int | None


def _account(request: Request) -> int | None:
    client, server = request.scope["client"], request.scope["server"]
    return account_of(client, server) if client and server else None


class LinkSignIn:
    can_sign_out = False

    def __init__(self, ledger: LedgerContext, port: int) -> None:
        self.token = secrets.token_urlsafe()
        self.browser_token: str | None = secrets.token_urlsafe()
        """It works once, since other users can read a browser's command line."""
        self.secret_root: str | None = f"/{secrets.token_hex(16)}"
        self._ledger, self._user = ledger, ledger.cluster_user()
        # Cookies know no ports, and two inboxes must not sign each other out.
        self.sessions = Sessions(f"kubeffect-inbox-{port}", is_secure=False)

    def routes(self) -> list[BaseRoute]:
        return []

    def origin(self, host: str) -> str | None:
        """Any port, for a tunnel. No other name, or a site could point its own at loopback."""
        match = _HOST.fullmatch(host)
        return f"http://{host}" if match and is_loopback(match[1] or match[2]) else None

    async def session_of(self, request: Request) -> Session | None:
        return None if "token" in request.query_params else self._known(request)

    def _known(self, request: Request) -> Session | None:
        if not isinstance(session := self.sessions.of(request), _LinkSession):
            return None
        return session if session.is_live() and session.account == _account(request) else None

    async def begin(self, request: Request) -> Response | None:
        given = request.query_params.get("token", "")
        # So that the token leaves the address bar.
        if self._known(request):
            return RedirectResponse(request.url.path, 303)
        account = _account(request)
        root = self.secret_root if account is None else ""
        page = f"{root}{request.url.path.removeprefix(root_of(request))}"
        if self.browser_token and is_same_secret(given, self.browser_token):
            self.browser_token = None
        elif not is_same_secret(given, self.token):
            return None
        elif root != root_of(request):
            # Only there does its cookie come along. A new one would outdate every open form.
            return RedirectResponse(f"{page}?token={self.token}", 303)
        session = _LinkSession(self._user, self._ledger, account=account)
        self.sessions.start(session, response := RedirectResponse(page, 303), f"{root}/")
        return response

    def advice(self) -> str:
        return "Open the link that `kubeffect inbox` printed. It is new at each start."
