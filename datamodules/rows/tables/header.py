"""Tell a text table's header from its titles, comments and samples."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import zip_longest

from datamodules.errors import DataError
from datamodules.rows.tables.lines import MISSING, NUMBER, Row, numbers_at, rows_in
from datamodules.rows.tables.names import folded

_WHOLE = re.compile(r"[+-]?\d+")


def find_header(rows: list[Row], wanted: Collection[str], origin: str) -> tuple[Row | None, int]:
    """Return the header, if there is one, and the number of lines before the data.

    `wanted` are the folded names that the options give.
    """
    kinds = _value_columns(rows)
    numeric = {column for column, forms in kinds.items() if "whole" in forms}
    samples = [row for row in rows if _is_sample(row, kinds, numeric)]
    width = usual(filled_width(row.cells) for row in samples or rows)
    first_full = next((row for row in samples if filled_width(row.cells) >= width - 1), None)
    # Of the rows that look like samples, only the first can be a header, or a value would name a column.
    later = {row.line for row in samples if first_full and row.line > first_full.line}
    named = max((row for row in rows if row.line not in later), key=lambda row: _fit(row, wanted))
    if _fit(named, wanted)[0] and named not in samples:
        return named, named.line
    first = named if _fit(named, wanted)[0] else next(iter(samples), None)
    above = rows[: rows.index(first)] if first else rows
    header = max(above, key=lambda row: (len(set(row.cells)), "" not in row.cells), default=None)
    if first is None:
        return header, header.line if header else 0
    below = rows[len(above) + 1 :]
    if header and sum(map(bool, header.cells)) == 1 and usual(len(row.cells) for row in rows) > 2:
        if _repeats(header, below):  # It is no title, but a sample that lacks its numbers.
            return None, header.line - len(header.lines)
        header = None
    if (not header or _fit(first, wanted)[0]) and _is_header(first, below, wanted, origin):
        header = first
    return header, header.line if header else first.line - len(first.lines)


def commented_header(comments: list[str], separator: str, widths: set[int], wanted: Collection[str]) -> Row | None:
    """Return the line after `# ` that names each column, as `numpy.savetxt` writes its header."""
    found = []
    for number, line in enumerate(comments, 1):
        loose = Row(number, re.split(r"[\s,;]+", line[2:].strip()), [line])  # NumPy does not check the separator.
        if separator == " " or _fit(loose, wanted)[0]:
            found.append(loose)
        for row in rows_in([line[2:].lstrip(" ")], separator):
            if folded(whole := f"# {row.cells[0]}") in wanted or whole.startswith("# of "):
                row.cells[0] = whole
            if separator != " " or "," not in line:
                found.append(row._replace(line=number))
    fitting = [row for row in reversed(found) if any(row.cells) and filled_width(row.cells) in widths]
    return max(fitting, key=lambda row: _fit(row, wanted)[0], default=None)


def filled_width(cells: list[str]) -> int:
    """Count the cells up to the last one that is not empty."""
    return next(width for width in range(len(cells), 0, -1) if cells[width - 1])


def usual(widths: Iterable[int]) -> int:
    """Return the most frequent width, and the widest of those on a tie."""
    return max((count, width) for width, count in Counter(widths).items())[1]


def _fit(row: Row, wanted: Collection[str]) -> tuple[int, int]:
    return len(set(map(folded, row.cells)).intersection(wanted)), len(set(row.cells))


def _is_header(first: Row, below: list[Row], wanted: Collection[str], origin: str) -> bool:
    """Whether a first row that looks like a sample is the header.

    It is if pandas numbered the columns, or if an option names one. Otherwise, one that may well be is refused.
    """
    cells = first.cells[: filled_width(first.cells)]
    named = [cell for cell in cells if folded(cell) in wanted]
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    forms = [{_form(row.cells[n]) for row in below if n < len(row.cells)} for n in range(len(cells))]
    stands_out = [bool(own) and _form(cell) not in own for cell, own in zip(cells, forms, strict=True)]
    counts_up = bool(numbers) and numbers == [str(n) for n in range(len(numbers))]
    only_counts = counts_up and "".join(cells) == "".join(numbers)
    like_pandas = not any({"whole", "fraction"} <= own for own in forms)  # It writes 1.0 among fractions, and not 1.
    if only_counts and (named or not cells[0]):
        return True
    if counts_up and len(numbers) > 2 and any(stands_out) and like_pandas:
        return True
    doubt = f"{origin}, line {first.line}: {first.lines[0].strip()[:60]!r} could be the header or a sample"
    only_it_is_quoted = bool(below) and _all_quoted(first) and not any(map(_all_quoted, below))
    if named:
        looks_like_names = any(stands_out) and "fraction" not in map(_form, cells)
        return only_it_is_quoted or _names_columns(first, named, below, looks_like_names, doubt)
    is_wide = len(cells) > 2
    rises = all(map(_WHOLE.fullmatch, cells)) and sorted(set(cells), key=float) == cells
    is_a_scale = rises and is_wide and len(below) > 2 and all(stands_out)  # Such as years or wavelengths.
    if only_it_is_quoted or is_a_scale or (only_counts and (is_wide or like_pandas)):
        _require_a_choice(cells, wanted, doubt, warns=only_it_is_quoted or is_wide or any(stands_out))
    return False


def _names_columns(first: Row, named: list[str], below: list[Row], looks_like_names: bool, doubt: str) -> bool:
    """Whether the cells that options name are names. A word could be a class, and a small number a column's place."""
    cells = first.cells[: filled_width(first.cells)]
    if not all(map(NUMBER.fullmatch, named)):
        return not _repeats(first._replace(cells=[cell if cell in named else "" for cell in cells]), below)
    are_places = all(name.isdecimal() and int(name) <= len(cells) for name in named)
    if len(set(cells)) < len(cells) or (are_places and not looks_like_names):
        raise DataError(
            f"{doubt}, and an option names its {named[0]!r}. If it is a sample, the columns are 'column0', 'column1' "
            "and so on. If it is the header, start that line with '# '."
        )
    return True


