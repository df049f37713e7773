"""What to read from a store, and how to make samples of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.columns.arrays.processing import Processing
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.arrays.time_step import TimeStep
from datamodules.loader import Precision
from datamodules.rows.tables.date_columns import Dates
from datamodules.rows.tables.targets import Task

WeightRule = float | str | Sequence[float] | np.ndarray | Callable[..., object]


def _as_given(option: str, given: Any, find: Callable[[], Any]) -> Any:
    return find() if given is None else given


def _always() -> bool:
    return True


def _untrained(name: str, derive: Callable[[Any], Any]) -> Any:
    return derive({})


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Most fields are the options of the same name. `choosing.py` fills in what depends on the data."""

    processing: Processing
    precision: Precision
    inputs: Sequence[str] = ()
    inputs_are_found: bool = False
    """Whether the user named none, so that each is an input only for want of another role."""
    exclude: Sequence[str] = ()
    labels: Sequence[str] = ()
    forecasts_inputs: bool = False
    """Whether the labels are left to be those inputs that hold numbers which change in time."""
    task: Task | None = None
    weights: Mapping[str, WeightRule] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    categorical: Sequence[str] = ()
    timestamps: Sequence[float] | None = None
    stratify_by: str | None = None
    group_by: str | None = None
    grid: Sequence[str] = ()
    inputs_are_grid: bool = False
    horizon: int | None = None
    lookback: int | None = None
    stride: int = 1
    time_option: str | bool | None = False
    """`time_by` as it was given. `time_axis.py` turns it into one of the next three."""
    time_by: str | None = None
    """The name to read the times from."""
    time_name: str | None = None
    """What the option `time_by` calls the training data's time, given or found."""
    dates: Dates | None = None
    """The times, if they were found in a table."""
    rows_are_steps: bool = False
    """Whether the rows lie along an axis of time that has no values."""
    series_by: Sequence[str] = ()
    time_step: TimeStep = None
    on_gap: str | None = None
    time_zone: str | None = None
    zone: str | None = None
    """The same, once `clock.py` has made the times moments in UTC. Steps such as days stay local, and need none."""
    split_dates: Mapping[str, str] = field(default_factory=dict)
    """Those of `val_split` and `test_split` that are dates."""
    reads_compact_dates: Callable[[], bool] = _always
    """Whether times such as 2024013123 are dates. They are not if training took its own for numbers."""
    future_inputs: Sequence[str] = ()
    each_file: str | None = None
    name_parts: int = 1
    """With `each_file: series`, the fewest parts of its path that name a file."""
    group_repeats: bool | None = None
    default: Callable[[str, Any, Callable[[], Any]], Any] = _as_given
    """`FixedValues.default`, for the options that only the data can show to matter."""
    derived: Callable[[str, Callable[[Any], Any]], Any] = _untrained
    """`FixedValues.derived`."""
    is_cut: bool = False
    """Whether a split is cut from the training data."""
    has_folds: bool = False
    drops_rows: bool = False
    imputes_cells: bool = False
    """Whether `missing` is impute."""
    keeps_nan: bool = False
    """Whether `missing` is keep, so that `on_gap: impute` fills only the steps that it inserts."""
    id_column: str | None = None
    all_floats: bool = False
    """Whether whole numbers are quantities like any other, as in a table."""
    keeps_some_classes: bool = False
    """Whether `classes` is given."""
    leave_out: str = "name it in `exclude`"
    """For messages, how the user keeps a column from being an input."""

    is_compared: bool = False
    """Whether another split has data of its own, which must share nothing with this."""
    compared_groups: str | None = None
    """`group_by`, if so. Data to evaluate on need not have it."""

    known: Schema | None = None
    """How the training data, or a checkpoint's, was read."""
    hides_series: bool = False
    """Whether several of its rows had one date, so that rows are compared, and not times."""
    known_classes: frozenset[str] = frozenset()
    """The classes that `stratify_by` had for the checkpoint that is being evaluated."""
    keeps_places: bool = False
    """Whether the source keeps its store and the order of its rows, to say where each sample is stored."""
    rows: np.ndarray | None = None
    """Marks the rows to read, unless all are. The others are no steps, and may have empty cells."""
    only_steps: bool = False
    """Whether to leave the steps as they are, and cut no windows."""
    serves_predict: bool = False
    """Raise `NoWindowError` if a series is long enough to forecast but not to score."""

    @property
    def has_timeline(self) -> bool:
        """Whether windows are cut from a `Timeline`. With `horizon` alone, rows that are only a sequence need none."""
        needs = self.lookback, self.time_by, self.dates, self.series_by, self.time_step, self.has_folds, self.drops_rows
        return bool(self.horizon) and (any(needs) or self.on_gap == "impute" or self.only_steps)

    def stored(self, name: str) -> str:
        """Return the name in the data of a name in the batch."""
        return self.aliases.get(name, name)

    def roles(self) -> dict[str, Sequence[str]]:
        """Return the names that each option reads from the data."""
        named = [rule for rule in self.weights.values() if isinstance(rule, str)]
        roles = {"inputs": self.inputs, "labels": self.labels, "grid": self.grid, "weights": named}
        single = {"stratify_by": self.stratify_by, "group_by": self.group_by, "time_by": self.time_by}
        return roles | {option: [name] for option, name in single.items() if name} | {"series_by": self.series_by}

    def roles_of(self, name: str) -> set[str]:
        """Return the options that read a name."""
        return self._roles.get(name, set())

    @cached_property
    def _roles(self) -> dict[str, set[str]]:
        roles: dict[str, set[str]] = {}
        for option, names in self.roles().items():
            for name in names:
                roles.setdefault(name, set()).add(option)
        return roles

    def wants_numbers(self, name: str) -> bool:
        """Whether a `ClassLabel` is read as its numbers, since the task or the training data has those in its place."""
        roles, known = self.roles_of(name), self.known
        if "labels" in roles and not self.forecasts_inputs:
            return self.task in ("regression", "multilabel") or bool(known and known.class_label != name)
        return bool(known and known.forms.get(name) == "numbers")

    def computes_on(self, name: str, dtype: np.dtype) -> bool:
        """Whether `standardize` or a built-in transform does arithmetic on an array before it is cast."""
        roles = self.roles_of(name)
        parts = ["labels"] if "labels" in roles or self.forecasts_inputs else []
        if "inputs" in roles or "labels" not in roles:
            parts.append("inputs")
        transformed = any(each.computes_on(part, name) for each in self.processing.before_cast() for part in parts)
        return transformed or self.processing.standardizes(name, self.all_floats or dtype.kind in "fc")
