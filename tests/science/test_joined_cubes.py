"""Which NetCDF and Zarr files are joined along time, and what is read of them."""

import gzip
import zipfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from torch.testing import assert_close

from datamodules import ArrayDataModule, DataError
from tests.science.cubes import save, wrf
from tests.science.support import whole

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules", "error::RuntimeWarning:datamodules")

cubes = partial(ArrayDataModule, val_split=0, batch_size=7)
windows = partial(cubes, lookback=2, horizon=1)
GRID = 40.1 + 0.1 * np.arange(12.0).reshape(3, 4)
HOLED = np.where(GRID > 41, np.nan, GRID)
NORTHINGS = 5_400_000.3 + 10 * np.arange(3.0)
LAMBERT = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": [30.0, 60.0]}


def part(number, steps=3, /, **coords):
    days = steps * number + np.arange(steps, dtype=float)
    heat = np.add.outer(days, GRID).astype("f4")
    time = "time", days, {"units": "days since 2001-01-01"}
    return xr.Dataset({"heat": (("time", "y", "x"), heat, {"grid_mapping": "crs: x y"})}, {"time": time, **coords})


def save_parts(*coords):
    for number, own in enumerate(coords):
        save(part(number, **own), f"{number}.nc", engine="scipy")


def surface(values):
    return {"lat": (("y", "x"), values)}


def repeated(values):
    return {"XLAT": (("time", "y", "x"), np.stack([values] * 3))}


def projected(**about):
    return {"crs": ((), 0, about)}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (surface(GRID), surface(GRID + 0.01), "values of 'lat'"),
        (surface(GRID), surface(HOLED), "values of 'lat'"),
        (repeated(GRID), repeated(GRID + 1), "values of 'XLAT'"),
        ({"y": NORTHINGS}, {"y": NORTHINGS + 1}, "values of 'y'"),
        ({"site": ("y", list("abc"))}, {"site": ("y", list("acb"))}, "values of 'site'"),
        ({"plev": 500.0}, {"plev": 850.0}, "'plev', 500.0 and 850.0"),
        ({"number": 20010001}, {"number": 20010002}, "values of 'number'"),
        ({"member": "r1i1"}, {"member": "r2i1"}, "'member', r1i1 and r2i1"),
        ({}, {"height": 2.0}, r"'height' in 1\.nc, but not in 0\.nc"),
        (projected(**LAMBERT), projected(**LAMBERT | {"standard_parallel": [25.0]}), "by 'standard_parallel'"),
        (projected(crs_wkt="UTM 32"), projected(crs_wkt="UTM 33"), "by 'crs_wkt'"),
    ],
)
def test_other_grids_and_levels_are_not_joined(first, second, message):
    save_parts(first, second)
    with pytest.raises(DataError, match=rf"{message}.*`each_file`"):
        cubes(path="*.nc").setup()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"y": [-0.25, 0, 0.25]}, {"y": [-0.25, 2e-15, 0.25]}),
        ({"y": NORTHINGS}, {"y": NORTHINGS.astype("f4")}),
        (surface(HOLED), {"lat": (("x", "y"), HOLED.T.astype("f4"))}),
        ({"sigma": 0.995, "depth": 0}, {"sigma": np.float32(0.995), "depth": 2e-15}),
        (repeated(GRID), repeated(GRID.astype("f4"))),
        (repeated(GRID), {"XLAT": (("time", "y", "x"), np.add.outer([1, 2, 3], GRID))}),
        ({"expver": "0001", "year": 2001}, {"expver": ("time", ["0001", "0005", "0005"]), "year": 2002}),
        ({"run": np.datetime64("2001-01-01", "ns")}, {"run": np.datetime64("2001-01-04", "ns"), "step": 6}),
        (projected(**LAMBERT, crs_wkt="PROJCS"), {"crs": ((), 7, LAMBERT | {"crs_wkt": "PROJCRS"})}),
    ],
)
def test_rounding_and_what_changes_with_time_keep_no_files_apart(first, second):
    save_parts(first, second)
    assert_array_equal(whole(windows(path="*.nc"))[1]["heat"][:, 0], part(0, 6)["heat"][2:])


def test_samples_that_are_not_in_time_may_lie_anywhere():
    for number in range(2):
        save(part(number, seed=number).drop_vars("time").rename(time="sample"), f"{number}.nc", engine="scipy")
    assert len(cubes(path="*.nc", each_file="part").split_indices("train")) == 6


def test_times_that_differ_by_rounding_are_the_same():
    for name, dtype in ("heat", "f8"), ("rain", "f4"):
        cube = part(0).rename(heat=name)
        save(cube.assign_coords(time=cube["time"].copy(data=np.arange(3, dtype=dtype) / 24)), f"{name}.nc")
    assert list(whole(windows(path="*.nc"))[0]) == ["heat", "rain"]


