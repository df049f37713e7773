"""Forecasts past the end of each series, against pandas."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from datamodules import ArrayDataModule, CombinedDataModule, DataError, MNISTDataModule, OptionError, TableDataModule
from datamodules.commands.submission import has_data_to_predict
from tests.science.cubes import save, weather
from tests.science.support import whole
from tests.support import cli

SILENT = pytest.mark.filterwarnings("error::UserWarning:datamodules")
WINDOWS = {"lookback": 4, "horizon": 3, "num_workers": 0}
shops = partial(TableDataModule, series_by="shop", labels="sold", predict_on="future", **WINDOWS)
ahead = partial(shops, future_inputs=["promo", "event"], id_column="id")


def rows_of(shop, known, later=0, start="2020-01-31"):
    steps = np.arange(known + later)
    rows = pd.DataFrame({"shop": shop, "day": pd.date_range(start, periods=len(steps), freq="ME")})
    rows["id"], rows["promo"], rows["event"] = [f"{shop}{n}" for n in steps], steps % 5, np.take(["x", "y"], steps % 2)
    return rows.assign(sold=np.where(steps < known, steps + 0.5, np.nan), heat=np.where(steps < known, -steps, np.nan))


ROWS = pd.concat([rows_of("a", 40, 3), rows_of("b", 36, 5)], ignore_index=True)
KNOWN = ROWS.dropna()


def table_from(module, predictions=None):
    (split,) = module.splits_named("predict")
    predictions = torch.zeros(len(split), module.horizon, 1) if predictions is None else predictions
    return pd.DataFrame(module.prediction_columns(split, predictions, Path()))


@pytest.mark.filterwarnings("ignore:2 of the 8 rows of the future")
@SILENT
@pytest.mark.sampled
@pytest.mark.parametrize("layout", ["path", "test_path", "only the future", "split"])
def test_each_series_looks_back_from_its_last_label_and_ahead_to_its_own_rows(layout):
    mixed = ROWS.sample(frac=1, random_state=0)
    later = mixed[mixed["sold"].isna()].drop(columns=["sold", "heat"])
    paths = {
        "path": {"path": mixed, "test_split": 4},
        "test_path": {"path": KNOWN[KNOWN["sold"] < 20], "test_path": mixed},
        "only the future": {"path": KNOWN.drop(columns="id"), "test_path": later},
        "split": {"path": mixed.assign(split=np.where(mixed["sold"] < 25, "train", "test"))},
    }
    module = ahead(**paths[layout])
    inputs, labels, _ = whole(module, "predict")
    past, future = KNOWN.groupby("shop").tail(4), ROWS[ROWS["sold"].isna()].groupby("shop").head(3)
    both = pd.concat([past, future]).sort_index()
    assert not labels
    for name, rows in ("sold", past), ("heat", past), ("promo", both):
        assert_array_equal(inputs[name], rows[name].to_numpy().reshape(2, -1, 1))
    assert np.take(module.categories["event"], inputs["event"].ravel() - 1).tolist() == both["event"].tolist()
    table = table_from(module)
    assert list(table) == ["name", "index", "shop", "day", "id", "sold"]
    assert table[["shop", "day", "id"]].equals(future[["shop", "day", "id"]].astype(str).reset_index(drop=True))


@SILENT
@pytest.mark.sampled
@pytest.mark.parametrize("options", [{}, {"missing": "drop"}, {"on_gap": "impute"}, {"labels": None}], ids=str)
def test_rows_of_the_future_change_no_split(options):
    options = options | {"val_split": 5, "test_split": 0.1, "standardize": True}
    rows = ROWS.assign(area=ROWS["shop"].map({"a": 5, "b": 9}), event=ROWS["event"].where(ROWS["sold"] > 0, "z"))
    modules = ahead(path=rows, **options), ahead(path=rows.dropna(), **options)
    for split in "train", "val", "test":
        np.testing.assert_equal(*(whole(module, split) for module in modules))


@pytest.mark.parametrize("windows", [{}, {"lookback": None}])
def test_arrays_without_a_time_count_the_steps_ahead(windows):
    x = np.arange(66.0).reshape(33, 2)
    arrays = {"x": np.where(x < 60, x, np.nan), "promo": np.arange(33.0)}
    make = partial(ArrayDataModule, labels="x", predict_on="future", **WINDOWS | windows)
    module, past = make(arrays=arrays), make(arrays={name: rows[:30] for name, rows in arrays.items()})
    np.testing.assert_equal(whole(module, "val"), whole(past, "val"))
    assert whole(module, "predict")[0]["x"].ravel()[-2:].tolist() == [58, 59]
    assert whole(make(arrays=arrays, future_inputs="promo"), "predict")[0]["promo"][0, -3:].tolist() == [30, 31, 32]
    table = table_from(module, torch.arange(6).view(1, 3, 2))
    assert table[["step", "x_0", "x_1"]].to_numpy().tolist() == [["1", 0, 1], ["2", 2, 3], ["3", 4, 5]]
    arrays["promo"][29] = np.nan
    with pytest.raises(DataError, match=r"'promo' .* NaN at sample 29"):
        make(arrays=arrays).setup()


def test_a_cube_is_forecast_from_its_last_field():
    cube = weather(40)
    cube["sst"][38:] = np.nan
    module = ArrayDataModule(path=save(cube, "a.nc"), future_inputs="u", predict_on="future", lookback=2, horizon=2)
    inputs = whole(module, "predict")[0]
    assert_allclose(inputs["sst"][0], cube["sst"][36:38], rtol=1e-6)
    assert_allclose(inputs["u"][0], cube["u"][36:], rtol=1e-6)
    table = table_from(module, torch.zeros(1, 2, 5, 6))
    assert pd.to_datetime(table["time"]).tolist() == cube.indexes["time"][38:].tolist()
    assert list(table)[3:] == [f"sst_{cell}" for cell in range(30)]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("frequency", "options"),
    [("QS", {}), ("B", {"time_step": "B"}), ("W-WED", {}), ("h", {"time_zone": "Europe/Berlin"})],
)
def test_the_dates_go_on_by_the_calendar(frequency, options):
    times = pd.date_range(end="2024-03-31 04:00", periods=33, freq=frequency, tz=options.get("time_zone"))
    rows = pd.DataFrame({"shop": 1, "when": times[:30].tz_localize(None), "sold": np.arange(30)})
    found = pd.to_datetime(table_from(shops(path=rows, val_split=0, **options))["when"], utc=times.tz is not None)
    assert found.tolist() == times[30:].tolist()


@pytest.mark.parametrize("frequency", ["D", "h"])
def test_times_with_a_zone_go_on_across_a_change_of_clocks(frequency):
    times = pd.date_range(end="2024-10-28", periods=33, freq=frequency, tz="Europe/Berlin")
    found = table_from(shops(path=pd.DataFrame({"shop": 1, "sold": np.arange(30)}, times[:30]), val_split=0))["time"]
    assert pd.to_datetime(found).tolist() == (times.tz_localize(None) if frequency == "D" else times)[30:].tolist()


def test_rows_of_the_future_give_their_own_dates_and_skip_no_step():
    days = pd.bdate_range(end="2024-12-27", periods=34).delete(-3)  # Christmas.
    rows = pd.DataFrame({"shop": 1, "day": days, "sold": [*range(31), None, None]})
    assert table_from(shops(path=rows, time_step="rows"))["day"].tolist() == ["2024-12-26", "2024-12-27", "2024-12-30"]
    table = table_from(shops(path=ROWS.drop(40)[:-2], id_column="id"))
    assert table[["day", "id"]][:2].to_numpy().tolist() == [["2023-05-31", ""], ["2023-06-30", "a41"]]


def test_gaps_are_filled_from_the_past_and_a_plan_never_is():
    rows = ROWS.assign(event=ROWS["event"].where(ROWS["id"] != "a41")).drop(38)[:-2]
    module = ahead(path=rows, on_gap="impute", missing="impute")
    inputs = whole(module, "predict")[0]
    assert inputs["sold"][0].ravel().tolist() == [36.5, 37.5, 37.5, 39.5]
    assert inputs["event"][0].ravel().tolist() == [1, 2, 2, 2, 1, 0, 1]


@pytest.mark.parametrize("ids", [None, "id"])
def test_rows_that_the_horizon_does_not_reach_are_told_of(ids):
    later = ROWS[ROWS["sold"].isna()].drop(columns="sold")
    module = shops(path=KNOWN.drop(39), test_path=later, id_column=ids, inputs="sold")
    with pytest.warns(UserWarning, match=r"3 of the 8 rows .* not forecast.* row 3\b.* `horizon` of 5"):
        assert len(table_from(module)) == 6
    with pytest.raises(DataError, match=r"test_predictions.csv must have every row, but 3 of"):
        has_data_to_predict(module)


@SILENT
def test_a_longer_plan_without_ids_is_ordinary():
    assert has_data_to_predict(shops(path=ROWS.drop(columns="id"), future_inputs="promo"))


@pytest.mark.filterwarnings("ignore:.*in no window")
@pytest.mark.parametrize(
    ("other", "known"), [(rows_of("c", 20), ["promo"]), (rows_of("c", 2, 3), ["promo"]), (rows_of("c", 2), None)]
)
def test_a_test_path_chooses_the_series_to_forecast(other, known):
    make = partial(shops, path=pd.concat([ROWS, other]), inputs="sold", future_inputs=known, test_split=4)
    with pytest.raises(DataError, match=r"shop c .* only the other series, .* as `test_path`"):
        table_from(make())
    wanted = ROWS[ROWS["sold"].isna()].groupby("shop").head(3)[["shop", "day", *(known or ())]]
    assert table_from(make(test_path=wanted))["day"].tolist() == wanted["day"].astype(str).tolist()


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore:.*(leaves out|in no window)")
@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS.drop(42), {}, "shop a in .* no row for 2023-07-31, .* 'promo', 'event'"),
        (ROWS.drop(42), {"on_gap": "impute"}, "shop a in .* no row for 2023-07-31"),
        (ROWS.drop(41), {"on_gap": "impute"}, "shop a in .* no row for 2023-06-30"),
        (ROWS.assign(promo=ROWS["promo"].drop(41)), {"on_gap": "impute"}, "row 42.* write 0 there"),
        (ROWS.drop(41), {}, "shop a in .* no row for 2023-06-30"),
        (KNOWN, {}, r"shop a \(and 1 more\) in .* no row for 2023-05-31"),
        (ROWS.drop(37), {}, "shop a in .* a gap .* before 2023-03-31.* `on_gap` to impute"),
        (ROWS[37:], {}, "shop a in .* has 3 steps .* looks back on 4"),
        (ROWS[40:], {}, "shop a in .* has no label in"),
        (ROWS.assign(heat=ROWS["heat"].drop(39)), {"missing": "drop"}, "shop a in .* last label at .*row 40"),
        (ROWS.assign(promo=ROWS["promo"].drop(41)), {"missing": "drop"}, "row 42.* lacks one of the `future_inputs`"),
        (ROWS[-1:], {}, "shop b in .* up to 2023-03-31, and its rows in `test_path` all lie later"),
        (ROWS[39:43].drop(columns="sold"), {}, "labels up to 2023-04-30, so 2023-04-30 in `test_path` is not"),
    ],
)
def test_a_series_that_cannot_be_forecast_is_named(rows, options, message):
    with pytest.raises(DataError, match=message):
        ahead(path=KNOWN, test_path=rows, **options).predict_dataloader()


def test_data_without_a_future_is_refused():
    table = TableDataModule(path=KNOWN, inputs="promo", labels="sold", time_by=False)
    for make in MNISTDataModule, table.with_options, partial(CombinedDataModule, modules={"a": MNISTDataModule()}):
        with pytest.raises(OptionError, match=r"`predict_on` must be test or val, .*`horizon`"):
            make(predict_on="future").predict_dataloader()


def test_a_model_may_return_labels_side_by_side_or_in_a_dict_and_quantiles():
    module = shops(path=KNOWN.drop(columns="id"), labels=["sold", "heat"])
    sold, heat = torch.arange(12.0).view(2, 2, 3, 1)
    by_label = [{"sold": a, "heat": b} for a, b in zip(sold, heat, strict=True)]
    for predictions in torch.cat([sold, heat], 2), torch.cat([sold, heat], 1).flatten(1), by_label:
        table = table_from(module, predictions)
        assert (table["sold"].tolist(), table["heat"].tolist()) == ([*range(6)], [*range(6, 12)])
    table = table_from(module, torch.stack([torch.cat([sold, heat], 2) + n for n in (0, 100)], 3))
    assert list(table)[-4:] == ["sold_0", "sold_1", "heat_0", "heat_1"]
    assert table["heat_1"].tolist() == [*range(106, 112)]
    assert list(table_from(module, [{"sold": {"low": a, "high": a}} for a in sold]))[-2:] == ["sold_low", "sold_high"]
    with pytest.raises(DataError, match=r"shape \(5, 3\) .* 3 steps of `horizon`"):
        table_from(module, torch.zeros(2, 5, 3))


@pytest.mark.sampled
@pytest.mark.parametrize("inputs", [["sold"], ["promo"]])
@pytest.mark.parametrize("other", [rows_of("c", 4), rows_of("c", 9, 2)], ids=["short", "with a future"])
def test_the_test_windows_of_a_series_do_not_depend_on_another(other, inputs):
    def predicted(*parts):
        module = shops(path=KNOWN, test_path=pd.concat(parts), inputs=inputs, stride=2, predict_on="test")
        return table_from(module)[["shop", "after"]].to_numpy().tolist()

    own = rows_of("a", 12, start="2024-01-31")
    assert predicted(own, other) == predicted(own) + predicted(other)


@pytest.mark.parametrize("options", [{"inputs": "sold"}, {"inputs": "heat", "on_gap": "impute"}], ids=str)
def test_a_look_back_and_its_plan_are_predicted_alone_and_beside_others(options):
    def predicted(*parts):
        module = ahead(path=KNOWN, test_path=pd.concat(parts), predict_on="test", **options)
        promos = whole(module, "predict")[0]["promo"][..., 0].tolist()
        return list(zip(table_from(module)["after"], promos, strict=True))

    long, short = rows_of("a", 8, 3, start="2024-01-31"), rows_of("b", 5, 4, start="2024-01-31")
    assert predicted(short) == [("2024-04-30", [0, 1, 2, 3, 4, 0, 1]), ("2024-05-31", [1, 2, 3, 4, 0, 1, 2])]
    assert predicted(short, long) == predicted(long) + predicted(short)
    assert predicted(long) == predicted(long.dropna())


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_a_calendar_of_a_simulation_is_written_as_dates(calendar):
    edges = xr.date_range("2001-01-01", periods=44, freq="MS", calendar=calendar)
    times = [start + (end - start) / 2 for start, end in pairwise(edges)]
    cube = weather(37).assign_coords(time=times[:37]).drop_isel(time=[34, 35])
    module = ArrayDataModule(path=save(cube, "a.nc"), predict_on="future", on_gap="impute", lookback=2, horizon=6)
    table = table_from(module, torch.zeros(1, 6, 1))
    assert pd.to_datetime(table["time"]).tolist() == [pd.Timestamp(time.isoformat()) for time in times[37:]]
    assert "after 2004-01-16" in table["name"][0]


@SILENT
@pytest.mark.slow
def test_a_checkpoint_alone_writes_the_future_in_the_files_units():
    rows = pd.concat([ROWS, rows_of("c", 4, 3)]).assign(sold=lambda rows: rows["sold"] + 1000)
    rows[rows["shop"] != "c"].to_csv("sales.csv", index=False)
    options = "path=sales.csv", "series_by=shop", "inputs=sold", "future_inputs=promo", "lookback=4", "horizon=3"
    options += "standardize=true", "standardize_over=series"
    cli.run("fit", "--data=TableDataModule", *(f"--data.{option}" for option in options), "--trainer.max_steps=1")
    rows.groupby("shop").tail(9).drop([34, 35]).to_csv("sales.csv", index=False)  # No window fits, and c is new.
    cli.run("predict", f"--ckpt_path={cli.last_checkpoint()}", "--data.predict_on=future", "--output=p.csv")
    table = pd.read_csv("p.csv")
    assert table.groupby("shop")["day"].first().tolist() == ["2023-05-31", "2023-01-31", "2020-05-31"]
    assert_allclose(table["sold"], np.repeat([1038, 1034, 1002], 3), atol=3)
