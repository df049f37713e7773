import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

from datamodules import ArrayDataModule, DataError, MissingDataError, OptionError
from tests.science.support import whole
from tests.support.training import fit

N = 200
RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=(N, 2)), "u": RNG.lognormal(size=(N, 1)), "k": np.arange(N) % 4 * 10}


def make(arrays=DATA, **options):
    return ArrayDataModule(**{"arrays": arrays, "val_split": 0} | options)


def test_a_batch_is_three_dicts_keyed_as_the_user_spelled_them():
    batch = next(iter(make(inputs=["X", "k"], labels=["heat"], aliases={"heat": "u"}, batch_size=8).train_dataloader()))
    inputs, labels, weights = batch
    assert batch._fields == ("inputs", "labels", "weights")
    assert {name: (v.shape, v.dtype) for name, v in (inputs | labels).items()} == {
        "X": ((8, 2), torch.float32),
        "k": ((8,), torch.int64),
        "heat": ((8, 1), torch.float32),
    }
    assert weights == {}


def test_columns_keep_their_shapes_and_come_as_separate_contiguous_tensors():
    data = {"a": np.arange(5.0), "b": -np.arange(5.0)[:, None], "c": 2 * np.arange(5.0)[:, None, None]}
    (batch,) = make(data, return_indices=True).train_dataloader()
    for name, rows in batch.inputs.items():
        assert_array_equal(rows.numpy(), np.float32(data[name][batch.sample_index]), strict=True)
        assert rows.is_contiguous()
        rows.zero_()


def test_double_precision_follows_torchs_default():
    torch.set_default_dtype(torch.float64)
    try:
        inputs, _, weights = whole(make(labels=["u"], weights={"u": 0.1}))
    finally:
        torch.set_default_dtype(torch.float32)
    assert_array_equal(inputs["x"], DATA["x"])
    assert (weights["u"] == 0.1).all()


def test_writing_into_a_batch_changes_neither_the_users_arrays_nor_the_next_epoch():
    x = torch.arange(6.0)[:, None]
    loader = make({"x": x}, full_batch=True).train_dataloader()
    for _ in range(2):
        (batch,) = loader
        assert batch.inputs["x"].flatten().tolist() == x.flatten().tolist() == [0, 1, 2, 3, 4, 5]
        batch.inputs["x"].add_(1)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (0.5, np.full((N, 1), 0.5)),
        (np.arange(N), np.arange(N)[:, None]),
        ("k", DATA["k"][:, None]),
        (lambda inputs: inputs["x"].mul_(2)[:, 0], 2 * DATA["x"][:, :1]),
        (lambda inputs: 3, np.full((N, 1), 3)),
    ],
)
def test_weights_line_up_with_their_label(rule, expected):
    inputs, _, weights = whole(make(inputs=["x"], labels=["u", "k"], weights={"u": rule, "k": 0.5}))
    assert (weights["u"].shape, weights["u"].dtype) == ((N, 1), np.float32)
    assert_allclose(weights["u"], expected, rtol=1e-6)
    assert weights["k"].tolist() == [0.5] * N
    assert_allclose(inputs["x"], DATA["x"], rtol=1e-6)


def test_timestamps_filter_in_the_order_given():
    data = {"t": np.float32([0.1, 0.2, 0.3, 0.1, 0.3]), "id": np.arange(10).reshape(5, 2), "u": np.arange(5)}
    inputs, labels, weights = whole(make(data, labels=["u"], timestamps=[0.3, 0.1], weights={"u": [5, 6, 7, 8, 9]}))
    assert labels["u"].tolist() == [2, 4, 0, 3]
    assert inputs["id"].tolist() == [[4, 5], [8, 9], [0, 1], [6, 7]]
    assert weights["u"].tolist() == [7, 9, 5, 8]
    with pytest.raises(DataError, match=r"has 0\.25, but no sample.*0\.1, 0\.2, 0\.3"):
        make(data, timestamps=[0.1, 0.25]).setup()


def test_timestamps_repeat_when_t_is_not_asked_for():
    data = {"t": [9, 9], "x": [[1, 2], [3, 4]], "u": [5, 6]}
    options = {"inputs": ["x"], "labels": ["u"], "weights": {"u": lambda inputs: inputs["t"]}}
    inputs, labels, weights = whole(make(data, timestamps=[1, 0.5], **options))
    assert list(inputs) == ["t", "x"]
    assert inputs["t"].tolist() == [[1], [1], [0.5], [0.5]]
    assert inputs["x"].tolist() == [[1, 2], [3, 4]] * 2
    assert labels["u"].tolist() == [5, 6] * 2
    assert weights["u"].tolist() == [1, 1, 0.5, 0.5]


@pytest.mark.parametrize(("inputs", "grid"), [(["x", "t"], True), (["t", "x"], True), (None, ["x", "t"])])
def test_a_grid_pairs_each_value_with_its_coordinates(inputs, grid):
    x, t = np.linspace(-1, 1, 5), np.linspace(0, 1, 3)
    data = {"x": x[None], "t": t[:, None], "u": 10 * x[:, None] + t}
    points, labels, weights = whole(make(data, inputs=inputs, labels=["u"], grid=grid, weights={"u": -data["u"]}))
    assert len(np.unique(labels["u"])) == 15
    assert_allclose(labels["u"], 10 * points["x"] + points["t"], atol=1e-6)
    assert_array_equal(weights["u"], -labels["u"])


