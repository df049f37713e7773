import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

from datamodules import ArrayDataModule, DataError, OptionError
from datamodules.science.transforms import Log1p
from tests.science.support import whole
from tests.support.training import Recorder, fit, quiet_trainer, weights_only

RNG = np.random.default_rng(0)
DATA = {
    "x": np.float32(RNG.normal(size=(90, 3)) * [1, 50, 0] + [1e4, 0, 7]),
    "id": np.arange(90),
    "u": np.float32(RNG.lognormal(size=(90, 1))),
}


def make(arrays=DATA, **options):
    return ArrayDataModule(**{"arrays": arrays, "labels": ["u"], "standardize": True, "val_split": 30} | options)


def test_it_is_scikit_learns_scaler_fitted_on_train(monkeypatch):
    monkeypatch.setattr("datamodules.columns.arrays.fitting._FITTED_AT_ONCE", 200)
    module = make()
    train, val = module.split_indices("train"), module.split_indices("val")
    inputs, labels, _ = whole(module, "val")
    for name, ours in ("x", inputs["x"]), ("u", labels["u"]):
        scaler = StandardScaler().fit(DATA[name][train].astype(float))
        assert_allclose(module.standardizer.mean[name], scaler.mean_, rtol=1e-12)
        assert_allclose(module.standardizer.std[name], scaler.scale_, rtol=1e-10)
        assert_allclose(ours, scaler.transform(DATA[name][val].astype(float)), atol=1e-3)
    assert inputs["id"].tolist() == val.tolist()
    assert_allclose(module.standardizer.invert({"u": torch.tensor(labels["u"])})["u"], DATA["u"][val], atol=1e-6)


def test_named_arrays_are_standardised_after_the_transforms():
    inputs, labels, _ = whole(make(standardize=["u", "id"], transforms=[Log1p(apply_to=["labels"])]))
    for values in labels["u"], inputs["id"]:
        assert_allclose([values.mean(), values.std()], [0, 1], atol=1e-5)
    assert (inputs["x"][:, 2] == 7).all()


def test_complex_values_get_a_mean_square_of_one():
    labels = whole(make(DATA | {"u": DATA["u"] * (3 + 4j) + 2j}))[1]["u"]
    assert_allclose([abs(labels.mean()), np.mean(abs(labels) ** 2)], [0, 1], atol=1e-5)


def test_a_checkpoints_statistics_hold_on_other_data_until_a_new_run(tmp_path):
    trained, path = make(), tmp_path / "last.ckpt"
    fit(trained, max_steps=1).trainer.save_checkpoint(path)
    np.savez(new := tmp_path / "new.npz", **{name: rows[:10] + 100 for name, rows in DATA.items()})
    other = make(DATA | {"u": DATA["u"] + 100}, test_path=new)
    model = Recorder(lambda batch: batch.labels["u"])
    with weights_only():
        (labels,) = quiet_trainer().predict(model, datamodule=other, ckpt_path=path)
    raw = trained.standardizer.invert({"u": labels})["u"]
    assert_allclose(raw, DATA["u"][:10] + 100, rtol=1e-5)
    fit(other, max_steps=1)
    assert other.standardizer.mean["u"] > 100
    with pytest.raises(OptionError, match="trained with `standardize`"):
        quiet_trainer().validate(Recorder(), make(standardize=False), ckpt_path=path, verbose=False)


def test_a_module_is_rebuilt_from_its_checkpoint(tmp_path):
    np.savez("a.npz", **DATA)
    trained = make(None, path="a.npz", labels=["heat"], aliases={"heat": "u"}, weights={"heat": 2})
    fit(trained, max_steps=1).trainer.save_checkpoint(tmp_path / "last.ckpt")
    with weights_only():
        again = ArrayDataModule.load_from_checkpoint(tmp_path / "last.ckpt")
    np.testing.assert_equal(whole(again, "val"), whole(trained, "val"))


def test_the_stored_format_is_pinned():
    data = {"x": [[1.0, 5.0], [3.0, 5.0]], "u": [0.0, 8.0]}
    state = make(data, val_split=0).state_dict()["standardize"]
    stored = {"mean": {"x": [2.0, 5.0], "u": 4.0}, "std": {"x": [1.0, 1.0], "u": 4.0}}
    stored = {part: {n: torch.tensor(v, dtype=torch.float64) for n, v in d.items()} for part, d in stored.items()}
    torch.testing.assert_close(state, {"version": 1, **stored}, rtol=0, atol=0)
    module = make()
    module.load_state_dict({"standardize": {"version": 1, **stored}})
    assert module.standardizer.invert({"u": torch.ones(1)})["u"].tolist() == [8]
    with pytest.raises(DataError, match="version 2"):
        module.load_state_dict({"standardize": {"version": 2}})


def test_mistakes_are_named():
    with pytest.raises(OptionError, match="`standardize` must be among 'u', 'x', 'id'"):
        make(standardize=["v"]).train_dataloader()
    with pytest.raises(DataError, match="'u' has NaN"):
        make(DATA | {"u": DATA["u"] * np.nan}, missing="keep").train_dataloader()
    with pytest.raises(DataError, match=r"'x' of shape \(3,\)"):
        make().standardizer.invert({"x": torch.zeros(5, 1)})
