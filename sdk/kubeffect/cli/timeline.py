"""What has happened to an Effect and to its worker, for a terminal."""

from collections.abc import Iterator
from datetime import datetime

from kubeffect.api.effect import Effect
from kubeffect.api.times import moment
from kubeffect.cli.output import TablePrinter, for_this_cluster
from kubeffect.core.effects.stored_replies import in_words
from kubeffect.services.descriptions import timeline, worker

_HEADINGS = ("TIME (UTC)", "ATTEMPT", "STATE", "WHAT")


def lines(effect: Effect, now: datetime, limit: int | None) -> list[str]:
    left_out = max(len(effect.status.history) - limit, 0) if limit else 0
    if not (steps := timeline.steps(effect, now, left_out, shortened)):
        return [timeline.NO_HISTORY]
    table = (dict(zip(_HEADINGS, row, strict=True)) for step in steps for row in _rows(step))
    note = [f"-o wide also shows the {left_out} before these."] if left_out else []
    return [*TablePrinter().lines(table), *note]


def _rows(step: timeline.Step) -> Iterator[tuple[str, ...]]:
    yield moment(step.at), str(step.attempt), step.state or "", step.what
    for detail in step.details:
        yield "", "", "", f"  {detail}"


def shortened(result: str) -> str:
    result = in_words(result)
    return result if len(result) <= 200 else f"{result[:200]}... (-o yaml has all of it)"


def worker_account(effect: Effect) -> list[str]:
    return [for_this_cluster(sentence) for sentence in worker.worker_account(effect)]
