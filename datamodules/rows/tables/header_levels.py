"""Read the header of several rows that pandas writes for columns with several levels, as yfinance's have."""

import re
from itertools import accumulate, takewhile

from datamodules.rows.tables.header import filled_width, usual
from datamodules.rows.tables.lines import MISSING, NUMBER, Row
from datamodules.rules import is_old_run, refuse

_VALUE = re.compile(rf"{NUMBER.pattern}|\d[\d\s.,:/+TZQ-]*")
"""A number or a date."""
_LATEST_ROW, _JUDGED_ROWS = 12, 20


def joined_header(rows: list[Row]) -> Row | None:
    """Return one header for a row of each level, if a row with only the names of the index follows those.

    A level with one name for all columns is left out, and the others are joined by `_`.
    """
    for number, row in enumerate(rows[2 : min(_LATEST_ROW, len(rows) - 1)], 2):
        index, below = row.cells[: filled_width(row.cells)], rows[number + 1 :][:_JUDGED_ROWS]
        if len(index) >= usual(len(own.cells) for own in below) or not all(map(_is_word, index)):
            continue
        above = [*takewhile(lambda own: _cell(own, len(index)), rows[number - 1 :: -1])][::-1]  # noqa: B023
        if len(above) > 1 and _are_levels(above, len(index), below) and not is_old_run():
            return Row(row.line, index + _names(above, len(index)), above[0].lines)
    return None


def refuse_levels(rows: list[Row], header: Row, origin: str) -> None:
    """Refuse two rows of names without that of the index. The second may be units, and its first cell anything."""
    if header not in rows:
        return
    number = rows.index(header)
    if len(rows) > number + 2 and _names_again(rows[number + 1], header, rows[number + 2 :]):
        first, second = header, rows[number + 1]
    elif number and _tells_apart(rows[number - 1], header):
        first, second = rows[number - 1], header
    else:
        return
    refuse(
        f"{origin} has a header of two rows, in lines {first.line} and {second.line}. Keep one row of names. If pandas "
        "wrote it, save it after `frame.columns = frame.columns.map('_'.join)`, or give its index a name."
    )


def _are_levels(levels: list[Row], start: int, below: list[Row]) -> bool:
    """Whether these cannot be a title, a header and samples, above a sample that has only its name."""
    width = max(filled_width(row.cells) for row in levels)
    valued = [n for n in range(width) if _holds_values(below, n)]
    if width < usual(filled_width(row.cells) for row in below) or not valued:
        return False
    named = [cell for row in levels for n in valued if (cell := _cell(row, n))]
    repeats = any(_repeats(row.cells[start:]) for row in levels)
    if valued[0] < start:  # The index is dates or numbers, which the words above it are not.
        is_index = not any(_VALUE.fullmatch(_cell(row, valued[0])) for row in levels)
        return is_index and (repeats or all(map(_is_word, named)))
    top = levels[0].cells[start:width]
    if all(map(_is_word, top)) and len(set(top)) * 2 <= len(top):  # The next level may be numbers, such as years.
        return len(levels) == 2
    return all(map(_is_word, named)) and (repeats or not any(row.cells[0] for row in levels))


def _names(levels: list[Row], start: int) -> list[str]:
    places = range(start, max(filled_width(row.cells) for row in levels))
    spread = [_spread([_cell(row, n) for n in places]) for row in levels[:-1]]
    columns = list(zip(*spread, (_cell(levels[-1], n) for n in places), strict=True))
    kept = [len({column[n] for column in columns if column[-1]}) > 1 for n in range(len(levels))]
    kept[0] |= not any(kept)
    return [
        "_".join(name for name, is_kept in zip(column, kept, strict=True) if name and (is_kept or not column[-1]))
        for column in columns
    ]


def _names_again(row: Row, header: Row, below: list[Row]) -> bool:
    """Whether the row under the header has words, which do not come again, wherever the samples have values."""
    words = []
    for n, cell in enumerate(row.cells):
        if cell and _holds_values(below[:_JUDGED_ROWS], n):
            if not _is_word(cell) or any(_cell(other, n) == cell for other in below):
                return False
            words.append(n)
    is_no_sample = not row.cells[0] or 0 in words or _repeats(header.cells)
    is_one_name = len(row.cells) > 2 and len(set(row.cells[1:])) == 1 and _is_word(row.cells[1])
    return is_no_sample and len(words) + is_one_name > 1


def _tells_apart(row: Row, header: Row) -> bool:
    """Whether the row above the header has what tells its repeated names apart."""
    pairs = set(zip(_spread(row.cells), header.cells, strict=False))
    return _repeats(header.cells) and len(pairs) == len(header.cells) and sum(map(bool, row.cells[1:])) > 1


def _spread(cells: list[str]) -> list[str]:
    """Repeat each name in the empty cells after it. A workbook merges those of all levels but the last."""
    return list(accumulate(cells, lambda last, own: own or last, initial=""))[1:]


def _holds_values(rows: list[Row], column: int) -> bool:
    cells = [cell for row in rows if (cell := _cell(row, column)) and not re.fullmatch(MISSING, cell)]
    return bool(cells) and all(map(_VALUE.fullmatch, cells))


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not (_VALUE.fullmatch(cell) or re.fullmatch(MISSING, cell))


def _repeats(cells: list[str]) -> bool:
    return len(set(filled := list(filter(None, cells)))) < len(filled)


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""
