"""Fit a table's categories, fills and first dates on the train split, apply them, and save them in checkpoints."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from datamodules.columns.arrays.read.arrays import Arrays, batch_dtype, in_memory, steps_of, with_steps
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.errors import DataError
from datamodules.index import Indices, pick
from datamodules.loader import require_version
from datamodules.rows.tables.names import listed
from datamodules.storage.mapped_entries import let_go
from datamodules.storage.shelf import in_parts

VERSION = 1
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]+)?")
_UNSEEN_LISTED = 5
_ROWS_AT_ONCE = 1 << 16
_SORTED_AT_ONCE = 1 << 24
_MOST_PASSES = 16


@dataclass(frozen=True)
class Encoding:
    """Turns a table's raw inputs into those of a batch. It holds plain values, by the names in the batch."""

    categories: dict[str, list[Any]]
    """In ascending order: numbers if all are plain ones, and else text."""
    fills: dict[str, Any]
    """The median of each other input: a number for each entry, as nested lists. For dates, in days since 1970."""
    first_dates: dict[str, float]
    """In days since 1970."""

    @classmethod
    def fit(cls, source: ArraySource, rows: Indices, leave_out: str, is_old_run: Callable[[], bool]) -> "Encoding":
        """Look at these rows of the source's steps, and no others. `leave_out` is the plan's, for a message."""
        encoding, dates = cls({}, {}, {}), set(source.schema.named("dates"))
        for name, array in source.inputs.items():
            whole = in_memory(steps_of(array), repr(name))
            if name in source.spellings:
                present = np.flatnonzero(np.bincount(next(_entries(whole, rows)))[1:])
                encoding.categories[name] = _sorted([source.spellings[name][code] for code in present.tolist()])
                continue
            if None in (medians := list(map(_median, _entries(whole, rows)))):
                raise DataError(
                    f"{name!r} has no value in the train split of {source.origin}, so there is no median to fill it "
                    f"with. To leave it out, {leave_out}."
                )
            if medians == [1] and _is_flag(next(_entries(whole, rows))) and not is_old_run():
                medians = [0.0]
            encoding.fills[name] = np.array(medians).reshape(whole.shape[1:]).tolist()
            if name in dates:
                encoding.first_dates[name] = float(np.nanmin(next(_entries(whole, rows))))
        return encoding

    def apply(self, source: ArraySource, warn: bool) -> Arrays:
        """Return the source's inputs, encoded. `warn` asks to be told of categories that train lacks."""
        encoded, dates, shelf = dict[str, Any](), set(source.schema.named("dates")), source.shelf
        for name, array in source.inputs.items():
            values = raw = in_memory(steps_of(array), repr(name))
            if name in source.spellings:
                values = self._numbers(name, source, warn)[values]
            elif any(np.isnan(part).any() for (part,) in in_parts(values)):
                fill = _fitted(self.fills, name)
                values = shelf.by_rows(partial(_filled, np.array(fill, values.dtype)), [values], "filled", fill)
            if name in dates:
                floats = batch_dtype(values.dtype, source.precision.batches)
                values = (values - _fitted(self.first_dates, name)).astype(floats)
            shelf.put(encoded, name, values)
            let_go(raw)
        shelf.flush()
        return {name: with_steps(array, encoded[name]) for name, array in source.inputs.items()}

    def to_state(self) -> dict[str, Any]:
        """Write the current format."""
        return {"version": VERSION, **asdict(self)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Encoding":
        """Read any format up to the current one."""
        require_version(state, VERSION, "encoding")
        return cls(state["categories"], state["fills"], state["first_dates"])

    def _numbers(self, name: str, source: ArraySource, warn: bool) -> np.ndarray:
        """Return the category number of each of the source's codes."""
        known, spellings = _fitted(self.categories, name), source.spellings[name]
        are_text = bool(known) and isinstance(known[0], str)
        places = {_meant(value) if are_text else value: place for place, value in enumerate(known, 1)}
        values: Iterable[Any] = map(_meant, spellings) if are_text else map(_number, spellings)
        numbers = np.array([0, *(places.get(value, 0) for value in values)], np.int64)
        if warn and (unseen := [spellings[code] for code in np.flatnonzero(numbers[1:] == 0).tolist()]):
            more = f" and {len(unseen) - _UNSEEN_LISTED:,} more" if len(unseen) > _UNSEEN_LISTED else ""
            warnings.warn(
                f"{name!r} in {source.origin} has {listed(unseen[:_UNSEEN_LISTED])}{more}, which the train split "
                "lacks. Such a category is number 0, as an empty cell is.",
                stacklevel=2,
            )
        return numbers


def _entries(array: np.ndarray, rows: Indices) -> Iterator[np.ndarray]:
    """Yield a copy of each entry's values in these rows. Only some entries are in memory at once."""
    flat = array.reshape(len(array), -1)
    step = max(_SORTED_AT_ONCE // (len(flat) * flat.itemsize), -(-flat.shape[1] // _MOST_PASSES))
    for some in (flat[:, first : first + step] for first in range(0, flat.shape[1], step)):
        values, count = np.empty((some.shape[1], len(rows)), flat.dtype), max(_ROWS_AT_ONCE // some.shape[1], 1)
        for start in range(0, len(rows), count):
            values[:, start : start + count] = some[pick(rows, np.arange(start, min(start + count, len(rows))))].T
        let_go(array)
        yield from values


def _median(values: np.ndarray) -> float | None:
    """Return that of the values which are not NaN, and change their order."""
    if not (count := len(values) - np.count_nonzero(np.isnan(values))):
        return None
    values.partition(middle := count // 2)
    return float(values[middle]) if count % 2 else (float(values[:middle].max()) + float(values[middle])) / 2


def _is_flag(values: np.ndarray) -> bool:
    """Whether the cells hold 1 or nothing, so that their median would make them all alike."""
    return bool((empty := np.isnan(values)).any() and (values[~empty] == 1).all())


def _filled(fill: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), fill, values)


def _fitted(values: Mapping[str, Any], name: str) -> Any:
    if name not in values:
        raise DataError(f"The checkpoint was trained without the input {name!r}, so it cannot say how to encode it.")
    return values[name]


def _number(text: str) -> int | float | None:
    """Return a plain number, which 007 is not."""
    if not _NUMBER.fullmatch(text):
        return None
    whole, _, fraction = text.partition(".")
    return float(text) if fraction.strip("0") else int(whole)


def _meant(text: str) -> str:
    """pandas writes 7 as 7.0 in a file whose column has an empty cell."""
    return text.partition(".")[0].removeprefix("+") if isinstance(_number(text), int) else text


def _sorted(spellings: list[str]) -> list[Any]:
    """Sort by value if all are numbers, unless that merges more than 7 and 7.0: 1.1 and 1.10 may be versions."""
    numbers: set[Any] = set(map(_number, spellings))
    distinct = {_meant(text): text for text in sorted(spellings, key=len, reverse=True)}.values()
    return sorted(distinct) if None in numbers or len(numbers) < len(distinct) else sorted(numbers)
