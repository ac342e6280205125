"""A CSV file's header: where it is, and the record that it makes of a row's cells."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from kubeffect.api.verifier import FileSource
from kubeffect.core.cel.values import UNUSABLE_TEXT
from kubeffect.core.verification.judge import ReadError, Row
from kubeffect.text import DELIMITERS, TITLE_LINES, plain_title, possible_headers
from kubeffect_verifiers.columns import Columns
from kubeffect_verifiers.number_formats import meanings

EMPTY = "the file is empty, as it would be after a failed download"
_SEPARATOR_LINE = re.compile(rf'"?sep=([{DELIMITERS}])', re.IGNORECASE)
_SCIENTIFIC = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+")
_ZERO_FRACTION = re.compile(r"\.0+$")


def undecoded(source: FileSource) -> str:
    return (
        f"is not {source.encoding or 'UTF-8'} text. Set encoding to the file's own, such as "
        f"{'utf-8' if source.encoding else 'windows-1252'}"
    )


def find_header(head: Sequence[str], source: FileSource, named: set[str]) -> tuple[int, str]:
    """Its line and its delimiter. It is the first line that has most of the columns `named`."""
    if not head:
        raise ReadError(EMPTY)
    declared = _SEPARATOR_LINE.match(head[0])
    given = declared[1] if declared else source.delimiter
    wanted = set(map(plain_title, named))
    best, most = None, 0
    for line, delimiter, cells in possible_headers(head, dict.fromkeys(given + DELIMITERS)):
        if not wanted and any(map(str.strip, cells)) and not (declared and line == 1):
            if len(cells) == 1 and set(cells[0]) & set(DELIMITERS):
                raise ReadError("the file's columns are separated by something else: set delimiter")
            return line, delimiter
        if (count := len(wanted.intersection(map(_plain, cells)))) > most:
            best, most = (line, delimiter), count
    if best:
        return best
    why = f"none of the file's first {TITLE_LINES} lines is a header"
    why += f" with the column {min(named)}" if named else ""
    if UNUSABLE_TEXT.search("".join(head)):
        why += f". The file {undecoded(source)}"
    raise ReadError(why)


class Header:
    def __init__(self, line: int, cells: list[str], source: FileSource, columns: Columns) -> None:
        self.line = line
        self.cells = cells
        self.width = max((n + 1 for n, cell in enumerate(cells) if cell), default=0)
        """Up to its last name."""
        self.has_gaps = not all(cells[: self.width])
        self._source, self._columns = source, columns
        self._titles = set(map(_plain, cells)) - {""}
        self._wanted = set(map(plain_title, columns.named))
        found = {name: self._find(name) for name in sorted(columns.named)}
        self.used = {name: place for name, place in found.items() if place is not None}
        self.missing = {
            name: f"the header on line {line} has no column {name}"
            for name in found
            if name not in self.used
        }
        # A name that is there twice says nothing, and one that CEL cannot hold would spoil the row.
        counts, taken = Counter(cells[: self.width]), set(self.used.values())
        self._places = self.used | {
            name: place
            for place, name in enumerate(cells[: self.width])
            if place not in taken and counts[name] == 1 and not UNUSABLE_TEXT.search(name)
        }
        self._numbers = sorted(columns.numbers & set(self.used))
        self._compared = sorted(columns.compared & set(self.used))

    def _find(self, name: str) -> int | None:
        places = [place for place, cell in enumerate(self.cells) if cell == name] or [
            place for place, cell in enumerate(self.cells) if _plain(cell) == plain_title(name)
        ]
        if len(places) > 1:
            raise ReadError(f"the header on line {self.line} has the column {name} twice")
        return places[0] if places else None

    def is_repeated_by(self, cells: list[str], line: int) -> bool:
        shared = self._titles.intersection(map(_plain, cells))
        if not shared or (2 * len(shared) <= len(self._titles) and not self._has_wanted(shared)):
            return False
        for name, place in self.used.items():
            if plain_title(name) in shared - set(map(_plain, cells[place : place + 1])):
                raise ReadError(f"line {line} is a second header, in another order")
        return True

    def _has_wanted(self, titles: set[str]) -> bool:
        return bool(self._wanted) and self._wanted <= titles

    def where(self, line: int, place: int) -> str:
        """A column is named only as an expression names it: the rest of the file is data."""
        names = (name for name, used in self.used.items() if used == place)
        return f"line {line}, column {next(names, place + 1)}"

    def row(self, cells: list[str], line: int) -> Row:
        if len(cells) < self.width:
            cells = cells + [""] * (self.width - len(cells))
        row = Row({name: cells[place] for name, place in self._places.items()}, line, self.missing)
        for name in self._numbers:
            self._convert(row, name, cells[self.used[name]])
        for name in self._compared:
            self._compare(row, name, cells[self.used[name]])
        if not "".join(cells).isascii():
            for name, place in self._places.items():
                if UNUSABLE_TEXT.search(cells[place]):
                    self._fault(row, name, undecoded(self._source))
        return row

    def _convert(self, row: Row, name: str, cell: str) -> None:
        number_format = self._source.number_format
        numbers = meanings(cell, number_format)
        if len(numbers) == 1:
            row[name] = number = numbers.pop()
            if name in self._columns.integers and "." in number:
                row[name] = number = _ZERO_FRACTION.sub("", number)
                if "." in number:
                    self._fault(row, name, "is not a whole number. Read it with double()")
        elif numbers:
            row[name] = math.nan  # So that only an expression that uses it fails.
            self._fault(row, name, "is a number that can be read in two ways. Set numberFormat")
        elif number_format and any(map(str.isdigit, cell)):
            row[name] = math.nan
            self._fault(row, name, f"is not a number in the numberFormat {number_format}")
        elif name in self._columns.integers or not _SCIENTIFIC.fullmatch(cell):
            if cell.lstrip("+-").lower() in ("inf", "infinity"):  # double() would take it.
                row[name] = math.nan
            self._fault(row, name, "is not a number" if cell else "is blank")

    def _compare(self, row: Row, name: str, cell: str) -> None:
        numbers = meanings(cell, self._source.number_format)
        if numbers and self._source.number_format:
            row[name] = numbers.pop()
        elif numbers - {cell}:
            where = self.where(row.line, self.used[name])
            row.doubt = f"{where} is a formatted number that it compares as text. Set numberFormat"

    def _fault(self, row: Row, name: str, problem: str) -> None:
        row.faults = {**row.faults, name: f"{self.where(row.line, self._places[name])} {problem}"}


def _plain(cell: str) -> str:
    return plain_title(cell).strip('\ufeff"')  # Files that were joined have a mark each.
