"""What `inspect` says and draws of data in time."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datamodules import ArrayDataModule, TableDataModule
from datamodules.inspection import series_chart
from datamodules.inspection.audit import audit, named_splits, periods_of
from tests.support.cli import run

DAYS = pd.date_range("2022-01-01", periods=40)
SALES = pd.DataFrame({"shop": np.repeat(["a", "b"], 40), "day": np.tile(DAYS, 2), "sold": 100.0 + np.arange(80)})
SALES = SALES.drop([*range(40, 45), 55, 56])  # The second shop opens later, and closes for two days.
WINDOWS = {"series_by": "shop", "labels": "sold", "lookback": 3, "horizon": 2, "standardize": True}


def chart(module):
    return series_chart.series_chart(periods_of(module), list(named_splits(module)), "title")


def drawn(axes, colour, marker="None"):
    """Return the stretches of that colour at full strength, as lists of values."""
    lines = [n for n in axes.lines if (n.get_color(), n.get_marker(), n.get_alpha() or 1) == (colour, marker, 1)]
    values = np.concatenate([line.get_ydata() for line in lines])
    parts = (part[np.isfinite(part)].tolist() for part in np.split(values, np.flatnonzero(np.isnan(values))))
    return list(filter(None, parts))


def numbers(first, last):
    return list(range(first, last + 1))


@pytest.mark.parametrize("on_gap", ["split", "impute"])
def test_each_split_has_its_colour_and_no_line_crosses_a_gap(on_gap):
    early, late = SALES[SALES.day < DAYS[34]], SALES[SALES.day >= DAYS[31]]
    module = TableDataModule(path=early[::-1], test_path=late, val_split=5, on_gap=on_gap, **WINDOWS)
    first, second = chart(module).axes
    assert (second.get_title("left"), drawn(first, "C0")) == ("shop b: sold", [numbers(102, 128)])
    assert drawn(second, "C0") == [numbers(147, 154), numbers(157 if on_gap == "impute" else 159, 168)]
    assert (drawn(second, "C1"), drawn(second, "C2")) == ([numbers(168, 173)], [numbers(173, 179)])
    assert (len(first.collections), len(second.collections)) == (0, 1)
    if on_gap == "impute":
        assert drawn(second, series_chart.MARK, "x") == [[154, 154]]


def test_series_that_open_late_or_close_early_are_among_those_shown():
    days = dict.fromkeys(range(30), DAYS) | {3: DAYS[10:], 4: DAYS[20:], 5: DAYS[:15], 6: DAYS[30:]}
    table = pd.concat(pd.DataFrame({"shop": shop, "day": own, "sold": own.day}) for shop, own in days.items())
    titles = {axes.get_title("left") for axes in chart(TableDataModule(path=table, **WINDOWS)).axes}
    assert len(titles) == 8
    assert titles >= {f"shop {shop}: sold" for shop in (3, 4, 5, 6)}


def test_the_command_reports_periods_and_gaps(capsys):
    SALES.to_csv("sales.csv", index=False)
    options = WINDOWS | {"path": "sales.csv", "val_split": 5, "on_gap": "split"}
    run("inspect", "--data=TableDataModule", *(f"--data.{name}={value}" for name, value in options.items()))
    report = json.loads(Path("inspection/report.json").read_text())
    dates = {"first_input": "2022-02-02", "first_label": "2022-02-05", "last_label": "2022-02-09"}
    assert report["splits"]["val"]["period"] == {"series": 2} | dates
    assert "sales.csv: 2 series, 73 steps, 1 gap in 1 series" in capsys.readouterr().out
    assert "inspection/series.png" in report["pictures"]


@pytest.mark.parametrize("series_by", ["shop", None])
def test_rows_without_windows_are_put_in_order_and_repeated_times_are_not_joined(series_by):
    module = TableDataModule(
        path=SALES[::-1], inputs="day", labels="sold", time_by="day", series_by=series_by, val_split=4
    )
    last = chart(module).axes[-1]
    if series_by:
        assert drawn(last, "C1") == [numbers(177, 179)]
    else:
        assert (drawn(last, "C1"), sorted(*drawn(last, "C1", "."))) == ([], [138, 139, 178, 179])


def test_whole_files_have_their_splits_colour_and_a_field_is_drawn_by_its_mean():
    for run_number in range(10):
        np.savez(f"run{run_number}.npz", u=run_number + np.zeros((6, 1)) + [-1, 1])
    module = ArrayDataModule(path="run*.npz", each_file="series", lookback=2, horizon=1, val_split=1)
    figure, held = chart(module), next(iter(module.val_dataloader())).labels["u"].mean().item()
    assert "8 of 10 series" in figure.get_suptitle()
    (axes,) = (own for own in figure.axes if own.get_title("left") == f"file run{held:.0f}.npz: mean of u")
    assert drawn(axes, "C1") == [[held] * 5]


def test_a_long_series_is_thinned_and_keeps_its_gaps(monkeypatch):
    monkeypatch.setattr(series_chart, "_POINTS", 20)
    times = np.delete(np.arange(201.0), 105)
    module = TableDataModule(
        path=pd.DataFrame({"t": times, "y": times}), time_by="t", lookback=2, horizon=1, val_split=0
    )
    (axes,) = chart(module).axes
    assert "one step in 10" in axes.get_title("left")
    assert drawn(axes, "C0") == [list(range(0, 101, 10)), [*range(111, 200, 10), 200]]


@pytest.mark.parametrize(("calendar", "last"), [("360_day", "0002-02-10"), ("proleptic_gregorian", "0002-02-04")])
def test_a_simulations_dates_are_drawn_as_years(calendar, last):
    time = xr.Variable("time", np.arange(400), {"units": "days since 0001-01-01", "calendar": calendar})
    xr.Dataset({"u": (("time", "x"), np.arange(800.0).reshape(400, 2))}, {"time": time}).to_netcdf("run.nc")
    module = ArrayDataModule(path="run.nc", lookback=2, horizon=1)
    assert audit(module)[0].splits["val"]["period"]["last_label"] == last
    assert chart(module).axes[0].dataLim.intervalx.tolist() == pytest.approx([1, 2.1], abs=0.02)
