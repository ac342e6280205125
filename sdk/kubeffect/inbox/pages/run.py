"""A run, with the report that `kubeffect report` would write."""

from dataclasses import replace

from starlette.responses import Response

from kubeffect.inbox.downloads import attachment
from kubeffect.inbox.pages.effect import name_in_path
from kubeffect.inbox.problems import Problem
from kubeffect.inbox.visit import Visit
from kubeffect.services import query
from kubeffect.services.reports.build import report_of
from kubeffect.services.reports.directory import as_json, with_flags
from kubeffect.services.reports.markdown import MEANINGS, STOPPERS
from kubeffect.services.reports.model import RunReport


def _report(visit: Visit) -> RunReport:
    ledger = visit.ledger(visit.request.path_params["namespace"])
    if (run := query.run_by_name(ledger, name_in_path(visit))) is None:
        text = "No run has this name here. Its record may have been deleted."
        raise Problem(404, "There is no such run", text, link=("Look up a key", "/lookup"))
    # A shared server's own kubeconfig is nothing to its reader.
    flags = (
        replace(ledger.flags, kubeconfigs=(), context=None)
        if ledger.target.person
        else ledger.flags
    )
    return with_flags(report_of(ledger, run), flags)


def show(visit: Visit) -> Response:
    return visit.render("run.html", report=_report(visit), meanings=MEANINGS, stoppers=STOPPERS)


def download(visit: Visit) -> Response:
    return attachment("report.json", as_json(_report(visit)).encode(), "application/json")
