"""Read what a model should learn from a table's label columns: one class, several, or numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from datamodules.errors import DataError, OptionError
from datamodules.index import Ints, Tags, renumber
from datamodules.rows.tables.cells import Cells, numbered
from datamodules.rows.tables.classes import are_classes, number_classes, quantiles
from datamodules.rows.tables.label_checks import PRINTED_LIST, check_classes, check_joined_tags, check_unlabelled
from datamodules.rows.tables.marks import marks_in_columns, marks_in_lists
from datamodules.rows.tables.names import Kind, folded, listed
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.rounding import noticeable_rounding
from datamodules.rules import refuse

Task = Literal["multiclass", "multilabel", "regression"]
_WHOLE = re.compile(r"(0|-?[1-9]\d*)(\.0*)?")
_NUMBERS = re.compile(r".*INT.*|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN")
_FEWEST_TO_JUDGE = 10
_LABEL_COLUMNS = "label", "labels"


@dataclass(frozen=True, eq=False)
class Targets:
    """A table's labels."""

    task: Task
    names: list[str]
    """The classes, or the columns of a regression."""
    values: Any
    """An array with each row's class number or its float32 for each column, or else `Tags`."""
    class_lists: Sequence[list[str] | None] = ()
    """For each label column that is a ClassLabel, its names."""


def label_columns(table: Table, used: Sequence[str], guesses: bool) -> list[str]:
    """Find the labels among the columns that are not `used`: by type or name, or if it `guesses`, the only one."""
    others = [name for name in table.names if name not in used]
    declared = [name for name in others if table.class_names(name)]
    found = declared or [name for name in others if folded(name) in _LABEL_COLUMNS] or (others if guesses else [])
    if len(found) > 1:
        raise OptionError(f"Set `labels` to the columns to learn from {table.origin}. It has: {listed(others)}.")
    return found


def are_blank(column: Cells, declared: Sequence[str] | None) -> bool:
    """Whether a label column is empty, or is all -1, by which Hugging Face hides a test set's classes."""
    return set(column.spellings()) <= ({"", "-1"} if declared else {""})


def read_targets(
    columns: Sequence[Cells],
    task: Task | None,
    separator: str | None,
    declared: Sequence[str] | None,
    chosen: bool,
) -> Targets:
    """Read the label columns. Without a `task`, their content decides.

    `declared` are a ClassLabel's names, and `chosen` says that the option `classes` is given.
    """
    first, names = columns[0], [column.name for column in columns]
    are_vectors = len(columns) == 1 and not declared and _holds_number_lists(first)
    if are_vectors and task != "regression" and (marks := marks_in_lists(first)) is not None:
        return _marked(marks, [f"{first.name}_{n}" for n in range(marks.classes)], task, first)
    if len(columns) > 1 and task != "regression" and (marks := marks_in_columns(columns)) is not None:
        return _marked(marks, names, task, first)
    numbers = _vectors(first) if are_vectors else None
    if numbers is not None:
        columns, names = [first] * numbers.shape[1], [f"{first.name}_{n}" for n in range(numbers.shape[1])]
    elif len(columns) == 1:
        if separator is not None or first.holds_lists:
            if task not in (None, "multilabel"):
                raise OptionError(f"`task` is {task}, but each cell of the column {first.name!r} holds a list.")
            return _tags(first, separator, declared)
        if task in (None, "multiclass"):
            if declared:
                return _declared_classes(first, declared)
            values = first.read(Kind.IDENTIFIERS if task else Kind.EITHER, task is None)  # Refuses a missing value.
            if task or values.dtype.kind != "f" or not (values % 1).any():
                targets, what = _classes(first, values), f"The column {first.name!r}"
                if task is None:
                    check_joined_tags(targets.names, what)
                if task is None and not chosen:
                    check_classes(targets.names, first.count(), what)
                    check_unlabelled(targets.names, what, ", or set `task` to multiclass")
                return targets
        if task == "multilabel" and first.read(Kind.IDENTIFIERS, False).dtype.hasobject and not _is_truth(first):
            raise OptionError(
                f"`task` is multilabel, and the column {first.name!r} holds text. Set `label_separator` to what parts "
                "the tags in a cell, such as ' ' or '|'."
            )
    if numbers is None:
        numbers = np.column_stack([column.read(Kind.NUMBERS, False) for column in columns])
    other = (numbers != 0) & (numbers != 1)
    if task is None and other.any() and (numbers[other] == -1).all():
        refuse(
            f"{listed(names)} hold only 0, 1 and -1. If they are tags, replace each -1 by 0 or 1. If they are numbers "
            "to regress on, set `task` to regression."
        )
    if task == "regression" or (task is None and other.any()):
        for column, values in zip(columns, numbers.T, strict=True):
            column.refuse(np.abs(values) > np.finfo(np.float32).max, "is too large for float32. Scale the column")
            if len(values) >= _FEWEST_TO_JUDGE and (loss := noticeable_rounding(values, np.float32)):
                refuse(f"The column {column.name!r} does not fit float32, which {loss}. Subtract an offset from it.")
        return Targets("regression", names, numbers.astype(np.float32))
    for column, rows in zip(columns, other.T, strict=True):
        column.refuse(rows, f"is neither 0 nor 1, as `task` {task} needs. For other numbers, set `task` to regression")
    return _marked(Tags.of(numbers), names, task, first)


