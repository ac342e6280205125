"""From a file as a person saved it, CSV or JSON Lines, to the fields of each of its rows."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple

from kubeffect.core.effects.arguments import printable
from kubeffect.core.messages.display import visible
from kubeffect.core.verification.arguments import PLAIN_NUMBER
from kubeffect.errors import EffectError, SetupError
from kubeffect.text import (
    MAX_ROW_LENGTH,
    TITLE_LINES,
    CsvRecord,
    NotCsv,
    NotText,
    csv_records,
    decode,
    lines,
    other_format,
    plain_title,
    possible_headers,
)

MAX_BYTES = 32 * 2**20
MAX_LINES = 2_000_000
_MAX_DEPTH = 200
_PROBLEMS_SHOWN = 20
_ROUNDED = re.compile(r"-?[0-9]([.,][0-9]+)?E\+[0-9]{2,3}")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(NAME|REF|VALUE|NUM|NULL|DIV/0|ERROR|SPILL)[?!]|#+)")

Fields = dict[str, str]


class InvalidTable(Exception):
    """Its text names the line and the cause."""

    def in_file(self, source: IO[bytes]) -> SetupError:
        name = visible(str(getattr(source, "name", "<stdin>")))
        return SetupError(f"{name}: {self}\nNothing was written.")


@dataclass(frozen=True)
class Layout:
    """What one command expects of a file."""

    columns: tuple[str, ...]
    is_header: Callable[[set[str]], bool]
    """Given those of `columns` that a line names."""
    header: str
    """The same in words, and how to get one."""
    is_row: Callable[[Fields], bool]
    """Whether a line inside a quoted cell was more likely meant as a row."""
    takes_other_fields: bool = False
    """Whether JSON Lines may have them, as CSV may. Not where a misspelled one would do harm."""
    nested: str | None = None
    """A column whose members may have columns of their own, such as `arguments.amount`."""


class TableRow(NamedTuple):
    line: int
    fields: Fields
    """Under the names in `Layout.columns`."""
    is_json: bool
    """If so, its text is exact. A spreadsheet may have rewritten a cell of CSV."""

    def result(self) -> str | None:
        """The column `result` as JSON text. A cell of plain text, such as ch_123, is a string."""
        text = self.fields.get("result", "").strip()
        if self.is_json or not text:
            return text or None
        if text in ("NULL", r"\N"):  # How databases export an empty cell.
            return None
        if looks_rewritten(text):
            raise ValueError(
                f"the result {text!r:.80} looks as if a spreadsheet has rewritten it. Export it "
                "again, or give it in JSON Lines if it is right."
            )
        return typed_result(text)


def typed_result(text: str) -> str:
    """What a person typed, as JSON text."""
    if text.lower() in ("true", "false", "null"):
        return text.lower()
    is_json = text.startswith(("{", "[", '"')) or PLAIN_NUMBER.fullmatch(text)
    return text if is_json else json.dumps(text, ensure_ascii=False)


class Table:
    """Making one reads the text, and refuses a file that is too large."""

    def __init__(self, source: IO[bytes], layout: Layout, max_bytes: int = MAX_BYTES) -> None:
        self._text = _read_text(source, max_bytes)
        self.is_empty = not self._text or self._text.isspace()
        self._layout = layout
        self._columns = {plain_title(column): column for column in layout.columns}
        self.ignored: dict[str, None] = {}
        """The columns or fields that are not in the layout, in order."""

    def for_each(self, take: Callable[[TableRow], None]) -> None:
        """Gives it each row that is not blank. Its `ValueError`s are raised together."""
        if self.is_empty:
            return
        if re.match(r"\s*\[\s*\{", self._text):
            raise InvalidTable("it is a JSON array. Put one object on each line: jq -c '.[]' FILE")
        is_json = re.match(r"\s*\{", self._text)
        problems = []
        for row in self._json_rows() if is_json else self._csv_rows():
            try:
                take(row)
            except (ValueError, EffectError) as error:
                problems.append(f"line {row.line}: {error.args[0]}")
            if len(problems) > _PROBLEMS_SHOWN:
                problems[-1] = "and more"
                break
        if problems:
            raise InvalidTable("\n  ".join(["some rows need mending.", *problems]))

    def _column(self, title: str) -> str | None:
        outer, _, path = title.partition(".")
        if path.strip() and plain_title(outer) == self._layout.nested:
            return f"{self._layout.nested}.{path.strip()}"
        return self._columns.get(plain_title(title))

    def _is_header(self, cells: list[str]) -> bool:
        return self._layout.is_header(set(filter(None, map(self._column, filter(None, cells)))))

    def _find_header(self, source: Iterator[str]) -> tuple[int, str, list[str]]:
        for number, delimiter, cells in possible_headers(source):
            if self._is_header(cells):
                return number, delimiter, cells
        raise InvalidTable(
            f"none of its first {TITLE_LINES} lines is a header with the columns "
            f"{self._layout.header}, or put a JSON object on its first line."
        )

    def _csv_rows(self) -> Iterator[TableRow]:
        source = lines(self._text)
        start, delimiter, header = self._find_header(source)
        width = max(index for index, title in enumerate(header) if title.strip()) + 1
        columns = [self._column(title) for title in header]
        _refuse_repeats([column for column in columns if column], start)
        self.ignored = {t.strip(): None for t in header if t.strip() and not self._column(t)}
        for line, cells, own_lines in _records(source, delimiter, start + 1):
            if any(map(str.strip, cells[width:])):
                raise InvalidTable(
                    f"line {line} has more cells than the header. Put quotes around text that "
                    f"holds {delimiter!r}."
                )
            # Two stray quotes, such as ditto marks, make one cell of all that lies between them.
            for number, text in enumerate(own_lines[1:], line + 1):
                inner = [cell.strip(' "\r\n') for cell in text.split(delimiter, width)]
                if len(inner) > 1 and self._layout.is_row(_named(columns, inner)):
                    raise InvalidTable(
                        f"a quote on line {line} runs on over line {number}, which looks like a "
                        "row of its own. Remove the stray quote, or put that cell's text on one "
                        "line."
                    )
            if cells == header:
                continue
            if self._is_header(cells):
                raise InvalidTable(
                    f"line {line} is a second header, unlike the first. Give each part a file."
                )
            yield TableRow(line, _named(columns, cells), is_json=False)

    def _json_rows(self) -> Iterator[TableRow]:
        for line, content in enumerate(lines(self._text), 1):
            if content.isspace():
                continue
            if len(content) > MAX_ROW_LENGTH:
                raise InvalidTable(
                    f"line {line} has more than {MAX_ROW_LENGTH:,} characters. Write one JSON "
                    "object on each line."
                )
            yield TableRow(line, self._json_fields(_parsed(content, line), line), is_json=True)

    def _json_fields(self, row: dict[str, object], line: int) -> Fields:
        _refuse_repeats([self._column(name) or name for name in row], line)
        fields = {}
        for name, value in row.items():
            if (column := self._column(name)) is None:
                if self._layout.takes_other_fields:
                    self.ignored[name] = None
                    continue
                known = ", ".join(self._layout.columns)
                raise InvalidTable(
                    f"line {line} has the field {name!r:.40}. The fields are {known}."
                )
            if column == "key" and type(value) not in (str, int, type(None)):
                raise InvalidTable(f"line {line} has a key that is not text. Put it in quotes.")
            if column == "result" or not isinstance(value, str | None):
                fields[column] = printable(_json_text(value, line))
            elif value is not None:
                fields[column] = str(value)
        return fields


def looks_rewritten(cell: str) -> bool:
    """What a spreadsheet leaves of a long number, or of text that it took for a formula."""
    return bool(_ROUNDED.fullmatch(cell) or _SPREADSHEET_ERROR.fullmatch(cell))


def _read_text(source: IO[bytes], max_bytes: int) -> str:
    data = source.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InvalidTable(f"it is larger than {max_bytes // 2**20} MiB. Split it.")
    if what := other_format(data):
        raise InvalidTable(f"it {what}.")
    try:
        # A program that kept the mark may have added its own, and joined files have one each.
        text = decode(data).lstrip("\ufeff").replace("\n\ufeff", "\n")
    except NotText as error:
        raise InvalidTable(str(error)) from None
    if text.count("\n") + text.count("\r") - text.count("\r\n") > MAX_LINES:
        raise InvalidTable(f"it has more than {MAX_LINES:,} lines. Split it.")
    return text


def _records(source: Iterator[str], delimiter: str, line: int) -> Iterator[CsvRecord]:
    try:
        yield from csv_records(source, delimiter, line)
    except NotCsv as error:
        raise InvalidTable(f"{error}. Check its quotes.") from None


def _named(columns: list[str | None], cells: list[str]) -> Fields:
    return {name: cell for name, cell in zip(columns, cells, strict=False) if name}


def _refuse_repeats(names: list[str], line: int) -> None:
    if len(set(names)) < len(names):
        [(name, count)] = Counter(names).most_common(1)
        raise InvalidTable(f"line {line} has {name:.40} {count} times. Keep one.")


class _Number(str):
    """As it was written. A float would round it."""


def _parsed(content: str, line: int) -> dict[str, object]:
    try:
        row = json.loads(content, object_pairs_hook=partial(_object, line), parse_float=_Number)
    except json.JSONDecodeError as error:
        cause = f"{error.msg}: column {error.pos + 1}"
    except (ValueError, RecursionError):
        cause = "a number is too long, or it is nested too deeply"
    else:
        if isinstance(row, dict):
            return row
        cause = "it does not start with {"
    raise InvalidTable(f"line {line} is not one JSON object ({cause}). Write one on each line.")


def _object(line: int, members: list[tuple[str, object]]) -> dict[str, object]:
    _refuse_repeats([name for name, _ in members], line)
    return dict(members)


def _json_text(value: object, line: int, depth: int = 0) -> str:
    if depth > _MAX_DEPTH:
        raise InvalidTable(f"line {line} is nested more than {_MAX_DEPTH} levels deep.")
    inner = partial(_json_text, line=line, depth=depth + 1)
    if isinstance(value, dict):
        return f"{{{','.join(f'{inner(name)}:{inner(item)}' for name, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{','.join(map(inner, value))}]"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
