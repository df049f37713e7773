"""Ragged series with gaps, in files and across a change of the clock. A value spells its series and its step."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules import ArrayDataModule, TableDataModule
from tests.science.test_gaps import windows

ZONE, STEPS, HELD = "Europe/Berlin", 40, 6
CLOCKS = [("2021-10-30 16:00", "h"), ("2021-03-27 16:00", "h"), ("2021-10-21", "D"), ("2021-03-01", "MS")]
pytestmark = pytest.mark.filterwarnings("ignore:.*steps of .* are in no window")


@st.composite
def cases(draw, on_gap):
    """Return each series' values by step, and how to store and to read them."""
    rng, kind = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.sampled_from(["csv", "npz", "timeless"]))
    series = {}
    for number in range(draw(st.integers(3, 4))):
        steps = np.arange(rng.integers(4), rng.integers(22, STEPS) if number else STEPS)
        # Each split has a window of the first series, and both passes of the repeated hour are there.
        may_lack = (abs(steps - 10.5) > 3) & (steps > steps[0]) & (steps < steps[-1]) & bool(number)
        values = pd.Series(1000.0 * number + steps, steps)
        values[may_lack & (rng.random(len(steps)) < 0.15) & (on_gap == "impute")] = np.nan
        series[number] = values[~(may_lack & (rng.random(len(steps)) < 0.2) & (kind != "timeless"))]
    options = {"lookback": draw(st.integers(1, 4)), "horizon": draw(st.integers(1, 3)), "on_gap": on_gap}
    return series, kind, draw(st.sampled_from(CLOCKS)), options


def served(series, kind, clock, options):
    """Return each split's windows: the label and the future input over all steps, and then the weights."""
    times = pd.date_range(clock[0], periods=STEPS, freq=clock[1], tz=ZONE).tz_localize(None)
    frames = [pd.DataFrame({"date": times[own.index], "y": own, "known": -own.ffill()}) for own in series.values()]
    held = 1 if kind == "timeless" else HELD
    options = options | {"each_file": "series", "val_split": held, "test_split": held, "num_workers": 0}
    options |= {"labels": "y", "inputs": ["y", "known"], "future_inputs": "known"}
    options |= {} if kind == "timeless" else {"time_by": "date", "time_zone": ZONE}
    with tempfile.TemporaryDirectory() as name:
        if kind == "csv":  # Both files have a shop 0.
            for first in 0, 2:
                table = pd.concat([frame.assign(shop=shop) for shop, frame in enumerate(frames[first : first + 2])])
                table.to_csv(Path(name, f"{first}.csv"), index=False)
            data = TableDataModule(path=f"{name}/*.csv", series_by="shop", **options)
        else:
            for number, frame in enumerate(frames):
                np.savez(Path(name, f"{number}.npz"), **(frame.drop(columns="date") if kind == "timeless" else frame))
            data = ArrayDataModule(path=f"{name}/*.npz", **options)
        found = {}
        for split in "train", "val", "test":
            inputs, labels, weights = windows(data, split)
            parts = inputs["y"], labels["y"], inputs["known"], weights.get("y", np.ones_like(labels["y"]))
            found[split] = np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
        return found


def by_pandas(series, lookback, horizon, on_gap):
    """Yield each window's series, its steps and its values."""
    for number, values in series.items():
        grid = values.reindex(range(values.index[0], values.index[-1] + 1))
        steps, filled, known = grid.index.to_numpy(), grid.ffill().to_numpy(), grid.notna().to_numpy()
        for window in np.lib.stride_tricks.sliding_window_view(np.arange(len(grid)), lookback + horizon):
            if on_gap == "impute" or known[window].all():
                yield number, steps[window], [*filled[window], *-filled[window], *known[window][lookback:]]


@pytest.mark.parametrize("on_gap", ["split", "impute"])
@settings(max_examples=6)
@given(data=st.data())
def test_no_window_crosses_a_series_a_file_or_a_split(on_gap, data):
    series, kind, _, options = case = data.draw(cases(on_gap))
    found, expected = served(*case), list(by_pandas(series, **options))
    periods = {"train": range(STEPS - 2 * HELD), "val": range(STEPS - 2 * HELD, STEPS - HELD)}
    files = {split: set(rows[:, 0] // 1000) for split, rows in found.items()}
    for split, rows in found.items():
        if kind == "timeless":
            own = [values for number, _, values in expected if number in files[split]]
        else:
            period = set(periods.get(split, range(STEPS - HELD, STEPS)))
            own = [values for _, steps, values in expected if period.issuperset(steps[options["lookback"] :])]
        assert rows.tolist() == own
    if kind == "timeless":
        assert sorted(number for own in files.values() for number in own) == list(series)


@settings(max_examples=6)
@given(cases("impute"), st.integers(4, STEPS - 2))
def test_no_filled_value_depends_on_a_later_one(case, moment):
    series, *others = case
    changed = {number: values.where(values.index <= moment, 0.5 - values) for number, values in series.items()}
    before, after = served(*case), served(changed, *others)
    span = others[-1]["lookback"] + others[-1]["horizon"]
    for split, rows in before.items():
        is_later = np.abs(rows[:, : 2 * span]) % 1000 > moment
        assert np.array_equal(rows[:, : 2 * span] != after[split][:, : 2 * span], is_later)
        assert np.array_equal(rows[:, 2 * span :], after[split][:, 2 * span :])
