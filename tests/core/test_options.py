from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from datamodules import DatasetDataModule, DigitsDataModule, FileColumn, ImageTableDataModule, OptionError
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


class Folder:
    def __fspath__(self):
        return "data"


@pytest.mark.parametrize(
    "options",
    [
        {"data_dir": Folder(), "cache_dir": Folder()},
        {"batch_size": np.int32(4), "val_split": np.float32(0.25), "timeout": 3, "cache_limit": 5e9},
        {"classes": np.array([1, 2]), "image_size": [8, np.int64(8)], "crop_scale": np.array([0.5, 1])},
        {"classes": range(3), "mean": torch.tensor(0.5), "std": (torch.tensor(0.25),)},
        {"sampler": np.str_("weighted"), "class_weights": torch.ones(10), "loader_wrappers": ()},
        {"sampler": "weighted", "sample_weights": pd.Series([True] * 1797)},
    ],
    ids=lambda options: " ".join(options),
)
def test_what_stands_for_an_annotated_type_is_taken(options):
    assert len(next(iter(DigitsDataModule(**options).train_dataloader()))) == 2


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("data_dir", 3, "a path"),
        ("predict_dir", ["a"], "a path"),
        ("predict_on", "train", "test, val or future"),
        ("sampler", "random", "one of stratified, shuffle, balanced, weighted, sequential or a function"),
        ("task", "ranking", "multiclass, multilabel or regression"),
        ("group_by", "", "some text"),
        ("labels", ["a", 1], "a list of names or some text"),
        ("labels", np.array(["a"]), "a list of names or some text"),
        ("classes", np.array(1), "a list of whole numbers or names"),
        ("image_size", (8.0, 8), "a whole number or a list of 2 whole numbers"),
        ("lighting", float("inf"), "a number"),
        ("drop_last", 0, "true or false"),
        ("collate_fn", "stack", "a function"),
    ],
)
def test_a_wrong_type_is_told_what_the_annotation_allows(name, value, allowed):
    with pytest.raises(OptionError, match=f"`{name}` must be {allowed}, not "):
        ImageTableDataModule(path="rows.csv", **{name: value})


def test_a_column_is_checked_against_its_annotations_too():
    with pytest.raises(OptionError, match="`decode` must be a function, not 'read'"):
        FileColumn(decode="read")


@dataclass(kw_only=True, eq=False, repr=False)
class Loose(DigitsDataModule):
    size: int = None
    name: str = "a"
    switch: bool = True
    batch_size: int = 16


def test_of_a_users_own_options_only_switches_are_checked():
    assert Loose(size="large", name=3).batch_size == 16
    for name in "switch", "batch_size":
        with pytest.raises(OptionError, match=f"`{name}` must be"):
            Loose(**{name: "8"})


def test_the_facts_of_an_option_outlast_another_default():
    assert Loose.option_facts()["batch_size"].replaces == ("global_batch_size",)
