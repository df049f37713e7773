"""Stored numbers that stand for other values, for none, or for a file's own bookkeeping."""

import struct
from functools import partial
from itertools import count

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat
from scipy.sparse import csc_matrix

from datamodules import ArrayDataModule, DataError
from tests.science.support import whole

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

arrays = partial(ArrayDataModule, val_split=0, num_workers=0)
RAW = np.int16([[1, 2], [3, -4], [5, 6]])


@pytest.fixture(params=["loaded", "mapped", "chunked", "opened by the user"])
def read(request, monkeypatch):
    numbers = count()

    def read(values, fillvalue=None, missing=None, **attributes):
        path = f"{next(numbers)}.h5"  # An earlier module may still have its file open.
        with h5py.File(path, "w") as file:
            chunks = request.param == "chunked" or None
            file.create_dataset("u", data=values, chunks=chunks, fillvalue=fillvalue).attrs.update(attributes)
        if request.param == "opened by the user":
            with h5py.File(path) as file:
                return whole(arrays(arrays={"u": file["u"]}, missing=missing))[0]["u"]
        return whole(arrays(path=path, missing=missing))[0]["u"]

    if request.param in ("mapped", "chunked"):
        monkeypatch.setattr("datamodules.columns.arrays.read.lazy.LAZY_FROM", 0)
    return read


def test_packed_values_are_unpacked(read):
    packing = {"scale_factor": [0.5], "add_offset": 273.15, "_FillValue": np.int16(-32767)}
    assert_allclose(read(RAW.astype(">i2"), **packing), RAW / 2 + 273.15)
    assert_allclose(read(RAW, valid_range=[271.15, 276.15], **packing), RAW / 2 + 273.15)
    assert_array_equal(read(np.int8([1, -2]), _Unsigned=np.bytes_("true")), np.uint8([1, 254]), strict=True)
    assert read(np.int8([1, -2]), _Unsigned="true", scale_factor=2).tolist() == [2, 508]


def test_marks_that_no_value_uses_change_nothing(read):
    unused = {"_FillValue": -9, "missing_value": "none", "valid_range": np.int16([-4, 6]), "scale_factor": 1.0}
    assert_array_equal(read(RAW, **unused), RAW, strict=True)


@pytest.mark.parametrize(("value", "named"), [(np.nan, "NaN"), (-np.inf, "an infinite value"), (np.nan * 1j, "NaN")])
def test_nan_is_refused_unless_it_is_kept(read, value, named):
    values = np.array([[1, 2], [3, 4], [5, value]])
    with pytest.raises(DataError, match=f"'u' in .* has {named} at sample 2.*set `missing` to keep"):
        read(values, _FillValue=np.nan)
    assert_array_equal(read(values, missing="keep", _FillValue=np.nan), values)


def test_an_old_run_and_a_checkpoint_keep_their_nan():
    data = {"u": [1, np.nan]}
    assert_array_equal(whole(old := arrays(arrays=data, rules_version=1))[0]["u"], data["u"])
    (module := arrays(arrays=data)).load_state_dict(old.state_dict())
    assert_array_equal(whole(module)[0]["u"], data["u"])


@pytest.mark.parametrize(
    ("values", "attributes", "reason"),
    [
        (RAW, {"_FillValue": np.int16(-4), "scale_factor": 0.1}, "_FillValue"),
        (RAW, {"missing_value": [-9, -4]}, "missing_value"),
        (RAW, {"missing_value": "-4"}, "missing_value"),
        (np.float32(RAW / 10), {"_FillValue": -0.4}, "_FillValue"),
        (RAW, {"valid_range": np.int16([0, 9]), "add_offset": 99.0}, "valid_range"),
        (RAW, {"valid_min": 0}, "valid_min"),
        (-RAW, {"valid_max": 0.5}, "valid_max"),
        (RAW, {"_Unsigned": "true", "_FillValue": np.int16(-4)}, "_FillValue"),
        (np.where(RAW < 0, 9.969209968386869e36, RAW), {"fillvalue": 9.969209968386869e36}, "_FillValue"),
    ],
)
def test_a_missing_value_is_named(read, values, attributes, reason):
    with pytest.raises(DataError, match=rf"'u' in .* missing value at \[1, 1\].*`{reason}`"):
        read(values, **attributes)


