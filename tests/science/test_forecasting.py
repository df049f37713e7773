"""Windows with a look-back, against a search by hand and scikit-learn."""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import event, example, given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

from datamodules import ArrayDataModule, DataError, OptionError, TableDataModule
from datamodules.science.transforms import Log1p, Squeeze
from tests.science.support import lists_of, table_of, whole
from tests.support.training import fit

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

STEPS = np.arange(40.0)
steps = partial(ArrayDataModule, arrays={"x": STEPS}, lookback=3, horizon=2, num_workers=0)


def windows_of(module, split="train"):
    inputs, labels, _ = whole(module, split)
    return np.hstack([inputs["x"], labels["x"]]).reshape(len(inputs["x"]), -1).astype(int).tolist()


def search(series, lookback, horizon, stride, period):
    """Return each window whose labels lie in a period, as 1000 times its series plus its times."""
    found = []
    for number, times in enumerate(series):
        wait = 0
        for first in range(max(times) + 1):
            window = range(first, first + lookback + horizon)
            fits = set(window) <= times and set(window[lookback:]) <= set(period)
            found += [[1000 * number + time for time in window]] * (fits and not wait)
            wait = (wait + 1) % stride if fits else 0
    return found


ragged = st.builds(
    lambda first, length, gaps: {first, first + 1} | (set(range(first, first + length)) - gaps),
    st.integers(0, 12),
    st.integers(2, 40),
    st.sets(st.integers(0, 50), max_size=5),
)


