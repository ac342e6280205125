"""For many people: the authorization code flow with PKCE, by Authlib."""

import asyncio
import logging
import os
import re
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from kubeffect.concurrency import wall_time
from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import SetupError
from kubeffect.inbox.config import DEFAULT_PORTS, SECRET_VARIABLE, InboxConfig
from kubeffect.inbox.problems import Problem, explain
from kubeffect.inbox.rendering import render
from kubeffect.inbox.sessions import Session, Sessions
from kubeffect.inbox.signin.identity import (
    Refused,
    impersonated,
    name_in_cluster,
    require_tokens_to_count,
)
from kubeffect.store.errors import StoreError
from kubeffect.store.target import Bearer, Impersonated

log = logging.getLogger("kubeffect")

SESSION_SECONDS = 12 * 3600
_SIGN_IN_SECONDS = 600
_PROVIDER_SECONDS = 10
# A token must outlast the request that it is checked for.
_REFRESH_AHEAD_SECONDS = 60
_RETRY_SECONDS = 5
# It must fit in a cookie, as JSON.
_NEXT = re.compile(r"/[!#-\[\]-~]{0,999}")
_LOGIN, _CALLBACK = "/auth/login", "/auth/callback"
_AGAIN = ("Sign in again", _LOGIN)


@dataclass
class _Tokens:
    id_token: str = field(repr=False)
    refresh_token: str | None = field(repr=False)
    claims: dict[str, Any] = field(repr=False)
    refresh_at: float

    @classmethod
    def of(cls, reply: dict[str, Any], claims: dict[str, Any] | None) -> Self:
        if not claims:
            raise Refused("The provider sent no ID token. It must allow the scope openid.")
        if (left := claims["exp"] - wall_time()) <= 0:  # Authlib allows for that, by two minutes.
            raise Refused("Your ID token had expired when it came. Someone must check the clocks.")
        ahead = min(_REFRESH_AHEAD_SECONDS, left / 2)
        return cls(reply["id_token"], reply.get("refresh_token"), claims, claims["exp"] - ahead)


@dataclass(eq=False, kw_only=True)
class _OidcSession(Session):
    tokens: _Tokens
    refreshing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def is_active(self) -> bool:
        return self.is_live() and wall_time() < self.tokens.claims["exp"]


