"""A CSV file's rows, and the signs that they are not all of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import JsonValue

from kubeffect.core.cel.loose import fold
from kubeffect.core.verification.judge import ReadError
from kubeffect.text import NotCsv, csv_records, lines

MAX_ROWS = 1_000_000
# Each record repeats the column names, and an expression copies them with it.
MAX_NAME_CHARACTERS = 128 * 2**20


@dataclass
class CsvTable:
    columns: list[str] = field(default_factory=list)
    rows: list[JsonValue] = field(default_factory=list)
    warning: str | None = None
    """The first line that may hide a row from `select`."""

    def doubt(self, columns_used: set[str]) -> str | None:
        """Why a row that is not in `rows` may have been written all the same."""
        if missing := sorted(columns_used - set(self.columns)):
            return f"the file's first row is not a header with the column {missing[0]}"
        if not (columns_used or self.rows):
            return "the file has one line, and no expression names a column to show it is a header"
        return self.warning


def read_table(text: str, delimiter: str) -> CsvTable:
    table, titles, header_line, most_rows = CsvTable(), set[str](), 0, 0
    try:
        for number, cells, own_lines in csv_records(lines(text), delimiter):
            row, last = [cell.strip() for cell in cells], number + len(own_lines) - 1
            if swallows := _swallows_a_row(own_lines, delimiter, len(row)):
                table.warning = table.warning or (
                    f"a quote on line {number} runs on to line {last}, over what may be other rows"
                )
            if not table.columns:
                table.columns, titles = _header(row), set(map(fold, row)) - {""}
                header_line = number
                most_rows = min(MAX_ROWS, MAX_NAME_CHARACTERS // sum(map(len, row)))
                continue
            if len(row) != len(table.columns):
                raise ReadError(
                    f"line {last} does not have {len(table.columns)} columns, as the header on "
                    f"line {header_line} does. No title or note may stand above the header"
                )
            if swallows and any("\n" in cell or "\r" in cell for cell in cells[:-1]):
                continue  # The cells after that one may be another row's, and must confirm nothing.
            if 2 * len(titles.intersection(map(fold, row))) > len(titles):
                if row != table.columns and sorted(row) == sorted(table.columns):
                    raise ReadError(f"line {number} is a second header, in another order")
                table.warning = table.warning or f"line {number} is a second header"
            if len(table.rows) == most_rows:
                raise ReadError(f"with this header, the file may have {most_rows:,} rows: split it")
            table.rows.append(dict(zip(table.columns, row, strict=True)))
    except NotCsv as error:
        raise ReadError(str(error)) from None
    _header(table.columns)
    return table


def _header(columns: list[str]) -> list[str]:
    if len(columns) == 1 and set(columns[0]) & set(",;\t|"):
        raise ReadError("the file's columns are separated by something else: set delimiter")
    if not columns or len(set(columns)) != len(columns):
        raise ReadError("the file's first row must be a header that names each column once")
    return columns


def _swallows_a_row(own_lines: Sequence[str], delimiter: str, width: int) -> bool:
    """Two stray quotes make one row of several, and each of its lines is as wide as a row."""
    return sum(line.count(delimiter) >= width - 1 for line in own_lines) > 1
