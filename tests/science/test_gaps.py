import numpy as np
import pandas as pd
import pytest
import torch

from datamodules import ArrayDataModule, DataModuleError, TableDataModule
from datamodules.columns.arrays.read import lazy
from datamodules.columns.arrays.read.arrays import is_in_file
from datamodules.index import fixed_ticket
from datamodules.models import Forecaster

OPTIONS = {"on_gap": "impute", "lookback": 4, "horizon": 2, "num_workers": 0, "val_split": 0}
ABSENT = [5, 11, 12, 13]


def shop(frequency="D", count=30, **columns):
    dates = pd.date_range("2021-01-04", periods=count, freq=frequency)
    return pd.DataFrame({"date": dates, "sales": np.arange(count) ** 1.5 + 1, **columns})


def windows(data, name="train"):
    """Return the inputs, labels and weights of all windows of a split, in their order."""
    (split,) = data.splits_named(name)
    batch = data.recipe(split, False).batch(fixed_ticket(split.indices, 0, len(split)))
    return [{key: rows.numpy() for key, rows in part.items()} for part in batch[:3]]


def slid(values, first, size, span=6):
    values = np.asarray(values, np.float32)
    return np.stack([values[start + first : start + first + size] for start in range(len(values) - span + 1)])


@pytest.mark.parametrize(
    ("frequency", "step"), [("h", None), ("D", "1d"), ("MS", None), ("ME", "ME"), ("QE", None), ("B", "B")]
)
def test_windows_are_those_of_pandas(frequency, step):
    whole = shop(
        frequency, price=np.arange(30) / 7, kind=list("abc") * 10, plan=np.arange(30) % 4, trust=np.arange(30) / 4
    )
    whole.loc[[7, 14], ["sales", "trust"]] = np.nan
    whole.loc[[8, 20], "price"] = None
    table = whole.drop(ABSENT).sample(frac=1, random_state=0)
    data = TableDataModule(
        path=table,
        labels="sales",
        inputs=["date", "sales", "price", "kind"],
        future_inputs="plan",
        weights={"sales": "trust"},
        time_step=step,
        **OPTIONS,
    )
    inputs, labels, weights = windows(data)
    grid = table.set_index("date").sort_index().asfreq(frequency)
    filled = grid.ffill()
    assert np.array_equal(inputs["sales"][..., 0], slid(filled.sales, 0, 4))
    assert np.array_equal(inputs["price"][..., 0], slid(filled.price, 0, 4))
    assert np.array_equal(inputs["plan"][..., 0], slid(filled.plan, 0, 6))
    assert np.array_equal(inputs["kind"][..., 0], slid(filled.kind.map("_abc".index), 0, 4))
    assert np.allclose(inputs["date"][..., 0], slid((grid.index - grid.index[0]) / pd.Timedelta("1D"), 0, 4))
    assert np.array_equal(labels["sales"][..., 0], slid(filled.sales, 4, 2))
    assert np.array_equal(weights["sales"][..., 0], slid(grid.trust.fillna(0), 4, 2))
    true = data.splits_named("train")[0].source.true_values(np.arange(25))
    assert np.array_equal(true["sales"][..., 0], slid(grid.sales, 4, 2), equal_nan=True)


@pytest.mark.parametrize(
    ("marked", "options"),
    [(1, {}), (1, {"labels": None}), (1, {"future_inputs": "event"}), ("Easter", {})],
    ids=str,
)
def test_an_empty_cell_that_may_mean_none_is_left_to_missing(marked, options):
    table = shop(event=[marked, None, None, None, None] * 6).drop(ABSENT)
    options = OPTIONS | {"path": table, "labels": "sales", "inputs": ["sales", "event"]} | options
    with pytest.raises(DataModuleError, match=r"'event'.*If that means none") as error:
        windows(TableDataModule(**options))
    assert "on_gap" not in str(error.value)
    events = windows(TableDataModule(missing="impute", **options))[0]["event"]
    assert np.array_equal(events[:, :4, 0], slid(table.event.notna().reindex(range(30), method="ffill"), 0, 4))


@pytest.mark.parametrize("options", [{"labels": "sales"}, {"time_by": "date"}, {"missing": "impute"}])
def test_a_row_that_has_only_its_time_is_a_gap(options):
    table = shop(promo=np.arange(30) % 2, sky=["sun", "rain", "fog"] * 10).drop(ABSENT)
    options = OPTIONS | {"future_inputs": "promo"} | options
    blank = TableDataModule(path=table.set_index("date").asfreq("D").reset_index(), **options)
    torch.testing.assert_close(windows(blank), windows(TableDataModule(path=table, **options)))


