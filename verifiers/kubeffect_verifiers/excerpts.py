"""Gives CEL only those parts of a heavy page that an expression reads."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from pydantic import JsonValue

from kubeffect.api.verifier import Criteria
from kubeffect.core.cel.program import Program
from kubeffect.core.cel.syntax import Path, Step
from kubeffect.core.verification.expressions import expression, expressions_of
from kubeffect.core.verification.judge import Page
from kubeffect_verifiers.memory import LIGHT, Share, require_within, weight

MAX_EXPRESSION_WEIGHT = 500_000

_OF_THE_SOURCE = ("requestBody", "complete", "next", "cursor")


def excerpt(value: JsonValue, paths: Collection[Path]) -> JsonValue:
    """An expression that reads only these paths gives the same for it as for the value."""
    if () in paths:
        return value
    steps = {path[0] for path in paths} - {Step.EXISTS}
    if not steps:
        return None

    def below(step: str | Step) -> list[Path]:
        return [path[1:] for path in paths if path[0] in (step, Step.ANY)]

    if isinstance(value, list):
        of_items = below(Step.ANY)
        return [excerpt(item, of_items) for item in value]
    if isinstance(value, dict):
        names = (name for name in value if Step.ANY in steps or name in steps)
        return {name: excerpt(value[name], below(name)) for name in names}
    return value


def body_for(criteria: Criteria, fields: Iterable[str], body: JsonValue, share: Share) -> JsonValue:
    """What the expressions in these fields need of it."""
    if not share.is_heavy:
        return body
    sources = expressions_of(criteria)
    programs = [expression(field, sources[field]) for field in fields if field in sources]
    readers = [program for program in programs if "body" in program.used]
    part = excerpt(body, {path for program in readers for path in _paths_needed(program)})
    names = " and ".join(program.field for program in readers)
    require_within(MAX_EXPRESSION_WEIGHT, weight(part), f"{names} would be given")
    return part


def _paths_needed(program: Program) -> set[Path]:
    paths = program.syntax.paths_read("body")
    # The judge looks for a record in what finalityRef reads, so no record there may be cut.
    return {path[:1] for path in paths} if program.field == "finalityRef" else paths


def for_judge(criteria: Criteria, page: Page, share: Share) -> Page:
    if not share.is_heavy:
        return page
    fields = {f: text for f, text in expressions_of(criteria).items() if f not in _OF_THE_SOURCE}
    # The judge evaluates `records` again only if it does some of the selecting.
    if "records" in fields and expression("records", fields["records"]).used <= {"body"}:
        del fields["records"]
    require_within(MAX_EXPRESSION_WEIGHT, _heaviest(page), "a record has")
    is_a_record = page.body in page.records
    body = page.body if is_a_record else body_for(criteria, fields, page.body, share)
    return replace(page, records=list(page.records), body=body)


def _heaviest(page: Page) -> int:
    return max(map(weight, page.records), default=0)


def one_at_a_time(pages: Iterable[Page], share: Share) -> Iterator[Page]:
    """Frees each heavy page once it is judged. The judge may keep its body and a few records."""
    kept = 0
    for page in pages:
        if share.is_heavy:
            kept = max(kept, _heaviest(page) + weight(page.body))
        yield page
        if share.is_heavy and isinstance(page.records, list):
            page.records.clear()
        if kept <= LIGHT:
            share.release()
