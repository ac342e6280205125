"""Bytes from outside as text, and that text as lines or CSV.

It is UTF-8, unless a byte order mark or the caller names another encoding. Nothing is guessed or
replaced, since a misread key names another Effect.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import webencodings

MAX_ROW_LENGTH = 2**20
DELIMITERS = ",;\t|"
TITLE_LINES = 50
"""A header is among so many lines."""
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): 'is a workbook, and not text. Save it as "CSV UTF-8"',
    (b"\x1f\x8b",): "is compressed. Unpack it with gunzip",
}


class NotText(ValueError):
    cause = "is not UTF-8 text, nor UTF-16 with a byte order mark"
    advice = "Save it as UTF-8"

    def __init__(self, line: int, *, has_nul: bool = False) -> None:
        super().__init__(f"line {line} {self.cause}. {self.advice}.")
        self.has_nul = has_nul
        self.line = line


class LongLine(ValueError):
    def __init__(self, line: int, limit: int) -> None:
        super().__init__(f"line {line} has more than {limit:,} characters")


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


def other_format(start: bytes) -> str | None:
    """What a file that starts so is, if that is not text, and what to do about it."""
    return next((what for marks, what in _NOT_TEXT.items() if start.startswith(marks)), None)


def is_encoding(label: str) -> bool:
    return webencodings.lookup(label) is not None


def is_utf8_misread(text: str, encoding: str) -> bool:
    """Whether its bytes in that encoding are also UTF-8, and say something else there."""
    try:
        as_utf8: str = webencodings.encode(text, encoding, "surrogateescape").decode()
    except UnicodeError:
        return False
    return as_utf8 != text and "\0" not in as_utf8


def iter_decode(
    chunks: Iterable[bytes], encoding: str = "utf-8", errors: str = "strict"
) -> Iterator[str]:
    line = 1
    try:
        for text in webencodings.iter_decode(chunks, encoding, errors)[0]:
            # UTF-16 without its mark can be valid UTF-8, in which nothing would be found.
            if "\0" in text:
                raise NotText(line + text.count("\n", 0, text.index("\0")), has_nul=True)
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "ignore")
        raise NotText(line + before.count("\n")) from None


def lines(text: str) -> Iterator[str]:
    """With their ends, and one at a time: a list of them can take many times the text's memory."""
    return (line[0] for line in _LINE.finditer(text))


def iter_lines(texts: Iterable[str], limit: int) -> Iterator[str]:
    """The same, of text that comes in pieces. Raises `LongLine` before one outgrows `limit`."""
    unfinished: list[str] = []
    length = count = 0
    for text in texts:
        newest = "".join(unfinished[-1:])[-1:] + text
        unfinished.append(text)
        length += len(text)
        if "\n" in newest or "\r" in newest:
            # The last may go on in the next piece, if only with the \n of its \r\n.
            *whole, last = _LINE.findall("".join(unfinished))
            if whole and len(whole[0]) > limit:
                raise LongLine(count + 1, limit)
            yield from whole
            unfinished, length, count = [last], len(last), count + len(whole)
        if length > limit:
            raise LongLine(count + 1, limit)
    yield from lines("".join(unfinished))


def plain_title(title: str) -> str:
    """Two column names that differ only in case, spaces, _ and - are the same."""
    return "".join(title.split()).replace("_", "").replace("-", "").casefold()


def possible_headers(
    source: Iterable[str], delimiters: Iterable[str] = DELIMITERS
) -> Iterator[tuple[int, str, list[str]]]:
    """The number of each of the first lines, with each delimiter and the cells that it gives."""
    for number, line in enumerate(islice(source, TITLE_LINES), 1):
        for delimiter in delimiters:
            start = [line[: csv.field_size_limit()]]
            cells = next(csv.reader(start, delimiter=delimiter, skipinitialspace=True), [])
            yield number, delimiter, cells


def csv_records(source: Iterator[str], delimiter: str, line: int = 1) -> Iterator[CsvRecord]:
    """Those that are not blank. `line` is the number of the first of `source`."""
    taken: list[str] = []
    length = 0
    # Where columns are lined up, spaces follow a closing quote.
    edge = re.escape(delimiter)
    padded = re.compile(rf'((?<![^{edge}]) *+"(?:[^"]|"")*+") *+(?![^{edge}\r\n])')

    def feed() -> Iterator[str]:
        nonlocal length
        for text in source:
            taken.append(text)
            length += len(text)
            if length > MAX_ROW_LENGTH:
                raise csv.Error(f"a row may have {MAX_ROW_LENGTH:,} characters")
            yield padded.sub(r"\1", text) if '" ' in text and len(taken) == 1 else text

    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
            if any(map(str.strip, cells)):
                yield CsvRecord(line, cells, tuple(taken))
            line, length = line + len(taken), 0
            taken.clear()
    except csv.Error as error:
        raise NotCsv(line, str(error)) from None
