"""Who each browser is. Sessions live in this process, and a cookie holds only an id."""

import math
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from kubeffect.concurrency import wall_time
from kubeffect.engine.context import LedgerContext

MAX_SESSIONS_EACH = 16
_SIGNED_OUT = "signed-out"


class Notice(NamedTuple):
    tone: str
    """`good`, `warn` or `bad`."""
    title: str
    text: str = ""


@dataclass(eq=False)
class Session:
    user: str
    """As the cluster knows them."""
    ledger: LedgerContext
    """It acts as them."""
    ends_at: float = math.inf
    csrf: str = field(default_factory=secrets.token_urlsafe)
    notices: dict[str, Notice] = field(default_factory=dict)
    """For the next visit to each path."""
    namespace: str = ""
    """The last that they chose, if they may not see all."""

    def is_live(self) -> bool:
        return wall_time() < self.ends_at

    def is_active(self) -> bool:
        """Whether the cluster may be asked in their name now, with no token to renew first."""
        return self.is_live()

    def end(self) -> None:
        self.ends_at = -math.inf


class SignIn(Protocol):
    can_sign_out: bool
    sessions: "Sessions"
    secret_root: str | None
    """A path under which every page is served too."""

    def routes(self) -> list[BaseRoute]: ...

    def origin(self, host: str) -> str | None:
        """The page's own, or `None` if the inbox does not answer under that `Host`."""

    async def session_of(self, request: Request) -> Session | None: ...

    async def begin(self, request: Request) -> Response | None:
        """For a GET with no session. `None` if it cannot lead to one."""

    def advice(self) -> str:
        """For someone who has no session."""


class Sessions:
    """Used only on the event loop."""

    def __init__(self, cookie: str, *, is_secure: bool) -> None:
        # With the prefix, no other host of the domain can set it.
        self.cookie = f"__Host-{cookie}" if is_secure else cookie
        self._is_secure = is_secure
        self._by_id: dict[str, Session] = {}

    def of(self, request: Request) -> Session | None:
        return self._by_id.get(request.cookies.get(self.cookie, ""))

    def start(self, session: Session, response: Response, path: str = "/") -> None:
        own = [each for each in self._by_id.values() if each.user == session.user]
        for oldest in own[: 1 - MAX_SESSIONS_EACH]:
            oldest.end()
        self._by_id = {name: each for name, each in self._by_id.items() if each.is_live()}
        self._by_id[name := secrets.token_urlsafe()] = session
        self._set_cookie(response, name, path)

    def sign_out(self, session: Session, response: Response) -> None:
        """Any thread may call it."""
        session.end()
        self._set_cookie(response, _SIGNED_OUT)

    def has_signed_out(self, request: Request) -> bool:
        return request.cookies.get(self.cookie) == _SIGNED_OUT

    def _set_cookie(self, response: Response, value: str, path: str = "/") -> None:
        response.set_cookie(self.cookie, value, path=path, secure=self._is_secure, httponly=True)


def is_same_secret(given: str, known: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), known.encode())
