"""Detect a text table's separator and columns from its first lines.

DuckDB's sniffer mistakes a padded title for the header, sees one column after a line of spaces, and skips leading rows
that do not fit. So the layout is detected here and passed to DuckDB.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice, takewhile

from datamodules import limits
from datamodules.errors import DataError
from datamodules.rows.tables.header import commented_header, filled_width, find_header, usual
from datamodules.rows.tables.header_levels import joined_header, refuse_levels
from datamodules.rows.tables.lines import COMMA_NUMBER, GROUPED_NUMBER, LargeRowError, Row, numbers_at, rows_in
from datamodules.rows.tables.names import folded

HEAD_LINES = 200
_TITLE_LINES = 8
_LONGEST_SPACED = 1 << 21
"""A longer line is not searched for cells that spaces part."""
_SEPARATORS = "\t;|,"  # On a tie the first wins: commas also occur in numbers and in text.
_EXCEL_SEPARATOR = re.compile(r'"?sep=([^"\n])"?[,;\t]*\n?', re.IGNORECASE)
_R_ROW = re.compile(r'"[^"]*"( ("(\\"|[^"])*"|[^\s",;|]+))+\n?')


@dataclass(frozen=True)
class Head:
    """A text table's layout, as detected from its first lines."""

    separator: str
    quoted: bool
    """Whether quotes enclose cells. In many a TSV they are text."""
    skip: int
    """The number of lines before the data."""
    names: list[str]
    """One for each column. It is empty where the header leaves a column unnamed."""
    quoted_names: bool
    most_cells: int
    decimal_commas: bool
    """Whether some number has a comma that can only be a decimal one."""


def first_lines(file: Iterable[str]) -> list[str]:
    """Return the lines that the layout is detected from. Of very long ones, there are fewer."""
    lines, size = [], 0
    for line in islice(file, HEAD_LINES):
        lines.append(line)
        if (size := size + len(line)) > limits.LINE.most:
            break
    return lines


def find_separator(lines: list[str]) -> str:
    """Return the separator that Excel's first line declares, or else the one that gives most lines the same width."""
    if lines and (declared := _EXCEL_SEPARATOR.fullmatch(lines[0])):
        return declared[1]
    lines = lines[len(_comments(lines)) :] or lines

    def agreeing(separator: str, quoted: bool = True) -> int:
        """Count lines and not rows, or a separator that breaks quoted cells at their line ends would gain by it."""
        if not any(separator in line for line in lines):
            return 0
        try:
            rows = list(rows_in(lines, separator, quoted))
        except LargeRowError as error:
            if error.line == 1 and error.limit is limits.COLUMNS:
                raise
            rows = list(rows_in(lines[: error.line - 1], separator, quoted))  # It may be a long text full of commas.
        width = usual(len(row.cells) for row in rows) if rows else 0
        return sum(len(row.lines) for row in rows if len(row.cells) == width) if width > 1 else 0

    last = next((line for line in reversed(lines) if line.strip() and not line.startswith("# ")), "")
    last = last if len(last) < _LONGEST_SPACED else ""
    if _R_ROW.fullmatch(last):
        return " "
    likely_first = sorted(_SEPARATORS, key=lambda own: -lines[0].count(own) if lines else 0)  # It may be too wide.
    scores = {separator: agreeing(separator) for separator in likely_first}
    scores["\t"] = max(scores["\t"], agreeing("\t", quoted=False))
    best = max(_SEPARATORS, key=scores.__getitem__)
    # A space is the separator only beside numbers, since a single column of text may hold spaces too.
    return " " if not scores[best] and len(last.split()) > 1 and numbers_at(last.split()) else best


def prose_separator(lines: list[str], expected: Collection[str]) -> str:
    """Return the separator of a table of running text. Its header shows it best, since text is full of them all."""
    wanted = set(map(folded, expected))
    for line in (whole[: limits.COLUMNS.most] for whole in lines[:_TITLE_LINES]):
        for separator in _SEPARATORS:  # A single column gets the tab, so that its commas need no quotes.
            if any(wanted.intersection(map(folded, row.cells)) for row in rows_in([line], separator)):
                return separator
    return find_separator(lines).replace(" ", "\t")


def read_head(lines: list[str], separator: str, quoted: bool, expected: Collection[str], origin: str) -> Head:
    """Detect the layout from a file's first lines.

    `expected` are column names that the user gave. They tell the header from a title, and from data if the column names
    are numbers. `origin` names the file in errors.
    """
    wanted, comments = set(map(folded, expected)), _comments(lines)
    blanked = len(comments) or int(bool(lines and _EXCEL_SEPARATOR.fullmatch(lines[0])))
    rows = list(rows_in(["\n"] * blanked + lines[blanked:], separator, quoted))
    if not rows:
        raise DataError(f"{origin} is empty" + (", apart from lines that start with '# '." if comments else "."))
    widths = {usual(filled_width(row.cells) for row in rows), usual(len(row.cells) for row in rows)}
    commented = commented_header(comments, separator, widths, wanted)
    header: Row | None
    if commented and (wanted & set(map(folded, commented.cells)) or _only_numbers(rows[0])):
        header, skip = commented, blanked
    elif header := joined_header(rows):
        skip = header.line
    else:
        header, skip = find_header(rows, wanted, origin)
        if header:
            refuse_levels(rows, header, origin)
        if commented and not header:
            header, skip = commented, blanked
    data = [row for row in rows if row.line > skip]
    if header:
        names = header.cells[: filled_width(header.cells)]
        names = ["", *names] if _has_row_names(header, data, separator) else names
    else:
        names = [f"column{number}" for number in range(usual(filled_width(row.cells) for row in data))]
    cells = (cell for row in data for cell in row.cells if "," in cell)
    commas = any(re.fullmatch(COMMA_NUMBER, cell) and not re.fullmatch(GROUPED_NUMBER, cell) for cell in cells)
    most_cells = max(len(names), *(len(row.cells) for row in rows))
    return Head(separator, quoted, skip, names, bool(header and '"' in header.lines[0]), most_cells, commas)


def _comments(lines: list[str]) -> list[str]:
    return list(takewhile(lambda line: line.startswith("# "), lines))


def _only_numbers(row: Row) -> bool:
    return len(numbers_at(row.cells)) == len(row.cells)


def _has_row_names(header: Row, data: list[Row], separator: str) -> bool:
    """Whether each row starts with a name that the header has no cell for, as R's `write.table` leaves it."""
    firsts = [row.cells[0] for row in data]
    if {len(row.cells) for row in data} != {len(header.cells) + 1} or len(set(firsts)) < len(firsts):
        return False
    if not any(row.cells[-1] for row in data):  # The rows only end with a separator.
        return False
    counted = firsts == [str(n + 1) for n in range(len(data))] and min(len(data), len(header.cells)) > 1
    return all(row.lines[0].startswith('"') for row in (header, *data)) or (counted and separator in " \t")
