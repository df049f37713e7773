"""Find all of a table's columns of dates, its index too, without loading the others."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from datamodules.errors import DataError
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.dates import (
    PERIOD,
    DateOrder,
    date_cells,
    guess_dates,
    looks_like_date,
    read_compact_dates,
    read_dates,
)
from datamodules.rows.tables.forms import missing_cells
from datamodules.rows.tables.ids import is_named_as_id
from datamodules.rows.tables.names import folded
from datamodules.rows.tables.reader import Table

_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_MONTH_OR_TIME = r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d[0-2]\d([0-5]\d){0,2})?"
_NO_DATE = re.compile(r"-?(\d*\.\d{5,}|(?!.*(19|20)\d\d)\d*\.?\d*)")
"""A long fraction, or a number with no year in it."""
_WITH_YEAR = r"(.*\D)?(19|20)\d\d(\D.*)?"
_TIME_NAME = re.compile(r"date|(date|unix)?[ _]?time([ _]?stamp)?|ds|ts|week|month|quarter|period")


class Dates(NamedTuple):
    """A column or an array of dates."""

    name: str
    values: np.ndarray
    """One for each row, with NaT where a cell has none."""
    is_of_day: bool = False
    """Whether these are times of day or durations, which need not belong to one clock."""
    fault: str = ""
    """Why they cannot be read. The values are then a guess, or all NaT."""
    order: DateOrder | None = None
    is_complete: bool = False
    """Whether `read_dates` gives these for the whole column, so that it need not be parsed again."""
    may_be_numbers: bool = False
    """Whether they are written as 202401 or 2024013123, and so are dates only if they are the time."""


def date_columns(table: Table, orders: Mapping[str, DateOrder]) -> list[Dates]:
    """Return the columns in which most cells are dates. Numbers such as 20240131 are, if all of them can be.

    So is text with a year in it, under a name such as `date`. `orders` are those that the training table showed.
    """
    cells = table.some_cells()
    names = [n for n in (*table.unnamed, *table.names) if n not in cells or any(_may_be(n, cell) for cell in cells[n])]
    if not (names := [name for name in names if not table.is_repeated(name)]):
        return []
    with table.columns(names, spills=True) as columns:
        return list(filter(None, (_read(column, orders.get(name)) for name, column in columns.items())))


def is_named_as_time(name: str) -> bool:
    """Whether a column has a name such as `date` or `Time stamp`."""
    return bool(_TIME_NAME.fullmatch(folded(name)))


def _may_be(name: str, cell: object) -> bool:
    if isinstance(cell, str) and _NO_DATE.fullmatch(cell):  # Most cells of a wide table.
        return False
    if not isinstance(cell, str | int):
        return looks_like_date(cell)
    patterns = _COMPACT.pattern, _MONTH_OR_TIME, PERIOD, *[_WITH_YEAR] * is_named_as_time(name)
    return looks_like_date(cell) or any(re.fullmatch(pattern, str(cell).strip()) for pattern in patterns)


def _months_or_times(column: Cells) -> Dates | None:
    """Read numbers such as 2024013123. Unless their name says so, they must pass an end where a counter goes on."""
    present = column.matches(_MONTH_OR_TIME)
    if is_named_as_id(column.name) or not present.any() or not (present | missing_cells(column, False)).all():
        return None
    numbers, values = column.plain_numbers[present], np.full(len(present), "NaT", "M8[us]")
    if (dates := read_compact_dates(numbers)).dtype.kind != "M":
        return None
    if not (is_named_as_time(column.name) or np.ptp(numbers // 100)):
        return None
    values[present] = dates
    return Dates(column.name, values, is_complete=bool(present.all()), may_be_numbers=True)


def _read(column: Cells, order: DateOrder | None) -> Dates | None:
    if column.holds_lists or column.class_label:
        return None
    present = date_cells(column)
    if 2 * present.sum() <= len(present):
        is_compact = column.matches(_COMPACT.pattern).all()
        if is_compact and (values := read_compact_dates(column.plain_numbers)).dtype.kind == "M":
            return Dates(column.name, values)
        if found := _months_or_times(column):
            return found
        if not is_named_as_time(column.name):
            return None
        present = column.matches(_WITH_YEAR) & np.isnan(column.plain_numbers)
        if 2 * present.sum() <= len(present):
            return None
    values, fault, filled = np.full(len(present), "NaT", "M8[us]"), "", column.only(present)
    try:
        values[present], order = read_dates(filled, order)
    except DataError as error:
        fault, guessed = str(error), guess_dates(filled)
        if 2 * np.isnat(guessed).sum() >= len(guessed):
            return Dates(column.name, values, fault=fault) if len(filled.spellings()) > 1 else None
        values[present] = guessed
    is_of_day = column.sql_type == "INTERVAL" or not values[present].astype("M8[D]").astype(np.int64).any()
    return Dates(column.name, values, is_of_day, fault, order, bool(present.all()) and not fault)
