"""Find all of a table's columns of dates, its index too, without loading the others."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from datamodules.errors import DataError
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.dates import DateOrder, date_cells, looks_like_date, read_compact_dates, read_dates
from datamodules.rows.tables.reader import Table

_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


class Dates(NamedTuple):
    """A column or an array of dates."""

    name: str
    values: np.ndarray
    """One for each row, with NaT where a cell has none."""
    is_of_day: bool = False
    """Whether these are times of day or durations, which need not belong to one clock."""
    fault: str = ""
    """Why they may have been misread."""
    order: DateOrder | None = None
    is_complete: bool = False
    """Whether `read_dates` gives these for the whole column, so that it need not be parsed again."""


def date_columns(table: Table, orders: Mapping[str, DateOrder]) -> list[Dates]:
    """Return the columns in which most cells are dates. Numbers such as 20240131 are, if all of them can be.

    `orders` are those that the training table showed.
    """
    cells = table.some_cells()
    names = [name for name in (*table.unnamed, *table.names) if name not in cells or any(map(_may_be, cells[name]))]
    if not (names := [name for name in names if table.names.count(name) < 2]):
        return []
    with table.columns(names) as columns:
        return list(filter(None, (_read(column, orders.get(name)) for name, column in columns.items())))


def _may_be(cell: object) -> bool:
    return looks_like_date(cell) or (isinstance(cell, str | int) and bool(_COMPACT.fullmatch(str(cell))))


def _read(column: Cells, order: DateOrder | None) -> Dates | None:
    if column.holds_lists:
        return None
    present = date_cells(column)
    if 2 * present.sum() <= len(present):
        is_compact = column.matches(_COMPACT.pattern).all()
        values = read_compact_dates(column.plain_numbers) if is_compact else np.empty(0)
        return Dates(column.name, values) if values.dtype.kind == "M" else None
    values, fault, filled = np.full(len(present), "NaT", "M8[us]"), "", column.only(present)
    try:
        values[present], order = read_dates(filled, order)
    except DataError as error:
        fault = str(error)
        with suppress(DataError):  # If either order fails, they are codes that only look like dates.
            values[present] = read_dates(filled, "day first")[0]
        if np.isnat(values).all():
            return None
    is_of_day = column.sql_type == "INTERVAL" or not values[present].astype("M8[D]").astype(np.int64).any()
    return Dates(column.name, values, is_of_day, fault, order, bool(present.all()) and not fault)
