"""Many doubts at once, from a selection or a file: a preview, and then a result for each row."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from starlette.datastructures import UploadFile
from starlette.responses import Response

from kubeffect.api.base import is_name
from kubeffect.api.effect import Effect, Verdict
from kubeffect.core.effects.proposals import Stamp
from kubeffect.core.effects.transitions import CONFLICT
from kubeffect.engine.context import LedgerContext
from kubeffect.inbox.batches import MAX_ROWS, SELECTION, Batch, Phase
from kubeffect.inbox.choices import CHOICES, label_of
from kubeffect.inbox.downloads import csv_file
from kubeffect.inbox.pages.queue import PAGE_SIZE, page_number
from kubeffect.inbox.problems import Problem
from kubeffect.inbox.rendering import keeping_view
from kubeffect.inbox.sessions import Notice
from kubeffect.inbox.visit import OPERATOR_SECONDS, Visit
from kubeffect.services import query, reconcile, table
from kubeffect.services.descriptions import consequences
from kubeffect.services.feed import Address
from kubeffect.services.paging import Paging
from kubeffect.services.queue.export import doubts_as_csv
from kubeffect.services.queue.items import Selection
from kubeffect.services.resolve import rows, sheet
from kubeffect.services.resolve.proposals import ResolutionStatus
from kubeffect.services.resolve.rows import Row, Sheet

MAX_UPLOAD_BYTES = table.MAX_BYTES
MAX_NAMESPACES = 100
_START_FROM = "the doubts that this page lets you download"
_ROWS_ON_A_PAGE = 4 * PAGE_SIZE
_TONES = {
    ResolutionStatus.PLANNED: "info",
    ResolutionStatus.RECORDED: "good",
    ResolutionStatus.UNCHANGED: "plain",
}
_CHECKED = {
    Verdict.CONFIRMED: "Happened",
    Verdict.REFUTED: "Did not happen",
    CONFLICT: "In conflict",
    Verdict.INDETERMINATE: "Still unknown",
    reconcile.DECLINED: "Cannot be checked",
    reconcile.UNANSWERED: "No answer yet",
}


def _ledger(visit: Visit, namespaces: set[str], *verbs: str) -> LedgerContext:
    """A file can name any namespace, so each is checked before any row is read."""
    if len(namespaces) > MAX_NAMESPACES:
        text = f"The limit is {MAX_NAMESPACES}, and nothing was written. Split it."
        raise Problem(422, "That names too many namespaces", text)
    return [visit.ledger(namespace, *verbs) for namespace in sorted(namespaces)][-1]


def _picked(visit: Visit) -> dict[Address, Stamp]:
    """Each as it was when its box was shown."""
    found = {}
    for value in visit.form.getlist("effect"):
        namespace, name, text = [*str(value).split("/", 2), "", ""][:3]
        if not (is_name(name) and (stamp := Stamp.parse(text))):
            raise Problem(400, "That selection cannot be read", "Open the queue, and select again.")
        found[namespace, name] = stamp
    if not found:
        raise Problem(400, "Nothing is selected", "Go back, and tick the doubts that you mean.")
    return found


def _records(ledger: LedgerContext, places: Iterable[Address]) -> list[Effect]:
    found = (query.by_name(ledger.in_namespace(n), name, or_mirror=True) for n, name in places)
    return [effect for effect in found if effect]


def selection(visit: Visit) -> Response:
    picked, what = _picked(visit), visit.field("do")
    namespaces = {namespace for namespace, _ in picked}
    if what == "check":
        return _check(visit, _ledger(visit, namespaces, "reconcile"), list(picked))
    if what == "download":
        ledger = _ledger(visit, namespaces)
        return csv_file("doubts.csv", doubts_as_csv(ledger, _records(ledger, picked), Selection()))
    if (choice := CHOICES.get(visit.field("outcome"))) is None:
        raise Problem(422, "Nothing was written", "Go back, and say what happened.")
    try:
        given = choice.given(visit.field("reason"))
    except ValueError as error:
        raise Problem(422, "Nothing was written", f"Go back: {error}") from None
    chosen = [
        Row(line, *place, None, stamp.attempt, stamp.seen, given, None, stamp)
        for line, (place, stamp) in enumerate(picked.items(), 1)
    ]
    return _preview(visit, SELECTION, Sheet(chosen, 0))


def _check(visit: Visit, ledger: LedgerContext, places: list[Address]) -> Response:
    sent = reconcile.many(ledger, _records(ledger, places), OPERATOR_SECONDS)
    counts = Counter(map(reconcile.standing_of, sent))
    told = [(said, counts[name]) for name, said in _CHECKED.items()]
    told.append(("Deleted", len(places) - len(sent)))
    text = " ".join(f"{said}: {count}." for said, count in told if count)
    back = keeping_view("/", visit.form, page=visit.field("page"))
    return visit.redirect(back, Notice("info", f"Checked {len(sent)}", text))


def form(visit: Visit, status: int = 200, problems: list[str] | None = None) -> Response:
    return visit.render(
        "upload.html", status, problems=problems, max_rows=MAX_ROWS, max_bytes=MAX_UPLOAD_BYTES
    )


def upload(visit: Visit) -> Response:
    if not isinstance(file := visit.form.get("file"), UploadFile) or not file.filename:
        return form(visit, 422, ["choose a file."])
    # Among several, a row that names no namespace could be meant for any.
    only = visit.inbox.namespaces[0] if len(visit.inbox.namespaces) == 1 else ""
    try:
        found = rows.read(
            file.file, only, visit.field("reason"), max_rows=MAX_ROWS, start_from=_START_FROM
        )
    except table.InvalidTable as error:
        return form(visit, 422, [line.strip() for line in str(error).split("\n")])
    return _preview(visit, file.filename[:200], found)


def _preview(visit: Visit, title: str, found: Sheet) -> Response:
    batch = Batch(visit.session.user, title, found)
    ledger = _ledger(visit, batch.namespaces, "resolve")
    visit.inbox.batches.add(batch)
    batch.check(ledger)
    return visit.redirect(keeping_view(f"/bulk/{batch.id}", visit.form))


def _batch(visit: Visit) -> tuple[Batch, LedgerContext]:
    batch = visit.inbox.batches.get(visit.request.path_params["batch"], visit.session.user)
    return batch, _ledger(visit, batch.namespaces, "resolve")


def show(visit: Visit, status: int = 200, **context: object) -> Response:
    batch, _ = _batch(visit)
    if batch.is_busy:
        return visit.render("progress.html", batch=batch)
    if visit.is_refresh:
        return Response(headers={"HX-Refresh": "true"})
    if (problem := batch.problem) and not batch.was_confirmed:
        raise replace(problem, text=f"{problem.text} Nothing was written.")
    if problem:
        text = f"{problem.text} Some rows may have been recorded. All are safe to send again."
        context["notice"] = Notice("bad", "It stopped part of the way", text)
    # What needs reading comes first.
    lines = sorted(
        batch.lines(), key=lambda line: (line.result.status in _TONES, not line.warnings)
    )
    paging = Paging.of(len(lines), page_number(visit), _ROWS_ON_A_PAGE)
    said = Counter(
        (label_of(line.row.given), consequences.in_general(line.plan))
        for line in lines
        if line.plan
    )
    is_heard = {*_TONES, ResolutionStatus.CONFLICT}
    unheard = Counter(
        label_of(row.given)
        for row, _, result, _ in lines
        if (row.given.outcome == "COMMITTED" or row.given.permanent)
        and result.status not in is_heard
    )
    return visit.render(
        "batch.html",
        status,
        batch=batch,
        is_preview=batch.phase is Phase.PREVIEW,
        rows=lines[paging.start : paging.stop],
        number=paging.number,
        last=paging.last,
        counts=Counter(line.result.status for line in lines),
        planned=said.total(),
        said=said,
        unheard=unheard,
        warned=sum(bool(line.warnings) for line in lines),
        tones=_TONES,
        label_of=label_of,
        **context,
    )


def confirm(visit: Visit) -> Response:
    batch, ledger = _batch(visit)
    if batch.phase is Phase.PREVIEW:
        if batch.is_warned and not visit.field("warnings_read"):
            notice = Notice("bad", "Nothing was written", "Read the warnings, and tick the box.")
            return show(visit, 422, notice=notice)
        batch.write(ledger)
    return visit.redirect(keeping_view(f"/bulk/{batch.id}", visit.request.query_params))


def download(visit: Visit) -> Response:
    batch, _ = _batch(visit)
    if batch.is_busy or (batch.problem and not batch.was_confirmed):
        return visit.redirect(f"/bulk/{batch.id}")
    return csv_file("results.csv", _result_lines(batch))


def _result_lines(batch: Batch) -> Iterator[str]:
    yield sheet.line(("line", "namespace", "name", "key", "said", "status", "why"))
    for row, _, result, _ in batch.lines():
        which = str(row.line), row.namespace, row.name, batch.key_of(row)
        yield sheet.line((*which, label_of(row.given), result.status, result.why))
