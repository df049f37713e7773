"""The options that shape samples, as the readers get them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from datamodules.columns.arrays.precision import Precision
from datamodules.columns.arrays.read.arrays import Array
from datamodules.columns.arrays.schema import Schema


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The names of the inputs are settled in it."""

    inputs: Sequence[str]
    labels: Sequence[str]
    forecasts_inputs: bool
    """Whether the labels are left to be those inputs that hold numbers."""
    weights: Mapping[str, Any]
    aliases: Mapping[str, str]
    categorical: Sequence[str]
    timestamps: Sequence[float] | None
    stratify_by: str | None
    group_by: str | None
    grid: Sequence[str]
    horizon: int | None
    lookback: int | None
    stride: int
    time_by: str | None
    series_by: Sequence[str]
    all_floats: bool
    """Whether whole numbers are quantities like any other, as in a table."""
    computes_on: Callable[[str, Array], bool]
    """Whether `standardize` or a built-in transform does arithmetic on this array before it is cast."""
    known_classes: frozenset[str]
    """The classes of the checkpoint that is being evaluated."""
    known: Schema | None
    """How the training data, or a checkpoint's, was read."""
    precision: Precision
    serves_predict: bool = False
    """Whether labelled windows will do only if they leave out no series that could be forecast."""

    def roles(self) -> dict[str, Sequence[str]]:
        """Return the names that each option reads from the data."""
        named = [rule for rule in self.weights.values() if isinstance(rule, str)]
        roles = {"inputs": self.inputs, "labels": self.labels, "grid": self.grid, "weights": named}
        roles |= {by: [name] for by in ("stratify_by", "group_by", "time_by") if (name := getattr(self, by))}
        return roles | {"series_by": self.series_by}
