"""Many doubts at once, from a selection or a file: a preview, and then a result for each row."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from starlette.datastructures import UploadFile
from starlette.responses import Response

from kubeffect.core.effects.stored_replies import in_words
from kubeffect.engine.context import LedgerContext
from kubeffect.inbox.batches import MAX_ROWS, Batch, Phase
from kubeffect.inbox.choices import CHOICES, label_of
from kubeffect.inbox.downloads import csv_file
from kubeffect.inbox.pages.queue import PAGE_SIZE, page_number
from kubeffect.inbox.problems import Problem
from kubeffect.inbox.rendering import keeping_view
from kubeffect.inbox.sessions import Notice
from kubeffect.inbox.visit import OPERATOR_SECONDS, Visit
from kubeffect.services import query, reconcile, table
from kubeffect.services.descriptions import consequences
from kubeffect.services.policy import spec_reader
from kubeffect.services.queue.export import doubts_as_csv
from kubeffect.services.queue.items import Selection
from kubeffect.services.resolve import rows, sheet
from kubeffect.services.resolve.proposals import Proposal, ResolutionStatus
from kubeffect.services.resolve.rows import Row, Sheet

MAX_UPLOAD_BYTES = table.MAX_BYTES
_ROWS_ON_A_PAGE = 4 * PAGE_SIZE
_TONES = {
    ResolutionStatus.PLANNED: "info",
    ResolutionStatus.RECORDED: "good",
    ResolutionStatus.UNCHANGED: "plain",
}


class Picked(NamedTuple):
    """A row of the queue, as it was when its box was ticked."""

    namespace: str
    name: str
    attempt: int
    seen: int
    record_id: str


def _ledger(visit: Visit, namespaces: set[str], *verbs: str) -> LedgerContext:
    """A file can name any namespace, so each is checked before any row is read."""
    return [visit.ledger(namespace, *verbs) for namespace in sorted(namespaces)][-1]


def _picked(visit: Visit) -> list[Picked]:
    found = {}
    for value in visit.form.getlist("effect"):
        try:
            namespace, name, attempt, seen, record_id = str(value).split("/")
            found[namespace, name] = Picked(namespace, name, int(attempt), int(seen), record_id)
        except ValueError:
            raise Problem(400, "That selection cannot be read", "Select again.") from None
    if not found:
        raise Problem(400, "Nothing is selected", "Go back, and tick the doubts that you mean.")
    return list(found.values())


def selection(visit: Visit) -> Response:
    picked, what = _picked(visit), visit.field("do")
    namespaces = {each.namespace for each in picked}
    if what == "check":
        return _check(visit, _ledger(visit, namespaces, "reconcile"), picked)
    if what == "download":
        places, ledger = {each[:2] for each in picked}, _ledger(visit, namespaces, "list")
        lines = doubts_as_csv(ledger, namespaces, Selection(), places.__contains__)
        return csv_file("doubts.csv", lines)
    try:
        if (choice := CHOICES.get(visit.field("outcome"))) is None:
            raise ValueError("say what happened.")
        given = choice.given(visit.field("reason"))
    except ValueError as error:
        raise Problem(422, "Nothing was written", f"Go back: {error}") from None
    chosen = [
        Row(line, each.namespace, each.name, None, each.attempt, each.seen, given, each.record_id)
        for line, each in enumerate(picked, 1)
    ]
    return _preview(visit, "your selection", Sheet(chosen, 0))


def _check(visit: Visit, ledger: LedgerContext, picked: list[Picked]) -> Response:
    found = (query.by_name(ledger.in_namespace(n), name, or_mirror=True) for n, name, *_ in picked)
    sent = reconcile.many(ledger, [effect for effect in found if effect], OPERATOR_SECONDS)
    counts = Counter(map(reconcile.verdict_of, sent))
    words = {
        "confirmed": "happened",
        "refuted": "did not happen",
        "indeterminate": "are still unknown",
        reconcile.DECLINED: "cannot be checked",
        reconcile.UNANSWERED: "have no answer yet",
    }
    text = ", ".join(f"{counts[name]} {said}" for name, said in words.items() if counts[name])
    back = keeping_view("/", visit.form, page=visit.field("page"))
    return visit.redirect(back, Notice("info", f"Checked {len(sent)}", text and f"{text}."))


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
        found = rows.read(file.file, only, visit.field("reason"), max_rows=MAX_ROWS)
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
    batch, ledger = _batch(visit)
    if batch.is_busy:
        return visit.render("progress.html", batch=batch)
    if visit.is_refresh:
        return Response(headers={"HX-Refresh": "true"})
    if (problem := batch.problem) is not None:
        then = "Nothing was written."
        if batch.was_confirmed:
            then = "It stopped part of the way. The same rows are safe to send again."
        raise Problem(problem.status, problem.title, f"{problem.text} {then}", problem.command)
    spec_of = spec_reader(ledger)

    def warnings(proposal: Proposal | None) -> list[str]:
        return consequences.warnings(proposal, spec_of(proposal.checked)) if proposal else []

    listed = [(row, plan, result, warnings(plan)) for row, plan, result in batch.rows()]
    # What needs reading comes first.
    listed.sort(key=lambda each: (each[2].status in _TONES, not each[3]))
    last = max(-(-len(listed) // _ROWS_ON_A_PAGE), 1)
    number = min(max(page_number(visit), 1), last)
    planned = batch.proposals()
    said = Counter(
        (label_of(row.given), consequences.in_general(plan.resolution))
        for row, plan, *_ in listed
        if plan
    )
    return visit.render(
        "batch.html",
        status,
        batch=batch,
        is_preview=batch.phase is Phase.PREVIEW,
        rows=listed[(number - 1) * _ROWS_ON_A_PAGE : number * _ROWS_ON_A_PAGE],
        number=number,
        last=last,
        counts=Counter(result.status for _, _, result, _ in listed),
        planned=len(planned),
        said=said,
        warned=sum(bool(each[3]) for each in listed),
        tones=_TONES,
        label_of=label_of,
        in_words=in_words,
        **context,
    )


def confirm(visit: Visit) -> Response:
    batch, ledger = _batch(visit)
    spec_of = spec_reader(ledger)
    is_warned = any(consequences.warnings(p, spec_of(p.checked)) for p in batch.proposals())
    if batch.phase is Phase.PREVIEW and is_warned and not visit.field("warnings_read"):
        notice = Notice("bad", "Nothing was written", "Read the warnings, and tick the box.")
        return show(visit, 422, notice=notice)
    batch.write(ledger)
    return visit.redirect(keeping_view(f"/bulk/{batch.id}", visit.request.query_params))


def download(visit: Visit) -> Response:
    batch, _ = _batch(visit)
    if batch.is_busy or batch.problem:
        return visit.redirect(f"/bulk/{batch.id}")
    return csv_file("results.csv", _result_lines(batch))


def _result_lines(batch: Batch) -> Iterator[str]:
    yield sheet.line(("line", "namespace", "name", "key", "said", "status", "why"))
    for row, _, result in batch.rows():
        which = str(row.line), row.namespace, row.name, batch.key_of(row)
        yield sheet.line((*which, label_of(row.given), result.status, result.why))
