"""Simulations as they are saved: with their own times, grids, parameters and failures."""

import numpy as np
import pandas as pd
import pytest
import torch
from jsonargparse import ArgumentParser

from datamodules import ArrayDataModule, DataModuleError, TableDataModule
from datamodules.commands.summary import describe_loaders
from tests.science.test_each_file import WINDOWS, kind_of, numbers, run, runs, save, whole, windows, windows_of

PLAIN = WINDOWS | {"each_file": None}
ROWS = np.arange(60)
NOISE = np.random.default_rng(0).random(60)


def steps(number):
    return np.arange(len(run(number)))


def test_a_tables_files_whose_time_restarts_are_not_joined(tmp_path):
    path = runs(tmp_path, ".csv", time=lambda n: steps(n) / 100)
    with pytest.raises(DataModuleError, match=r"run1.csv, row 1\b.* by 'time'.*`each_file`.*`series_by`.*`time_by`"):
        TableDataModule(path=path, **PLAIN).setup()
    for said in {"time_by": False}, {"each_file": "part"}:
        assert len(TableDataModule(path=path, val_split=0, **PLAIN | said).split_indices("train")) == 34
    folder = TableDataModule(path=tmp_path, val_split=0, **WINDOWS)
    assert windows(folder.train_dataloader()) == windows_of(range(6))
    with pytest.raises(DataModuleError, match="by 'time'"):
        TableDataModule(path=tmp_path / "run2.csv", val_path=tmp_path / "run[01].csv", **PLAIN).setup()


def test_the_command_line_can_turn_the_time_off():
    parser = ArgumentParser()
    parser.add_argument("--time_by", type=TableDataModule.__dataclass_fields__["time_by"].type)
    assert [parser.parse_args(["--time_by", given]).time_by for given in ("false", "t")] == [False, "t"]


@pytest.mark.parametrize("name", ["t", "Time [s]", "step", "timestamp"])
@pytest.mark.parametrize("is_table", [False, True])
def test_stacked_runs_must_be_told_apart(name, is_table):
    rows = {name: ROWS % 20, "case": ROWS // 20, "u": NOISE}
    kind, given = (TableDataModule, {"path": pd.DataFrame(rows)}) if is_table else (ArrayDataModule, {"arrays": rows})
    with pytest.raises(DataModuleError, match="would join one run to another"):
        kind(**given, **PLAIN).setup()
    assert len(kind(**given, **PLAIN, series_by="case", val_split=0).split_indices("train")) == 54


@pytest.mark.parametrize(
    "columns",
    [
        {"t": 20 + np.sin(ROWS / 3)},
        {"t": ROWS + 1.3 * NOISE},
        {"T": ROWS % 20},
        {"time": NOISE},
        {"time": ROWS % 24, "day": ROWS // 24},
        {"step": ROWS % 4, "time": ROWS / 2},
    ],
    ids=" ".join,
)
def test_temperatures_durations_and_times_of_day_may_fall(columns):
    rows = columns | {"u": NOISE}
    for data in TableDataModule(path=pd.DataFrame(rows), **PLAIN), ArrayDataModule(arrays=rows, **PLAIN):
        assert len(data.split_indices("train")) + len(data.split_indices("val")) == 58


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".csv"])
def test_a_runs_own_time_is_no_label_and_dates_its_forecast(tmp_path, suffix):
    path = runs(tmp_path, suffix, range(3), t=lambda n: steps(n) * 2.0**n, step=steps)
    data = kind_of(suffix)(path=path, val_split=1, **WINDOWS)
    assert list(data.label_shapes) == ["u"]
    held = numbers(data.val_dataloader())
    assert windows(data.val_dataloader()) == windows_of(held)
    assert held == numbers(kind_of(suffix)(path=path, val_split=1, time_by=False, **WINDOWS).val_dataloader())
    next(iter(data.train_dataloader()))
    later = kind_of(suffix)(test_path=path, predict_on="future", num_workers=0)
    later.load_state_dict(data.state_dict())
    source = later.splits_named("predict")[0].source
    assert source.steps_ahead["t"].ravel().tolist() == ["5", "12", "28"]
    assert source.describe(2) == "sample 2 (file run1" + suffix + ", after 10)"


@pytest.mark.parametrize("count", [200, 1000])
def test_a_grid_that_all_samples_share_fits_float32(count):
    arrays = {"x": np.tile(np.linspace(0, 1, 16), (count, 1)), "u": np.arange(count, dtype="f4")}
    data = ArrayDataModule(arrays=arrays, labels="u")
    np.testing.assert_allclose(whole(data.val_dataloader(), name="x")[0], arrays["x"][0], rtol=1e-6)


