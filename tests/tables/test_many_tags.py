"""Thousands of tags, which are a table only in a batch."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.preprocessing import MultiLabelBinarizer

import datamodules as dm
from datamodules.storage import shelf
from datamodules.storage.digest import digest
from tests.support.capped import capped

SETS = [[f"t{(row * step) % (20 * step + 7)}" for step in range(1, 1 + row % 5)] for row in range(120)]
TABLE = pd.DataFrame({"text": [f"text {row}" for row in range(120)], "label": list(map(" ".join, SETS))})
HELD = [1, 9, 12, 16, 29, 31, 46, 54, 69, 74, 77, 85, 86, 91, 98, 103, 106, 110, 111, 114]
"""The val split of 20, which no release may move."""


def texts(**options):
    return dm.TextClassificationDataModule(**{"path": TABLE, "label_separator": " "} | options)


def records(**options):
    columns = {"text": dm.TextColumn("text")}
    return dm.RecordsDataModule(path=TABLE, columns=columns, label_separator=" ", **options)


def shards(**options):
    with tarfile.open("all.tar", "w") as tar:
        for row, tags in enumerate(SETS):
            Image.new("L", (4, 4), row).save(png := io.BytesIO(), "PNG")
            for ending, content in ("png", png.getvalue()), ("json", json.dumps({"tags": tags}).encode()):
                (member := tarfile.TarInfo(f"{row}.{ending}")).size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return dm.WebDatasetDataModule(path=Path("all.tar"), labels="json.tags", image_size=4, **options)


@pytest.mark.filterwarnings("ignore:All samples of a class")
@pytest.mark.parametrize("make", [texts, records, shards])
def test_batches_counts_and_the_fingerprint_are_those_of_the_whole_table(make):
    binarizer, module = MultiLabelBinarizer(), make(val_split=20, batch_size=20, num_workers=0)
    table, held = np.float32(binarizer.fit_transform(SETS)), module.split_indices("val")
    assert held.tolist() == HELD
    assert module.class_names == binarizer.classes_.tolist()
    (batch,) = module.val_dataloader()
    np.testing.assert_array_equal(batch["labels" if isinstance(batch, dict) else 1], table[held], strict=True)
    np.testing.assert_array_equal(module.class_counts("val"), table[held].sum(0))
    assert module.fingerprint()["data"]["source's targets"] == digest(table)


def test_another_split_is_numbered_as_train_and_may_add_no_tag():
    module = texts(val_path=pd.DataFrame({"text": ["a", "b"], "label": ["t9 t12", ""]}), num_workers=0)
    (batch,) = module.val_dataloader()
    assert [[module.class_names[n] for n in row.nonzero()] for row in batch["labels"]] == [["t12", "t9"], []]
    with pytest.raises(dm.DataError, match="row 3 has the class 'new'"):
        texts(val_path=pd.DataFrame({"text": list("abc"), "label": ["t9", "t1", "t1 new"]})).setup()


def test_memory_follows_the_tags_that_are_given():
    def first_batch(count):
        labels = [f"a{row} b{row} c{row} d{row}" for row in range(count)]
        table = pd.DataFrame({"text": labels, "label": labels})
        module = texts(path=table, val_split=0, num_workers=0, batch_size=2)
        return next(iter(module.train_dataloader()))["labels"].shape

    first_batch(20)  # Imports.
    assert capped(first_batch, 10_000, megabytes=128) == (2, 40_000)


@pytest.mark.filterwarnings("ignore:All samples of a class")
def test_a_large_array_of_tags_is_mapped_and_gives_the_same(monkeypatch):
    def opened():
        module = dm.ArrayDataModule(path="all.npz", labels="y", task="multilabel", val_split=20, batch_size=20)
        return module.split_indices("val").tolist(), module.fingerprint(), next(iter(module.val_dataloader()))[1]["y"]

    table = MultiLabelBinarizer().fit_transform(SETS).astype(np.uint8)
    np.savez("all.npz", x=np.arange(120.0) ** 2, y=table)
    held = opened()
    monkeypatch.setattr(shelf, "MAPPED_FROM", 1000)
    monkeypatch.setattr(shelf, "_PART_BYTES", 1000)
    *mapped, labels = opened()
    assert mapped == [HELD, held[1]]
    np.testing.assert_array_equal(labels, np.float32(table[HELD]), strict=True)
    table[77, 3] = 2
    np.savez("all.npz", x=np.arange(120.0) ** 2, y=table)
    with pytest.raises(dm.DataError, match=r"77 .*has 2 for 'y'"):
        opened()


@pytest.mark.parametrize("form", ["bool", "int8", "float32", "columns"])
def test_a_0_or_1_for_each_class_is_read_in_parts(form, monkeypatch):
    monkeypatch.setattr("datamodules.rows.tables.marks._ITEMS_AT_ONCE", 1000)
    table = MultiLabelBinarizer().fit_transform(SETS)[:, :40]
    labels = pd.DataFrame(table).add_prefix("label_") if form == "columns" else {"label": list(table.astype(form))}
    TABLE[["text"]].assign(**labels).to_parquet("all.parquet", row_group_size=50)
    module = dm.TextClassificationDataModule(path="all.parquet", labels=list(labels), val_split=0, sampler="sequential")
    assert module.class_names == [f"label_{number}" for number in range(40)]
    found = [batch["labels"] for batch in module.train_dataloader()]
    np.testing.assert_array_equal(np.concatenate(found), np.float32(table), strict=True)
