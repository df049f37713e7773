"""Folders as Spark and pandas write them."""

from functools import partial

import pandas as pd
import pytest

import datamodules as dm
from tests.science.support import lists_of

FRAME = pd.DataFrame({"x": range(20), "y": [n / 7 for n in range(20)], "site": ["a", "b"] * 10})


def rows(path):
    return len(dm.TableDataModule(path=path, labels=["y"], val_split=0).split_indices("train"))


def test_marks_and_unfinished_files_are_not_data(tmp_path):
    (tmp_path / "job").mkdir()
    FRAME.to_parquet(tmp_path / "job/part-0.parquet")
    for mark in "_SUCCESS", "_committed_123":
        (tmp_path / "job" / mark).touch()
    assert rows(tmp_path / "job/*") == 20
    (tmp_path / "job/_temporary/0").mkdir(parents=True)
    FRAME[:5].to_parquet(tmp_path / "job/_temporary/0/part-0.parquet")
    for pattern in "job/**/*.parquet", "job/*":
        with pytest.warns(UserWarning, match="leaves out .*_temporary"):
            assert rows(tmp_path / pattern) == len(pd.read_parquet(tmp_path / "job")) == 20
    assert rows(tmp_path / "job/_temporary/*/*.parquet") == 5


@pytest.mark.filterwarnings("error::UserWarning:datamodules")
def test_columns_in_the_names_of_folders_are_read(tmp_path):
    frame = FRAME.assign(site=["a/b c", "d=e", None, "f"] * 5, year=[2020] * 10 + [2021] * 10)
    frame.to_parquet(tmp_path / "lr=0.1", partition_cols=["site", "year"])
    make = partial(dm.TableDataModule, labels="y", missing="impute", val_split=0)
    ours, stored = make(path="lr=0.1/**/*.parquet"), make(path=frame)
    assert ours.categories == stored.categories
    assert sorted(zip(*lists_of(ours).values(), strict=True)) == sorted(zip(*lists_of(stored).values(), strict=True))
    assert list(lists_of(make(path="lr=0.1/site=f/*/*.parquet"))) == ["x", "year", "y"]
    assert list(lists_of(make(path="lr=0.1/**/*.parquet", rules_version=1))) == ["x", "y"]
    apart = make(path="lr=0.1/*/year=2020/*.parquet", val_split=None, val_path="lr=0.1/site=f/year=2021/*.parquet")
    assert set(lists_of(apart, "val")["site"]) == {3}


def test_labels_may_be_in_the_names_of_folders(tmp_path):
    pd.DataFrame({"text": list("abcd"), "label": ["no", "yes"] * 2}).to_parquet("texts", partition_cols=["label"])
    module = dm.TextClassificationDataModule(path="texts/*/*.parquet", val_split=0)
    assert (module.class_names, module.splits_named("train")[0].labels.tolist()) == (["no", "yes"], [0, 0, 1, 1])


def test_a_list_in_braces_is_named(tmp_path):
    with pytest.raises(dm.MissingDataError, match="Give several names as a list"):
        rows(tmp_path / "part-{0,2}.parquet")
