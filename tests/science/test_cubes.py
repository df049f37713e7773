"""NetCDF and Zarr, against xarray."""

import json
import pickle
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import torch
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from datamodules import ArrayDataModule, DataError
from datamodules.columns.arrays.read.cube_file import CubeFile
from tests.science.cubes import save, weather
from tests.science.support import whole
from tests.support.processes import finish, start_python
from tests.support.training import default_dtype

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules", "error::RuntimeWarning:datamodules")

cubes = partial(ArrayDataModule, val_split=0, batch_size=7)
PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 290.0, "_FillValue": -32767}
CHUNKED = {"chunks": (5, 2, 4)}
FORMATS = {
    "NetCDF 3": ("a.nc", {"engine": "scipy"}, PACKED),
    "NetCDF 4": ("a.nc", {"engine": "h5netcdf"}, PACKED | {"chunksizes": (5, 2, 4), "zlib": True}),
    "NetCDF of floats": ("a.NC4", {"engine": "h5netcdf"}, {"dtype": "float32", "_FillValue": -999.0}),
    "Zarr": ("a.zarr", {}, CHUNKED),
    "packed Zarr": ("a.zarr", {}, PACKED | CHUNKED),
    "Zarr with unwritten chunks": ("a.zarr", {"write_empty_chunks": False}, {"chunks": (5, 1, 2)}),
    "Zarr 2": ("a.zarr", {"zarr_format": 2}, PACKED | CHUNKED),
    "Zarr 2 with a filter": ("a.zarr", {"zarr_format": 2}, PACKED | {"filters": [numcodecs.Delta("<i2")]}),
}
if not zarr.__version__.startswith("2."):
    FORMATS["Zarr with shards"] = "a.zarr", {}, CHUNKED | {"shards": (10, 4, 4)}
    FORMATS["big-endian Zarr"] = "a.zarr", {}, {"serializer": zarr.codecs.BytesCodec(endian="big"), "compressors": None}
    FORMATS["Zarr with Blosc"] = "a.zarr", {}, {"compressors": [zarr.codecs.BloscCodec(), zarr.codecs.GzipCodec()]}


@pytest.fixture(params=["remembered", "read each time"])
def either_size(request, monkeypatch):
    if request.param == "read each time":
        monkeypatch.setattr("datamodules.columns.arrays.read.lazy.LAZY_FROM", 0)
        monkeypatch.setattr("datamodules.columns.arrays.read.cube_file._READ_AT_ONCE", 2000)


def assert_holds(module, cube):
    inputs = whole(module)[0]
    assert list(inputs) == list(cube)
    for name, rows in inputs.items():
        assert_array_equal(rows, cube[name].values.astype(np.float32), strict=True)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("time_axis", [0, 2])
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.sampled
def test_values_equal_xarrays(form, time_axis):
    name, options, encoding = FORMATS[form]
    cube = weather().transpose(..., "time") if time_axis else weather()
    stored = xr.load_dataset(save(cube, name, encoding={"sst": encoding}, **options)).transpose("time", ...)
    assert np.isnan(stored["sst"]).sum() == 48
    assert_holds(cubes(path=name, inputs=["sst", "u"]), stored[["sst", "u"]])


@pytest.mark.filterwarnings("ignore:variable .* non-conforming")
def test_era_interim_is_unpacked(real_data):
    module = cubes(path=real_data / "science/eraint_uvz.nc")
    assert_holds(module, xr.load_dataset(module.path))
    assert whole(module)[0]["z"].mean(dtype=float) == pytest.approx(61_179.39, abs=0.01)


def test_a_float_that_netcdf_never_wrote_is_missing():
    save(
        xr.Dataset({"u": (("time", "x"), np.float32([[1, 9.96921e36]]))}), "a.nc", encoding={"u": {"_FillValue": None}}
    )
    assert_array_equal(whole(cubes(path="a.nc"))[0]["u"], [[1, np.nan]])


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_files_are_joined_by_time_whatever_their_names_and_axes(suffix):
    cube = weather()
    for name in cube:
        save(cube[[name]].isel(time=slice(10)), f"{name}_march{suffix}")
        save(cube[[name]].isel(time=slice(10, 23)).transpose(..., "time", "lat"), f"{name}_april{suffix}")
    save(cube.isel(time=23), f"zz{suffix}")
    assert_holds(cubes(path=f"*{suffix}"), cube)