@given(
    series=st.lists(ragged, min_size=1, max_size=4),
    sizes=st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3)),
    held=st.tuples(st.integers(3, 6), st.integers(3, 6)),
    clock=st.sampled_from(["whole", "tenths", "hours", "months"]),
)
@example([set(range(30)) - {9}, set(range(5, 27)), {3, 4}], (4, 3, 2), (6, 6), "months")
def test_no_window_crosses_a_series_a_gap_or_a_split(series, sizes, held, clock):
    ids, times = np.random.default_rng(0).permutation([(n, time) for n, own in enumerate(series) for time in own]).T
    stamps = {
        "whole": 7 * times,
        "tenths": 0.1 * times,
        "hours": times.astype("M8[h]"),
        "months": times.astype("M8[M]"),
    }
    arrays, moments = {"x": 1000.0 * ids + times, "id": ids, "when": stamps[clock]}, sorted(set(times))
    val, test = max(len(moments) - sum(held), 0), max(len(moments) - held[1], 0)
    periods = {"train": moments[:val], "val": moments[val:test], "test": moments[test:]}
    options = dict(zip(("lookback", "horizon", "stride", "val_split", "test_split"), sizes + held, strict=True))
    options["time_step"] = {"whole": 7, "tenths": 0.1, "hours": "1h", "months": "MS"}[clock]
    module = steps(arrays=arrays, time_by="when", series_by="id", on_gap="split", **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* are in no window")
        for split, period in periods.items():
            event("has windows", bool(expected := search(series, *sizes, period)))
            if expected:
                assert windows_of(module, split) == expected
            else:
                with pytest.raises((DataError, OptionError), match="window"):
                    module.splits_named(split)
                break


def test_etth1_has_the_usual_windows_and_statistics(real_data):
    rows = pd.read_csv(real_data / "tables/ETTh1.csv", nrows=14_400)
    sizes = {"lookback": 336, "horizon": 96, "val_split": 2880, "test_split": 2880}
    module = table_of(rows.sample(frac=1, random_state=0), time_by="date", standardize=True, **sizes)
    values = rows.drop(columns="date")
    scaled = StandardScaler().fit(values[:8640]).transform(values)
    for split, start, stop, count in ("train", 0, 8640, 8209), ("val", 8304, 11520, 2785), ("test", 11184, 14400, 2785):
        inputs, labels, _ = whole(module, split)
        assert list(inputs) == list(labels) == list(values)
        assert (inputs["OT"].shape, labels["OT"].shape) == ((count, 336, 1), (count, 96, 1))
        for column, name in enumerate(values):
            expected = sliding_window_view(scaled[start:stop, column], 432)
            assert np.abs(np.hstack([inputs[name], labels[name]])[..., 0] - expected).max() < 1e-5


@pytest.mark.parametrize("fold", range(3))
def test_folds_are_rolling_origins(fold):
    module = steps(num_folds=3, fold=fold, test_split=5, standardize=True)
    train, val = list(TimeSeriesSplit(3).split(STEPS[:-5]))[fold]
    assert module.standardizer.mean["x"].item() == train.mean()
    module.standardize = False
    module.setup()
    assert np.unique(windows_of(module)).tolist() == train.tolist()
    assert np.unique(whole(module, "val")[1]["x"]).tolist() == val.tolist()


def test_fractions_are_of_the_steps_and_validation_is_a_tenth_by_default():
    module = steps(test_split=0.25)
    assert [windows_of(module, split)[0][3] for split in ("val", "test")] == [26, 30]


def test_inputs_and_labels_may_be_other_columns_of_any_form():
    rows = {"day": range(6), "sky": ["sun", "", "rain", "sun", "hail", "sun"], "heat": [1, "", 3, 8, 99, 99]}
    options = {"time_by": "day", "lookback": 2, "horizon": 1, "missing": "impute", "val_split": 2}
    module = table_of(
        rows | {"y": range(10, 16)}, inputs=["sky", "heat"], labels=["y"], weights={"y": "day"}, **options
    )
    assert lists_of(module) == {"sky": [2, 0, 0, 1], "heat": [1, 3, 3, 3], "y": [12, 13]}
    assert whole(module)[2]["y"].tolist() == [[[2]], [[3]]]
    with pytest.raises(DataError, match=r"'heat': the cell is empty .*drop"):
        table_of(rows, **options).setup()
    assert table_of(rows | {"heat": 1}, **options).label_shapes == {"heat": (1, 1)}


@pytest.mark.parametrize("by", [{}, {"time_by": "t"}, {"series_by": ["shop", "item"]}])
def test_a_dropped_row_is_a_gap(by):
    rows = {"x": [0, 1, "", 3, 4, 5], "t": range(6), "shop": "a", "item": 1}
    module = table_of(rows, inputs=["x"], lookback=1, horizon=1, missing="drop", on_gap="split", **by)
    with pytest.warns(UserWarning, match="1 of the 6 rows"):
        module.setup()
    assert windows_of(module) == [[0, 1], [3, 4], [4, 5]]


def test_ids_are_categories_to_the_model_and_are_not_forecast():
    module = table_of({"id": [7] * 4 + [30] * 4, "x": 1}, inputs=["id", "x"], series_by="id", lookback=2, horizon=1)
    assert (module.categories, list(module.label_shapes)) == ({"id": [7, 30]}, ["x"])


def test_steps_whose_labels_are_not_known_yet_are_predicted():
    new = pd.DataFrame({"x": [1, 2, 3], "y": [5, None, None]})
    module = table_of({"x": STEPS, "y": 0}, inputs=["x"], labels=["y"], lookback=2, horizon=1, test_path=new)
    assert lists_of(module, "predict") == {"x": [1, 2, 2, 3]}


def test_series_without_times_keep_their_rows_in_order():
    arrays = {"x": [0.0, 10, 20, 1, 11, 21], "a": ["p", "p", "q"] * 2, "b": [1, 2, 1] * 2}
    module = steps(arrays=arrays, series_by=["a", "b"], lookback=1, horizon=1, val_split=0)
    assert windows_of(module) == [[0, 1], [10, 11], [20, 21]]


@pytest.mark.parametrize("frequency", ["BME", "BMS", "SMS", "QE", "YS", "W"])
def test_calendar_steps_are_no_gaps(frequency):
    times = pd.date_range("2001", periods=80, freq=frequency).delete(40)
    module = steps(arrays={"x": np.arange(79.0), "t": times}, time_by="t", val_split=0)
    assert len(module.split_indices("train")) == 36 + 35


@pytest.mark.parametrize(("lengths", "forecasts"), [((5, 6), ["007", "12", "12"]), ((3, 6), ["007", "12", "12"])])
def test_a_series_that_is_too_short_for_labels_is_forecast_all_the_same(lengths, forecasts):
    new = pd.DataFrame({"item": np.repeat(["007", "12"], lengths), "x": 1})
    module = table_of({"item": 1, "x": STEPS}, series_by="item", lookback=3, horizon=2, test_path=new)
    (split,) = module.splits_named("predict")
    assert module.prediction_columns(split, torch.zeros(len(split), 2), None)["item"].tolist() == forecasts


def test_a_change_of_clocks_is_no_gap():
    days = pd.Series(pd.date_range("2024-03-01", periods=300, tz="Europe/Paris"))
    for module in (
        steps(arrays={"x": np.arange(300.0), "day": days}, time_by="day", val_split=0),
        table_of({"x": 1, "day": days}, time_by="day", lookback=3, horizon=2),
    ):
        assert len(module.split_indices("train")) == 296


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (
            ["2024-01-01", "2024-01-02", "2024-01-01"],
            r"2024-01-01 is repeated, at .*row 1 .* and .*row 3 .*`series_by`",
        ),
        (pd.bdate_range("2024", periods=30), "has at most 5. A step is 1 day.* 5 gaps .*weekends"),
        (["monday", "tuesday"], "'monday' is not a date"),
        ([1, "", 3], "the cell is empty"),
    ],
)
def test_faults_in_time_are_named(times, message):
    with pytest.raises(DataError, match=message):
        table_of({"when": times, "x": 1}, time_by="when", lookback=5, horizon=1, missing="impute").setup()


