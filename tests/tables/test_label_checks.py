"""Labels that are not classes are not taken for classes, by any DataModule that reads them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import datamodules as dm
from tests.vision.shards import jpeg, write_tar

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

SENTENCES = [f"It was the best of {n} times." for n in range(30)]
SNLI = [0, 1, 2, -1] * 6


def texts(labels, **options):
    frame = pd.DataFrame({"text": [f"text {n}" for n in range(len(labels))], "label": labels})
    return dm.TextClassificationDataModule(path=frame, val_split=0, **options)


def table(labels, **options):
    frame = pd.DataFrame({"x": np.arange(len(labels)) / 8, "label": labels})
    return dm.TableDataModule(path=frame, labels="label", val_split=0, **options)


def shards(labels, /, **options):
    files = {f"{n}.jpg": jpeg(n) for n in range(len(labels))} | {f"{n}.cls": str(v) for n, v in enumerate(labels)}
    return dm.WebDatasetDataModule(path=write_tar(Path("a.tar"), files), val_split=0, **options)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1000 + 37 * n for n in range(60)] * 5, "regression if they are amounts"),
        ([1000 + 37 * n for n in range(25)], "regression if they are amounts"),
        (list(range(18, 90)) * 5, "regression if they are amounts"),
        (list(range(60)), "regression if they are amounts"),
        (SENTENCES * 2, "more like texts"),
        ([f"u{n}" for n in range(30)], "more like texts"),
        (SNLI, "has -1 beside"),
        ([-100, 0, 1], "has -100 beside"),
        (["cat", "dog", "-1"], "has -1 beside"),
        (["a", "a|b"], r"set `label_separator` to '\|'"),
        (["a", "b", "a b", "b a"], "set `label_separator` to ' '"),
        (["['a', 'b']", "['b']", "[]"], "If it lists tags, save"),
    ],
)
def test_doubtful_classes_need_the_task(labels, message):
    with pytest.raises(dm.DataError, match=message):
        texts(labels).setup()
    names = texts(labels, task="multiclass").class_names
    assert set(names) == set(map(str, labels))
    with pytest.warns(UserWarning, match="let pass"):
        assert texts(labels, rules_version=1).class_names == names


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 1],
        [-1, 0, 1],
        [-2, -1, 0, 1, 2],
        [n for n in range(1, 91) if n % 9] * 2,
        [101, 205, 310] * 4,
        SENTENCES * 10,
        ["good", "very good", "bad", "very bad"],
    ],
)
def test_ordinary_classes_pass(labels):
    assert texts(labels).num_classes == table(labels, task="multiclass").num_classes == len(set(labels))


@pytest.mark.parametrize(
    ("make", "options"), [(texts, {}), (shards, {}), (table, {"task": "multiclass"}), (table, {"stratify_by": "label"})]
)
def test_classes_says_whether_minus_one_is_a_class(make, options):
    with pytest.raises(dm.DataError, match=r"has -1 beside.*`classes`"):
        make(SNLI, **options).setup()
    split = make(SNLI, classes=["0", "1", "2"], **options).splits_named("train")[0]
    assert split.labels.tolist() == [label for label in SNLI if label >= 0]
    assert make(SNLI, classes=["-1", "0", "1", "2"], **options).num_classes == 4
    assert make([-1, 1] * 2, **options).class_names == ["-1", "1"]


def test_a_table_does_not_make_classes_of_sentences():
    with pytest.raises(dm.DataError, match="more like texts"):
        table(SENTENCES).setup()
    assert table(SENTENCES, task="multiclass").num_classes == 30


def test_a_word_among_the_class_numbers_of_a_shard_is_refused():
    with pytest.raises(dm.DataError, match="others would lose their numbers"):
        shards([1, "cat", "dog"]).setup()
    assert shards([1, "cat", "dog"], labels="cls").class_names == ["1", "cat", "dog"]


def test_a_shards_images_in_a_format_that_cannot_be_read_are_not_left_out():
    path = write_tar(Path("a.tar"), {"0.jpg": jpeg(0), "1.heic": b"unread"})
    with pytest.raises(dm.DataError, match=r"end in \.heic, which cannot be read"):
        dm.WebDatasetDataModule(path=path, views=2, val_split=0).setup()


def test_numbers_to_regress_on_must_be_meant_and_fit_float32():
    frame = pd.DataFrame({"text": ["a", "b"], "p": [1, -1], "q": [0, 1]})
    with pytest.raises(dm.DataError, match="only 0, 1 and -1"):
        dm.TextClassificationDataModule(path=frame, labels=["p", "q"]).setup()
    with pytest.raises(dm.DataError, match="'label' does not fit float32"):
        texts(1_700_000_000 + np.arange(40), task="regression").setup()
    assert texts(1_700_000_000 + 86_400 * np.arange(40), task="regression").label_names == ["label"]
