"""One request of someone who has signed in, and the only way from a page to a ledger."""

import asyncio
from dataclasses import dataclass, field

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from kubeffect.api.base import is_namespace
from kubeffect.engine.context import LedgerContext
from kubeffect.inbox.batches import Batches
from kubeffect.inbox.guards import MAX_UPLOADS
from kubeffect.inbox.problems import Problem
from kubeffect.inbox.rendering import render, root_of
from kubeffect.inbox.sessions import Notice, Session, SignIn
from kubeffect.services import access
from kubeffect.services.queue.live import LiveQueues

OPERATOR_SECONDS = 20
"""How long a request waits for the operator. An ingress often gives up after 30."""
_MAX_NOTICES = 64


@dataclass(frozen=True)
class Inbox:
    sign_in: SignIn
    namespaces: tuple[str, ...]
    """None means all."""
    queues: LiveQueues = field(default_factory=LiveQueues)
    batches: Batches = field(default_factory=Batches)
    uploads: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_UPLOADS))


@dataclass(frozen=True)
class Visit:
    inbox: Inbox
    session: Session
    request: Request
    form: FormData

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def field(self, name: str) -> str:
        value = self.form.get(name)
        return value.replace("\r\n", "\n") if isinstance(value, str) else ""

    @property
    def is_refresh(self) -> bool:
        """Whether a page that is already open asks."""
        return "hx-request" in self.request.headers

    def ledger(self, namespace: str, *verbs: str) -> LedgerContext:
        """It asks the cluster first, since rows are read under the inbox's own database role."""
        if not is_namespace(namespace) or namespace not in (self.inbox.namespaces or [namespace]):
            raise Problem(404, "No such namespace", f"This inbox does not show {namespace:.80}.")
        for verb in ("get", *verbs):
            access.require(self.session.ledger, verb, namespace)
        return self.session.ledger.in_namespace(namespace)

    def may(self, verb: str, namespace: str | None) -> bool:
        return access.may(self.session.ledger, verb, namespace)

    def scopes(self) -> list[str | None]:
        """The namespaces that they may list, or `None` for all. Empty if they must name one."""
        chosen, shown = self.query("namespace").strip().lower(), self.inbox.namespaces
        if not shown and self.may("list", None):
            return [None]
        allowed: list[str | None] = [each for each in shown if self.may("list", each)]
        if chosen and chosen not in allowed:
            self.ledger(chosen, "list")
            self.session.namespace = chosen
            return [chosen]
        # An empty queue would look like good news, so this says what they lack.
        if not allowed and (last := next(iter(shown), self.session.namespace)):
            self.session.namespace = ""
            self.ledger(last, "list")
            self.session.namespace = last
            return [last]
        return allowed

    def render(self, template: str, status: int = 200, **context: object) -> Response:
        is_visit = self.request.method == "GET" and not self.is_refresh
        notice = self.session.notices.pop(self.request.url.path, None) if is_visit else None
        return render(
            self.request, template, status, **{"visit": self, "notice": notice, **context}
        )

    def redirect(self, url: str, notice: Notice | None = None) -> Response:
        url = root_of(self.request) + url
        if notice:
            notices = self.session.notices
            notices[url.partition("?")[0]] = notice
            for unvisited in list(notices)[:-_MAX_NOTICES]:
                notices.pop(unvisited, None)
        if self.is_refresh:
            return Response(headers={"HX-Redirect": url})
        return RedirectResponse(url, 303)
