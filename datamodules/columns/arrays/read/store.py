"""The interface through which arrays, cubes and tables are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Array, Arrays, as_samples, in_memory, spread
from datamodules.columns.arrays.read.lazy import finite, not_finite
from datamodules.columns.arrays.reshaping import chosen
from datamodules.index.texts import as_text, sorted_distinct
from datamodules.loader import Identities
from datamodules.rows.tables.dates import DateOrder
from datamodules.rows.tables.forms import Form
from datamodules.rows.tables.names import Kind, NamedData
from datamodules.storage.shelf import Shelf
from datamodules.storage.snapshot import Snapshot

Cast = Callable[[str, Array, Shelf], Array]
"""Gives the array of a name the type that batches have."""


@dataclass
class Survey:
    """What a table's columns or a cube's variables turn out to be, by their names in the batch."""

    forms: dict[str, Form] = field(default_factory=dict)
    coded: Arrays = field(default_factory=dict)
    """The inputs that are not numbers: dates as days since 1970, and categories as codes of their `spellings`."""
    spellings: dict[str, list[str]] = field(default_factory=dict)
    texts: set[str] = field(default_factory=set)
    classes: dict[str, list[str]] = field(default_factory=dict)
    """The names of each `ClassLabel`. Loaded as a label or for strata, it gives places among them."""
    date_orders: dict[str, DateOrder] = field(default_factory=dict)
    kept: np.ndarray | None = None
    """Marks the rows that `missing: drop` keeps. Each of the others repeats a kept row, and is in no split."""
    needs_fills: bool = False
    unfilled: dict[str, str] = field(default_factory=dict)
    """For each input with cells to fill that may yet become a label, what is wrong if it does."""
    flags: list[str] = field(default_factory=list)
    """As a `Schema` has them."""
    unchanging: set[str] = field(default_factory=set)
    """The variables that are the same at every step."""
    layouts: dict[str, str] = field(default_factory=dict)
    shelf: Shelf = field(default_factory=Shelf)
    """Where the arrays are kept, and those that are made from them."""
    cast: Arrays = field(default_factory=dict)
    """The inputs that were cast as they were read, so that a large table is never kept in double precision."""


class SampleStore(NamedData, ABC):
    """Named arrays, whose first axis counts the samples. `load` reads only those that are asked for."""

    time_name: str | None = None
    """The array that numbers the steps, if the format has one."""
    time_axis: str | None = None
    """That name, or that of an axis without values, if the format says that it is time."""
    has_dates: bool = False
    """Whether that is a calendar's, even if it is read as numbers."""
    calendar: str | None = None
    """The name of that calendar, if the times are its days since 1970."""
    date_names: Sequence[str] = ()
    """The arrays of `datetime64`."""
    snapshot: Snapshot | None = None
    """Of its files, if its samples are compared to find copies. Those of a cube are not."""
    file_key: str | None = None
    """The name under which it gives each row's file, if `each_file` makes that matter."""
    runs: Mapping[str, Sequence[Path]] = MappingProxyType({})
    """With `each_file: series`, the files that each of those names stands for."""
    marked_as: str = ""
    """The split, if a column `split` marks only some rows of those files as ours."""
    joined_files: Sequence[Path] = ()
    """Several files whose rows follow each other, if no axis of the format joins them."""
    cache_root: Path | None = None
    """Where a large array of tags can be kept as floats."""

    @property
    def default_names(self) -> list[str]:
        """The names that are inputs unless an option says otherwise."""
        return self.names

    def files(self) -> Sequence[Any]:
        """Return those that hold the samples which were loaded."""
        return self.snapshot.paths if self.snapshot is not None else ()

    def surveyed(self, plan: Plan, spelled: Mapping[str, str], cast: Cast) -> AbstractContextManager[Survey]:
        """Look at all that the plan reads, which can be loaded until the block ends. `spelled` maps names to ours."""
        return nullcontext(Survey())

    @abstractmethod
    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        """Return the named arrays in their own precision."""

    def load_marked(self, kinds: Mapping[str, Kind], plan: Plan) -> Arrays:
        """Do the same, but have each row that `plan.rows` does not mark repeat one that it does."""
        assert plan.rows is not None
        arrays, rows = self.load(dict.fromkeys(kinds, Kind.IDENTIFIERS)), spread(np.flatnonzero(plan.rows), plan.rows)
        keeps_nan = plan.keeps_nan or plan.on_gap == "impute" or self.snapshot is None  # As a cube does.
        for name, array in arrays.items():
            what = f"{name!r} in {self.origin}"
            if isinstance(array, np.ndarray) and array.dtype.kind in "fc" and len(array) == len(rows) and not keeps_nan:
                for row in np.flatnonzero(~np.isfinite(array).all(tuple(range(1, array.ndim))) & plan.rows)[:1]:
                    at = f"{name!r} in {self.place(row)},"
                    raise not_finite(at, array[row]) if len(self.files()) > 1 else not_finite(what, array[row], row)
            array = chosen(array, rows) if len(array) == len(rows) else array
            arrays[name] = finite(as_samples(array, what, kinds[name]), what, lambda: keeps_nan)
        return arrays

    def lacking(self, plan: Plan, names: Sequence[str]) -> Arrays:
        """For those of a plan's names that may lack values, return marks of the rows that do, or values with NaN."""
        spelled = {name: self.find(plan.stored(name), "labels") for name in names if self.has(plan.stored(name))}
        plan = replace(plan, inputs=(), labels=list(spelled))
        with self.surveyed(plan, spelled, lambda name, array, shelf: array) as survey:
            spelled = {name: own for name, own in spelled.items() if name not in survey.unchanging}
            arrays = self.load(dict.fromkeys(spelled.values(), Kind.IDENTIFIERS)) if spelled else {}
        floats = {name: arrays[own] for name, own in spelled.items() if arrays[own].dtype.kind in "fc"}
        return {name: own for name, own in floats.items() if not isinstance(own, np.ndarray) or np.isnan(own).any()}

    def count_rows(self, name: str) -> int:
        """Return how many rows it has, by one of its names."""
        return len(self.load({name: Kind.IDENTIFIERS})[name])

    def compared_groups(self, plan: Plan) -> str | None:
        """Return our name for the groups that are compared with another split's, if we have them."""
        name = plan.compared_groups and plan.stored(plan.compared_groups)
        return self.find(name, "group_by") if name and self.has(name) else None

    def group_names(self, name: str) -> np.ndarray:
        """Return the distinct values of the array that `compared_groups` names."""
        return sorted_distinct(in_memory(self.load({name: Kind.IDENTIFIERS})[name], "`group_by`").ravel())[0]

    def row_ids(self, name: str) -> np.ndarray:
        """Return the array that `id_column` names, as text."""
        values = in_memory(self.load({name: Kind.IDENTIFIERS})[name], "`id_column`")
        are_whole = values.dtype.kind == "f" and (np.abs(values) < 2**63).all() and not (values % 1).any()
        return as_text(values.astype(np.int64) if are_whole else values)

    def filled_share(self, names: list[str], texts: list[str], classes: Mapping[str, list[str]]) -> float:
        """Return the share of the cells in these columns that hold a value. The others are as in a `Schema`."""
        return 1.0

    def offsets(self, name: str, times: np.ndarray) -> np.ndarray | None:
        """Return how far ahead of UTC these times were written, if they are in UTC now, as a cube's always are."""
        return np.zeros(len(times), "m8[s]") if self.has_dates else None

    def identities(self) -> Identities | None:
        """Return what tells identical samples, if that is not their values."""
        return None

    def lists_classes(self, name: str) -> bool:
        """Whether each sample has a list of named classes under this name."""
        return False

    def names_classes(self) -> bool:
        """Whether it has a `ClassLabel` among what was surveyed."""
        return False

    def place(self, row: int) -> str:
        """Name a sample in a message."""
        return f"{self.origin}, sample {row}"
