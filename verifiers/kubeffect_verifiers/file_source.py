"""The `file` kind: records in a JSON, JSON Lines or CSV file on a volume."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from kubeffect.api.observation import Binding, Observation
from kubeffect.api.verifier import VOLUME_VARIABLE, FileSource
from kubeffect.core.verification.expressions import expression, expressions_of, optional_expression
from kubeffect.core.verification.judge import Page, ReadError, Watch, judge, unwatched
from kubeffect.core.verification.source_validation import has_dot_segment
from kubeffect.core.verification.templates import fill
from kubeffect.text import lines
from kubeffect_verifiers.documents import MAX_BYTES, gather, parse_json, read_text
from kubeffect_verifiers.tables import read_table


def observe_all(
    source: FileSource, bindings: Sequence[Binding], watch: Watch = unwatched
) -> list[Observation]:
    answers = dict(observe_each(source, bindings, watch))
    return [answers[place] for place in range(len(bindings))]


def observe_each(
    source: FileSource, bindings: Sequence[Binding], watch: Watch = unwatched
) -> Iterator[tuple[int, Observation]]:
    """Each answer as soon as it is known, with its binding's place. A deadline keeps those."""
    for place, binding in enumerate(bindings):
        yield place, judge(source, binding, pages(source, binding), watch)


def pages(source: FileSource, binding: Binding) -> Iterator[Page]:
    program = expression("records", source.records)
    try:
        data = _content(_locate(fill(source.path, binding)), source.missing_is_absent)
    except OSError as error:
        raise ReadError(f"the file cannot be read: {error.strerror}") from None
    if data is None:
        yield Page([])
        return
    text = read_text(data)
    table = read_table(text, source.delimiter) if source.format == "CSV" else None
    body = table.rows if table else _parse(text, source)
    # CEL copies what it is given several times over, which a large file has no memory for.
    is_all = source.records == "body" and isinstance(body, list)
    records: Any = body if is_all else program.items({**binding.variables(), "body": body})
    doubt = table.doubt(_columns_used(source)) if table else _other_content(text, records, source)
    doubt = doubt or _blank_column(records, source)
    yield Page(records, body, partial=doubt, text=text)


def _locate(relative: str) -> Path:
    if not os.environ.get(VOLUME_VARIABLE):
        raise ReadError(f"{VOLUME_VARIABLE} does not name the volume's directory")
    volume = Path(os.environ[VOLUME_VARIABLE]).resolve()
    if has_dot_segment(relative) or not (volume / relative).resolve().is_relative_to(volume):
        raise ReadError("the path has a . or .. segment, or leads out of the volume")
    return volume / relative


def _content(path: Path, missing_is_absent: bool) -> bytes | None:
    if missing_is_absent and path.name not in (entry.name for entry in path.parent.iterdir()):
        return None
    before = path.stat()
    if not path.is_file():
        raise ReadError("the path is not that of a regular file")
    with path.open("rb") as file:
        data = gather([file.read(MAX_BYTES + 1)])
    if (len(data), path.stat().st_mtime_ns) != (before.st_size, before.st_mtime_ns):
        raise ReadError("the file changed while it was read")
    return data


def _parse(text: str, source: FileSource) -> JsonValue:
    if source.format == "JSONLines":
        return [_line(number, line) for number, line in enumerate(lines(text), 1) if line.strip()]
    return parse_json(text)


def _line(number: int, line: str) -> JsonValue:
    try:
        return parse_json(line)
    except ReadError as error:
        raise ReadError(f"line {number}: {error}") from None


def _other_content(text: str, records: list[JsonValue], source: FileSource) -> str | None:
    """A failed download can be valid JSON Lines: no lines at all, or one that is a notice."""
    if not text.strip():
        return "the file is empty, as it would be after a failed download"
    selecting, matching = (_members(source, field) for field in ("select", "match"))
    shapes = (set(record) for record in records if isinstance(record, dict))
    if records and selecting and not any(s & selecting or set() < matching <= s for s in shapes):
        return f"no record in the file has {' or '.join(sorted(selecting))}, which select reads"
    return None


def _blank_column(records: list[JsonValue], source: FileSource) -> str | None:
    """An export that has lost its references would show every call as absent."""
    names = sorted(_members(source, "select"))
    rows = (record for record in records if isinstance(record, dict))
    values = [row[name] for row in rows for name in names if name in row]
    if values and all(value in ("", None) for value in values):
        return f"{' or '.join(names)} is blank in every record, and select reads it"
    return None


def _columns_used(source: FileSource) -> set[str]:
    programs = [expression(field, text) for field, text in expressions_of(source).items()]
    used = {name for program in programs for name in program.syntax.members_named_of_items("body")}
    if "{" in source.records:  # It makes records of its own, which are not rows.
        return used
    return used.union(*(program.syntax.members_named("record") for program in programs))


def _members(source: FileSource, field: str) -> set[str]:
    program = optional_expression(field, getattr(source, field))
    return program.syntax.members_named("record") if program else set()
