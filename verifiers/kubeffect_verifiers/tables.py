"""A CSV file's rows, one at a time, and the signs that they are not all of its rows.

Much is tolerated in finding a row. To call one absent, each line must be a whole row, or be known
to be a title or a total, and all rows must be equally wide. A row is aligned if it has one cell for
each of the header's, and text only under a name. Any other line is reread with its columns shifted,
and a call that one of those readings would select is not absent.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile

from pydantic import JsonValue

from kubeffect.api.verifier import FileSource
from kubeffect.core.cel.values import UNUSABLE_TEXT
from kubeffect.core.verification.judge import ReadError, Row
from kubeffect.text import MAX_ROW_LENGTH, TITLE_LINES, CsvRecord, csv_records, possible_headers
from kubeffect_verifiers.columns import Columns
from kubeffect_verifiers.number_formats import meanings
from kubeffect_verifiers.table_header import Header, find_header, undecoded

# So many rows show how the file writes one.
_SAMPLE = 20
# Each rereading costs as much as a row.
_MOST_SLIPS = 32
_TOTAL = re.compile(
    r"((grand|sub)[- ]?)?(totals?|sum)( amount| debits?| credits?)?|totaal|totale|(gesamt)?summe"
    r"|gesamt|((opening|closing|ending|final) )?balance|(anfangs|end|schluss)?saldo|solde"
    r"|end of (file|report|statement)",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]{4}")


class Table:
    def __init__(self, lines: Iterator[str], source: FileSource, columns: Columns) -> None:
        self.doubt: str | None = None
        """Why a row that was not given may have been written all the same."""
        self.rereadings: list[JsonValue] = []
        """As `Page.rereadings`. Whoever takes the rows takes these away."""
        self._source, self._columns = source, columns
        head = _head(lines)
        start, self._delimiter = find_header(head, source, columns.named)
        records = csv_records(chain(head[start - 1 :], lines), self._delimiter, start)
        first = next(records)
        self._header = header = Header(start, _cells(first.cells), source, columns)
        self._selecting = sorted(header.used[n] for n in columns.selecting & set(header.used))
        self._matching = [header.used[name] for name in columns.matching & set(header.used)]
        self._can_reread = (
            bool(self._selecting) and columns.record_is_row and not columns.differ_by_attempt
        )
        self._suspect(next(iter(header.missing.values()), None))
        for line, _, cells in possible_headers(head[: start - 1], self._delimiter):
            self._above_header(_cells(cells), line)
        self._check_text(first, header.cells)
        if not _is_ended(first):
            self._suspect("the header does not end with a line break, so the file may be cut short")

        sample = list(islice(records, _SAMPLE))
        widths = Counter(len(each.cells) for each in sample if len(each.cells) >= header.width)
        self._usual_width, count = next(iter(widths.most_common(1)), (header.width, 0))
        self._is_width_confirmed = count > 1
        self._records = chain(sample, records)
        self._last_cells: deque[str] = deque(maxlen=_SAMPLE)
        self._is_in_footer = self._fills_last_column = self._has_other_numbers = False
        # By column that should hold numbers, until one does: the first cell that held other text.
        self._without_numbers: dict[str, str | None] = dict.fromkeys(
            sorted(columns.numbers & set(header.used))
        )

    def __iter__(self) -> Iterator[Row | None]:
        """None for a line that is no row."""
        for record in self._records:
            yield self._read(record)
        self._check_whole()

    def _check_whole(self) -> None:
        header, has_rows = self._header, bool(self._last_cells)
        self._suspect(next(filter(None, self._without_numbers.values()), None))
        has_no_numbers = set() < self._columns.numbers == set(self._without_numbers)
        if has_rows and has_no_numbers and not self._has_other_numbers:
            name = min(self._without_numbers)
            self._suspect(f"{name} is blank in every row, so the columns may have slipped")
        if not has_rows:  # A lost line break may have joined the only one to the header.
            self._reread(header.cells, header.line, range(1, len(header.cells)), None)
        if not has_rows and any(meanings(cell, None) for cell in header.cells):
            self._suspect(f"the header on line {header.line} has a number, so it may hold a row")
        if not (self._columns.named or has_rows):
            self._suspect(
                "the file has one line, and no expression names a column to show it is a header"
            )
        if self._source.footer and not self._is_in_footer:
            self._suspect("the file does not end with its footer, so it may be cut short")

    def _suspect(self, why: str | None) -> None:
        self.doubt = self.doubt or why

    def _above_header(self, cells: list[str], line: int) -> None:
        if UNUSABLE_TEXT.search("".join(cells)):
            self._suspect(f"line {line} {undecoded(self._source)}")
        if any(cells):
            self._reread_note(cells, line, range(-max(self._selecting, default=0), len(cells)))

    def _reread_note(self, cells: list[str], line: int, slips: Iterable[int]) -> None:
        why = f"line {line} looks like a title or a total, but may be a row"
        self._reread(cells, line, slips, why if len(cells) >= self._header.width else None)

    def _read(self, record: CsvRecord) -> Row | None:
        header, line, cells = self._header, record.line, _cells(record.cells)
        if not self._check_text(record, cells):
            return None
        if self._is_note(cells):
            self._reread_note(cells, line, [0])
            return None
        if header.is_repeated_by(cells, line):
            self._suspect(f"line {line} is a second header")
            return None
        if len(cells) < header.width:
            return self._short_row(cells, line)
        if any(cells[len(header.cells) :]):
            raise ReadError(
                next(iter(header.missing.values()), None)
                or f"line {line} has text in column {len(cells)}, and the header on line "
                f"{header.line} ends at column {len(header.cells)}. A cell that holds the "
                "delimiter needs quotes"
            )
        self._is_in_footer = False
        row = header.row(cells, line)
        self._check_width(row, cells)
        self._check_numbers(row, cells)
        if not any(map(row.get, self._columns.identifying)):
            self._reread(cells, line, [-1, 1], None)  # Its reference may be in the next column.
        if not _is_ended(record):
            self._check_end(row, cells, record.lines[-1])
        self._last_cells.append(cells[-1])
        return row

    def _check_text(self, record: CsvRecord, cells: list[str]) -> bool:
        """Whether the cells are all of one row."""
        line, own_lines, width = record.line, record.lines, self._header.width
        if not self.doubt and not all(map(str.isascii, own_lines)):
            for place in (n for n, cell in enumerate(cells) if UNUSABLE_TEXT.search(cell)):
                self._suspect(f"{self._header.where(line, place)} {undecoded(self._source)}")
        if len(own_lines) == 1:
            return True
        # Two stray quotes make one row of several, and each of its lines is as wide as a row.
        wide = [n for n, text in enumerate(own_lines) if text.count(self._delimiter) >= width - 1]
        last = line + len(own_lines) - 1
        why = f"a quote on line {line} runs on to line {last}, over what may be other rows"
        if len(wide) > 1:
            self._suspect(why)
            # The cells after that one may be another row's, and must confirm nothing.
            return not any("\n" in cell or "\r" in cell for cell in record.cells[:-1])
        for n in wide:
            alone = [cell.strip(' "\r\n') for cell in own_lines[n].split(self._delimiter)]
            self._reread(alone, line + n, [0], why if n else None)
        return True

    def _is_note(self, cells: list[str]) -> bool:
        footer = self._source.footer
        if footer and next(filter(None, cells)).casefold().startswith(footer.casefold()):
            self._is_in_footer = True
            return True
        return (self._is_in_footer and len(cells) < self._header.width) or self._is_total(cells)

    def _is_total(self, cells: list[str]) -> bool:
        """A label and figures, which do not fill the columns as a payment to "Total" would."""
        label = next(filter(None, cells))
        if not _TOTAL.fullmatch(label.strip(" :*=-0123456789.,")):
            return False
        place, header = cells.index(label), self._header
        has_gap = len(cells) < header.width or not all(cells[: header.width])
        are_figures = not any(map(_WORD.search, cells[place + 1 :]))
        return are_figures and (has_gap or place in header.used.values())

    def _short_row(self, cells: list[str], line: int) -> Row | None:
        header = self._header
        why = (
            f"line {line} ends before column {len(cells) + 1}, and the header on line "
            f"{header.line} has {header.width}. If the file always closes with it, set footer"
        )
        self._suspect(why)
        if not header.used or len(cells) <= max(header.used.values()):
            return None
        row = header.row(cells, line)  # Some programs leave out the blank cells at a row's end.
        row.doubt = why
        return row

    def _check_width(self, row: Row, cells: list[str]) -> None:
        header = self._header
        why = f"line {row.line} ends at column {len(cells)}, so its columns may have slipped"
        if len(cells) != self._usual_width:
            self._suspect(why)
            row.doubt = why
            return
        # A delimiter in a cell without quotes pushes the others on, into the blank ones.
        if len(cells) > len(header.cells) or any(cells[header.width :]):
            self._reread(cells, row.line, range(1, len(cells) - header.width + 1), why)
            is_followed = any(cells[min(self._matching, default=0) + 1 :])
            if is_followed and not self._is_width_confirmed:
                row.doubt = why
        # A column that only the header has pulls them back, and leaves the last blank in every row.
        self._fills_last_column |= bool(cells[header.width - 1])
        if not self._fills_last_column and (len(cells) != len(header.cells) or header.has_gaps):
            blanks = header.width - 1 - _last_text(cells)
            self._reread(cells, row.line, range(-blanks, 0), why)

    def _check_numbers(self, row: Row, cells: list[str]) -> None:
        """Other text in a column of numbers has slipped there, or the line is a notice."""
        for name in self._columns.numbers if row.faults or self._without_numbers else ():
            if (place := self._header.used.get(name)) is None:
                continue
            if not cells[place]:
                if name in self._without_numbers and self._has_number_beside(cells, place):
                    self._has_other_numbers = self._can_reread
                    self._reread(cells, row.line, [-1, 1], None)
            elif name not in row.faults or meanings(cells[place], None):
                self._without_numbers.pop(name, None)
            else:
                if name in self._without_numbers:
                    self._without_numbers[name] = self._without_numbers[name] or row.faults[name]
                self._reread(cells, row.line, [-1, 1], None)

    def _has_number_beside(self, cells: list[str], place: int) -> bool:
        """As a credit has, where debits and credits have a column each."""
        beside = {place - 1, place + 1}.difference(self._selecting)
        return any(meanings(cells[n], None) for n in beside if 0 <= n < self._header.width)

    def _check_end(self, row: Row, cells: list[str], text: str) -> None:
        """With no line break after it, the file's last cell may be the start of one."""
        last = len(cells) - 1
        if text.rstrip().endswith('"') or last >= self._header.width:
            return
        why = f"{self._header.where(row.line, last)} has no line break after it, and may be cut"
        shape, others = _shape(cells[-1]), set(map(_shape, self._last_cells))
        looks_cut = shape not in others and any(other.startswith(shape) for other in others)
        if looks_cut or last in self._selecting:
            self._suspect(f"{why}. If the file is whole, end it with one")
        if last in self._matching:
            row.doubt = why

    def _reread(self, cells: list[str], line: int, slips: Iterable[int], why: str | None) -> None:
        """As if the columns had slipped, from one that `select` reads. Failing that, a doubt."""
        if not self._can_reread:
            self._suspect(why)
            return
        last_text = _last_text(cells)
        possible = list(takewhile(lambda slip: self._selecting[0] + slip <= last_text, slips))
        if len(possible) > _MOST_SLIPS:
            self._suspect(why)
            return
        for slip in possible:
            for place in self._selecting if slip else self._selecting[:1]:
                if place + slip >= 0:
                    row = self._header.row(cells[:place] + cells[place + slip :], line)
                    if self._could_be_a_call(row):
                        self.rereadings.append(row)

    def _could_be_a_call(self, row: Row) -> bool:
        """Not with no reference, nor with other text where `select` reads a number."""
        columns = self._columns
        unread = columns.numbers & columns.selecting & set(row.faults)
        has_text = any(isinstance(row.get(name), str) for name in unread)
        return not has_text and any(map(row.get, columns.identifying))


def _head(lines: Iterator[str]) -> list[str]:
    head, length = [], 0
    for line in islice(lines, TITLE_LINES):
        head.append(line)
        if (length := length + len(line)) > MAX_ROW_LENGTH:
            break
    return head


def _cells(cells: list[str]) -> list[str]:
    return list(map(str.strip, cells))


def _last_text(cells: list[str]) -> int:
    return max((n for n, cell in enumerate(cells) if cell), default=-1)


def _is_ended(record: CsvRecord) -> bool:
    return record.lines[-1][-1] in "\r\n"


def _shape(cell: str) -> str:
    """`9.9` for 4200.75."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", cell))