def test_a_zarr_stores_variables_come_in_one_order():
    save(xr.Dataset({name: weather()["sst"] for name in "vtzqwu"}), "a.zarr")
    assert {"".join(cubes(path="a.zarr").input_shapes) for _ in range(3)} == {"qtuvwz"}


def test_a_missing_file_is_a_gap():
    cube = weather(18)[["sst"]]
    for start in 0, 12:
        save(cube.isel(time=slice(start, start + 6)), f"{start}.nc")
    inputs, labels, _ = whole(cubes(path="*.nc", lookback=3, horizon=2, on_gap="split"))
    expected = cube["sst"].values[np.add.outer([0, 1, 12, 13], range(5))].astype(np.float32)
    assert_array_equal(np.hstack([inputs["sst"], labels["sst"]]), expected)
    with pytest.raises(DataError, match="Gaps cost 2 of the 10 windows"):
        cubes(path="*.nc", horizon=2).setup()


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_months_of_any_calendar_are_steps(calendar):
    months = xr.date_range("2250", periods=24, freq="MS", calendar=calendar, use_cftime=True)
    cube = weather().assign_coords(time=months).drop_isel(time=10)
    cube["time_bnds"], cube["time"].attrs["bounds"] = (("time", "ends"), np.zeros((23, 2))), "time_bnds"
    module = cubes(path=save(cube, "a.nc"), lookback=4, horizon=1, on_gap="split")
    assert (len(module.split_indices("train")), list(module.input_shapes)) == (6 + 9, ["sst", "u"])


def test_months_since_a_date_are_plain_numbers():
    cube = weather().assign_coords(time=("time", np.arange(24) + 0.5, {"units": "months since 1960-01-01"}))
    assert len(cubes(path=save(cube, "a.nc"), lookback=4, horizon=1).split_indices("train")) == 20


@pytest.mark.parametrize("one_time", [False, True])
def test_a_variable_without_time_is_repeated_if_it_is_named(one_time):
    cube = weather()
    save(cube, "fields.nc")
    sea = cube["sst"][:1] if one_time else cube["sst"][0].drop_vars("time")
    land = save(xr.Dataset({"sea": sea.notnull().astype("f4")}), "mask.nc")
    assert list(cubes(path="*.nc").input_shapes) == ["sst", "u", "sea"][: 2 + one_time]
    inputs, _, weights = whole(
        cubes(path=["fields.nc", land], inputs=["u", "lat"], labels=["sst"], weights={"sst": "sea"})
    )
    assert_array_equal(inputs["lat"], np.tile(cube["lat"].values, (24, 1)))
    assert_array_equal(weights["sst"], cube["sst"].notnull())
    assert list(cubes(path="*.nc", inputs=["sst", "sea"], lookback=2, horizon=1).label_shapes) == ["sst"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cube: cube.assign_coords(lat=-cube["lat"]), "different values of 'lat', in a.nc and b.nc"),
        (lambda cube: cube.assign(sst=cube["sst"].assign_attrs(units="degC")), "different units, K and degC"),
        (lambda cube: cube.assign_coords(time=cube["time"] - np.timedelta64(6, "h")), "twice, in a.nc and in b.nc"),
        (lambda cube: cube.drop_vars("u"), "'sst' and 'u' .* different times: only one has 2020-01-04"),
        (lambda cube: cube.rename(time="valid_time"), "has no 'time' in b.nc"),
        (lambda cube: cube.isel(level=0), "'u' has different axes"),
        (lambda cube: cube.convert_calendar("noleap"), "different ways"),
    ],
)
def test_files_that_do_not_fit_together_are_named(change, message):
    cube = weather()
    cube["sst"].attrs["units"] = "K"
    save(cube.isel(time=slice(12)), "a.nc")
    save(change(cube.isel(time=slice(12, None))), "b.nc")
    with pytest.raises(DataError, match=message):
        cubes(path="*.nc").setup()