def _marked(marks: Tags, names: list[str], task: Task | None, first: Cells) -> Targets:
    if task != "multiclass":
        return Targets("multilabel", names, marks)
    if (odd := marks.lengths() != 1).any():
        raise DataError(
            f"{first.place(int(odd.argmax()))} needs exactly one 1 in {listed(names)}. Or set `task` to multilabel."
        )
    return Targets("multiclass", names, marks.numbers.astype(np.int64))


def numbered_like(own: Targets, known: list[str], place: Callable[[int], str], advice: str = "") -> Targets:
    """Number another split's classes or tags as the training data, whose names are `known`. `place` names a row."""
    if own.names == known:  # A ClassLabel may have one name twice.
        return own
    has = own.values.counts() if own.task == "multilabel" else np.bincount(own.values, minlength=len(own.names))
    used, places = np.flatnonzero(has).tolist(), {label: number for number, label in enumerate(known)}
    for number in (number for number in used if own.names[number] not in places):
        is_one = own.task == "multiclass"
        rows = np.flatnonzero(own.values == number) if is_one else own.values.samples()[own.values.numbers == number]
        raise DataError(
            f"{place(int(rows[0]))} has the class {own.names[number]!r}, which the training data "
            f"lacks. It has: {listed(known)}." + advice
        )
    if own.task == "multiclass":
        return Targets(own.task, known, np.array([places.get(label, -1) for label in own.names])[own.values])
    return Targets(own.task, known, by_name(own.values, own.names, known))


def with_others(known: list[str], own: list[str]) -> list[str]:
    """Return train's classes and then a split's others, which it may have if `classes` leaves them out."""
    taken = {unicodedata.normalize("NFC", name) for name in known}  # Another spelling must not be left out unseen.
    return [*known, *(name for name in own if unicodedata.normalize("NFC", name) not in taken)]


def read_strata(column: Cells, rows: Ints | slice = slice(None)) -> Ints:
    """Number the classes of these rows of a column, or if it holds measurements their quantiles."""
    values = column.read(Kind.EITHER, True)[rows]
    return renumber(values) if are_classes(values, frozenset()) else quantiles(values)


def regression_strata(values: np.ndarray) -> Ints:
    """Return the quantile of each row's first number, or its class if the numbers repeat as a score's do."""
    first = values[:, 0]
    few = len(distinct := np.unique(first)) <= 10 and 2 * len(distinct) <= len(first)
    return distinct.searchsorted(first) if few else quantiles(first)