def test_the_training_data_settles_what_is_a_measurement():
    table = shop(price=np.arange(30.0), event=[1, None] * 15)
    options = {"inputs": ["sales", "price", "event"], "labels": "sales", "missing": "impute"}
    trained = TableDataModule(path=table, **OPTIONS | options)
    next(iter(trained.train_dataloader()))
    later = shop(count=36)[30:].assign(price=[7, None] * 3, event=[1, None, 2] * 2)
    data = TableDataModule(test_path=later, num_workers=0, **options)
    data.load_state_dict(trained.state_dict())
    inputs = windows(data, "test")[0]
    assert (inputs["price"].ravel().tolist(), inputs["event"].ravel().tolist()) == ([7] * 4, [1, 0, 2, 1])


def test_a_flag_is_not_filled_with_ones_without_a_time_either():
    table = pd.DataFrame({"flag": [1, None, None] * 4, "y": np.arange(12) / 7})
    data = TableDataModule(path=table, labels="y", missing="impute", val_split=0, num_workers=0)
    assert windows(data)[0]["flag"].ravel().tolist() == [1, 0, 0] * 4
    old = TableDataModule(path=table, labels="y", missing="impute", val_split=0, num_workers=0, rules_version=1)
    assert windows(old)[0]["flag"].ravel().tolist() == [1] * 12


@pytest.mark.parametrize("lookback", [4, None])
def test_what_is_filled_in_is_not_fitted_on(lookback):
    table = shop(price=np.r_[np.nan, np.arange(29.0) ** 2]).drop(ABSENT)
    table.loc[[20, 21, 22], ["price", "sales"]] = np.nan
    options = OPTIONS | {"lookback": lookback, "val_split": 4}
    data = TableDataModule(
        path=table, labels="sales", inputs=["sales", "price"], standardize=True, missing="impute", **options
    )
    assert data._fitting.encoding.fills["price"] == [table.price.loc[:25].median()]
    train = table.loc[: 25 if lookback else 23]
    for name in "sales", "price":
        assert data.standardizer.mean[name].item() == pytest.approx(train[name].mean())
        assert data.standardizer.std[name].item() == pytest.approx(train[name].std(ddof=0))


def test_rows_without_labels_at_either_end_change_nothing():
    table = shop(count=40, promo=np.arange(40) % 2)
    table.loc[(table.index < 3) | (table.index > 34), "sales"] = np.nan
    options = OPTIONS | {"labels": "sales", "inputs": ["sales", "promo"], "val_split": 0.2}
    for name in "train", "val":
        got, expected = (windows(TableDataModule(path=own, **options), name) for own in (table, table.dropna()))
        np.testing.assert_equal(got, expected)


def test_an_input_without_a_past():
    table = pd.concat([shop(shop="a", price=5.0), shop(shop="b", price=np.r_[np.nan, np.nan, np.full(28, 9.0)])])
    options = OPTIONS | {"labels": "sales", "inputs": ["sales", "price"], "series_by": "shop"}
    with pytest.warns(UserWarning, match="2 rows .* before their series' first value of 'price'"):
        assert len(windows(TableDataModule(path=table, **options))[0]["price"]) == 25 + 23
    assert windows(TableDataModule(path=table, missing="impute", **options))[0]["price"][25, :, 0].tolist() == [
        5,
        5,
        9,
        9,
    ]
    with pytest.raises(DataModuleError, match=r"no past to fill it from.*`missing` to impute"):
        windows(TableDataModule(path=table.assign(price=table.sales.where(table.shop == "a")), **options))


@pytest.mark.parametrize("time_by", ["date", False])
def test_a_dropped_row_is_filled(time_by):
    table = shop(price=np.where(np.arange(30) == 9, np.nan, 1))
    data = TableDataModule(
        path=table, labels="sales", inputs=["sales", "price"], missing="drop", time_by=time_by, **OPTIONS
    )
    with pytest.warns(UserWarning, match="leaves out 1 of"):
        weights = windows(data)[2]
    assert np.array_equal(weights["sales"][..., 0], slid(table.price.notna(), 4, 2))


def test_an_inserted_step_has_its_own_time_and_no_id():
    table = pd.DataFrame({"t": np.arange(30) / 10, "y": np.arange(30.0) ** 2, "row": [f"r{n}" for n in range(30)]})
    data = TableDataModule(
        path=table.drop(ABSENT), time_by="t", inputs=["t", "y"], labels="y", id_column="row", **OPTIONS
    )
    assert np.array_equal(windows(data)[0]["t"][..., 0], slid(table.t, 0, 4))
    assert data.splits_named("train")[0].source.row_ids.values[:4].tolist() == ["r3", "r4", "", "r6"]


