"""Tell whether a column holds numbers, dates or categories, and which of its cells are missing."""

import re
from typing import Literal, NamedTuple

import numpy as np

from datamodules.errors import DataError
from datamodules.rows.tables.cells import Cells, trimmed
from datamodules.rows.tables.dates import holds_dates
from datamodules.rows.tables.lines import COMMA_NUMBER, EXCEL_ERROR, NO_VALUE

Form = Literal["numbers", "dates", "categories"]

_NUMBER_LIST = re.compile(r"(U?[A-Z]*INT[A-Z]*|FLOAT|DOUBLE|DECIMAL\(.*\)|BOOLEAN)(\[\d*\])+")
_NESTED = re.compile(r"(STRUCT|MAP)\(.*|.*\]", re.DOTALL)


class Categories(NamedTuple):
    """A column of categories."""

    codes: np.ndarray
    """For each row, the place of its spelling plus 1, or 0 if it is missing."""
    spellings: list[str]


def find_form(column: Cells) -> Form:
    """Numbers and dates with some stray words among them are still numbers and dates, so that reading them fails."""
    if column.class_label:
        return "categories"
    if column.holds_lists or column.stored_as_numbers or column.tidy_numbers is not None:
        return "numbers"
    if np.isfinite(column.plain_numbers).all():
        return "numbers"
    rows, _ = column.distinct(trimmed(column.key))
    counts, seen = np.bincount(rows), np.maximum.accumulate(rows, out=rows)
    firsts = np.append(True, seen[1:] > seen[:-1])
    spellings = column.only(firsts)
    if (absent := spellings.matches(f"|{NO_VALUE}")).all():
        return "numbers"
    filled, counts = spellings.only(~absent), counts[~absent]
    numbers = np.isfinite(filled.plain_numbers) | filled.matches(COMMA_NUMBER)
    if 2 * counts[numbers].sum() >= counts.sum() or filled.matches("(?i)true|false").all():
        return "numbers"
    if holds_dates(filled):
        return "dates"
    return "numbers" if 2 * numbers.sum() > len(numbers) or filled.looks_numeric() else "categories"


def missing_cells(column: Cells, text: bool) -> np.ndarray:
    """Mark the cells that have no value. Among `text`, a mark such as NA is a name like any other."""
    if column.class_label and column.holds_lists:
        return column.nulls() | column.where(f"list_count({column.key}) < len({column.key})")
    if column.class_label or column.holds_lists:
        return column.nulls()
    if (numbers := np.isfinite(column.plain_numbers)).all():
        return ~numbers
    if column.stored_as_numbers or (not text and column.tidy_numbers is not None):
        return np.isnan(column.plain_numbers)
    return column.matches(f"|{EXCEL_ERROR if text else NO_VALUE}")


def read_categories(column: Cells) -> Categories:
    """Read a column that has no missing cell. The codes do not depend on the order of the rows."""
    column.check_rounded()
    rows, spellings = column.distinct(f"nfc_normalize({trimmed(column.key)})")
    if column.decimal_commas:
        spellings = [text.replace(",", ".") if re.fullmatch(COMMA_NUMBER, text) else text for text in spellings]
    if column.stored_as_numbers:  # So that the same numbers give the same categories in any type.
        spellings = [text.removesuffix(".0") for text in spellings]
    if all(text.lower() in ("true", "false") for text in spellings):  # Each program spells them its own way.
        spellings = [text.lower() for text in spellings]
    places = {text: place for place, text in enumerate(sorted(set(spellings)), 1)}
    return Categories(np.array([places[text] for text in spellings], np.int64)[rows], list(places))


def refuse_nested(column: Cells, origin: str, way_out: str) -> None:
    """Stop at a column whose cells hold several values, unless those are lists of numbers."""
    if _NESTED.fullmatch(column.sql_type) and not _NUMBER_LIST.fullmatch(column.sql_type):
        raise DataError(
            f"{origin}, column {column.name!r}: each cell holds several values ({column.sql_type[:60]}), which are "
            f"not a list of numbers. Give each a column of its own.{way_out}"
        )
