"""The option `task` of arrays and tables."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss

from datamodules import ArrayDataModule, DataError, OptionError, TableDataModule
from datamodules.commands.true_labels import true_columns
from datamodules.models.mlp import MLP
from datamodules.science.transforms import Normalize
from tests.science.support import whole
from tests.support import cli

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

X = np.random.default_rng(0).normal(size=200)
ROWS = {
    "x": X,
    "score": np.repeat([30, 4, 100], [100, 80, 20]),
    "warm": (X > 0).astype(int),
    "rare": (np.arange(200) < 20).astype(int),
}


@pytest.fixture(params=["table", "arrays"])
def make(request):
    def make(labels, rows=ROWS, **options):
        options |= {"inputs": ["x"], "labels": labels}
        if request.param == "table":
            return TableDataModule(path=pd.DataFrame(rows), **options)
        return ArrayDataModule(arrays={name: np.asarray(cells)[:, None] for name, cells in rows.items()}, **options)

    return make


@pytest.mark.parametrize("split_seed", range(3))
def test_multiclass_makes_classes_of_whole_numbers_and_stratifies(make, split_seed):
    module = make("score", task="multiclass", standardize=True, split_seed=split_seed)
    assert (module.class_label, module.class_names) == ("score", ["4", "30", "100"])
    numbers = whole(module, "val")[1]["score"].ravel()
    assert_array_equal(np.array([4, 30, 100])[numbers], ROWS["score"][module.split_indices("val")])
    assert np.bincount(numbers).tolist() == [8, 10, 2]


@pytest.mark.parametrize("options", [{}, {"stratify_by": "score"}])
def test_regression_keeps_numbers_and_stratifies(make, options):
    module = make("score", task="regression", **options)
    assert module.class_names is None
    assert sorted(whole(module, "val")[1]["score"].ravel()) == [4] * 8 + [30] * 10 + [100] * 2


def test_multilabel_keeps_zeros_and_ones_and_stratifies(make):
    module = make(["warm", "rare"], task="multilabel", standardize=True, transforms=[Normalize(1, 2)], val_split=0.25)
    labels = whole(module, "val")[1]
    for name in "warm", "rare":
        assert_array_equal(labels[name].ravel(), np.float32(ROWS[name][module.split_indices("val")]), strict=True)
    assert (module.class_names, module.class_counts("val")[1]) == (["warm", "rare"], 5)
    assert list(module.standardizer.mean) == ["x"]


def test_an_array_may_hold_several_tags():
    module = ArrayDataModule(
        arrays={"x": X, "y": np.eye(200, 2, dtype=bool)}, labels="y", task="multilabel", val_split=0
    )
    assert (module.class_names, module.label_shapes) == (["y_0", "y_1"], {"y": (2,)})


def test_unset_it_reads_as_what_the_labels_are_and_is_not_saved(make):
    assert [make("score").task, make("score", stratify_by="score").task, make([]).task] == [
        *("regression", "multiclass", None)
    ]
    assert "task" not in make("score", standardize=True).state_dict()
    assert make("score").with_options(stratify_by="score").task == "multiclass"


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        ("name", {"task": "regression"}, DataError, "'name'.* (number|text)"),
        ("score", {"task": "multilabel"}, DataError, "30 for 'score', which is neither 0 nor 1"),
        (["warm", "rare"], {"task": "multiclass"}, OptionError, "`labels` must be one name"),
        ([], {"task": "regression"}, OptionError, "there are no `labels`"),
        ("warm", {"task": "multilabel", "horizon": 1}, OptionError, "regression with `horizon`"),
        ("warm", {"task": "multilabel", "classes": [0]}, OptionError, "one class for each row"),
    ],
)
def test_what_does_not_fit_is_refused(make, labels, options, error, message):
    with pytest.raises(error, match=message):
        make(labels, ROWS | {"name": ["a", "b"] * 100}, **options).setup()


def test_the_mlps_loss_on_tags_is_the_sum_of_their_log_losses():
    model, inputs = MLP((1,), {"warm": (1,), "rare": (1,)}, task="multilabel"), {"x": torch.tensor(X[:, None]).float()}
    labels = {name: torch.tensor(ROWS[name][:, None]).float() for name in ("warm", "rare")}
    expected = sum(log_loss(ROWS[name], logits.sigmoid().detach()) for name, logits in model(inputs).items())
    assert model.measure((inputs, labels, {}))["loss"][0].item() == pytest.approx(expected, rel=1e-5)


def test_the_true_tags_beside_predictions_are_one_column(make):
    module, rows = make(["warm", "rare"], task="multilabel"), np.array([0, 4, 21, 20])
    columns = true_columns(module, module.split_to_fit_on(), rows)
    assert (list(columns), list(columns["label"])) == (["label"], ["warm;rare", "rare", "warm", ""])


@pytest.mark.filterwarnings("default")
def test_the_baseline_predicts_tags_without_the_training_data(tmp_path):
    pd.DataFrame({"x": X, "warm": ROWS["warm"], "hot": X > 0.8}).to_csv("a.csv", index=False)
    options = "path=a.csv", "labels=[warm,hot]", "task=multilabel", "standardize=true", "batch_size=16"
    cli.run("fit", "--data=TableDataModule", *(f"--data.{option}" for option in options), "--trainer.max_epochs=4")
    assert cli.logged("val_f1")[-1] > 0.8
    checkpoint = cli.last_checkpoint()
    (tmp_path / "a.csv").unlink()
    (tmp_path / "new.csv").write_text("x\n-2\n3\n")
    cli.run("predict", f"--ckpt_path={checkpoint}", "--data.test_path=new.csv", "--output=p.csv")
    cold, hot = cli.csv_rows("p.csv")
    assert (cold["class"], hot["class"]) == ("", "warm;hot")
    assert 0 <= float(cold["warm"]) < 0.5 < float(hot["warm"]) <= 1
    assert TableDataModule.load_from_checkpoint(checkpoint, task=None).task == "multilabel"
