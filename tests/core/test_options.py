from pathlib import Path

import numpy as np
import pytest

from datamodules import DatasetDataModule, DigitsDataModule, OptionError
from tests.support.datasets import Numbers
from tests.support.training import epoch_of

WRONG = {
    "batch_size": [0, None, 1.5, "8", True],
    "global_batch_size": [-1],
    "val_split": [1.0, -0.1, 2.5, "half", float("nan")],
    "num_folds": [1],
    "fold": [1],
    "stratify": ["no"],
    "seed": [-1, 0.5],
    "sampler": ["random", 3, lambda dataset: []],
    "class_weights": [[1] * 10],
    "classes": [[], [10], ["ten"], [1, "1"], 3, "1"],
    "max_samples": [0],
    "num_workers": [-1],
    "worker_mode": ["fibre"],
    "prefetch_factor": [0],
    "pin_memory": ["yes"],
    "timeout": [-1],
    "multiprocessing_context": ["clone"],
    "collate_fn": ["default"],
    "loader_wrappers": [print],
    "mean": [[0, 1], "grey"],
    "std": [0],
    "cutout": [-1],
    "image_size": [0, (8, 0), (8, 8, 8)],
    "policy": ["best", 3, [], [["Invert", 1, 0]], [[["Blur", 1, 0.5]]], [[["Rotate", 2, 0.5]]], [[["Rotate", 1, 10]]]],
    "color_jitter": [-1, [0.4, 0.4], [0, 0, 0, 0.6]],
    "lighting": [0.1],
    "random_erasing": [2],
    "mixup_alpha": [-1],
    "label_smoothing": [1.5],
    "train_transform": [[print]],
    "cache": [True],
    "on_bad_image": ["skip", "ignore"],
    "mirror": ["http://127.0.0.1"],
    "data_dir": [None],
}


@pytest.mark.parametrize(("name", "value"), [(name, value) for name, values in WRONG.items() for value in values])
def test_a_wrong_value_fails_in_the_constructor_by_name(name, value):
    with pytest.raises(OptionError, match=f"`{name}`"):
        DigitsDataModule(**{name: value})


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"num_folds": 3, "fold": 3}, "fold"),
        ({"num_folds": 3, "val_split": 0.2}, "val_split"),
        ({"val_split": 0.6, "test_split": 0.4}, "test_split"),
        ({"sampler": "weighted"}, "class_weights"),
        ({"sampler": "weighted", "class_weights": [0, 0, 0, 0]}, "class_weights"),
        ({"val": Numbers(), "val_split": 0.2}, "val_split"),
        ({"labels": [0, 1]}, "labels"),
        ({"groups": np.linspace(0, 1, 100)}, "groups"),
        ({"mix_weights": [1, 2]}, "mix_weights"),
        ({"train": "data/train"}, "train"),
        ({"train": None}, "train"),
    ],
)
def test_options_that_clash_fail_in_the_constructor(options, named):
    with pytest.raises(OptionError, match=f"`{named}`"):
        DatasetDataModule(**{"train": Numbers()} | options)


def test_a_split_larger_than_the_data_names_its_option():
    with pytest.raises(OptionError, match=r"`val_split` is 5000.*1797"):
        DigitsDataModule(val_split=5000).setup()


def test_numpy_numbers_and_paths_are_saved_as_primitives():
    module = DigitsDataModule(data_dir=Path("x"), batch_size=np.int64(8), classes=[np.int64(1), 2], seed=np.int32(1))
    assert [type(module.hparams[name]) for name in ("data_dir", "batch_size", "seed")] == [str, int, int]
    assert list(map(type, module.hparams["classes"])) == [int, int]


def test_the_seed_defaults_to_lightnings(monkeypatch):
    unseeded = epoch_of(DigitsDataModule().train_dataloader())
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")
    assert epoch_of(DigitsDataModule().train_dataloader()) == epoch_of(DigitsDataModule(seed=7).train_dataloader())
    assert epoch_of(DigitsDataModule(seed=0).train_dataloader()) == unseeded