def _require_a_choice(cells: list[str], wanted: Collection[str], doubt: str, warns: bool) -> None:
    """Refuse to read a doubtful first row as a sample, unless an option has a name such as `column2`."""
    last = f"column{len(cells) - 1}"
    if not any(re.fullmatch(r"column\d+", name) for name in wanted):
        raise DataError(
            f"{doubt}. Name a column in `inputs`, `labels` or `aliases`: the last is {cells[-1]!r} if that line is "
            f"the header, and {last!r} if it is a sample."
        )
    if warns:
        warnings.warn(
            f"{doubt}, and is read as a sample. If it is the header, name the columns by it: {cells[-1]!r} for "
            f"{last!r}. If not, add a header.",
            stacklevel=2,
        )


def _all_quoted(row: Row) -> bool:
    return row.lines[0].count('"') >= 2 * len(row.cells)


def _repeats(row: Row, below: list[Row]) -> bool:
    """Whether one of the row's cells comes again in its column, as a value may and a name does not."""
    others = (other.cells for other in below if other.cells != row.cells)
    return any(cell and cell == again for cells in others for cell, again in zip(row.cells, cells, strict=False))


def _form(cell: str) -> str:
    if NUMBER.fullmatch(cell):
        return "whole" if _WHOLE.fullmatch(cell) else "fraction"
    if not cell or re.fullmatch(MISSING, cell):
        return "missing"
    return "truth" if cell.lower() in ("true", "false") else "text"


def _value_columns(rows: list[Row]) -> dict[int, set[str]]:
    """Return the columns that hold numbers or truth values further down, with the forms that their cells take."""
    later = rows[len(rows) // 2 :]
    kinds = {}
    for column, padded in enumerate(zip_longest(*(row.cells for row in later))):
        cells = [cell for cell in padded if cell is not None]
        if len(first := cells[: (len(later) + 1) // 2]) * 2 >= len(later) and all(map(NUMBER.fullmatch, first)):
            kinds[column] = {"whole", "fraction"}  # The other half cannot change that.
            continue
        counts = Counter(map(_form, cells))
        for forms in {"truth"}, {"whole", "fraction"}:
            if (found := sum(counts[form] for form in forms)) and 2 * found >= len(later) - counts["missing"]:
                kinds[column] = forms
    return kinds


def _is_sample(row: Row, kinds: dict[int, set[str]], numeric: set[int]) -> bool:
    """Whether the row has numbers in half of the columns of numbers, or has no name in any column of values."""
    if numeric and 2 * len(numbers_at(row.cells) & numeric) >= len(numeric):
        return True
    cells = {column: row.cells[column] for column in kinds if column < len(row.cells)}
    return any(cells.values()) and all(_form(cell) in {"missing", *kinds[n]} for n, cell in cells.items())
