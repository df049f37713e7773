import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datamodules.columns.arrays.calendar import Calendar

FOUND = ["h", "90min", "D", "W-WED", "4W", "30D", "MS", "ME", "BME", "BMS", "QS", "QE", "QS-FEB", "YS", "YE", "2MS"]
STATED = ["B", "2B", "SMS", "bh"]


@pytest.mark.parametrize(("frequency", "stated"), [(f, None) for f in FOUND] + [(f, f) for f in FOUND + STATED])
def test_steps_are_those_of_pandas(frequency, stated):
    times = pd.date_range("2019-03-05 09:00", periods=30, freq=frequency).values
    kept = np.delete(np.arange(24), [5, 11, 12, 13])
    calendar = Calendar(times[kept], np.array([20]), stated)
    assert (calendar.later(np.array([[4], [19]]), np.arange(1, 7)) == [times[5:11], times[24:]]).all()
    assert calendar.steps_to_next(np.arange(19)).tolist() == np.diff(kept).tolist()


@pytest.mark.parametrize(
    ("times", "stated", "expected"),
    [
        (["2021-07-01", "2021-08-01", "2021-09-01"], None, ["2021-10-01", "2021-11-01"]),
        (["2020-12-30", "2021-01-30", "2021-02-28"], None, ["2021-03-30", "2021-04-30"]),
        (["2020-12-15", "2021-01-15"], "MS", ["2021-02-15", "2021-03-15"]),
        (["2020-11", "2020-12"], None, ["2021-01-01", "2021-02-01"]),
        (["2021-01-04", "2021-01-11"], "W", ["2021-01-18", "2021-01-25"]),
        (["2021-01-08", "2021-01-11", "2021-01-12", "2021-01-13", "2021-01-14"], "rows", ["2021-01-15", "2021-01-18"]),
        (["2021-01-01", "2021-01-02"], "12h", ["2021-01-02T12", "2021-01-03"]),
        ([1990, 1995, 2000], None, [2005, 2010]),
        ([0.1, 0.2, 0.3], None, [0.4, 0.5]),
        ([1, 2], 0.5, [2.5, 3]),
    ],
)
def test_next_times(times, stated, expected):
    dtype = "M8" if isinstance(times[0], str) else None
    calendar = Calendar(np.array(times, dtype), np.array([len(times)]), stated)
    assert (calendar.later(np.array(len(times) - 1), np.arange(1, 3)) == np.array(expected, dtype)).all()


def test_each_series_keeps_its_day_of_the_month():
    times = np.array(["2021-01-31", "2021-02-28", "2021-01-28", "2021-02-28"], "M8[s]")
    later = Calendar(times, np.array([2, 2])).later(np.array([1, 3]), np.array(1))
    assert (later == np.array(["2021-03-31", "2021-03-28"], "M8[D]")).all()


@pytest.mark.parametrize("calendar", ["standard", "noleap", "all_leap", "360_day", "julian"])
@pytest.mark.parametrize("frequency", ["MS", "QS-DEC", "YS"])
def test_starts_ends_and_middles_in_each_calendar(calendar, frequency):
    edges = xr.date_range("1995-01-01", periods=41, freq=frequency, calendar=calendar, use_cftime=True)
    edges = xr.coding.times.encode_cf_datetime(edges.values, "days since 1970-01-01", calendar)[0].astype(float)
    middles, kept = (edges[:-1] + edges[1:]) / 2, np.delete(np.arange(24), [5, 11, 12, 13])
    for times in (
        edges[:-1],
        edges[1:] - 0.25,
        edges[:-1] + 14.5,
        middles,
        middles - (frequency != "YS"),
        np.floor(middles),
    ):
        is_real = calendar == "standard"
        times = (times * 24).astype(np.int64).astype("M8[h]") if is_real else times
        steps = Calendar(times[kept], np.array([20]), zone=None if is_real else calendar)
        assert (steps.later(np.array([[4], [19]]), np.arange(1, 17)) == [times[5:21], times[24:]]).all()
        assert steps.steps_to_next(np.arange(19)).tolist() == np.diff(kept).tolist()
