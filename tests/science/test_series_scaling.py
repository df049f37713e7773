"""`standardize_over: series`, against pandas' groupby."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import HalfPrecision
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import default_collate

from datamodules import ArrayDataModule, DataError, OptionError, TableColumns, TableDataModule
from datamodules.models import Forecaster
from datamodules.models.mlp import MLP
from datamodules.science.transforms import Log1p
from tests.science.support import whole

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

BY_SERIES = {"standardize": True, "standardize_over": "series", "num_workers": 0}
WINDOWS = {"time_by": "t", "series_by": "shop", "lookback": 4, "horizon": 2}


def shops():
    """Shop 9 opens after the train period, which ends at 20."""
    rng = np.random.default_rng(0)
    parts = [(7, 0, 20, 3), (3, 5, 5000, 900), (5, 2, 1e9, 2), (9, 21, 300, 40)]
    frames = [
        pd.DataFrame({"shop": shop, "t": range(first, 40), "sales": rng.normal(mean, std, 40 - first), "area": shop})
        for shop, first, mean, std in parts
    ]
    return pd.concat(frames).assign(price=lambda f: rng.random(len(f)) * f.shop).sort_values(["shop", "t"])


def table(frame, **options):
    frame.sample(frac=1, random_state=0).to_csv("shops.csv", index=False)
    splits = {} if "num_folds" in options else {"val_split": 10}
    usual = {"path": "shops.csv", "labels": "sales", "test_split": 10}
    return TableDataModule(**usual | splits | BY_SERIES | WINDOWS | options)


def expected(frame, name, firsts, end=20):
    """Return the standardised windows that start at these rows."""
    train = frame[frame.t < end].groupby("shop")[name]
    windows = frame[name].to_numpy()[np.add.outer(firsts, range(6))]
    mean, std = (frame.shop.map(own).to_numpy()[firsts] for own in (train.mean(), train.std(ddof=0)))
    mean, std = np.where(np.isnan(mean), [np.nanmean(windows[:, :4], 1), np.nanstd(windows[:, :4], 1)], [mean, std])
    return (windows - mean[:, None]) / std[:, None]


def windows_of(module, split, name="sales"):
    inputs, labels, _ = whole(module, split)
    return np.hstack([inputs[name], labels[name]])[..., 0]


def firsts_of(module, split):
    return np.array(module.splits_named(split)[0].indices)


def restored(trained, **options):
    torch.save(trained.state_dict(), file := io.BytesIO())
    file.seek(0)
    module = type(trained)(num_workers=0, **options)
    module.load_state_dict(torch.load(file, weights_only=True))
    return module


@pytest.mark.parametrize(("options", "end"), [({}, 20), ({"num_folds": 2, "fold": 0}, 10)])
def test_each_series_has_the_statistics_of_its_train_steps_or_else_of_its_look_back(options, end):
    module = table(frame := shops(), future_inputs="price", **options)
    for split in "train", "val", "test":
        firsts = firsts_of(module, split)
        assert_allclose(windows_of(module, split), expected(frame, "sales", firsts, end), atol=1e-5)
        inputs = whole(module, split)[0]
        assert_allclose(inputs["price"][..., 0], expected(frame, "price", firsts, end), atol=1e-5)
        area = frame.area[frame.t < end]
        assert_allclose(inputs["area"][:, 0, 0], (frame.area.iloc[firsts] - area.mean()) / area.std(ddof=0), atol=1e-6)


def test_a_window_is_the_same_in_any_batch():
    alone, together = (windows_of(table(shops(), batch_size=size), "val") for size in (1, 500))
    assert_array_equal(alone, together)


def test_statistics_follow_the_transforms():
    module = table(frame := shops().query("shop != 5"), transforms=[Log1p()])
    logs = frame.assign(sales=np.log1p(frame.sales))
    assert_allclose(windows_of(module, "test"), expected(logs, "sales", firsts_of(module, "test")), atol=1e-5)
    inputs = pd.DataFrame(whole(table(frame, transforms=[lambda *parts: parts]))[0]["sales"][..., 0])
    each = inputs.groupby(frame.shop.to_numpy()[firsts_of(module, "train")])
    assert_allclose(
        each.apply(lambda own: [own.to_numpy().mean(), own.to_numpy().std()]).tolist(), [[0, 1]] * 2, 0, 1e-5
    )


@pytest.mark.parametrize("options", [{}, {"return_indices": True}, {"collate_fn": default_collate}])
def test_invert_follows_a_batch_wherever_it_goes(options):
    module = table(frame := shops(), batch_size=500, **options)
    batch, invert = next(iter(module.test_dataloader())), module.standardizer.invert
    true = frame.sales.to_numpy()[np.add.outer(firsts_of(module, "test"), range(6))][..., None]
    batch = move_data_to_device(pickle.loads(pickle.dumps(batch)), "cpu")
    assert (list(batch.inputs), list(batch.labels)) == (["sales", "area", "price"], ["sales"])
    assert_allclose(invert(batch.inputs)["sales"], true[:, :4], rtol=0, atol=1e-3)
    assert_allclose(invert(batch.labels)["sales"], true[:, 4:], rtol=0, atol=1e-3)
    assert_allclose(
        module.standardizer.apply(invert(batch.labels), batch=batch)["sales"], batch.labels["sales"], 0, 1e-5
    )
    zeros = {"sales": torch.zeros(len(true), 2, dtype=torch.bfloat16)}
    assert_array_equal(
        invert(zeros, HalfPrecision("bf16-true").convert_input(batch))["sales"], invert(zeros, batch)["sales"]
    )
    torch.save(batch.labels, "labels.pt")
    assert list(torch.load("labels.pt", weights_only=True)) == ["sales"]
    with pytest.raises(OptionError, match=r"invert\(outputs, batch\)"):
        invert(dict(batch.labels))
    with pytest.raises(DataError, match="a row for each sample"):
        invert({"sales": zeros["sales"][:1]}, batch)


@pytest.mark.parametrize(("trained_as", "given_as"), [("{:03}", "{}.0"), ("{}", "{:03}")])
def test_a_checkpoint_finds_the_series_of_a_new_file_by_their_values(trained_as, given_as):
    frame = shops().assign(city="Ulm")
    trained = table(frame.assign(shop=frame.shop.map(trained_as.format)), series_by=["city", "shop"])
    latest = frame.query("t >= 30 and shop != 3")
    latest.assign(shop=latest.shop.map(given_as.format)).to_csv("latest.csv", index=False)
    firsts = np.flatnonzero(frame.t.between(30, 34) & (frame.shop != 3))
    module = restored(trained, test_path="latest.csv", series_by=["shop", "city"])
    assert_allclose(windows_of(module, "test"), expected(frame, "sales", firsts), atol=1e-5)


def test_a_checkpoint_of_pooled_statistics_is_refused():
    pooled = table(shops().query("shop != 5"), standardize_over="entry")
    assert pooled.state_dict()["standardize"].keys() == {"version", "mean", "std"}
    with pytest.raises(OptionError, match="without `standardize_over: series`"):
        restored(pooled, path="shops.csv", standardize=True, standardize_over="series").val_dataloader()


def test_values_that_never_changed_in_train_stay_moderate():
    frame = shops().query("shop != 5")
    frame.loc[frame.shop == 3, "sales"] = np.where(frame.t[frame.shop == 3] < 20, 1e6, 1.1e6)
    frame.loc[frame.shop == 9, "sales"] = np.where(frame.t[frame.shop == 9] < 34, 0.1, 0.2)
    frame["flag"] = np.where(frame.shop == 7, frame.t % 2, frame.t > 25)
    late = frame.query("shop == 7 and t >= 19").assign(shop=8)
    module = table(pd.concat([frame, late]))
    assert np.abs(windows_of(module, "test")).max() < 8
    assert set(np.ravel(whole(module, "test")[0]["flag"][:5]).tolist()) == {2}


def test_a_label_that_never_changed_in_train_is_scaled_as_one_that_train_lacks():
    frame = shops()
    closed = pd.DataFrame({"shop": 9, "t": range(21), "sales": 0, "area": 9, "price": 1})
    module = table(pd.concat([frame, closed]))
    assert not windows_of(module, "train")[-15:].any()
    assert_array_equal(windows_of(module, "test"), windows_of(table(frame), "test"))


def test_an_input_that_hardly_changed_takes_the_usual_spread_for_its_size():
    t = np.arange(40)
    usual, cut = np.where(t % 4, 2, 1.5), np.where(t == 35, 1.5, 2)
    prices = [usual, usual, usual, usual / 100, 1000 + usual, cut, cut - (t == 3) / 100, cut - (t == 32) / 100]
    frame = pd.concat(pd.DataFrame({"shop": n, "t": t, "price": own, "sales": own}) for n, own in enumerate(prices))
    module = table(frame := frame.query("shop < 7 or t >= 25"), future_inputs="price")
    train, std = frame.query("t < 20").groupby("shop").price, module.standardizer.std
    assert_allclose(std["price"][:5, 0], train.std(ddof=0)[:5])
    assert_allclose(std["price"][5:, 0], train.mean()[5:] * (train.std(ddof=0) / train.mean())[0])
    assert_allclose(std["sales"][6, 0], train.std(ddof=0)[6])
    assert_allclose(np.asarray(whole(module, "test")[0]["price"])[-15:].reshape(3, -1).min(1), -2.2, atol=0.1)


@pytest.mark.parametrize("transforms", [[], [Log1p()]])
def test_an_empty_cell_does_not_count_and_takes_its_series_mean(transforms):
    frame = shops().query("shop != 5").assign(price=lambda f: (f.price * 10**f.shop).mask(f.t % 7 == 3))
    module = table(frame, missing="impute", transforms=transforms)
    frame = frame.assign(price=np.log1p(frame.price)) if transforms else frame
    for split in "train", "test":
        wanted = np.nan_to_num(expected(frame, "price", firsts_of(module, split))[:, :4])
        assert_allclose(whole(module, split)[0]["price"][..., 0], wanted, atol=1e-5)


def test_rows_without_windows_take_their_series_statistics_or_else_those_of_all():
    frame = shops().query("shop != 5")
    (train := frame.query("t < 20")).to_csv("train.csv", index=False)
    (test := frame.query("t >= 20")).to_csv("test.csv", index=False)
    options = {"time_by": "t", "series_by": "shop", "labels": "sales", "val_split": 0}
    trained = TableDataModule(path="train.csv", **options | BY_SERIES)
    each, sales = train.groupby("shop").sales, train.sales
    mean, std = (
        test.shop.map(each.mean()).fillna(sales.mean()),
        test.shop.map(each.std(ddof=0)).fillna(sales.std(ddof=0)),
    )
    labels = whole(restored(trained, test_path="test.csv"), "test")[1]
    assert_allclose(labels["sales"][:, 0], (test.sales - mean) / std, atol=1e-5)


@pytest.mark.parametrize("lookback", [None, 3])
def test_entries_are_apart_but_for_a_grid_and_nan_is_passed_over(lookback):
    rng, run = np.random.default_rng(0), np.repeat([0, 1], 12)
    vector, field = rng.normal(size=(24, 3)) * [1, 10, 100], rng.normal(size=(24, 2, 3, 4)) + run[:, None, None, None]
    field[:, :, 0, 0] = np.nan
    options = {"series_by": "run", "lookback": lookback, "horizon": 1, "val_split": 3, "missing": "keep"}
    module = ArrayDataModule(arrays={"v": vector, "u": field, "run": run}, **options | BY_SERIES)
    labels = whole(module, "val")[1]
    for name, values, axes in ("v", vector, 1), ("u", field, (1, 3, 4)):
        train, val = np.split(values.reshape(2, 12, *values.shape[1:]), [9], 1)
        mean, std = (measure(train, axes, keepdims=True) for measure in (np.nanmean, np.nanstd))
        assert_allclose(labels[name].reshape(val.shape), (val - mean) / std, atol=1e-5)


def test_one_series_alone_is_scaled_as_by_entry():
    options = {"arrays": {"x": np.random.default_rng(0).normal(5, size=(30, 2))}, "lookback": 3, "horizon": 2}
    own, usual = (whole(ArrayDataModule(**options | BY_SERIES | o), "val") for o in ({}, {"standardize_over": "entry"}))
    assert_allclose(own[1]["x"], usual[1]["x"], atol=1e-5)


def test_filled_steps_do_not_count():
    frame = shops().query("shop != 5")
    module = table(frame[~frame.t.isin([8, 9, 31])], on_gap="impute", test_split=5, val_split=15)
    kept = frame.query("t < 20 and t not in (8, 9)").groupby("shop").sales
    assert module.standardizer.series == {"shop": ["3", "7"]}
    assert_allclose(module.standardizer.std["sales"][:, 0], kept.std(ddof=0))
    past, label = (frame.query(f"shop == 9 and t in {times}").sales for times in ((32, 33, 34), (35, 36)))
    assert_allclose(windows_of(module, "test")[-4, 4:], (label - past.mean()) / past.std(ddof=0), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"standardize_over": "entry"}, {"lookback": None}])
def test_the_baselines_predict_and_log_their_error_in_the_files_units(options):
    frame = shops().query("shop != 5").assign(weight=lambda f: f.t % 3)
    module = table(frame, weights={"sales": "weight"}, **options)
    kind, shapes = (Forecaster, module.input_shapes) if module.lookback else (MLP, module.input_shape)
    model = kind(shapes, module.label_shapes)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    logged, predicted = trainer.test(model, module, verbose=False)[0], torch.cat(trainer.predict(model, module))
    rows = np.add.outer(firsts_of(module, "test") + (module.lookback or 1), range(2))
    errors = np.abs(predicted[..., 0].numpy() - frame.sales.to_numpy()[rows])
    assert logged["test_mae"] == pytest.approx(errors[frame.weight.to_numpy()[rows] > 0].mean(), rel=1e-5)


def test_records_have_no_series():
    with pytest.raises(OptionError, match="`standardize_over` must be entry or name"):
        TableColumns("x", standardize=True, standardize_over="series")


def test_a_file_that_is_held_out_has_its_look_back_whatever_its_name():
    rng = np.random.default_rng(0)
    for folder, count in ("train", 4), ("test", 2):
        Path(folder).mkdir()
        for number in range(count):
            np.savez(f"{folder}/run_{number}.npz", u=rng.normal(10 * number, number + 1, (7, 3, 3)))
    options = {"each_file": "series", "lookback": 3, "horizon": 1, "val_split": 1} | BY_SERIES
    module = ArrayDataModule(path="train/*.npz", test_path="test/*.npz", **options)
    for own, split in (module, "val"), (module, "test"), (restored(module, test_path="test/*.npz"), "test"):
        pasts = whole(own, split)[0]["u"]
        assert_allclose([pasts.mean((1, 2, 3)), pasts.std((1, 2, 3)) - 1], 0, atol=1e-5)
    runs = [np.load(f"train/{name}")["u"] for name in module.standardizer.series["file"]]
    assert_allclose(module.standardizer.std["u"].ravel(), np.std(runs, (1, 2, 3)))
    assert_allclose(whole(module)[1]["u"][0, 0], (runs[0][3] - runs[0].mean()) / runs[0].std(), atol=1e-5)


def test_the_future_of_a_new_series_is_scaled_by_the_stored_steps_of_its_look_back():
    frame = shops().query("t != 37")
    module = table(frame.assign(sales=frame.sales.mask(frame.t == 38)), on_gap="impute", predict_on="future")
    batch = next(iter(module.predict_dataloader()))
    means = module.standardizer.invert({"sales": torch.zeros(4)}, batch)["sales"]
    assert_allclose(means, frame.query("t < 20 or (shop == 9 and t in (36, 39))").groupby("shop").sales.mean())
