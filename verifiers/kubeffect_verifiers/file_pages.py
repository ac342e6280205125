"""From a file's bytes to the pages that the judge reads: a few rows at a time, or all at once."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pydantic import JsonValue

from kubeffect.api.observation import Binding
from kubeffect.api.verifier import FileSource
from kubeffect.core.cel.program import CelError, Program
from kubeffect.core.verification.expressions import expression
from kubeffect.core.verification.judge import Page, ReadError, Row
from kubeffect.text import (
    DELIMITERS,
    MAX_ROW_LENGTH,
    LongLine,
    NotCsv,
    NotText,
    is_utf8_misread,
    iter_decode,
    iter_lines,
)
from kubeffect_verifiers.columns import Columns
from kubeffect_verifiers.documents import MAX_BYTES, parse_json
from kubeffect_verifiers.table_header import EMPTY, undecoded
from kubeffect_verifiers.tables import Table

MAX_HELD_ROWS = 500_000
# Each record repeats the column names, and an expression copies them with it.
MAX_HELD_NAME_CHARACTERS = 128 * 2**20
_PAGE_RECORDS, _PAGE_CHARACTERS = 256, 64 << 10
_UTF8 = "the file looks like UTF-8, and encoding says otherwise, so it may have been misread"
_NO_CONTENT = f'{DELIMITERS} "\r\n\ufeff'


def streamed(chunks: Iterable[bytes], source: FileSource, columns: Columns) -> Iterator[Page]:
    content, line_before = _Content(columns), ""
    program = expression("records", source.records)
    for page, lines in _parts(chunks, source, columns):
        if source.records != "body":
            rows = list(page.records)
            records = [each for row in rows for each in _evaluate(program, {"body": [row]}, [row])]
            page = replace(page, records=records, body=rows)
        content.add(page.records)
        # A key may be broken over two lines.
        yield replace(page, text=line_before + "".join(lines))
        line_before = lines[-1] if lines else line_before
    yield Page([], partial=content.doubt(), continues=True)


class WholeFile:
    """For a JSON document, and for expressions that need all of `body`."""

    def __init__(self, chunks: Iterable[bytes], source: FileSource, columns: Columns) -> None:
        self._columns = columns
        self._records = expression("records", source.records)
        if source.format == "JSON":
            with _read_errors(source):
                text = "".join(iter_decode(chunks, source.encoding or "utf-8"))
            is_misread = source.encoding and is_utf8_misread(text, source.encoding)
            self._page = Page(
                [], parse_json(text), partial=_UTF8 if is_misread else None, text=text
            )
        else:
            self._page = _joined(_parts(chunks, source, columns))

    def page(self, binding: Binding) -> Page:
        records, content = self._records_of(binding), _Content(self._columns)
        content.add(records)
        return replace(self._page, records=records, partial=self._page.partial or content.doubt())

    def _records_of(self, binding: Binding) -> list[JsonValue]:
        body = self._page.body
        # CEL copies what it is given several times over, which a large file has no memory for.
        if isinstance(found := _member(body, self._records.syntax.steps()), list):
            return found
        return _evaluate(self._records, {**binding.variables(), "body": body}, self._page.records)


def _evaluate(
    program: Program, variables: Mapping[str, object], body: Sequence[JsonValue]
) -> list[JsonValue]:
    """Nothing says which row a record came from, so what is wrong with any may be with it."""
    rows = [row for row in body if isinstance(row, Row)]
    faults = {name: why for row in reversed(rows) for name, why in row.faults.items()}
    doubt = next((row.doubt for row in rows if row.doubt), None)
    try:
        records = program.items(variables)
    except CelError as error:
        with_advice_first = sorted(faults.values(), key=lambda why: ". Set " not in why)
        raise ReadError(". Note that ".join([str(error), *with_advice_first[:1]])) from None
    line = rows[0].line if len(rows) == 1 else 0
    return [Row(each, line, faults, doubt) if isinstance(each, dict) else each for each in records]


def _member(body: JsonValue, steps: list[str] | None) -> JsonValue:
    """What `body` or `body.a.b` gives, if the expression is no more than that."""
    if not steps or steps[0] != "body":
        return None
    for step in steps[1:]:
        body = body.get(step) if isinstance(body, dict) else None
    return body


def _joined(parts: Iterable[tuple[Page, list[str]]]) -> Page:
    records: list[JsonValue] = []
    rereadings: list[JsonValue] = []
    texts, doubt, name_characters = [], None, 0
    for page, lines in parts:
        records += page.records
        rereadings += page.rereadings
        texts.append("".join(lines))
        doubt = doubt or page.partial
        rows = (row for row in (*page.records, *page.rereadings) if isinstance(row, Row))
        name_characters += sum(len(name) for row in rows for name in row)
        if (
            len(records) + len(rereadings) > MAX_HELD_ROWS
            or name_characters > MAX_HELD_NAME_CHARACTERS
        ):
            raise ReadError("the file has too many rows for an expression that needs all of body")
    return Page(records, records, partial=doubt, text="".join(texts), rereadings=rereadings)


def _parts(
    chunks: Iterable[bytes], source: FileSource, columns: Columns
) -> Iterator[tuple[Page, list[str]]]:
    """Some records, and the lines that were read since the last."""
    text = _Text(chunks, source)
    records: list[JsonValue] = []
    continues = False
    with _read_errors(source):
        table = Table(text.lines, source, columns) if source.format == "CSV" else None
        rereadings = table.rereadings if table else []
        for record in table or _json_lines(text.lines):
            if record is not None or not table:
                records.append(record)
            if len(records) + len(rereadings) >= _PAGE_RECORDS or text.length >= _PAGE_CHARACTERS:
                yield Page(records, rereadings=rereadings[:], continues=continues), text.take()
                records, continues = [], True
                rereadings.clear()
    doubt = text.doubt() or (table.doubt if table else None)
    yield Page(records, partial=doubt, rereadings=rereadings, continues=continues), text.take()


def _json_lines(lines: Iterable[str]) -> Iterator[JsonValue]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = parse_json(line)
            except ReadError as error:
                raise ReadError(f"line {number}: {error}") from None
            yield Row(record, number) if isinstance(record, dict) else record


@contextmanager
def _read_errors(source: FileSource) -> Iterator[None]:
    try:
        yield
    except NotText as error:
        nul = "has a NUL, so it " if error.has_nul else ""
        raise ReadError(f"line {error.line} {nul}{undecoded(source)}") from None
    except (LongLine, NotCsv) as error:
        raise ReadError(str(error)) from None


class _Text:
    """A file's lines. Those that hold anything are kept until they are taken."""

    def __init__(self, chunks: Iterable[bytes], source: FileSource) -> None:
        self._encoding = source.encoding
        is_csv = source.format == "CSV"
        # A byte that cannot be decoded spoils only its cell of CSV, and no expression may read it.
        texts = iter_decode(
            chunks, source.encoding or "utf-8", "surrogateescape" if is_csv else "strict"
        )
        self.lines = self._keeping(iter_lines(texts, MAX_ROW_LENGTH if is_csv else MAX_BYTES))
        self.length = 0
        self._kept: list[str] = []
        self._is_empty = True
        self._is_utf8: bool | None = None

    def _keeping(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self._is_empty = self._is_empty and line.isspace()
            if line.strip(_NO_CONTENT):
                self._kept.append(line)
                self.length += len(line)
            if self._encoding and self._is_utf8 is not False and not line.isascii():
                self._is_utf8 = is_utf8_misread(line, self._encoding)
            yield line

    def take(self) -> list[str]:
        taken, self._kept, self.length = self._kept, [], 0
        return taken

    def doubt(self) -> str | None:
        if self._is_utf8:
            return _UTF8
        return EMPTY if self._is_empty else None


class _Content:
    """A failed export can be a valid file: a notice, or records that have lost their references."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._has_records = self._has_members = self._has_blanks = self._has_references = False

    def add(self, records: Iterable[JsonValue]) -> None:
        columns = self._columns
        for record in () if self._has_references else records:
            self._has_records = True
            if isinstance(record, dict):
                values = [record[name] for name in columns.identifying if name in record]
                self._has_members |= not columns.selecting.isdisjoint(record)
                self._has_members |= set() < columns.matching <= set(record)
                self._has_blanks |= bool(values)
                self._has_references |= any(value not in ("", None) for value in values)

    def doubt(self) -> str | None:
        selecting, identifying = self._columns.selecting, self._columns.identifying
        if self._has_records and selecting and not self._has_members:
            return f"no record in the file has {' or '.join(sorted(selecting))}, which select reads"
        if self._has_blanks and not self._has_references:
            names = " or ".join(sorted(identifying))
            return f"{names} is blank in every record, and select reads it"
        return None