class OidcSignIn:
    can_sign_out = True
    secret_root: str | None = None

    def __init__(self, ledger: LedgerContext, config: InboxConfig) -> None:
        self._ledger, self._config, url = ledger, config, urlsplit(config.url)
        self._hosts = url.netloc, url.netloc + DEFAULT_PORTS[url.scheme]
        self._is_secure, self._tokens_count = url.scheme == "https", False
        self.sessions = Sessions("kubeffect-inbox", is_secure=self._is_secure)
        oidc = config.oidc
        try:
            tls = ssl.create_default_context(cafile=oidc.ca_file)
        except OSError as error:
            raise SetupError(f"oidc.caFile cannot be used: {error.strerror}.") from None
        self._client: Any = OAuth().register(
            "oidc",
            issuer=oidc.issuer,  # The provider's metadata must name it, and so must each token.
            client_id=oidc.client_id,
            client_secret=os.environ.get(SECRET_VARIABLE, "").strip() or None,
            server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *oidc.scopes])),
                "code_challenge_method": "S256",
                "verify": tls,
                "timeout": _PROVIDER_SECONDS,
            },
        )

    def routes(self) -> list[BaseRoute]:
        # Authlib keeps the state, the nonce and the verifier of a sign-in in this signed cookie.
        state = Middleware(
            SessionMiddleware,
            secret_key=secrets.token_urlsafe(),
            session_cookie=f"{self.sessions.cookie}-state",
            max_age=_SIGN_IN_SECONDS,
            https_only=self._is_secure,
        )
        return [
            Route(_LOGIN, self._login, middleware=[state]),
            Route(_CALLBACK, self._callback, middleware=[state]),
        ]

    def origin(self, host: str) -> str | None:
        return self._config.url if host in self._hosts else None

    def advice(self) -> str:
        return "Your session has ended. Sign in again."

    async def session_of(self, request: Request) -> Session | None:
        if not isinstance(session := self.sessions.of(request), _OidcSession):
            return None
        async with session.refreshing:  # A refresh token may work only once.
            is_due = wall_time() >= session.tokens.refresh_at
            if is_due and session.is_live() and session.tokens.refresh_token:
                await self._refresh(session)
            if not session.is_active():
                session.end()  # Or one that they could not sign out of might come back.
        return session if session.is_live() else None

    async def begin(self, request: Request) -> Response:
        here = request.url.replace(scheme="", netloc="")
        login = request.url.replace(scheme="", netloc="", path=_LOGIN)
        url = str(login.replace_query_params(next=str(here)))
        if self.sessions.cookie not in request.cookies:
            return RedirectResponse(url, 303)
        # This may be a search form, which the content security policy lets lead to no other site.
        problem = Problem(401, "Your session has ended", "Signing you in.", link=(_AGAIN[0], url))
        page = render(request, "problem.html", 401, problem=problem, typed={})
        page.headers["Refresh"] = f"0; url={url}"
        return page

    async def _login(self, request: Request) -> Response:
        path = request.query_params.get("next", "")
        request.session["next"] = path if _NEXT.fullmatch(path) else "/"
        # Someone who has signed out, or was refused, may want another account.
        asked = {"prompt": "login"} if not path or self.sessions.has_signed_out(request) else {}
        with _explained():
            response: Response = await self._client.authorize_redirect(
                request, self._config.url + _CALLBACK, **asked
            )
        return response

    async def _callback(self, request: Request) -> Response:
        with _explained():
            reply = await self._client.authorize_access_token(request)
            session = await run_in_threadpool(self._open, _Tokens.of(reply, reply.get("userinfo")))
        response = RedirectResponse(self._config.url + request.session.pop("next", "/"), 303)
        if replaced := self.sessions.of(request):
            replaced.end()
        self.sessions.start(session, response)
        log.info("%s signed in", visible(session.user))
        return response

    def _person(self, tokens: _Tokens) -> Impersonated | None:
        settings = self._config.impersonate
        return impersonated(tokens.claims, settings) if settings else None

    def _open(self, tokens: _Tokens) -> _OidcSession:
        person = self._person(tokens)
        if not (person or self._tokens_count):
            require_tokens_to_count(self._ledger)
            self._tokens_count = True
        ledger = self._ledger.on_behalf_of(person or Bearer(lambda: session.tokens.id_token))
        session = _OidcSession("", ledger, wall_time() + SESSION_SECONDS, tokens=tokens)
        session.user = name_in_cluster(ledger)
        return session

    async def _refresh(self, session: _OidcSession) -> None:
        """So that someone whom the provider has shut out, or taken out of a group, loses access."""
        old, client = session.tokens, self._client
        try:
            reply = await client.fetch_access_token(
                grant_type="refresh_token", refresh_token=old.refresh_token
            )
            claims = await client.parse_refreshed_id_token(reply, old.claims)
            new = _Tokens.of({"refresh_token": old.refresh_token, **reply}, claims)
            if self._person(new) != self._person(old):
                raise Refused("Their name or their groups have changed.")
            session.tokens = new
            if isinstance(person := session.ledger.target.person, Bearer):
                # The old ledger would send the old token, with its name and groups, to its end.
                session.ledger = await run_in_threadpool(self._same_person, session, person)
            return
        except (httpx2.HTTPError, ValueError, StoreError) as error:
            log.warning("A token was not renewed: %s", type(error).__name__)
            session.tokens.refresh_at = wall_time() + _RETRY_SECONDS
            return
        except (AuthlibBaseError, Refused) as error:
            log.info("%s must sign in again: %s", visible(session.user), _cause(error))
        session.end()

    def _same_person(self, session: Session, bearer: Bearer) -> LedgerContext:
        if name_in_cluster(ledger := self._ledger.on_behalf_of(bearer)) != session.user:
            raise Refused("Their name has changed.")
        return ledger


def _cause(error: Exception) -> str:
    """A provider's description may quote a code or a token, and a link's author may have set it."""
    if isinstance(error, Refused):
        return visible(str(error))
    code = str(error.error) if isinstance(error, AuthlibBaseError) else ""
    return code if re.fullmatch(r"\w{1,64}", code, re.ASCII) else "an error"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        log.warning("A sign-in was refused: %s", _cause(error))
        raise Problem(403, "You cannot use this inbox", str(error), link=_AGAIN) from None
    except StoreError as error:
        found = explain(error)
        log.warning("The cluster could not be asked about a sign-in: %s", visible(found.text))
        raise Problem(503, "The cluster is not available", found.text, link=_AGAIN) from None
    except AuthlibBaseError as error:
        log.warning("A sign-in failed: %s", _cause(error))
        text = (
            f"It ended with {_cause(error)}. It may have taken too long, or begun in another "
            "browser. If it happens again, an administrator must check the inbox's OIDC settings."
        )
        raise Problem(400, "The sign-in did not work", text, link=_AGAIN) from None
    except (httpx2.HTTPError, ValueError, RuntimeError) as error:
        why = str(error) if isinstance(error, httpx2.TransportError) else type(error).__name__
        log.warning("The provider cannot be used: %s", why)
        text = f"It gave no usable answer ({why}). If that lasts, check oidc.issuer and its caFile."
        raise Problem(502, "The sign-in provider is not available", text, link=_AGAIN) from None
