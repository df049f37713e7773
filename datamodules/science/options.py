"""The options of arrays and tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.core import is_number, numbers_in
from datamodules.science.base import ScienceDataModule


@dataclass(kw_only=True, eq=False, repr=False)
class StoredOptions(ScienceDataModule):
    """Holds what picks and shapes the samples, and refuses wrong values."""

    path: str | Path | None = None
    """The file of the data. A relative path that is not in the working folder is looked for in `data_dir`."""
    test_path: str | Path | None = None
    """A file of the same layout, to test and predict on."""
    inputs: list[str] | None = None
    """The names of the inputs. By default, all that are not labels, weights or `group_by`."""
    labels: list[str] | None = None
    """The names of the targets. One whose values are text, or the classes of `stratify_by`, becomes class numbers."""
    weights: dict[str, float | str | list[float] | Callable[..., Any] | np.ndarray] | None = None
    """For a label, the weight of its loss: a number, an array, a name in the data, or a function that is called once
    on the dict of all inputs."""
    aliases: dict[str, str] | None = None
    """For a name in the batch, the name that it has in the data."""
    timestamps: list[float] | None = None
    """If `t` is an input or a label, keep the samples at these times. Otherwise repeat all samples at each of them,
    with `t` as the first input."""
    standardize: bool | list[str] = False
    """Bring inputs and labels to mean 0 and deviation 1, by the train split's statistics: all that are floats, or
    those named. `standardizer.invert` undoes it."""
    stratify_by: str | None = None
    """A name whose classes, or else whose quantiles, keep their shares in every split."""
    group_by: str | None = None
    """A name whose equal values mark a group, such as one experiment. No group is parted between splits."""
    full_batch: bool = False
    """Make each split a single step."""
    horizon: int | None = None
    """Take the samples as steps in time: the inputs are one step, and the labels this many steps after it. The latest
    steps are held out, and no step is in two splits."""

    def check_options(self) -> None:
        super().check_options()
        for name in "path", "test_path":
            self.require(name, isinstance(getattr(self, name), str | Path | None), "a path")
        for name in "stratify_by", "group_by":
            self.require(name, isinstance(getattr(self, name), str | None), "a name")
        self.require("inputs", self.inputs is None or are_names(self.inputs), "a list of distinct names")
        none = self.labels is None or (isinstance(self.labels, list | tuple) and not self.labels)
        self.require("labels", none or are_names(self.labels), "a list of distinct names")
        switch = isinstance(self.standardize, bool)
        self.require("standardize", switch or are_names(self.standardize), "true, false or a list of distinct names")
        if self.aliases is not None:
            paired = isinstance(self.aliases, Mapping) and all(
                isinstance(n, str) for p in self.aliases.items() for n in p
            )
            self.require("aliases", paired, "a dict from names in the batch to names in the data")
        if self.timestamps is not None:
            times = numbers_in(self.timestamps)
            # Counted as given, since long integers merge as floats.
            distinct = times is not None and 0 < len(times) == len(set(np.asarray(self.timestamps).tolist()))
            self.require("timestamps", distinct, "distinct numbers")
        self.require_whole(1, "horizon")
        self._check_weights()
        self._check_clashes()

    def _check_weights(self) -> None:
        if self.weights is None:
            return
        self.require("weights", isinstance(self.weights, Mapping), "a dict from labels to weights")
        for label, rule in self.weights.items():
            if self.labels is not None or not self.horizon:
                self.require("weights", label in (self.labels or ()), f"for the `labels`, which are {self.labels}")
            usable = is_number(rule) if isinstance(rule, Real) else callable(rule) or hasattr(rule, "__len__")
            self.require("weights", usable, "finite numbers, arrays, names or functions")
            if not callable(rule) and not isinstance(rule, str | Real):
                self.refuse("test_path", f"the array in `weights` for {label!r} has no rows for it; store it by name")

    def _check_clashes(self) -> None:
        if self.test_split:
            self.refuse("test_path", "`test_split` cuts the test data from `path`")
        if not self.stratify:
            self.refuse("stratify_by", "`stratify` is false")
        if self.full_batch:
            for name in "batch_size", "global_batch_size", "max_batches", "samples_per_class":
                self.refuse(name, "with `full_batch`, a step holds the whole split")
        if self.horizon:
            for name in "num_folds", "stratify_by", "group_by", "timestamps", "classes", "samples_per_class":
                self.refuse(name, "with `horizon`, samples are consecutive steps and splits are cut by time")


def are_names(names: Any) -> bool:
    """Whether this is a list of one or more distinct strings."""
    strings = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return strings and 0 < len(names) == len(set(names))
