"""Cut windows from steps in time, and cut time into the periods of train, val and test."""

import math
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from datamodules.columns.arrays.absent import are_all_absent
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Arrays, TimeWindows, steps_of
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.standardizer import Standardizer
from datamodules.columns.arrays.timeline import Timeline, spelled
from datamodules.errors import OptionError, RefusalError
from datamodules.index import Indices, count_of
from datamodules.loader import Source
from datamodules.rules import refuse

_DEFAULT_VAL = 0.1
_GAPS_MAY_COST = 0.1
_COPIED_AT_MOST = 1 << 28


class NoWindowError(RefusalError):
    """No series has enough consecutive steps for a window."""


def cut_windows(source: ArraySource, weights: Arrays, plan: Plan) -> Arrays:
    """Turn the source's steps into windows, and return the weights as windows like their labels."""
    if (timeline := source.timeline) is None:
        horizon = source.overlap = plan.horizon or 0
        if (count := len(source) - horizon) < 1:
            raise OptionError(f"`horizon` must be under the {len(source)} steps of {source.origin}, not {horizon}.")
        inputs, labels = np.array(0), np.arange(1, horizon + 1)
    else:
        lookback, horizon = plan.lookback or 1, (plan.horizon or 0) if source.outputs or plan.future_inputs else 0
        count, lengths = len(source) - lookback - horizon + 1, np.diff(timeline.bounds)
        if plan.serves_predict and ((lengths >= lookback) & (lengths < lookback + horizon)).any():
            raise NoWindowError(f"A series of {source.origin} has the steps of `lookback`, but not of `horizon` too.")
        _check_runs(timeline, lookback + horizon, plan, source.origin)
        inputs, labels = np.arange(lookback) if plan.lookback else np.array(0), lookback + np.arange(horizon)
        source.usable_indices = timeline.windows(lookback, horizon, plan.stride, range(timeline.length))
    source.lookback, offsets = plan.lookback, dict.fromkeys(plan.future_inputs, np.arange(inputs.size + horizon))
    source.inputs = {
        name: TimeWindows(array, count, offsets.get(name, inputs)) for name, array in source.inputs.items()
    }
    source.outputs = {name: TimeWindows(array, count, labels) for name, array in source.outputs.items()}
    return {name: TimeWindows(array, count, labels) for name, array in weights.items()}


class TimeCut(NamedTuple):
    """The options that cut the training data's time into periods."""

    val_split: int | float | None
    test_split: int | float | None
    num_folds: int | None
    fold: int
    has_val_data: bool

    @property
    def val_size(self) -> int | float:
        """What `val_split` stands for."""
        return (0 if self.has_val_data else _DEFAULT_VAL) if self.val_split is None else self.val_split

    def periods(self, steps: int) -> dict[str, range]:
        """Return the time steps of each split that is cut from so many."""
        end = steps - count_of(self.test_split or 0, steps)
        cut = {"test": range(end, steps)} if self.test_split else {}
        if self.num_folds:  # Rolling origins: each fold trains on all that came before it.
            size = end // (self.num_folds + 1)
            start = end - (self.num_folds - self.fold) * size
            return {"train": range(start), "val": range(start, start + size)} | cut
        start = end - count_of(self.val_size, steps)
        return {"train": range(max(start, 0))} | ({"val": range(start, end)} if self.val_size else {}) | cut

    def option_of(self, name: str) -> str:
        """Name the options that decide a split's length."""
        val = "`num_folds`" if self.num_folds else "`val_split`"
        return {"train": f"{val} or `test_split`", "val": val, "test": "`test_split`"}[name]


def windows_in(source: ArraySource, plan: Plan, cut: TimeCut, name: str) -> Indices:
    """Return the windows of a split's period. Raise if none fits."""
    assert source.timeline
    period, option = cut.periods(source.timeline.length)[name], cut.option_of(name)
    period = range(max(period.start, 0), max(period.stop, 0))
    if len(windows := source.timeline.windows(plan.lookback or 1, plan.horizon or 0, plan.stride, period)):
        if are_all_absent(source, period):
            raise RefusalError(
                f"The {name} split lies in a gap of {source.origin}, so it has no label. Change {option}."
            )
        return windows
    need = f"{plan.horizon} steps of `horizon` in it, after {plan.lookback or 1} of `lookback`"
    raise RefusalError(
        f"The {name} split has {len(period):,} of the {source.timeline.length:,} time steps of {source.origin}, and no "
        f"window fits: one series must have {need}, with no gap. Change {option}.{source.timeline.about_gaps}"
    )


def has_few_steps(source: Source) -> bool:
    """Whether these are windows with a `lookback`, of steps in memory that are small enough to copy."""
    if not (isinstance(source, ArraySource) and source.lookback):
        return False
    steps = [steps_of(array) for array in (source.outputs | source.inputs).values()]
    return sum(array.nbytes if isinstance(array, np.ndarray) else math.inf for array in steps) <= _COPIED_AT_MOST


def standardized(source: ArraySource, standardizer: Standardizer) -> ArraySource:
    """Return the same windows, cut from standardised steps."""
    windows = source.outputs | source.inputs
    floats = torch.float64 if source.precision.batches else torch.float32
    steps: Arrays = {}

    def scaled(name: str, rows: np.ndarray) -> np.ndarray:
        return standardizer.apply({name: torch.tensor(rows)}, floats)[name].numpy()

    for name, array in windows.items():
        key = [part[name].tolist() for part in (standardizer.mean, standardizer.std) if name in part]
        rows = np.asarray(steps_of(array))
        source.shelf.put(steps, name, source.shelf.by_rows(partial(scaled, name), [rows], "standardized", key))
    source.shelf.flush()
    return source.over(steps)


def _check_runs(timeline: Timeline, span: int, plan: Plan, origin: str) -> None:
    lengths = np.diff(timeline.bounds)
    if lengths.max() < span:
        raise NoWindowError(
            f"A window needs {span:,} consecutive steps for `lookback` and `horizon`, and {origin} has at most "
            f"{lengths.max():,}.{timeline.about_gaps}"
            + (" With `on_gap` split, no window would be left." if timeline.about_gaps else "")
        )
    lost, whole = timeline.lost_to_gaps(span, plan.stride)
    if plan.on_gap or lost > _GAPS_MAY_COST * whole:
        on_gap = plan.default("on_gap", plan.on_gap, lambda: "error")
        if on_gap == "error" and timeline.about_gaps:
            refuse(
                f"Gaps cost {lost:,} of the {whole:,} windows of {origin}, and leave {whole - lost:,}."
                f"{timeline.about_gaps} To use only the windows between the gaps, set `on_gap` to split."
            )
    if (short := np.flatnonzero(lengths < span)).size:
        series = "".join(f", in {n} {ids[0]}" for n, ids in timeline.series_of(timeline.bounds[short[:1]]).items())
        first = timeline.bounds[short[:1]]
        time = "" if timeline.times is None else f", from {spelled(timeline.times[first], timeline.zone)[0]}"
        warnings.warn(
            f"{lengths[short].sum():,} of the {lengths.sum():,} steps of {origin} are in no window, which needs "
            f"{span:,} in a row. The first are {lengths[short[0]]:,}{series}{time}.{timeline.about_gaps}",
            stacklevel=2,
        )
