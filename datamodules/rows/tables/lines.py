"""Cut a text table's lines into rows and cells, and tell quotes that enclose a cell from quotes that are text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count, islice
from typing import NamedTuple, TextIO

from datamodules import limits
from datamodules.rows.tables.unpacked_sizes import TOO_WIDE

NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")
COMMA_NUMBER = r"[+-]?\d*,\d+([eE][+-]?\d+)?"
GROUPED_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,200, whose comma or point could be a decimal mark or a thousands separator."""
EXCEL_ERROR = r"#(N/A|NV|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
NO_VALUE = rf"NA|[nN]/[aA]|<NA>|[+-]?(nan|NaN|NAN)|NULL|null|\\N|\?|{EXCEL_ERROR}"
"""What programs write in place of a number that they lack."""
MISSING = rf"{NO_VALUE}|[+-]?(inf|Inf)"

_UNCLOSED = re.compile(r'(^|\t)"(?![^"]*(""[^"]*)*" *(\t|$))')
_PIECE = 1 << 22
_QUOTED = re.compile(r'"[^"]*"?')
_TOO_LONG = "If it is several rows, a cell there starts with a quote, and does not end with the matching one."


class LargeRowError(csv.Error):
    """The row that starts on this line is over a limit."""

    def __init__(self, line: int, limit: limits.Limit) -> None:
        self.line, self.limit = line, limit
        self.way_out = TOO_WIDE if limit is limits.COLUMNS else _TOO_LONG


class Row(NamedTuple):
    """A row that is not empty."""

    line: int
    """The line on which it ends, counted from 1."""
    cells: list[str]
    lines: list[str]
    """The row as it is written."""


def rows_in(
    lines: Iterable[str], separator: str, quoted: bool = True, strict: bool = False, skip: int = 0
) -> Iterator[Row]:
    """Yield the rows that have anything in them, after `skip` lines. Unless `quoted`, a quote is like any character."""
    taken: list[str] = []

    def noted() -> Iterator[str]:
        size, passed, widest = 0, 0, limits.COLUMNS.most
        for number, line in enumerate(islice(lines, skip, None), skip + 1):
            size, passed = (size, passed) if taken else (0, 0)
            size += len(line) if line.isascii() else len(line.encode())
            if taken and (size > limits.LINE.most or len(taken) >= limits.ROW_LINES.most):
                raise LargeRowError(number - len(taken), limits.LINE if size > limits.LINE.most else limits.ROW_LINES)
            if len(line) > widest and line.count(separator) > widest:
                bare = _QUOTED.sub("", '"' * bool(taken) + line) if quoted else line
                if bare.count(separator) > widest:
                    raise LargeRowError(number - len(taken), limits.COLUMNS)
            taken.append(line)
            # A cell goes on until a quote. The reader takes four bytes a character, so it gets its lines only then.
            if not passed or '"' in line:
                waiting, passed = taken[passed:], len(taken)
                yield from waiting
        yield from taken[passed:]

    reader = csv.reader(
        noted(),
        delimiter=separator,
        skipinitialspace=separator != " ",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=strict,
    )
    for cells in reader:
        if any(stripped := list(map(str.strip, cells))):
            yield Row(reader.line_num, stripped, taken.copy())
        taken.clear()


def pieces_of(file: TextIO, separator: str, check_rows: Callable[[], object]) -> Iterator[str]:
    """Yield the rest of a text. Call `check_rows` once if a piece lies all in one line, or maybe in one quoted cell."""
    is_open = is_checked = False
    while piece := file.read(_PIECE):
        quote = piece.rfind('"')
        if len(piece) == _PIECE and not is_checked and ("\n" not in piece or (is_open and quote < 0)):
            is_checked = True
            check_rows()
        is_open = is_open if quote < 0 else piece[quote - 1 : quote] in (separator, "\n", "")
        yield piece


def numbers_at(cells: Iterable[str]) -> set[int]:
    """Return the columns that hold numbers."""
    return set(compress(count(), map(NUMBER.fullmatch, map(str.strip, cells))))


def opens_a_quote(line: str) -> bool:
    """Whether a cell of this line of a TSV starts with a quote, and does not end with the matching one."""
    return '"' in line and bool(_UNCLOSED.search(line))


def misquoted_line(lines: Iterable[str], separator: str, skip: int = 0) -> int | None:
    """Return the line after the last sound row, if some quoted cell never ends or goes on after its closing quote."""
    line = 0
    try:
        for row in rows_in(lines, separator, strict=True, skip=skip):
            line = row.line
    except LargeRowError:
        raise
    except csv.Error:
        return line + 1
    return None


def swallows_rows(row: Row, separator: str) -> bool:
    """Whether a row of several lines would be as many whole rows, if its quotes were text."""
    lines = [line for line in row.lines if line.strip()]
    widths, numeric = [line.count(separator) + 1 for line in lines], numbers_at(row.cells)
    if len(lines) < 2 or min(widths[0], widths[-1]) < len(row.cells):
        return False
    ends = [line.split(separator, len(row.cells)) for line in (lines[0], lines[-1])]
    filled = [all(re.fullmatch(f"{NUMBER.pattern}|{MISSING}", end[n].strip()) for end in ends) for n in numeric]
    if separator == "\t":  # Real text is full of commas but has few tabs, so here less evidence will do.
        return any(filled) or not numeric
    return all(filled) and all(width == len(row.cells) for width in widths)


def with_labels(doubtful: list[Row], rows: Iterable[Row], separator: str) -> list[Row]:
    """Of the rows that `swallows_rows` finds in running text, keep those whose every line has a label.

    A label is a value that its column holds more than once. Without one, the lines only happen to have enough commas.
    """
    lines = [[line.split(separator) for line in row.lines if line.strip()] for row in doubtful]
    columns = [[{(n, cells[n].strip()) for cells in own} for n in range(len(own[0]))] for own in lines]
    wanted = {cell for own in columns for column in own for cell in column if cell[1]}
    counts = Counter(cell for row in rows for cell in enumerate(row.cells) if cell in wanted)
    labels = {cell for cell, times in counts.items() if times > 1}
    return [row for row, own in zip(doubtful, columns, strict=True) if any(map(labels.issuperset, own))]