def test_a_netcdf_dimension_is_not_an_array():
    with h5py.File("a.h5", "w") as file:
        file["u"] = RAW
        file.create_dataset("time", 3, "f4").attrs["NAME"] = b"This is a netCDF dimension but not a netCDF variable. 3"
    assert list(whole(arrays(path="a.h5"))[0]) == ["u"]


@pytest.mark.parametrize(
    "values",
    [
        np.ma.masked_less(RAW, 0),
        list(np.ma.masked_less(RAW, 0)),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.DataFrame({"a": [1.0, 2, 3], "b": pd.array([1, None, 3], "Float64")}),
        pd.Series([1, None, 3], dtype="category"),
        pd.Series(["a", None, "b"]),
        pa.array([1, None, 3]),
        ["a", np.nan, "b"],
    ],
    ids=lambda values: type(values).__name__,
)
def test_masked_and_null_values_are_named(values):
    with pytest.raises(DataError, match="'u' in `arrays` has a missing value at sample 1"):
        arrays(arrays={"x": RAW, "u": values}, labels=["u"]).setup()


def test_masked_weights_are_named():
    masked = np.ma.masked_less(RAW, 0)
    for rule in masked, lambda inputs: masked:
        with pytest.raises(DataError, match=r"`weights`.* missing value at sample 1"):
            arrays(arrays={"x": RAW, "u": RAW}, labels=["u"], weights={"u": rule}).setup()


def test_types_that_could_hold_a_missing_value_are_read():
    data = {"a": np.ma.masked_less(RAW[:, 0], 0), "b": pd.Series([1, 3, 5], dtype="Int64"), "c": pa.array([1, 3, 5])}
    assert [rows.tolist() for rows in whole(arrays(arrays=data))[0].values()] == [[1, 3, 5]] * 3


@pytest.mark.parametrize("kind", ["string", "table", "datetime", "cell", "empty", "sparse", "function_handle"])
def test_matlabs_bookkeeping_is_not_served(kind):
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", data=[np.arange(6.0)]).attrs["MATLAB_class"] = np.bytes_("double")
        if kind in ("sparse", "function_handle"):
            stored = file.create_group("v")
            stored["data"] = np.ones(6)
        else:
            stored = file.create_dataset("v", data=np.uint32([[0xDD000000, 2, 1, 1, 1, 1]]))
        flag = {"empty": {"MATLAB_empty": np.uint8(1)}, "sparse": {"MATLAB_sparse": 6}}.get(kind, {})
        stored.attrs.update(flag, MATLAB_class=np.bytes_("double" if flag else kind))
    with open("a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with pytest.raises(DataError, match=rf"'v' in a\.mat is (a MATLAB|an) {kind}"):
        arrays(path="a.mat").setup()
    assert whole(arrays(path="a.mat", inputs=["x"]))[0]["x"].ravel().tolist() == list(range(6))


def test_older_matlab_files_name_what_is_not_a_matrix():
    savemat("a.mat", {"cell": np.array([1, "a"], object), "struct": {"a": 1}, "sparse": csc_matrix(RAW < 0)})
    for kind in "cell", "struct":
        with pytest.raises(DataError, match=f"is a MATLAB {kind}"):
            arrays(path="a.mat", inputs=[kind]).setup()
    assert_array_equal(whole(arrays(path="a.mat", inputs=["sparse"]))[0]["sparse"], RAW < 0)


def test_an_object_in_an_older_matlab_file_is_named():
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    savemat("a.mat", {"x": RAW})
    names = b"".join(element(1, text) for text in (b"when", b"MCOS", b"datetime"))
    with open("a.mat", "ab") as file:
        file.write(element(14, element(6, struct.pack("<II", 17, 0)) + names + element(14, b"")))
    with pytest.raises(DataError, match=r"a\.mat .*MATLAB (object|opaque)"):
        arrays(path="a.mat").setup()
