"""What needs a person, oldest first."""

import hashlib
from datetime import UTC, datetime

from starlette.responses import Response

from kubeffect.concurrency import ticks
from kubeffect.core.messages.display import age
from kubeffect.inbox.choices import CHOICES
from kubeffect.inbox.downloads import csv_file
from kubeffect.inbox.problems import Problem
from kubeffect.inbox.rendering import effect_path, keeping_view
from kubeffect.inbox.sessions import Notice
from kubeffect.inbox.visit import Visit
from kubeffect.services.descriptions.request import tally
from kubeffect.services.policy import SpecReader, spec_reader
from kubeffect.services.queue import items
from kubeffect.services.queue.export import doubts_as_csv, queued
from kubeffect.services.queue.items import Item, Kind, Selection, Snapshot

PAGE_SIZE = 50
MAX_SEARCH_LENGTH = 1024
MAX_SEARCH_WORDS = 16
_FIRST_READ_SECONDS = 2


def selection_of(visit: Visit) -> Selection:
    search, kind = visit.query("q").strip(), visit.query("kind")
    if len(search) > MAX_SEARCH_LENGTH or len(search.split()) > MAX_SEARCH_WORDS:
        limit = f"{MAX_SEARCH_WORDS} words and {MAX_SEARCH_LENGTH:,} characters"
        raise Problem(400, "That search is too long", f"Give at most {limit}.")
    return Selection(
        kind=Kind(kind) if kind in set(Kind) else None,
        namespace=visit.query("namespace").strip().lower(),
        action=visit.query("action"),
        search=search,
    )


def page_number(visit: Visit) -> int:
    text = visit.query("page")
    return int(text) if text.isdecimal() and len(text) < 10 else 1


def show(visit: Visit) -> Response:
    chosen = selection_of(visit)
    if not (scopes := visit.scopes()):
        return visit.render("namespace.html", section="queue")
    snapshots = _snapshots(visit, scopes)
    if visit.query("next"):
        return _open_next(visit, snapshots, chosen)
    page = items.page(snapshots or [], chosen, page_number(visit), PAGE_SIZE)
    ledger = visit.session.ledger
    now, spec_of = ledger.now(), spec_reader(ledger, strict=True)
    rows = [(item, age(now - item.since), _note(item, spec_of, now)) for item in page.items]
    mirrored = sorted({name for each in snapshots or () for name in each.mirrored})
    unreadable = ["/".join(place) for each in snapshots or () for place in each.unreadable]
    gist = [(i.stamp, i.attention, *rest) for i, *rest in rows], page[1:], mirrored, unreadable
    digest = hashlib.sha256(repr((gist, snapshots is None)).encode()).hexdigest()[:16]
    if visit.query("unless") == digest:
        return Response(status_code=204)
    groups = {group for each in snapshots or () for group in each.groups}
    doubtful = {item.group.namespace for item in page.items if item.group.kind is Kind.DOUBT}
    namespaces = {*filter(None, (*scopes, chosen.namespace)), *(g.namespace for g in groups)}
    return visit.render(
        "queue.html",
        chosen=chosen,
        filters={"q": chosen.search, "action": chosen.action, "namespace": chosen.namespace},
        page=page,
        first=(page.number - 1) * PAGE_SIZE + 1,
        rows=rows,
        digest=digest,
        is_reading=snapshots is None,
        mirrored=mirrored,
        unreadable=unreadable,
        scopes=scopes,
        namespaces=sorted(namespaces),
        actions=sorted({group.action for group in groups} | {chosen.action} - {""}),
        resolvable={name for name in doubtful if visit.may("resolve", name)},
        choices=CHOICES,
    )


def _open_next(visit: Visit, snapshots: list[Snapshot] | None, chosen: Selection) -> Response:
    view = visit.request.query_params
    try:
        at = datetime.fromisoformat(visit.query("since")).astimezone(UTC)
    except (ValueError, OverflowError):
        raise Problem(404, "There is no such page", "Check the address.") from None
    if item := items.after(snapshots or [], chosen, (at, visit.query("next"))):
        return visit.redirect(keeping_view(effect_path(item.group.namespace, item.name), view))
    notice = Notice("info", "That was the last one", "") if snapshots else None
    return visit.redirect(keeping_view("/", view), notice)


def _snapshots(visit: Visit, scopes: list[str | None]) -> list[Snapshot] | None:
    """`None` until all have been read: a part would pass for the whole."""
    session, end = visit.session, ticks() + _FIRST_READ_SECONDS
    found = [
        visit.inbox.queues.read(session.ledger, scope, session.is_active, max(end - ticks(), 0))
        for scope in scopes
    ]
    return None if None in found else [each for each in found if each]


def _note(item: Item, spec_of: SpecReader, now: datetime) -> str:
    if item.is_answered:
        return "Decided, and waits for the operator"
    if item.request is None or item.group.kind is not Kind.APPROVAL:
        return ""
    found = tally(item.request, spec_of(item.request), now)
    return f"Approved by {len(found.approvers)} of {found.required}"


def download(visit: Visit) -> Response:
    if not (scopes := visit.scopes()):
        return visit.redirect("/")
    ledger, chosen = visit.session.ledger, selection_of(visit)
    return csv_file("doubts.csv", doubts_as_csv(ledger, queued(ledger, scopes), chosen))
