"""`future_inputs`, and the labels that a forecast has by default."""

import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from datamodules import ArrayDataModule, DataError, OptionError, TableDataModule
from tests.science.support import whole
from tests.support.training import fit

WINDOWS = {"lookback": 4, "horizon": 2, "val_split": 5}
AHEAD = ["promo", "price", "event", "day"]


def shops():
    """Three shops that open on different days. `row` finds a step again."""
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=30)
    table = pd.concat(
        [pd.DataFrame({"day": days[3 * n :], "shop": f"s{n}", "area": 10.0 + n}) for n in range(3)], ignore_index=True
    )
    count = len(table)
    return table.assign(
        row=np.arange(count),
        promo=rng.random(count) < 0.3,
        price=rng.random(count),
        event=rng.choice(["fair", "match", "nothing"], count),
        sales=rng.random(count),
    )


def module_of(table, **options):
    return TableDataModule(path=table, **WINDOWS | {"time_by": "day", "series_by": "shop"} | options)


def labels_of(module):
    return list(module.label_shapes)


@pytest.mark.parametrize("split", ["train", "val"])
def test_future_inputs_are_the_rows_of_the_look_back_and_the_horizon(split):
    table = shops()
    module = module_of(table.sample(frac=1, random_state=0), inputs="row", labels="sales", future_inputs=AHEAD)
    inputs, labels, _ = whole(module, split)
    assert list(inputs) == ["row", *AHEAD]
    assert inputs["row"].shape[1:] == (4, 1)
    encoded = table.assign(day=(table.day - table.day.min()).dt.days, event=pd.Categorical(table.event).codes + 1)
    firsts = inputs["row"][:, 0, 0].astype(int)
    for name in [*AHEAD, "sales"]:
        later = encoded.groupby("shop")[name]
        expected = np.stack([later.shift(-step).to_numpy(float)[firsts] for step in range(6)], 1)[..., None]
        assert_allclose((inputs | labels)[name], expected[:, 4:] if name == "sales" else expected, rtol=1e-6)


@pytest.mark.parametrize("transforms", [None, [lambda *parts: parts]])
def test_a_future_input_is_standardised_by_the_train_period(transforms):
    table = shops()
    module = module_of(table, exclude=["row"], future_inputs="price", standardize=True, transforms=transforms)
    train = table.price[table.day < "2024-01-26"]
    assert module.input_shapes["price"] == (6, 1)
    assert module.standardizer.mean["price"].item() == pytest.approx(train.mean(), rel=0.05 if transforms else 1e-6)
    last = whole(module, "val")[0]["price"][-1]
    assert_allclose(module.standardizer.invert({"price": torch.tensor(last)})["price"][:, 0], table.price[-6:], 1e-4)


@pytest.mark.parametrize("lookback", [None, 3])
@pytest.mark.parametrize("kind", ["memory", "hdf5", "cube"])
def test_arrays_and_cubes_have_future_inputs_and_static_ones(kind, lookback):
    steps = np.arange(20 * 6, dtype=np.float32).reshape(20, 2, 3)
    arrays = {"u": steps, "sun": -steps, "height": np.tile(steps[:1], (20, 1, 1))}
    if kind == "hdf5":
        with h5py.File("a.h5", "w") as file:
            file.update(arrays)
    elif kind == "cube":
        times = {"time": pd.date_range("2024", periods=20)}
        xr.Dataset({name: (("time", "y", "x"), array) for name, array in arrays.items()}, times).to_netcdf("a.nc")
    given = {"memory": {"arrays": arrays}, "hdf5": {"path": "a.h5"}, "cube": {"path": "a.nc"}}[kind]
    inputs, labels, _ = whole(ArrayDataModule(**given, lookback=lookback, horizon=2, future_inputs="sun", val_split=0))
    assert (list(labels), set(inputs)) == (["u"], set(arrays))
    assert_array_equal(
        -inputs["sun"], np.concatenate([inputs["u"] if lookback else inputs["u"][:, None], labels["u"]], 1)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["sales", "PRICE"]}, "given its answer"),
        ({"labels": "cost", "aliases": {"cost": "price"}}, "given its answer"),
        ({"labels": "price", "aliases": {"cost": "price"}, "future_inputs": "cost"}, "given its answer"),
        ({"exclude": ["price"]}, "`exclude` too"),
        ({"lookback": None, "horizon": None}, "`horizon`, which is not set"),
    ],
)
def test_a_future_input_has_no_opposite_role(options, message):
    with pytest.raises(OptionError, match=message):
        module_of(shops(), **{"future_inputs": "price"} | options).setup("fit")


