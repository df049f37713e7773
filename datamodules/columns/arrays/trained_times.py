"""The period that a checkpoint was trained on, by which data to score it on is judged without the training data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from datamodules.columns.arrays.shared_times import LabelTimes, warn_not_later
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.storage.digest import digest

PERIODS = "periods"
"""Its entry in a data state."""
_MOST_SERIES = 2048


def trained_periods(train: LabelTimes, samples: Ints, horizon: int) -> dict[str, Any]:
    """Return the first and the last label's time in each series of these samples, as plain values.

    Of very many series, those with the least hashes are kept, and stand for the others.
    """
    is_end = np.zeros(max(int(samples.max()) + horizon + train.lookback, int(train.rows.max())) + 1, bool)
    is_end[train.lookback :][samples] = is_end[train.lookback + max(horizon - 1, 0) :][samples] = True
    used = is_end[train.rows]
    ticks = _ticks(train)[used]
    series, starts = np.zeros(1, np.uint64), np.zeros(1, np.int64)
    if train.series:
        order = np.argsort(keys := train.series_keys()[used], kind="stable")
        ticks, (series, starts) = ticks[order], np.unique(keys[order], return_index=True)
    firsts, lasts = (extreme.reduceat(ticks, starts) for extreme in (np.minimum, np.maximum))
    return {
        "digest": digest_of(train),
        "kind": train.kind,
        "may_restart": train.may_restart,
        "hides_series": train.hides_series,
        "series_by": len(train.series),
        "whole": [ticks.min().item(), ticks.max().item()],
        "is_sample": len(series) > _MOST_SERIES,
        "series": series[:_MOST_SERIES].view(np.int64).tolist(),
        "firsts": firsts[:_MOST_SERIES].tolist(),
        "lasts": lasts[:_MOST_SERIES].tolist(),
    }


def digest_of(times: LabelTimes) -> str:
    """Tell whether the training data still has the times and series of the checkpoint's."""
    return digest(_ticks(times)) + digest(times.series_keys())


def check_untrained(saved: Mapping[str, Any], given: LabelTimes, option: str) -> None:
    """Refuse labels that lie in the period which their series was trained on."""
    ticks, (first, last) = _ticks(given), saved["whole"]
    if given.kind != saved["kind"] or (given.may_restart and saved["may_restart"] and ticks.min() == first):
        return
    if ticks.max() < first:
        warn_not_later(f"The times of {option} lie before those that the checkpoint was trained on")
    inside = (first <= ticks) & (ticks <= last)
    keys, series = given.series_keys(), np.array(saved["series"], np.int64).view(np.uint64)
    if len(given.series) == saved["series_by"] and not (saved["is_sample"] and keys.min() > series[-1]):
        places = np.minimum(series.searchsorted(keys), len(series) - 1)
        firsts, lasts = (np.array(saved[name])[places] for name in ("firsts", "lasts"))
        inside = (series[places] == keys) & (firsts <= ticks) & (ticks <= lasts)
    if not inside.any():
        return
    if saved["hides_series"] or given.hides_series:
        warn_not_later(f"{inside.sum():,} rows of {option} have dates that the checkpoint was trained on")
        return
    early = f", and the {given.lookback:,} steps that they look back on" if given.lookback else ""
    raise DataError(
        f"{given.origin} has labels in the period that the checkpoint was trained on, from {given.example(inside)}. "
        f"Keep only later times in {option}{early}. If it holds other series, set `time_by` to false."
    )


def _ticks(own: LabelTimes) -> np.ndarray:
    """Return dates and durations in microseconds, and numbers as they are."""
    if own.kind == "f":
        return own.times.astype(np.int64 if own.times.dtype.kind in "iu" else np.float64)
    return own.times.astype(f"{own.kind}8[us]", copy=False).view(np.int64)
