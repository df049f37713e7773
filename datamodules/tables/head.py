"""Detect a text table's separator and header from its first lines.

DuckDB's sniffer mistakes a padded title for the header, sees one column after a line of spaces, and skips leading rows
that do not fit. So the layout is detected here and passed to DuckDB.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from datamodules.errors import DataError
from datamodules.tables.store import folded

HEAD_LINES = 200
_SEPARATORS = "\t;|,"  # On a tie the first wins: commas also occur in numbers and in text.
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")

COMMA_NUMBER = r"[+-]?\d*,\d+([eE][+-]?\d+)?"
GROUPED_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,200, whose comma or point could be a decimal mark or a thousands separator."""


class Row(NamedTuple):
    """A row that is not empty."""

    line: int
    """The line on which it ends, counted from 1."""
    cells: list[str]


@dataclass(frozen=True)
class Head:
    """A text table's layout, as detected from its first lines."""

    separator: str
    skip: int
    """The number of lines before the data."""
    names: list[str]
    """One for each column. It is empty where the header leaves a column unnamed."""
    most_cells: int
    decimal_commas: bool
    """Whether some number has a comma that can only be a decimal one."""


def rows_in(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the rows that have anything in them."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield Row(reader.line_num, stripped)


def read_head(lines: list[str], expected: Collection[str], origin: str) -> Head:
    """Detect the layout from a file's first lines.

    `expected` are column names that the user gave. They tell the header from a title, and from data if the column names
    are numbers. `origin` names the file in errors.
    """
    separator = _separator(lines)
    rows = list(rows_in(lines, separator))
    if not rows:
        raise DataError(f"{origin} is empty.")
    header = _named_header(rows, expected) or _header_above_numbers(rows)
    skip = header.line if header else _first_data(rows).line - 1
    data = [row.cells for row in rows if row.line > skip]
    if header:
        names = header.cells[: _filled_width(header.cells)]
    else:
        names = [f"column{number}" for number in range(_usual(map(_filled_width, data)))]
    commas = any(re.fullmatch(COMMA_NUMBER, c) and not re.fullmatch(GROUPED_NUMBER, c) for row in data for c in row)
    return Head(separator, skip, names, max(len(row.cells) for row in rows), commas)


def _separator(lines: list[str]) -> str:
    def agreeing(separator: str) -> int:
        widths = [len(row.cells) for row in rows_in(lines, separator)]
        return widths.count(usual) if widths and (usual := _usual(widths)) > 1 else 0

    best = max(_SEPARATORS, key=agreeing)
    if agreeing(best):
        return best
    # A space is the separator only between numbers, since a single column of text may hold spaces too.
    last = next((line.split() for line in reversed(lines) if line.strip()), [])
    return " " if len(last) > 1 and all(map(_NUMBER.fullmatch, last)) else best


def _named_header(rows: list[Row], expected: Collection[str]) -> Row | None:
    wanted = set(map(folded, expected))

    def fit(row: Row) -> tuple[int, int]:
        return len(wanted & set(map(folded, row.cells))), len(set(row.cells))

    best = max(rows, key=fit)
    return best if fit(best)[0] else None


def _header_above_numbers(rows: list[Row]) -> Row | None:
    above = rows[: rows.index(_first_data(rows))] if _numeric_columns(rows) else rows
    header = max(above, key=lambda row: len(set(row.cells)), default=None)
    is_title = header and sum(map(bool, header.cells)) == 1 and _usual(len(row.cells) for row in rows) > 2
    return None if is_title and above is not rows else header


def _first_data(rows: list[Row]) -> Row:
    """Return the first row with numbers in at least half of the columns that have them further down."""
    columns = _numeric_columns(rows)
    return next((row for row in rows if 2 * len(_numbers_at(row) & columns) >= len(columns)), rows[0])


def _numeric_columns(rows: list[Row]) -> set[int]:
    later = rows[len(rows) // 2 :]
    counts = Counter(column for row in later for column in _numbers_at(row))
    return {column for column, count in counts.items() if 2 * count >= len(later)}


def _numbers_at(row: Row) -> set[int]:
    return {column for column, cell in enumerate(row.cells) if _NUMBER.fullmatch(cell)}


def _filled_width(cells: list[str]) -> int:
    return max(column for column, cell in enumerate(cells) if cell) + 1


def _usual(widths: Iterable[int]) -> int:
    return max((count, width) for width, count in Counter(widths).items())[1]