def test_no_other_name_of_a_future_input_is_a_default_label():
    module = module_of(shops(), inputs=["sales", "price"], aliases={"plan": "price"}, future_inputs="plan")
    assert module.input_shapes == {"sales": (4, 1), "price": (4, 1), "plan": (6, 1)}
    assert labels_of(module) == ["sales"]


def test_a_checkpoint_keeps_the_future_inputs():
    table, options = shops(), {"inputs": ["sales", "price"], "labels": "sales"}
    model = fit(trained := module_of(table, future_inputs="promo", **options), max_epochs=1)
    model.trainer.save_checkpoint("a.ckpt")
    state = torch.load("a.ckpt", weights_only=True)["TableDataModule"]
    (alone := TableDataModule(test_path=table)).load_state_dict(state)
    assert alone.input_shapes == trained.input_shapes
    with pytest.raises(DataError, match="`lookback`, `horizon`"):
        fit(module_of(table, future_inputs=["promo", "price"], **options), "a.ckpt", max_epochs=2)
    (other := TableDataModule(test_path=table, horizon=2, future_inputs="price")).load_state_dict(state)
    with pytest.raises(OptionError, match=r"knows .*promo.* ahead"):
        other.test_dataloader()


@pytest.mark.parametrize(
    "options", [{"missing": "impute"}, {"missing": "drop", "on_gap": "split"}, {"on_gap": "impute"}]
)
def test_a_column_that_is_constant_in_each_series_is_only_an_input(options):
    table = shops()[["day", "shop", "area", "sales"]]
    table.loc[[7, 40], "area"] = np.nan
    table.loc[len(table)] = table.day[9], "new", 5.0, 1.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = module_of(table.sort_values("day"), **options)
        assert (list(module.input_shapes), labels_of(module)) == (["area", "sales"], ["sales"])


def test_one_change_in_one_series_makes_a_label():
    steps = np.arange(40_000)
    arrays = {"shop": steps % 2, "area": steps % 2 + 1.0, "late": 1.0 * (steps == steps[-1]), "sales": 1.0 * steps}
    assert labels_of(ArrayDataModule(arrays=arrays, series_by="shop", **WINDOWS)) == ["late", "sales"]


def test_a_label_is_still_not_filled():
    table = shops()
    table.loc[7, "sales"] = np.nan
    with pytest.raises(DataError, match=r"'sales'.*is empty"):
        module_of(table, exclude=["row"], missing="impute").setup("fit")


def test_constant_columns_are_labels_if_nothing_changes_and_in_an_old_run():
    table = shops()[["day", "shop", "area", "sales"]]
    assert labels_of(module_of(table.assign(sales=0.0))) == ["area", "sales"]
    assert labels_of(module_of(table, rules_version=1)) == ["area", "sales"]


def test_a_checkpoint_keeps_its_default_labels():
    """Earlier checkpoints have a static column among them, and no option that says so."""
    table = shops()[["day", "shop", "area", "sales"]]
    model = fit(module_of(table, labels=["area", "sales"]), max_epochs=1)
    model.trainer.save_checkpoint("a.ckpt")
    saved = torch.load("a.ckpt", weights_only=True)
    del saved["TableDataModule"]["options"]["labels"], saved["datamodule_hyper_parameters"]["labels"]
    torch.save(saved, "a.ckpt")
    module = module_of(table)
    assert labels_of(module) == ["sales"]
    fit(module, "a.ckpt", max_epochs=2)
    assert labels_of(module) == ["area", "sales"]
