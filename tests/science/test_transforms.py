from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from datamodules import ArrayDataModule, DataError, OptionError
from datamodules.science.transforms import Crop, Log1p, Normalize, Scale, Squeeze, Translate
from tests.science.support import whole

X, U, W = np.random.default_rng(0).random((3, 6, 2, 3, 4, 5), np.float32)
MEAN = np.float32([1, 2, 3]).reshape(3, 1, 1)
EXPECTED = [
    (Translate({"x": 2}), (X + 2, U, W)),
    (Scale({"x": [1, 2, 3, 4, 5]}), (X * [1, 2, 3, 4, 5], U, W)),
    (Normalize(MEAN, 2), ((X - MEAN) / 2, (U - MEAN) / 2, W)),
    (Log1p(4, ["labels"]), (X, np.log(1 + U / 4), W)),
    (Crop([1, 0], [3, 2]), [a[:, :, :, 1:3, 0:2] for a in (X, U, W)]),
    (Crop([1], [3], ["inputs"]), (X[..., 1:3], U, W)),
    (Squeeze(), [a.reshape(6, 6, 4, 5) for a in (X, U, W)]),
]


def make(**options):
    given = {"arrays": {"x": X, "u": U}, "labels": ["u"], "weights": {"u": W}, "val_split": 0, "num_workers": 0}
    return ArrayDataModule(**given | options)


@pytest.mark.parametrize("option", ["transforms", "batch_transforms"])
@pytest.mark.parametrize(("transform", "expected"), EXPECTED)
def test_built_ins_match_numpy_at_every_epoch(option, transform, expected):
    module = make(**{option: [transform]})
    for _ in range(2):
        for part, values in zip(whole(module), expected, strict=True):
            assert_allclose(*part.values(), values, atol=1e-6)


@pytest.mark.parametrize(("transform", "expected"), EXPECTED)
def test_called_directly_they_take_a_sample_and_leave_it_alone(transform, expected):
    sample = {"x": torch.tensor(X[0])}, {"u": torch.tensor(U[0])}, {"u": torch.tensor(W[0])}
    for part, values in zip(transform(*sample), expected, strict=True):
        assert_allclose(*part.values(), values[0], atol=1e-6)
    for part, values in zip(sample, (X, U, W), strict=True):
        assert_array_equal(*part.values(), values[0])


def test_a_users_function_gets_a_sample_or_a_batch_and_may_write_into_it():
    def shift(inputs, labels, weights):
        inputs["x"] += inputs["x"].ndim
        return inputs, labels, None

    before = X.copy()
    assert_allclose(whole(make(transforms=[shift]))[0]["x"], before + 4)
    assert_allclose(whole(make(batch_transforms=[shift]))[0]["x"], before + 5)
    assert_array_equal(X, before)


def test_each_sample_epoch_and_function_draws_its_own_numbers():
    def draw(inputs, labels, weights):
        return inputs | {f"noise{len(inputs)}": torch.rand(())}, labels, weights

    loader = make(transforms=[draw, draw]).train_dataloader()
    draws = [batch.inputs[name] for _ in range(2) for batch in loader for name in ("noise1", "noise2")]
    assert len(torch.cat(draws).unique()) == 24


def test_class_numbers_are_left_alone():
    module = make(arrays={"x": [1, 3], "u": ["b", "a"]}, weights=None, transforms=[Normalize(2, 4)])
    inputs, labels, _ = whole(module)
    assert (inputs["x"].tolist(), labels["u"].tolist()) == ([-0.25, 0.25], [1, 0])


@pytest.mark.parametrize(
    ("transform", "error", "message"),
    [
        (lambda: Normalize(0, 0), OptionError, "`std` must be finite numbers other than 0"),
        (lambda: Log1p(apply_to="inputs"), OptionError, "`apply_to` must list"),
        (lambda: Crop([2], [1]), OptionError, "start < stop"),
        (lambda: Squeeze, OptionError, "`transforms` must be"),
        (lambda: Translate({"y": 1}), OptionError, "names 'y'"),
        (lambda: Normalize([1, 2], 1), DataError, "does not fit a sample"),
        (lambda: Crop([0], [6]), DataError, "outside a sample"),
        (lambda: lambda inputs, labels, weights: inputs, OptionError, "must return the dicts"),
        (lambda: lambda inputs, labels, weights: 1 / 0, RuntimeError, r"sample \d of `arrays` raised ZeroDivision"),
    ],
)
def test_mistakes_are_named(transform, error, message):
    with pytest.raises(error, match=message):
        whole(make(transforms=[transform()]))


def noisy(inputs, labels, weights):
    return {"x": inputs["x"] + torch.rand(()) + np.random.rand()}, labels, weights  # noqa: NPY002


def test_train_transform_augments_train_alone_and_leaves_the_statistics():
    make = partial(ArrayDataModule, arrays={"x": np.arange(40.0)}, standardize=True, val_split=10, test_split=10)
    plain, doubled = make(), make(train_transform=[Scale({"x": 2}), Translate({"x": 1})])
    mean, std = (part["x"].item() for part in (plain.standardizer.mean, plain.standardizer.std))
    assert np.allclose(whole(doubled)[0]["x"], (2 * plain.split_indices("train") + 1 - mean) / std, atol=1e-5)
    for split in "val", "test", "predict":
        assert np.array_equal(whole(doubled, split)[0]["x"], whole(plain, split)[0]["x"])


def test_train_transform_draws_anew_for_each_sample_epoch_and_seed():
    def draws(**options):
        module = ArrayDataModule(arrays={"x": np.zeros(20)}, train_transform=noisy, val_split=0, **options)
        loader = module.train_dataloader()
        return [value for _ in range(2) for batch in loader for value in batch.inputs["x"].tolist()]

    first = draws(seed=0, num_workers=0)
    assert first == draws(seed=0, num_workers=2, batch_size=3)
    assert len({*first, *draws(seed=1, num_workers=0)}) == 80
