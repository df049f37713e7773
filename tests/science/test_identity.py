"""Numbers that float32, or any float, cannot tell apart."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import scale

from datamodules import (
    ArrayDataModule,
    CollocationDataModule,
    DataError,
    RecordsDataModule,
    TableColumns,
    TableDataModule,
)
from datamodules.science.transforms import Normalize, Scale, Translate
from tests.science.support import whole

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules", "error::RuntimeWarning")

START, STEPS = 1_700_000_000, np.arange(60)
TIMES, SCALED = START + np.arange(60.0), scale(np.arange(60.0))
arrays = partial(ArrayDataModule, val_split=0, num_workers=0)
table = partial(TableDataModule, val_split=0, num_workers=0)


def in_memory(data, **options):
    return arrays(arrays=data, **options)


def in_files(data, **options):
    for name, values in data.items():
        np.save(name, values)
    return arrays(path=".", **options)


def in_a_table(data, **options):
    pd.DataFrame(data).to_csv("table.csv", index=False)
    return table(path="table.csv", **options)


@pytest.fixture(params=[in_memory, in_files, in_a_table])
def make(request, monkeypatch):
    if request.param is in_files:
        monkeypatch.setattr("datamodules.columns.arrays.read.lazy.LAZY_FROM", 0)
    return request.param


@pytest.mark.parametrize("values", [TIMES, START + STEPS, 16_000_000 + STEPS, 1 + STEPS * 1e-9, STEPS * 1e50])
def test_standardize_sees_every_digit(make, values):
    inputs, labels, _ = whole(make({"t": values, "x": STEPS / 2, "u": -values}, labels=["u"], standardize=["t", "u"]))
    assert_allclose(inputs["t"].ravel(), SCALED, atol=1e-5)
    assert_allclose(labels["u"].ravel(), -SCALED, atol=1e-5)
    assert {rows.dtype.name for rows in (inputs | labels).values()} == {"float32"}


def test_windows_grids_and_repeated_times_are_standardised_exactly(make):
    inputs, labels, _ = whole(make({"t": TIMES}, horizon=1, standardize=True))
    assert_allclose(inputs["t"].ravel(), scale(STEPS[:-1] / 1), atol=1e-5)
    assert_allclose(labels["t"].ravel()[:-1], inputs["t"].ravel()[1:])
    inputs = whole(make({"x": [0.5]}, inputs=["x"], timestamps=TIMES.tolist(), standardize=True))[0]
    assert_allclose(inputs["t"].ravel(), SCALED, atol=1e-5)
    inputs = whole(in_memory({"x": [0.5, 1], "t": TIMES}, grid=True, standardize=True))[0]
    assert_allclose(inputs["t"].ravel(), np.tile(SCALED, 2), atol=1e-5)


def test_the_standardizer_and_a_test_file_keep_the_digits():
    np.savez("test.npz", t=TIMES[7:8])
    module = in_memory({"t": TIMES}, standardize=True, test_path="test.npz", group_repeats=False)
    assert_allclose(whole(module, "test")[0]["t"], SCALED[7:8], atol=1e-6)
    scaled = module.standardizer.apply({"t": torch.tensor(START + STEPS)})
    assert_allclose(scaled["t"], SCALED, atol=1e-6)
    assert scaled["t"].dtype == torch.float32
    assert_allclose(module.standardizer.invert(scaled)["t"], TIMES, rtol=0, atol=1e-4)


@pytest.mark.parametrize("values", [TIMES, START + STEPS])
@pytest.mark.parametrize("option", ["transforms", "batch_transforms"])
@pytest.mark.parametrize("transform", [Translate({"t": -START}), Normalize(START, 1)])
def test_built_in_transforms_see_every_digit(make, values, option, transform):
    assert_array_equal(
        whole(make({"t": values}, **{option: [transform]}))[0]["t"].ravel(), np.float32(STEPS), strict=True
    )


def test_a_users_transform_gets_float32_wherever_that_is_enough():
    seen = []

    def look(inputs, labels, weights):
        seen.append({name: rows.dtype for name, rows in inputs.items()})
        return inputs, labels, weights

    data = {"t": TIMES, "x": STEPS / 7 + 1000, "year": 2020.0 + STEPS % 2, "flat": 1 + STEPS % 2 * 2.0**-52}
    module = in_memory(data, standardize=True, transforms=[look], batch_transforms=[look])
    assert_allclose(whole(module)[0]["t"], SCALED, atol=1e-5)
    assert seen[-1] == dict.fromkeys(data, torch.float32)
    assert seen[-2] == seen[-1] | {"t": torch.float64}


def test_digests_are_those_of_the_values_in_float32(make):
    def digests(values):
        return make({"t": values, "u": values}, labels=["u"], standardize=True).fingerprint()["data"]

    assert digests(TIMES) == digests(np.float64(np.float32(TIMES)))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (TIMES, {}, "rounds it by up to 59, and its standard deviation is 17.3"),
        (TIMES + 0.25, {}, "rounds it"),
        (48.1 + STEPS * 1e-6, {}, "rounds it"),
        (20240101.0 + STEPS % 28 + STEPS % 12 * 100, {}, "rounds it by up to 1,"),
        (STEPS * 1e-50, {}, "rounds it"),
        (STEPS * 1e50, {}, r"makes 5.9e\+51 infinite"),
        (TIMES, {"transforms": [Scale({"t": 1e-9})]}, "rounds it"),
    ],
)
@np.errstate(over="ignore")
def test_numbers_that_float32_spoils_are_not_served(make, values, options, message):
    module = make({"t": values}, **options)
    assert module.input_shapes  # A model may be sized before its Trainer asks for float64.
    with pytest.raises(DataError, match=f"'t' in .* float32, which {message}.*`standardize`"):
        module.train_dataloader()
    with pytest.warns(UserWarning, match="float32.*let pass"):
        make({"t": values}, rules_version=1, **options).train_dataloader()


def test_one_spoilt_entry_or_value_is_found():
    with pytest.raises(DataError, match="'x' in `arrays` does not fit float32, which rounds"):
        in_memory({"x": np.stack([STEPS / 7, TIMES], 1)}).train_dataloader()
    with pytest.raises(DataError, match=r"makes 1e\+39 infinite"):
        in_memory({"x": np.where(np.arange(50_000) == 9000, -1e39, 0.5)}).train_dataloader()
    columns = {"facts": TableColumns("t")}
    with pytest.raises(DataError, match="'t' in `path` does not fit float32"):
        RecordsDataModule(path=pd.DataFrame({"t": TIMES}), columns=columns).train_dataloader()


def test_integers_that_even_float64_merges_are_refused(make):
    with pytest.raises(DataError, match=r"(float64|than a float holds).*Subtract an offset"):
        make({"t": START * 10**9 + STEPS}, standardize=["t"]).setup()


def test_rounding_that_is_slight_beside_the_spread_is_ordinary():
    rng = np.random.default_rng(0)
    data = {"price": rng.normal(1e9, 1e8, 50_000), "density": rng.normal(1e19, 1e18, 50_000)}
    data |= {"people": np.append(rng.integers(0, 10**8, 49_998), [2.0**26, 2**26 + 1])}
    data |= {"longitude": rng.normal(-122.3, 0.002, 50_000), "flat": np.full(50_000, START + 1.0)}
    in_memory(data | {"id": START + np.arange(50_000), "day": START + 86_400.0 * np.arange(50_000)}).train_dataloader()
    field = rng.normal(size=(40, 8, 8))
    field[:, 0] = 1 + 1e-11 * field[:, 0]
    in_memory({"u": field}).train_dataloader()
    np.savez("test.npz", t=TIMES + 5000)
    in_memory({"t": START + STEPS * 1e6}, test_path="test.npz").test_dataloader()


@pytest.mark.parametrize(
    "times", [TIMES, START + STEPS, START * 10**9 + STEPS, START + STEPS / 1000, STEPS * 1e-9, 10.0 ** (STEPS - 30)]
)
def test_timestamps_pick_their_own_rows_and_no_neighbour(times):
    options = {"arrays": {"t": times, "row": STEPS}, "standardize": True}
    assert whole(arrays(timestamps=times[[20, 19]].tolist(), **options))[0]["row"].tolist() == [20, 19]
    with pytest.raises(DataError, match="no sample"):
        arrays(timestamps=[(2 * times[-1] - times[-3]).item()], **options).setup()


def test_timestamps_allow_for_rounding():
    data = {"t": [0.3, 0.1 + 0.2, float(np.float32(0.3)), 1 / 3, 1e-17, 0], "row": np.arange(6)}
    assert whole(in_memory(data, timestamps=[0.333333, 0.3, 0]))[0]["row"].tolist() == [3, 0, 1, 2, 4, 5]


IDS = {
    "int64": np.arange(20) + 10**18,
    "uint64": np.arange(20, dtype=np.uint64) + np.uint64(2**63),
    "a list that spans int64's end": [5, *(2**63 + n for n in range(19))],
    "a list beyond uint64": [-5, *(10**30 + n for n in range(19))],
    "nullable": pd.array(np.arange(20) + 10**18, "Int64"),
}


@pytest.mark.parametrize("kind", IDS)
def test_long_ids_are_split_as_short_ones_in_the_same_order(kind):
    ours, expected = (in_memory({"x": STEPS[:20], "g": g}, group_by="g", val_split=5) for g in (IDS[kind], STEPS[:20]))
    assert ours.fingerprint() == expected.fingerprint()


def test_long_classes_keep_their_names():
    ids = [5, 2**63 + 1, 2**63 + 2]
    module = in_memory({"x": STEPS, "k": ids * 20}, labels=["k"], stratify_by="k")
    assert module.class_names == list(map(str, ids))


@pytest.mark.parametrize("option", ["group_by", "stratify_by"])
@pytest.mark.parametrize("ids", [np.float32(START + STEPS % 20 * 99), np.float64(10**18 + STEPS % 20 * 99)])
def test_float_ids_too_large_to_be_exact_are_named(option, ids):
    with pytest.warns(UserWarning, match="'g' in `arrays` holds float.* too large to be exact"):
        in_memory({"x": STEPS, "g": ids}, inputs=["x"], **{option: "g"}).setup()


@pytest.mark.parametrize("role", ["inputs", "labels"])
def test_a_group_column_that_is_also_a_number_keeps_its_numeric_order(role):
    Path("table.csv").write_text("x;g\n" + "".join(f"{n};{n % 20},5\n" for n in STEPS))
    ours = table(path="table.csv", group_by="g", val_split=15, **{role: ["g"]})
    expected = in_memory({"x": STEPS, "g": STEPS % 20}, group_by="g", val_split=15)
    assert_array_equal(ours.split_indices("val"), expected.split_indices("val"))


def test_collocation_bounds_too_narrow_for_float32_are_named():
    with pytest.raises(DataError, match="few values between the `bounds` of 't'"):
        CollocationDataModule(bounds={"x": (0, 1), "t": (START, START + 60)}).train_dataloader()
