from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from datamodules import CollocationDataModule, DataError, OptionError
from datamodules.index import hashes, salts, sobol_tables, uniform
from datamodules.science.point_kernels import sobol_points, uniform_points
from tests.science.cases import on_a_circle
from tests.science.support import whole
from tests.support.training import fit, flat, on_ranks

BOX = {"x": (-1, 3), "t": (0, 1)}
KINDS = [{"bounds": BOX}, {"bounds": BOX, "method": "sobol"}, {"sample_fn": on_a_circle}]


def sobol_at(positions, dimensions, key=None):
    directions, gray = torch.quasirandom.SobolEngine(dimensions).sobolstate.numpy(), positions ^ positions >> 1
    points = np.bitwise_xor.reduce(directions[:, :, None] * (gray >> np.arange(30)[:, None] & 1), axis=1)
    if key is not None:
        points ^= (hashes(key, np.arange(dimensions)) >> np.uint64(34)).view(np.int64)[:, None]
    return points * 2.0**-30


@pytest.mark.parametrize("start", [0, 2**20 - 32])
def test_sobol_is_scipys_sequence(start):
    oracle = stats.qmc.Sobol(5, scramble=False)
    expected = oracle.random(2**21 if start else 64)[start : start + 64]
    assert_array_equal(sobol_at(np.arange(start, start + 64), 5).T, expected)


def test_the_kernels_draw_the_bits_that_numpy_does():
    indices, key, out = np.array([0, 5, 2**19 + 77, 2**30 - 1]), 2**64 - 3, np.empty((2, 4, 1))
    box, tables = np.array([[-1.3, 8.4], [0, 1e-3]]), sobol_tables(torch.quasirandom.SobolEngine(2).sobolstate.numpy())
    uniform_points(indices, np.uint64(key), salts("box", 2), box, out)
    assert_array_equal(out[:, :, 0], box[:, :1] + box[:, 1:] * uniform(hashes(key, indices), "box", 2))
    sobol_points(indices, np.uint64(key), tables, box, out)
    assert_array_equal(out[:, :, 0], box[:, :1] + box[:, 1:] * sobol_at(indices, 2, key))


def test_uniform_points_fill_the_box_independently():
    inputs, _, _ = whole(CollocationDataModule(bounds=BOX | {"z": 0.5}, steps_per_epoch=40))
    assert {(v.shape, v.dtype.name) for v in inputs.values()} == {((5120, 1), "float32")}
    x, t = inputs["x"].ravel(), inputs["t"].ravel()
    assert min(stats.kstest(x, "uniform", (-1, 4)).pvalue, stats.kstest(t, "uniform").pvalue) > 0.001
    assert abs(np.corrcoef(x, t)[0, 1]) < 0.05
    assert (inputs["z"] == 0.5).all()


def test_every_sobol_batch_has_one_point_in_each_cell():
    loader = CollocationDataModule(bounds=BOX, method="sobol", batch_size=64, steps_per_epoch=3).train_dataloader()
    for inputs, _, _ in [*loader, *loader]:
        assert (np.histogram2d(inputs["x"].ravel(), inputs["t"].ravel(), 8, list(BOX.values()))[0] == 1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_no_point_repeats_over_ranks_epochs_or_splits(kind):
    make = partial(CollocationDataModule, batch_size=4, steps_per_epoch=3, val_split=6, test_split=6, **kind)
    points = []
    for name, options in ("train", {}), ("train", {"consumed_samples": 24}), ("val", {}), ("test", {}):
        ranks = on_ranks(partial(make, **options), 2, name)
        assert len(ranks[0]) == (3 if name == "train" else 1)
        points += flat(flat(ranks))
    assert len(set(points)) == len(points) == 24 + 24 + 6 + 6


@pytest.mark.parametrize(("method", "expected"), [("uniform", [1.483591, 1.326254]), ("sobol", [0.856326, 2.856326])])
def test_points_are_pinned(method, expected):
    batch = next(iter(CollocationDataModule(bounds=BOX, method=method, batch_size=2, seed=0).train_dataloader()))
    assert_allclose(batch.inputs["x"].ravel(), expected, atol=1e-6)


def test_labels_and_weights_follow_the_points():
    labels = {"u": lambda inputs: inputs["x"].mul_(2), "v": 0}
    weights = {"u": lambda inputs: inputs["t"][:, 0], "residual": 10}
    inputs, labels, weights = whole(
        CollocationDataModule(bounds=BOX, labels=labels, weights=weights, steps_per_epoch=1, num_workers=0)
    )
    assert_array_equal(labels["u"], 2 * inputs["x"])
    assert_array_equal(labels["v"], np.zeros((128, 1), np.float32), strict=True)
    assert_array_equal(weights["u"], inputs["t"], strict=True)
    assert (weights["residual"] == 10).all()


def test_a_function_may_give_labels_and_use_the_global_generators():
    def sample(size, generator):
        x = np.random.rand(size, 1)  # noqa: NPY002
        return {"x": x}, {"u": -x}

    first, again = (whole(CollocationDataModule(sample_fn=sample, steps_per_epoch=2, num_workers=0)) for _ in range(2))
    assert_array_equal(first[0]["x"], -again[1]["u"], strict=True)
    assert len(np.unique(first[0]["x"])) == 256


@pytest.mark.parametrize("kind", KINDS)
def test_a_restart_with_another_batch_repeats_nothing(tmp_path, kind):
    make, path = partial(CollocationDataModule, steps_per_epoch=5, num_workers=0, **kind), tmp_path / "last.ckpt"
    before = fit(make(batch_size=4), max_steps=2)
    before.trainer.save_checkpoint(path)
    with pytest.warns(UserWarning, match="global batch was 4 and is now 6"):
        after = fit(make(batch_size=6), path, max_steps=8).trained
    points = flat(before.trained + after)
    assert len(after) == 6
    assert len(set(points)) == len(points)
    with pytest.raises(DataError, match="with `sample_fn`" if "sample_fn" in kind else "training data differs"):
        fit(CollocationDataModule(bounds={"x": (0, 1)}), path, max_steps=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `bounds` or `sample_fn`"),
        ({"bounds": {"x": (1, 0)}}, "`bounds` must be"),
        ({"bounds": BOX, "method": "halton"}, "uniform or sobol"),
        ({"bounds": BOX, "num_folds": 3}, "`num_folds` cannot apply"),
        ({"bounds": BOX, "method": "sobol", "steps_per_epoch": 10**8}, r"at most 2\*\*30"),
        ({"sample_fn": lambda size, generator: torch.zeros(size)}, "must return a dict"),
        ({"sample_fn": lambda size, generator: {"x": torch.zeros(3)}}, "each of 128 points"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(OptionError, match=message):
        next(iter(CollocationDataModule(num_workers=0, **options).train_dataloader()))