def by_name(values: Any, own: Sequence[str], wanted: Sequence[str]) -> np.ndarray | Tags:
    """Put tags or columns that are named `own` in the order `wanted`, which has all in use. Further ones are zero."""
    if list(own) == list(wanted):
        return values
    places = {name: place for place, name in enumerate(wanted)}
    if isinstance(values, Tags):
        return values.renumbered(np.array([places.get(name, -1) for name in own], np.int64), len(wanted))
    arranged = np.zeros((len(values), len(wanted)), values.dtype)
    arranged[:, [places[name] for name in own]] = values
    return arranged


def _holds_number_lists(column: Cells) -> bool:
    return column.holds_lists and bool(_NUMBERS.fullmatch(column.sql_type.partition("[")[0]))


def _vectors(column: Cells) -> np.ndarray | None:
    """Return lists of numbers as rows, unless they could be sets of class numbers, in which none comes twice."""
    kind, cells = column.sql_type.partition("[")[0], column.lists()
    if "INT" in kind and (len(set(map(len, cells))) > 1 or all(len(set(cell)) == len(cell) for cell in cells)):
        return None
    column.refuse(np.array([len(cell) != len(cells[0]) for cell in cells]), "is not as long as the first row's list")
    spelled = {"true": "1", "false": "0", "": "nan"}
    numbers = np.array([[float(spelled.get(item, item)) for item in cell] for cell in cells])
    column.refuse(~np.isfinite(numbers).all(axis=1), "has a missing value")
    return numbers


def _is_truth(column: Cells) -> bool:
    return {cell.lower() for cell in column.spellings()} <= {"true", "false"}


def _declared_classes(column: Cells, declared: Sequence[str]) -> Targets:
    numbers = column.read(Kind.NUMBERS, False)
    outside = (numbers < 0) | (numbers >= len(declared))
    column.refuse(outside, f"is not the number of one of its {len(declared)} classes. Label the row, or remove it")
    return Targets("multiclass", list(declared), numbers.astype(np.int64))


def _classes(column: Cells, values: np.ndarray) -> Targets:
    rows, spellings = numbered((values if values.dtype.hasobject else column.text()).tolist())
    numbers, names = _sorted(spellings, f"The column {column.name!r}")
    return Targets("multiclass", names, numbers[rows])


def _sorted(spellings: list[str], what: str) -> tuple[Ints, list[str]]:
    """Sort class names: by value if all are plain whole numbers, which 007 is not."""
    if all(_WHOLE.fullmatch(name) for name in spellings):
        return number_classes(np.array([int(name.partition(".")[0]) for name in spellings]), what)
    return number_classes(np.array(spellings, object), what)


def _tags(column: Cells, separator: str | None, declared: Sequence[str] | None) -> Targets:
    rows, cells = numbered(column.lists() if column.holds_lists else column.spelled())
    if not column.holds_lists:
        listy = np.array([bool(PRINTED_LIST.fullmatch(cell)) for cell in cells])
        column.refuse(listy[rows], "is a list as Python prints it. Save the tags with only a separator between them")
        column.refuse_missing(np.array([cell in ("nan", "NaN", "#N/A") for cell in cells])[rows])
        cells = [cell.split(None if separator == " " else separator) for cell in cells]
    sets = [[unicodedata.normalize("NFC", tag.strip()) for tag in cell if tag.strip()] for cell in cells]
    numbers, spellings = numbered([tag for tags in sets for tag in tags])
    if declared:
        known, names = set(map(str, range(len(declared)))), list(declared)
        column.refuse(np.array([not known.issuperset(tags) for tags in sets])[rows], "has an unknown class number")
        places = np.array(spellings, np.int64)
    else:
        places, names = _sorted(spellings, f"The column {column.name!r}")
    owners = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    return Targets("multilabel", names, Tags.of_pairs(owners, places[numbers], (len(sets), len(names))).rows(rows))