def test_steps_that_are_in_no_window_are_counted():
    with pytest.warns(UserWarning, match="4 of the 40 steps .* no window.* 4, in id new"):
        steps(arrays={"x": STEPS, "id": ["old"] * 36 + ["new"] * 4}, series_by="id").setup()


def test_another_file_must_come_later_and_have_the_same_step():
    def with_test(times):
        np.savez("test.npz", x=times, t=times)
        return steps(arrays={"x": STEPS, "t": STEPS}, time_by="t", test_path="test.npz", val_split=5)

    assert windows_of(with_test(np.arange(37.0, 42)), "test") == [[37, 38, 39, 40, 41]]
    with pytest.raises(DataError, match="`test_path` both have labels at 1 times, such as 39"):
        with_test(np.arange(36.0, 42)).setup()
    with pytest.raises(DataError, match="steps are 1 apart"):
        with_test(np.arange(40, 50, 0.5)).setup()
    with pytest.raises(DataError, match="9 gaps"):
        with_test(np.arange(40.0, 60, 2)).setup()


def log1p(inputs, labels, weights):
    assert inputs["x"].shape == (3, 2)
    return {"x": inputs["x"].log1p()}, {"x": labels["x"].log1p()}, weights


def test_statistics_follow_the_transforms():
    values = np.stack([STEPS, STEPS**2], 1)
    make = partial(steps, arrays={"x": values}, standardize=True, val_split=10)
    assert_allclose(make(transforms=[Log1p()]).standardizer.mean["x"], np.log1p(values[:30]).mean(0), rtol=1e-6)
    windows = sliding_window_view(np.log1p(values[:28]), 3, 0)
    assert_allclose(make(transforms=[log1p]).standardizer.std["x"], windows.std((0, 2)), rtol=1e-6)
    assert_allclose(make(standardize_over="name").standardizer.std["x"], values[:30].std(), rtol=1e-6)


def test_standardising_before_or_after_cutting_gives_the_same_bits():
    make = partial(
        steps, arrays={"x": np.sqrt(STEPS), "t": 1.7e9 + STEPS, "n": np.arange(40)}, standardize=["x", "t", "n"]
    )
    before, after = whole(make()), whole(make(train_transform=lambda *sample: sample))
    for part in range(2):
        for name in "xtn":
            assert_array_equal(before[part][name], after[part][name], strict=True)


def test_a_subclass_that_cuts_its_own_splits_fits_on_those():
    @dataclass(kw_only=True, eq=False, repr=False)
    class Early(ArrayDataModule):
        def cut_splits(self, name):
            return [split.where(np.arange(len(split)) < 6) for split in super().cut_splits(name)]

    module = Early(arrays={"x": STEPS}, lookback=3, horizon=2, standardize=True)
    assert module.standardizer.mean["x"].item() == STEPS[:10].mean()


def test_windows_take_no_memory_and_a_batch_is_its_own():
    values = torch.rand(1_000_000)
    module = steps(arrays={"x": values}, lookback=500_000, val_split=0, batch_size=2)
    batch, kept = next(iter(module.train_dataloader())), values.clone()
    batch.inputs["x"].zero_()
    assert batch.inputs["x"].shape == (2, 500_000)
    assert torch.equal(values, kept)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"lookback": 2, "horizon": 3}, "`lookback`, `horizon`"), ({"stride": 2}, "`stride` was 1 and is now 2")],
)
def test_a_restart_notices_other_windows(change, message):
    fit(steps(), max_epochs=1).trainer.save_checkpoint("a.ckpt")
    with pytest.raises(DataError, match=message):
        fit(steps(**change), "a.ckpt", max_epochs=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lookback": 3}, "`horizon` must be"),
        ({"lookback": 0, "horizon": 1}, "`lookback` must be"),
        ({"lookback": 1, "horizon": 1, "stride": 0}, "`stride` must be"),
        ({"lookback": 1, "horizon": 1, "group_by": "a"}, "`group_by` cannot"),
        ({"lookback": 1, "horizon": 1, "standardize": True, "transforms": [Squeeze()]}, "`batch_transforms`"),
        ({"horizon": 1, "stride": 2}, "`stride` cannot"),
        ({"time_by": True}, "`time_by` must be a name, or false"),
        ({"time_step": "1h"}, "`time_step` cannot"),
        ({"on_gap": "split"}, "`on_gap` cannot"),
        ({"horizon": 1, "on_gap": "fill"}, "`on_gap` must be"),
        *(({"horizon": 1, "time_step": step}, "`time_step` must be") for step in ("often", "0h", "-1h", "3", 0)),
    ],
)
def test_wrong_options_fail_in_the_constructor(options, message):
    with pytest.raises(OptionError, match=message):
        TableDataModule(path="a.csv", **options)