def test_data_to_evaluate_on_may_be_another_member_or_region_but_no_other_level():
    save_parts(*({"plev": level, "number": n} | surface(GRID + n) for n, level in enumerate([500, 500.0, 850])))
    assert len(cubes(path="0.nc", test_path="1.nc").split_indices("test")) == 3
    with pytest.raises(DataError, match=r"2\.nc has 'heat' at 'plev' of 850, but 0\.nc has it at 500"):
        cubes(path="0.nc", test_path="2.nc").setup()


@pytest.mark.parametrize(
    ("year", "calendar", "unit"),
    [(2261, "standard", "days"), (1677, "proleptic_gregorian", "hours"), (850, "proleptic_gregorian", "seconds")],
)
def test_far_dates_are_dates(year, calendar, unit):
    months = xr.date_range(f"{year:04}", periods=24, freq="MS", calendar=calendar, use_cftime=True)
    cube = part(0, 24).assign_coords(time=months).drop_isel(time=5)
    for number, own in enumerate([cube.isel(time=slice(3)), cube.isel(time=slice(3, None))]):
        encoding = {"time": {"units": f"{unit} since {year + number:04}-01-01", "dtype": "f8"}}
        save(own, f"{number}.nc", encoding=encoding, engine="scipy")
    module = windows(path="*.nc", val_split=2, time_step="MS", on_gap="split")
    source, train, val = module.opened_sources("train")[0], *map(module.split_indices, ("train", "val"))
    assert len(train) == 3 + 14
    assert list(source.window_columns(np.asarray(val))["after"]) == [day.isoformat()[:10] for day in months[-3:-1]]
    with pytest.raises(DataError, match=f"both have labels .* {year:04}-09-01"):
        windows(path="*.nc", on_gap="split", test_path=save(cube.isel(time=slice(5, 9)), "test.cdf")).setup()


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_what_describes_the_grid_is_no_input_but_for_an_old_run(suffix):
    cube = part(0, y=[1, 2, 3]).assign(crs=("time", [0] * 3), y_bnds=(("time", "y", "ends"), np.zeros((3, 3, 2))))
    assert list(cubes(path=save(cube, f"a{suffix}")).input_shapes) == ["heat"]
    assert set(cubes(path=f"a{suffix}", rules_version=1).input_shapes) == {"heat", "crs", "y_bnds"}
    assert list(cubes(path=[f"a{suffix}"], each_file="sample").input_shapes) == ["heat"]


@pytest.mark.parametrize("clock", ["declared", "undeclared", None])
def test_wrf_files_are_read_as_they_are(clock):
    for hour in 0, 1, 2, 3, 5, 6, 7:
        save(wrf(hour, clock), f"wrfout_d01_2001-01-01_{hour:02}:00:00", engine="scipy")
    inputs, labels, _ = whole(windows(path="wrfout_d01_*", on_gap="split"))
    assert list(inputs) == ["T2"]
    assert_array_equal(labels["T2"], [wrf(hour, clock)["T2"] for hour in (2, 3, 7)])
    save(wrf(8, clock, north=50), "wrfout_d02_2001-01-01_08:00:00", engine="h5netcdf")
    with pytest.raises(DataError, match="different values of 'XLAT'"):
        cubes(path="wrfout_*").setup()


def test_content_tells_netcdf_from_plain_hdf5_unless_a_suffix_does():
    for name in "run.2001.01", "run.h5":
        save(part(0), name, engine="h5netcdf")
    with h5py.File("plain.2001", "w") as file:
        file["group/heat"] = GRID
    assert list(cubes(path="run.2001.01").input_shapes) == ["heat"]
    assert list(cubes(path="run.h5").input_shapes) == ["heat", "time"]
    assert list(cubes(path="plain.2001").input_shapes) == ["group/heat"]


@pytest.mark.parametrize("name", ["download.nc", "download"])
def test_downloads_that_are_no_netcdf_are_called_what_they_are(name):
    with zipfile.ZipFile(name, "w") as archive:
        archive.write(save(part(0), "inner.nc"))
    contents = {"a zip": Path(name).read_bytes(), "gzip": gzip.compress(b"CDF"), "GRIB": b"GRIB\0\0", "empty": b""}
    for what, content in (contents | {"a web page": b"\n<!DOCTYPE html>"}).items():
        Path(name).write_bytes(content)
        with pytest.raises(DataError, match=f"{name} .* It is .*{what}"):
            cubes(path=name).setup()


def test_a_run_that_had_the_placeholder_as_an_input_resumes_with_it():
    trained = cubes(path=save(part(0).assign(crs=("time", [0] * 3)), "a.nc"), inputs=["heat", "crs"], batch_size=1)
    next(batches := iter(trained.train_dataloader()))
    (resumed := cubes(path="a.nc", batch_size=1)).setup()
    resumed.load_state_dict(trained.state_dict())
    assert_close(next(iter(resumed.train_dataloader())).inputs, next(batches).inputs)