def test_variables_on_other_grids_are_noticed():
    cube = weather()
    save(cube[["sst"]], "sst.nc")
    save(cube[["u"]].sortby("lat"), "flipped.nc")
    with pytest.raises(DataError, match=r"'sst' in sst\.nc and 'u' in flipped\.nc differ in their 'lat'"):
        cubes(path=["sst.nc", "flipped.nc"]).setup()
    with pytest.raises(DataError, match=r"\['lat', 'lon'\], but 'u' has them as \['lon', 'lat'\]"):
        cubes(path=["sst.nc", save(cube[["u"]].transpose(..., "lat"), "turned.nc")]).setup()
    assert cubes(path=["sst.nc", save(weather(rows=9)[["u"]], "fine.nc")]).input_shapes == {
        "sst": (5, 6),
        "u": (2, 9, 6),
    }


@pytest.mark.parametrize(
    ("change", "layout"),
    [
        (lambda sst: sst.assign_attrs(units="degC"), r"\(lat falling, lon\) in degC"),
        (lambda sst: sst.sortby("lat"), r"\(lat, lon\) in K"),
        (lambda sst: sst.T, r"\(lon, lat falling\) in K"),
    ],
)
def test_a_test_file_that_is_laid_out_differently_is_refused(change, layout):
    sst = weather()["sst"].assign_attrs(units="K")
    with pytest.raises(DataError, match=rf"{layout} in b\.nc, but as \(lat falling, lon\) in K in a\.nc"):
        cubes(path=save(sst, "a.nc"), test_path=save(change(sst), "b.nc")).setup()


@pytest.mark.parametrize("units", [("K", "kelvin"), ("m s**-1", "m/s"), ("kg m-2 s-1", "kg/m^2/s"), ("K", None)])
def test_other_spellings_of_units_and_axes_are_the_same(units):
    cube = weather()[["sst"]]
    first, second = (cube["sst"].assign_attrs({"units": own} if own else {}) for own in units)
    save(first[:8], "a.nc"), save(second[8:16], "b.nc"), save(second[16:].rename(lat="latitude"), "c.nc")
    assert len(cubes(path=["a.nc", "b.nc"], test_path="c.nc").split_indices("test")) == 8


@pytest.mark.parametrize("units", [("K", "degC"), ("m", "mm"), ("Pa", "hPa"), ("m/s", "m s"), ("1", "1e-3")])
def test_units_are_compared_also_if_the_first_file_has_none(units):
    for number, attrs in enumerate([{}, *({"units": own} for own in units)]):
        save(weather()["sst"][8 * number : 8 * number + 8].assign_attrs(attrs), f"{number}.nc")
    with pytest.raises(DataError, match=r"different units, .* in 1\.nc and 2\.nc"):
        cubes(path="*.nc").setup()


def test_damaged_files_are_named():
    Path("a.nc").write_text("<html>Log in first</html>")
    with pytest.raises(DataError, match=r"Cannot read a\.nc"):
        cubes(path="a.nc").setup()
    module = cubes(path=save(weather().astype("f4"), "a.zarr", zarr_format=2))
    Path("a.zarr/sst/0.0.0").write_bytes(b"cut short")
    with pytest.raises(DataError, match=r"Cannot read 'sst' in .*a\.zarr"):
        whole(module)


class Trap:
    def __reduce__(self):
        return Path("sprung").touch, ()


def test_a_zarr_store_cannot_run_code():
    save(weather(), "a.zarr", zarr_format=2)
    about = Path("a.zarr/lat/.zarray")
    about.write_text(json.dumps(json.loads(about.read_text()) | {"compressor": {"id": "pickle"}}))
    Path("a.zarr/lat/0").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(DataError, match="lat is stored as pickles"):
        cubes(path="a.zarr").setup()
    assert not Path("sprung").exists()


