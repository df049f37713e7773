"""Read cells that hold any number of texts, such as an image's captions."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np

from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.rows.fields import TextLists
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.reader import Table

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern}|null|None|nan)[\s,]*)*]")
"""A list as JSON, Python or NumPy spells it, which is how it gets into a CSV file."""


def texts_in(column: Cells) -> list[Sequence[str | None]]:
    """Return each cell's texts."""
    if column.sql_type.startswith(("STRUCT", "MAP")) or column.sql_type.count("[") > 1:
        raise DataError(f"{column.place(0)} has nested values in the column {column.name!r}. Give a text or a list.")
    if column.holds_lists:
        return [cell or () for (cell,) in column.loaded.ask(f"SELECT {column.key}::VARCHAR[] FROM own")]
    return [_spelled_list(cell) if cell.startswith("[") else (cell,) for cell in column.spelled()]


def text_lists(columns: Sequence[Sequence[Sequence[str | None]]], table: Table) -> TextLists:
    """Join each row's texts from all these columns. They lose the space around them, and empty ones are no texts."""
    texts, rows = [], []
    for row, cells in enumerate(zip(*columns, strict=True)):
        for text in chain(*cells):
            if text and (text := text.strip()):
                texts.append(text)
                rows.append(row)
    owners = np.array(rows, np.int64)
    return TextLists(texts, owners, table.origin, partial(place_among, table.describe, owners))


def place_among(place: Callable[[int], str], rows: Ints, number: int) -> str:
    """Name one of some rows, by its number among those."""
    return place(int(rows[number]))


def _spelled_list(cell: str) -> Sequence[str]:
    with suppress(SyntaxError, ValueError):
        if _LIST.fullmatch(cell):
            return list(map(_unquoted, _QUOTED.findall(cell)))
    return (cell,)


def _unquoted(text: str) -> str:
    with suppress(ValueError):
        return json.loads(text)
    with warnings.catch_warnings():  # Of an unknown escape, which stays as it is.
        warnings.simplefilter("ignore")
        return ast.literal_eval(text)
