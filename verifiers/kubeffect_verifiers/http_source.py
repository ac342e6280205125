"""The `http` kind: every page of records from a JSON API."""

import re
from collections.abc import Generator
from typing import NamedTuple

import httpx
from pydantic import JsonValue

from kubeffect.api.base import Json
from kubeffect.api.observation import Binding
from kubeffect.api.verifier import Criteria, Header, HttpSource
from kubeffect.core.verification.completeness import Completeness, partial
from kubeffect.core.verification.expressions import expression, optional_expression
from kubeffect.core.verification.judge import Page, ReadError
from kubeffect.core.verification.templates import fill_url
from kubeffect_verifiers.credentials import secret, tls_context
from kubeffect_verifiers.excerpts import body_for, for_judge
from kubeffect_verifiers.http_client import CONCURRENCY, Reply, Server, Session, page_numbers
from kubeffect_verifiers.reading import Reading

_MAX_CURSOR_LENGTH = 65_536
_PLAIN_PATH = re.compile(r"body(\.\w+)*")

# Top-level fields by which a 200 admits that it is not the whole answer.
_FAILURE_FIELDS = ("errors", "incomplete_results", "timed_out")
_MORE_FIELDS = ("has_more", "hasMore")
# What APIs call the way to another page, in any letter case: links.next, pageInfo.hasNextPage.
_PAGING_FIELD = re.compile(
    r"(@odata\.|has_?)?next_?(page_?)?(url|uri|link|cursor|token)?|has_?more", re.IGNORECASE
)


class _Position(NamedTuple):
    url: httpx.URL
    cursor: JsonValue = None

    def digest(self) -> int:
        """A thousand long cursors would take too much memory."""
        return hash((str(self.url), repr(self.cursor)))


class HttpReader:
    concurrency = CONCURRENCY

    def __init__(self, source: HttpSource) -> None:
        self.criteria: Criteria = source
        self._source = source
        headers = [(header.name, _header_value(header)) for header in source.headers]
        self._server = Server(tls_context(source.url, source.tls), headers)

    def pages(self, binding: Binding, reading: Reading) -> Generator[Page, None, None]:
        listing = _Listing(self._source, binding, Session(self._server, reading))
        position, visited = _Position(listing.first_url), set()
        for number in page_numbers(self._source.max_pages):
            visited.add(position.digest())
            page, following = listing.read(position, is_first=number == 1)
            yield page
            if following is None:
                return
            if following.digest() in visited:
                raise ReadError("the next page is one that was already read")
            position = following

    def close(self) -> None:
        self._server.pool.close()


def _header_value(header: Header) -> str:
    value = secret(header.value_from) if header.value_from else header.value or ""
    if not (value.isascii() and value.isprintable()):
        raise ReadError(f"the value of the header {header.name} is not one line of ASCII")
    return f"{header.prefix or ''}{value}".strip()