def test_a_jittery_clock():
    table = shop("min", 200)
    table["date"] += pd.to_timedelta(np.random.default_rng(0).integers(-3000, 3000, 200), "ms")
    absent = [*ABSENT, *range(90, 150)]
    weights = windows(TableDataModule(path=table.drop(absent), time_by="date", **OPTIONS))[2]
    assert np.array_equal(weights["sales"][..., 0], slid(~table.index.isin(absent), 4, 2))


@pytest.mark.parametrize("frequency", ["s", "MS"])
def test_a_mistyped_year_is_refused(frequency):
    table = shop(frequency)
    table.loc[7, "date"] = table.date[7].replace(year=2201)
    with pytest.raises(DataModuleError, match=r"to 2201-.*row \d.*mistyped"):
        windows(TableDataModule(path=table, time_by="date", **OPTIONS))


def test_a_split_inside_a_gap_is_refused():
    table = shop().drop(range(20, 25))
    table.loc[[25, 26], "sales"] = np.nan
    data = TableDataModule(path=table, time_by="date", **OPTIONS | {"val_split": 4, "test_split": 3})
    with pytest.raises(DataModuleError, match="val split lies in a gap"):
        windows(data, "val")


def test_the_baseline_scores_only_true_labels():
    data = TableDataModule(path=shop().drop(ABSENT), time_by="date", batch_size=25, **OPTIONS)
    model, batch = Forecaster(data.input_shapes, data.label_shapes), next(iter(data.train_dataloader()))
    errors = (model(batch.inputs)["sales"] - batch.labels["sales"])[batch.weights["sales"] > 0]
    measures = model.measure(batch)
    assert measures["loss"][1] == len(errors) == 2 * 25 - 2 * len(ABSENT)
    assert torch.allclose(measures["loss"][0], errors.square().mean())
    assert torch.allclose(measures["mae"][0].float(), errors.abs().mean())


def test_a_checkpoint_fills_other_data_alike():
    trained = TableDataModule(path=shop("MS").drop(ABSENT), time_by="date", **OPTIONS)
    next(iter(trained.train_dataloader()))
    data = TableDataModule(test_path=shop("MS", 50).loc[40:].drop([41, 43, 45, 47]), num_workers=0)
    data.load_state_dict(trained.state_dict())
    assert np.array_equal(windows(data, "test")[2]["sales"][..., 0], slid([1, 0, 1, 0, 1, 0, 1, 0, 1, 1], 4, 2))


@pytest.mark.parametrize("has_nan", [False, True])
@pytest.mark.parametrize("in_file", [False, True])
def test_arrays(tmp_path, monkeypatch, in_file, has_nan):
    monkeypatch.setattr(lazy, "LAZY_FROM", 200)
    values, times = np.arange(90, dtype=np.float32).reshape(30, 3) ** 2, np.arange(30, dtype=np.int16) * 5
    values[[3, 4, 20], [0, 0, 2]] = np.nan if has_nan else 1
    arrays = {"x": np.delete(values, ABSENT, 0), "t": np.delete(times, ABSENT)}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    given = {"path": tmp_path} if in_file else {"arrays": arrays}
    data = ArrayDataModule(
        **given, time_by="t", weights={"x": lambda inputs: torch.full((25,), 2)}, standardize=True, **OPTIONS
    )
    inputs, _, weights = windows(data)
    grid = pd.DataFrame(arrays["x"], arrays["t"]).reindex(times)
    assert np.allclose(inputs["x"], slid((grid.ffill() - grid.mean()) / grid.std(ddof=0), 0, 4), atol=1e-5)
    assert np.array_equal(weights["x"], slid(2 * grid.notna(), 4, 2))
    assert is_in_file(data.splits_named("train")[0].source.inputs["x"]) == (in_file and not has_nan)


def test_a_cube_stays_in_its_file_and_keeps_its_land(tmp_path, monkeypatch):
    xarray = pytest.importorskip("xarray")
    monkeypatch.setattr(lazy, "LAZY_FROM", 0)
    values = np.random.default_rng(0).normal(size=(30, 2, 3)).astype(np.float32)
    values[:, 0, 0] = np.nan
    cube = xarray.Dataset({"sst": (("time", "y", "x"), values)}, {"time": shop("MS").date.values})
    cube.drop_isel(time=ABSENT).to_netcdf(tmp_path / "sst.nc")
    data = ArrayDataModule(path=tmp_path / "sst.nc", **OPTIONS)
    inputs, _, weights = windows(data)
    expected = cube.drop_isel(time=ABSENT).reindex(time=cube.time, method="ffill").sst
    assert np.array_equal(inputs["sst"], slid(expected, 0, 4), equal_nan=True)
    assert np.array_equal(weights["sst"][..., 1, 2], slid(~np.isin(np.arange(30), ABSENT), 4, 2))
    assert is_in_file(data.splits_named("train")[0].source.inputs["sst"])