@pytest.mark.parametrize("windows", [{"lookback": 3, "horizon": 2}, {"horizon": 2}])
def test_a_batch_reads_each_chunk_once_and_setup_only_the_last(windows, monkeypatch):
    monkeypatch.setattr("datamodules.columns.arrays.read.lazy.LAZY_FROM", 0)
    monkeypatch.setattr("datamodules.columns.arrays.read.cube_file._READ_AT_ONCE", 1000)
    chunks, read = Counter(), CubeFile.read

    def counted(self, name, dims, rows=None):
        chunks.update(() if name == "time" else set((rows // 4).tolist()))
        return read(self, name, dims, rows)

    monkeypatch.setattr(CubeFile, "read", counted)
    save(weather(80)[["sst"]].astype("f4"), "a.zarr", encoding={"sst": {"chunks": (4, 5, 6)}})
    module = cubes(path="a.zarr", num_workers=0, return_indices=True, **windows)
    module.setup()
    assert chunks == {19: 1}  # It shows whether the last steps are those of the future.
    loader = module.train_dataloader()
    chunks.clear()
    for batch in loader:
        rows = np.add.outer(batch.sample_index.numpy(), range(windows.get("lookback", 1) + 2))
        assert chunks == dict.fromkeys((rows // 4).ravel().tolist(), 1)
        chunks.clear()


def test_statistics_by_name_pass_over_missing_cells_and_fit_another_resolution(monkeypatch):
    monkeypatch.setattr("datamodules.columns.arrays.fitting._FITTED_AT_ONCE", 1500)
    coarse, fine = weather(), weather(rows=9)
    options = {"lookback": 2, "horizon": 1, "standardize": True}
    trained = cubes(path=save(coarse, "coarse.zarr"), standardize_over="name", **options | {"val_split": 4})
    module = ArrayDataModule(test_path=save(fine, "fine.nc"), standardize_over="name", **options)
    module.load_state_dict(trained.state_dict())
    labels = whole(module, "test")[1]
    for name, train in coarse.isel(time=slice(20)).items():
        assert module.standardizer.mean[name].shape == ()
        assert_allclose(labels[name][:, 0], (fine[name][2:] - train.mean()) / train.std(), atol=1e-4)
    with pytest.raises(DataError, match=r"'sst' has NaN .*`standardize_over`"):
        cubes(path="coarse.zarr", **options).train_dataloader()


def test_several_files_of_arrays_follow_each_other(monkeypatch):
    monkeypatch.setattr("datamodules.columns.arrays.read.lazy.LAZY_FROM", 0)
    for year, values in (2020, [[1.0], [2]]), (2021, [[3.0]]), (2022, [[4.0, 5]]):
        with h5py.File(f"{year}.h5", "w") as file:
            file["u"] = values
    assert whole(cubes(path="{2020..2021}.h5", each_file="part"))[0]["u"].tolist() == [[1], [2], [3]]
    with pytest.raises(DataError, match=r"shape \(1,\) in 2020\.h5, but .* \(2,\) in 2022\.h5"):
        cubes(path="*.h5", each_file="part").setup()


@pytest.mark.slow
def test_a_cube_larger_than_a_memory_cap_trains_under_it():
    assert "trained under the cap" in finish(start_python("-m", "tests.science.under_a_cap"))


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_scaled_numbers_are_xarrays_to_the_bit(suffix):
    raw, variables = np.int64([[0, 1, -7], [99, -120, 37]]), {}
    for kind, floats in product(("i1", "i2", "i4", "f4", "f8"), (np.float32, np.float64)):
        scale, offset, fill = {"scale_factor": floats(-0.37)}, {"add_offset": floats(273.15)}, np.dtype(kind).type(-7)
        unsigned = {"_Unsigned": "true"} if kind[0] == "i" else {}
        for packing, marks in product(({}, scale, offset, scale | offset), ({}, {"missing_value": fill}, unsigned)):
            variables[f"v{len(variables)}"] = ("time", "x"), raw.astype(kind), packing | marks
    path = save(xr.Dataset(variables), f"a{suffix}")
    with default_dtype(torch.float64):
        ours = whole(cubes(path=path))[0]
    for name, expected in xr.load_dataset(path).items():
        assert ours[name].astype(expected.dtype).tobytes() == expected.values.tobytes(), variables[name]
        assert_array_equal(ours[name], expected.values)
