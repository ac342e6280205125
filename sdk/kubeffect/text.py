"""Bytes from outside as text, and that text as lines or CSV.

It is UTF-8, or UTF-16 if a byte order mark says so. Nothing is guessed or replaced, since a misread
key names another Effect.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import webencodings

MAX_ROW_LENGTH = 2**20
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class NotText(ValueError):
    cause = "is not UTF-8 text, nor UTF-16 with a byte order mark"
    advice = "Save it as UTF-8"

    def __init__(self, line: int) -> None:
        super().__init__(f"line {line} {self.cause}. {self.advice}.")
        self.line = line


class NotCsv(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line} is not valid CSV ({cause})")


class CsvRecord(NamedTuple):
    line: int
    cells: list[str]
    lines: tuple[str, ...]
    """Its text, of which there are several lines if a quoted cell holds a line break."""


def decode(data: bytes) -> str:
    return "".join(iter_decode([data]))


def iter_decode(chunks: Iterable[bytes]) -> Iterator[str]:
    line = 1
    try:
        for text in webencodings.iter_decode(chunks, webencodings.UTF8, "strict")[0]:
            # UTF-16 without its mark can be valid UTF-8, in which nothing would be found.
            if "\0" in text:
                raise NotText(line + text.count("\n", 0, text.index("\0")))
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding)
        raise NotText(line + before.count("\n")) from None


def lines(text: str) -> Iterator[str]:
    """With their ends, and one at a time: a list of them can take many times the text's memory."""
    return (line[0] for line in _LINE.finditer(text))


def csv_records(source: Iterator[str], delimiter: str, line: int = 1) -> Iterator[CsvRecord]:
    """Those that are not blank. `line` is the number of the first of `source`."""
    taken: list[str] = []
    length = 0

    def feed() -> Iterator[str]:
        nonlocal length
        for text in source:
            taken.append(text)
            length += len(text)
            if length > MAX_ROW_LENGTH:
                raise csv.Error(f"a row may have {MAX_ROW_LENGTH:,} characters")
            yield text

    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
            if any(map(str.strip, cells)):
                yield CsvRecord(line, cells, tuple(taken))
            line, length = line + len(taken), 0
            taken.clear()
    except csv.Error as error:
        raise NotCsv(line, str(error)) from None