@pytest.mark.parametrize(
    "options", [WINDOWS, WINDOWS | {"standardize_over": "series"}, {"each_file": "sample", "labels": "u"}]
)
def test_a_standardised_grid_keeps_its_information(tmp_path, options):
    x = np.array([0, 0.1, 0.7])
    path = runs(tmp_path, numbers=[0, 3, 6], x=lambda n: x, nu=lambda n: 0.3)
    inputs = next(iter(ArrayDataModule(path=path, standardize=True, val_split=1, **options).val_dataloader())).inputs
    np.testing.assert_allclose(inputs["x"].reshape(-1, 3)[0], (x - x.mean()) / x.std(), rtol=1e-5)
    assert inputs["nu"].abs().max() < 1e-6


def test_a_run_of_the_last_release_keeps_its_statistics():
    arrays = {"x": np.tile([0.0, 1], (60, 1)), "u": NOISE}
    old = ArrayDataModule(arrays=arrays, labels="u", standardize=True, rules_version=1)
    assert old.standardizer.mean["x"].tolist() == [0, 1]


def test_a_grid_as_long_as_the_steps_is_no_series(tmp_path):
    x = np.linspace(0, 1, 5)
    for number in range(3):
        save(
            tmp_path / f"run{number}.npz", u=NOISE[number:][:25].reshape(5, 5), x=x, t=x, energy=x + number, f=NOISE[:5]
        )
    data = ArrayDataModule(path=tmp_path, val_split=1, **WINDOWS)
    assert data.input_shapes["x"] == (2, 5)
    assert list(data.label_shapes) == ["u", "energy", "f"]


def test_a_run_that_blew_up_is_not_cut_short_in_silence(tmp_path):
    path, u = runs(tmp_path), run(4)
    u[4:] = np.nan
    save(tmp_path / "run4.npz", u=u)
    with pytest.warns(UserWarning, match="file run4.npz .* 2 steps in all are taken for the future"):
        ArrayDataModule(path=path, **WINDOWS).setup()
    u[1, 0] = np.inf
    save(tmp_path / "run4.npz", u=u)
    with pytest.raises(DataModuleError, match=r"run4\.npz, step 1, has an infinite value"):
        ArrayDataModule(path=path, **WINDOWS).setup()


def test_the_summary_counts_the_rows_of_the_future():
    rows = pd.DataFrame({"u": np.where(ROWS < 57, NOISE, np.nan), "promotion": ROWS % 2})
    data = TableDataModule(path=rows, future_inputs="promotion", **PLAIN)
    assert "3 steps in all are taken for the future" in describe_loaders(data, ("train", "val"))


def test_errors_name_the_file_and_a_way_that_works(tmp_path):
    path = runs(tmp_path / "all" / "case")
    with pytest.raises(DataModuleError, match=r"Give the pattern .*all.\*.\*\.npz"):
        ArrayDataModule(path=tmp_path / "all", **WINDOWS).setup()
    with pytest.raises(DataModuleError, match="set `each_file` to series"):
        ArrayDataModule(path=path, group_by="file").setup()
    with pytest.raises(DataModuleError, match="set `each_file` to series without `horizon`"):
        list(ArrayDataModule(path=path, each_file="sample").train_dataloader())
    save(tmp_path / "all" / "case" / "run4.npz", u=run(4), solver=1)
    with pytest.raises(DataModuleError, match=r"run4\.npz has the array 'solver', and .*run0\.npz has none"):
        ArrayDataModule(path=path, **WINDOWS).setup()


def test_a_cubes_scalars_are_parameters(tmp_path):
    data = ArrayDataModule(path=runs(tmp_path, ".nc", range(2), nu=float), val_split=0, **WINDOWS)
    inputs, labels, _ = next(iter(data.train_dataloader()))
    assert list(labels) == ["u"]
    assert torch.equal(inputs["nu"], inputs["u"][:, :, 0] // 100)


@pytest.mark.parametrize("members", [[0, 1], ["r1", "r2"]])
def test_the_files_of_each_member_are_joined(tmp_path, members):
    xarray, days = pytest.importorskip("xarray"), pd.date_range("2024-01-01", periods=6)
    for number, member in enumerate(members):
        cube = xarray.Dataset({"u": (("time", "x"), run(3 * number + 1))}, {"time": days, "member": member})
        for start in 0, 3:
            cube.isel(time=slice(start, start + 3)).to_netcdf(tmp_path / f"{start}_{member}.nc", engine="h5netcdf")
    data = ArrayDataModule(path=tmp_path / "*.nc", series_by="member", val_split=1, **PLAIN)
    assert windows(data.val_dataloader()) == [(103, 104, 105), (403, 404, 405)]
    assert sorted(windows(data.train_dataloader()) + windows(data.val_dataloader())) == windows_of([1, 4])