@pytest.mark.parametrize(("file", "time", "field"), [("burgers_shock.mat", "t", "usol"), ("NLS.mat", "tt", "uu")])
def test_real_solutions_become_points(real_data, file, time, field):
    path = real_data / "science" / file
    options = {"inputs": ["x", "t"], "labels": ["u"], "aliases": {"t": time, "u": field}, "batch_size": 9999}
    inputs, labels, _ = whole(make(None, path=path, grid=True, **options))
    stored = loadmat(path)
    x, t = np.meshgrid(stored["x"], stored[time], indexing="ij")
    for ours, expected in (inputs["x"], x), (inputs["t"], t), (labels["u"], stored[field]):
        assert_allclose(ours, expected.reshape(-1, 1), atol=1e-6)
    assert len(whole(make(None, path=path, grid=True, timestamps=[0], **options))[1]["u"]) == 256


def test_windows_are_split_by_time_and_share_no_step():
    module = make({"u": np.arange(100)[:, None]}, horizon=3, val_split=10, test_split=0.2)
    steps = {}
    for name in "train", "val", "test":
        inputs, labels, _ = whole(module, name)
        assert_array_equal(labels["u"], inputs["u"][:, None] + np.array([[1], [2], [3]]))
        steps[name] = int(inputs["u"].min()), int(labels["u"].max())
    assert steps == {"train": (0, 63), "val": (64, 76), "test": (77, 99)}


def test_full_batch_is_one_step_shared_among_ranks():
    module = make(full_batch=True, val_split=0.25)
    assert [len(batch.inputs["x"]) for batch in (*module.train_dataloader(), *module.val_dataloader())] == [150, 50]
    module.set_ranks(rank=1, num_replicas=3)
    assert [len(batch.inputs["x"]) for batch in module.train_dataloader()] == [50]


def test_a_continuous_target_is_stratified_by_deciles_and_stays_a_number():
    module = make(labels=["u"], stratify_by="u", val_split=0.2, sampler="stratified")
    deciles = DATA["u"].ravel().argsort().argsort() // 20
    assert np.bincount(deciles[module.split_indices("val")]).tolist() == [4] * 10
    assert module.num_classes is None
    assert whole(module)[1]["u"].dtype == np.float32


def test_a_stratifying_label_becomes_class_numbers():
    module = make(labels=["k"], stratify_by="k", classes=["30", "10"], val_split=0.2)
    assert (module.class_names, module.class_label) == (["30", "10"], "k")
    assert module.class_counts("val").tolist() == [10, 10]
    assert_array_equal(whole(module)[1]["k"], DATA["k"][module.split_indices("train")] == 10)


def test_splits_are_pinned():
    data = {"u": np.arange(40) * 7 % 40 + 0.5, "g": np.arange(40) // 2}
    assert make(data, stratify_by="u", val_split=4).split_indices("val").tolist() == [0, 26, 28, 36]
    assert make(data, group_by="g", val_split=4).split_indices("val").tolist() == [4, 5, 30, 31]


def test_a_restart_refuses_other_values(tmp_path):
    path = tmp_path / "last.ckpt"
    fit(make(), max_steps=1).trainer.save_checkpoint(path)
    with pytest.raises(DataError, match=r"training data differs.*inputs"):
        fit(make(DATA | {"x": -DATA["x"]}), path, max_steps=2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"arrays": None}, OptionError, "either `arrays` or `path`"),
        ({"arrays": None, "path": "absent.npz"}, MissingDataError, "`path` is absent.npz"),
        ({"arrays": {"x": [1, 2], "u": [1]}}, DataError, "'x' has 2, 'u' has 1"),
        ({"arrays": {"x": []}}, DataError, "no samples"),
        ({"arrays": {"x": 3}}, DataError, "single value"),
        ({"arrays": {"x": ["a"]}}, DataError, "'x' in `arrays` holds text"),
        ({"arrays": {"x": [[1], [1, 2]]}}, DataError, "not an array"),
        ({"arrays": {"Ab": [1], "aB": [2]}, "inputs": ["ab"]}, DataError, "any of these.*'Ab', 'aB'"),
        ({"inputs": ["y"]}, DataError, "`inputs` names 'y'.*'x', 'u', 'k'"),
        ({"labels": DATA["u"]}, OptionError, "`labels` must be a list"),
        ({"inputs": 1}, OptionError, "`inputs` must be a list"),
        ({"labels": ["u"], "weights": {"v": 1}}, OptionError, "`weights` must be for the `labels`"),
        ({"labels": ["u"], "weights": {"u": "x"}}, DataError, r"fit its shape \(200, 1\)"),
        ({"labels": ["u"], "weights": {"u": [1, 2]}}, DataError, "differ in length"),
        ({"labels": ["u"], "weights": {"u": lambda inputs: np.nan}}, DataError, "NaN or infinite"),
        ({"stratify_by": "x"}, DataError, "one real value for each sample"),
        ({"drop_last": True, "batch_size": 201}, OptionError, "leaves no batch"),
        ({"full_batch": True, "batch_size": 3}, OptionError, "`batch_size` cannot apply"),
        ({"horizon": 200}, OptionError, "under the 200 steps"),
        ({"horizon": 90, "val_split": 20}, OptionError, "leaves none to train on"),
        ({"grid": ["x"]}, DataError, "vector of coordinates"),
        ({"arrays": {"x": [1, 2], "u": [1, 2, 3]}, "grid": ["x"]}, DataError, r"'u' in `arrays` has the shape \(3,\)"),
        ({"arrays": dict.fromkeys("xyz", np.arange(1000)), "grid": True}, DataError, "over the limit"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        make(**options).train_dataloader()