class _Listing:
    """What to ask for, and what each reply says."""

    def __init__(self, source: HttpSource, binding: Binding, session: Session) -> None:
        self._source = source
        self._session = session
        self._variables = binding.variables()
        self._request_body = optional_expression("requestBody", source.request_body)
        self._records = expression("records", source.records)
        self._completeness = Completeness(source.complete)
        self._next = optional_expression("next", source.next)
        self._cursor = optional_expression("cursor", source.cursor)
        self._cursor_parameter = source.cursor_parameter
        self.first_url = httpx.URL(fill_url(source.url, binding))

    def read(self, position: _Position, *, is_first: bool) -> tuple[Page, _Position | None]:
        """With the position of the next page, if there is one."""
        absent_statuses = self._source.absent_statuses if is_first else ()
        reply = self._session.fetch(position.url, self._body_to_send(position), absent_statuses)
        records = self._records_of(reply) if reply.found else []
        following = self._after(position, reply) if reply.found else None
        page = self._page(records, reply, is_first=is_first, is_last=following is None)
        return for_judge(self._source, page, self._session.memory), following

    def _body_to_send(self, position: _Position) -> JsonValue:
        if self._request_body is None:
            return None
        body = self._request_body.evaluate({**self._variables, "cursor": position.cursor})
        if not isinstance(body, dict | list):
            raise self._request_body.error("must give an object or a list")
        return body

    def _records_of(self, reply: Reply) -> list[JsonValue]:
        _refuse_any(_FAILURE_FIELDS, reply, "so it may lack records")
        # CEL would copy every record on the way in, and again on the way out.
        if isinstance(listed := _at_plain_path(self._source.records, reply.body), list):
            return listed
        return self._records.items(self._of_page("records", reply))

    def _page(
        self, records: list[JsonValue], reply: Reply, *, is_first: bool, is_last: bool
    ) -> Page:
        try:
            of_page = self._of_page("complete", reply)
            unproved = self._completeness.unproved(of_page, reply.status, reply.headers)
        except ReadError as error:  # What was found still counts.
            unproved = str(error)
        sign = partial(reply.status, reply.headers, is_first=is_first, is_last=is_last)
        if is_last and reply.found and (field := _paging_field(reply.body)):
            sign = f"the reply sets {field}, and neither next nor cursor leads to another page"
        return Page(records, reply.body, unproved, sign)

    def _after(self, position: _Position, reply: Reply) -> _Position | None:
        if (cursor := self._next_cursor(reply)) is not None:
            if self._cursor_parameter is None:
                return _Position(self.first_url, cursor)
            return _Position(self.first_url.copy_set_param(self._cursor_parameter, cursor), cursor)
        target = self._next_url(reply) or reply.next_link
        if target is None:
            _refuse_any(_MORE_FIELDS, reply, "but neither next nor cursor leads to another page")
            if not (self._next or self._cursor) and (field := _paging_field(reply.body)):
                raise ReadError(f"the reply sets {field}, so it has more pages: set next or cursor")
            return None
        url = position.url.join(target)
        if _origin(url) != _origin(self.first_url):
            raise ReadError("the next page is on another origin, and was not requested")
        return _Position(url)

    def _next_cursor(self, reply: Reply) -> str | int | None:
        if self._cursor is None:
            return None
        cursor = self._cursor.evaluate(self._of_page("cursor", reply))
        if isinstance(cursor, bool) or not isinstance(cursor, str | int | None):
            raise self._cursor.error("must give a string, an integer or null")
        if len(str(cursor)) > _MAX_CURSOR_LENGTH:
            raise self._cursor.error(f"gives more than {_MAX_CURSOR_LENGTH:,} characters")
        return None if cursor == "" else cursor

    def _next_url(self, reply: Reply) -> str | None:
        if self._next is None:
            return None
        target = self._next.evaluate(self._of_page("next", reply))
        if not isinstance(target, str | None):
            raise self._next.error("must give a string or null")
        return target

    def _of_page(self, field: str, reply: Reply) -> Json:
        body = body_for(self._source, [field], reply.body, self._session.memory)
        return {**self._variables, "body": body}


def _at_plain_path(source: str, body: JsonValue) -> JsonValue:
    """What an expression such as `body.data` gives, or else `None`."""
    if not _PLAIN_PATH.fullmatch(source.strip()):
        return None
    for name in source.strip().split(".")[1:]:
        body = body.get(name) if isinstance(body, dict) else None
    return body


def _origin(url: httpx.URL) -> tuple[object, ...]:
    return url.scheme, url.userinfo, url.host, url.port


def _paging_field(body: JsonValue) -> str | None:
    """Lists are not searched, because they hold the records."""
    for name, value in body.items() if isinstance(body, dict) else ():
        if field := name if value and _PAGING_FIELD.fullmatch(name) else _paging_field(value):
            return field
    return None


def _refuse_any(fields: tuple[str, ...], reply: Reply, consequence: str) -> None:
    for field in fields:
        if isinstance(reply.body, dict) and reply.body.get(field):
            raise ReadError(f"the reply sets {field}, {consequence}")
