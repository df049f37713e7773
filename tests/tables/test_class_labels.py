"""A Hugging Face ClassLabel means its names, wherever a table's column is read."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from datamodules import (
    ChatDataModule,
    DataError,
    MissingDataError,
    OptionError,
    RecordsDataModule,
    TableColumns,
    TableDataModule,
    TextClassificationDataModule,
)
from datamodules.errors import RefusalError
from datamodules.rows.tables import loaded
from datamodules.storage.shelf import Shelf
from tests.science.support import lists_of, whole

GRADES, SITES = ["poor", "unused", "fair", "good"], ["NA", "10", "2"]
ROWS = pd.DataFrame({"x": np.arange(12) / 7, "site": ["NA", "10", "2"] * 4, "y": ["poor", "fair", "good", "good"] * 3})
FIRST, LAST = ROWS[:8], ROWS[8:]


def dataset(rows=ROWS, step=1):
    """With a `step` of -1, each ClassLabel lists its names backwards."""
    kinds = {name: datasets.ClassLabel(names=own[::step]) for name, own in {"site": SITES, "y": GRADES}.items()}
    features = {"x": datasets.Value("float64")} | kinds
    features |= {name: [kind] for name, kind in kinds.items() if isinstance(rows[name].iloc[0], list)}
    return datasets.Dataset.from_dict(rows.to_dict("list"), datasets.Features(features))


def saved(table, name):
    if name.endswith(".parquet"):
        table.to_parquet(name)
    else:
        table.save_to_disk(name, num_shards=2)
    return name


def table(path, **options):
    return TableDataModule(path=path, **{"labels": "y", "val_split": None if "val_path" in options else 0} | options)


def assert_holds(module, split, rows):
    found = lists_of(module, split)
    assert (module.task, module.class_names) == ("multiclass", GRADES)
    assert [GRADES[number] for number in found["y"]] == list(rows.y)
    assert [module.categories["site"][number - 1] for number in found["site"]] == list(rows.site)


@pytest.mark.parametrize("form", ["memory", "t.parquet", "folder"])
def test_labels_are_its_classes_and_inputs_its_categories(form):
    assert_holds(table(dataset() if form == "memory" else saved(dataset(), form)), "train", ROWS)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_parts_may_list_the_names_in_other_orders(is_mapped, monkeypatch):
    if is_mapped:
        usual = Shelf.of
        monkeypatch.setattr(Shelf, "of", lambda root, size, origin: usual(root, 1 << 40, origin))
        monkeypatch.setattr(loaded, "LONG", 4)
    parts = [saved(dataset(FIRST), "a.parquet"), saved(dataset(LAST, -1), "b")]
    assert_holds(table(parts), "train", ROWS)
    texts = TextClassificationDataModule(path=parts, text_columns="x", labels="y", val_split=0)
    assert [texts.class_names[number] for number in texts.splits_named("train")[0].labels] == list(ROWS.y)


def test_parts_with_and_without_names_are_refused():
    dataset(LAST).to_csv("b.csv")
    with pytest.raises(DataError, match="Give it one ClassLabel in all files"):
        table([saved(dataset(FIRST), "a.parquet"), "b.csv"]).setup()


@pytest.mark.parametrize("form", ["reversed", "spelled", "bare"])
def test_val_is_read_by_name(form):
    val = dataset(LAST, -1)
    if form != "reversed":
        (LAST if form == "spelled" else LAST.assign(y=LAST.y.map(GRADES.index))).to_csv(val := "val.csv", index=False)
    assert_holds(table(dataset(FIRST), val_path=val), "val", LAST)


def test_classes_are_chosen_by_name_and_a_name_may_come_twice():
    assert lists_of(table(dataset(), classes=["good", "poor"]))["y"] == [1, 0, 0] * 3
    about = {"info": {"features": {"y": {"_type": "ClassLabel", "names": ["crane", "crane", "cat"]}}}}
    rows = pa.table({"x": ROWS.x, "y": [0, 1, 2] * 4}, metadata={"huggingface": json.dumps(about)})
    module = table(rows[:8], val_path=rows[8:])
    assert lists_of(module)["y"] + lists_of(module, "val")["y"] == [0, 1, 2] * 4


@pytest.mark.parametrize("task", [None, "regression"])
def test_minus_one_is_no_label(task):
    module = table(dataset(FIRST), test_path=dataset(LAST.assign(y=-1)), task=task)
    assert not module.has_split("test")
    assert lists_of(module, "predict")["x"] == pytest.approx(list(LAST.x))
    partly = dataset(ROWS.assign(y=[-1, *map(GRADES.index, ROWS.y[1:])]))
    with pytest.raises(RefusalError, match=r"row 1, column 'y'.*set `missing` to drop"):  # An old run may follow.
        table(partly, task=task).setup()


def test_a_number_that_has_no_name_is_refused():
    stored = dataset().data.table
    stored = stored.set_column(2, "y", pa.array([0] * 11 + [4]))
    with pytest.raises(DataError, match="row 12, column 'y': 4 is not the number of one of its 4 classes"):
        table(stored).setup()


def test_regression_keeps_the_numbers_of_the_training_data():
    module = table(dataset(FIRST), val_path=dataset(LAST, -1), task="regression")
    assert module.class_names is None
    assert lists_of(module)["y"] + lists_of(module, "val")["y"] == [float(GRADES.index(name)) for name in ROWS.y]


def test_lists_are_tags():
    rows = ROWS.assign(y=[["good", "poor"], [], ["fair"]] * 4)
    module = table(dataset(rows[:8]), val_path=dataset(rows[8:], -1), test_path=dataset(rows[8:].assign(y=[[-1]] * 4)))
    assert (module.task, module.class_names, module.has_split("test")) == ("multilabel", GRADES, False)
    found = np.concatenate([whole(module, split)[1]["y"] for split in ("train", "val")])
    assert found.tolist() == [[name in cell for name in GRADES] for cell in rows.y]


def test_groups_are_compared_by_name():
    first, others = ROWS[ROWS.site == "NA"], ROWS[ROWS.site == "2"]
    table(dataset(first), val_path=dataset(others, -1), group_by="site").setup()  # Both are number 0.
    with pytest.raises(DataError, match="NA"):
        table(dataset(first[:2]), val_path=dataset(first[2:], -1), group_by="site").setup()


def test_table_columns_are_categories():
    columns = {"facts": TableColumns(["x", "site"])}
    module = RecordsDataModule(path=saved(dataset(FIRST), "a"), val_path=dataset(LAST, -1), columns=columns, labels="y")
    [batch] = module.val_dataloader()
    sites = module.placed_columns["facts"].categories["site"]
    assert [sites[number - 1] for number in batch["facts"]["site"].ravel()] == list(LAST.site)


def test_a_checkpoint_reads_new_data_by_name():
    trained = table(dataset(FIRST))
    next(iter(trained.train_dataloader()))
    module = TableDataModule(test_path=dataset(LAST, -1), labels="y")
    module.load_state_dict(json.loads(json.dumps(trained.state_dict())))
    assert_holds(module, "test", LAST)


def test_an_old_run_keeps_the_numbers():
    module = table(saved(dataset(), "t.parquet"), rules_version=1)
    found = lists_of(module)
    assert (module.task, module.categories) == ("regression", {})
    assert (found["y"], found["site"]) == (list(map(GRADES.index, ROWS.y)), list(map(SITES.index, ROWS.site)))
    assert "classes" not in module.state_dict()["schema"]


def test_a_saved_folder_gives_only_its_own_files():
    datasets.DatasetDict(train=dataset()).save_to_disk("all", num_shards={"train": 2})
    datasets.load_from_disk("all/train").map(lambda row: {"x": 0.0})
    assert list(Path("all/train").glob("cache-*.arrow"))
    assert lists_of(table("all/train"))["x"] == pytest.approx(list(ROWS.x))
    with pytest.raises(OptionError, match=r"DatasetDict.*all.train"):
        table("all").setup()
    next(Path("all/train").glob("data-00001*")).unlink()
    with pytest.raises(MissingDataError, match="lacks its file data-00001"):
        table("all/train").setup()


def test_several_label_columns_count_as_in_training():
    def texts(rows, step):
        return dataset(rows, step).add_column("text", [f"row {number}" for number in rows.index])

    options = {"labels": ["site", "y"], "task": "regression", "text_columns": ["text"]}
    module = TextClassificationDataModule(path=texts(FIRST, 1), val_path=texts(LAST, -1), **options)
    expected = [[SITES.index(site), GRADES.index(grade)] for site, grade in zip(LAST.site, LAST.y, strict=True)]
    assert next(iter(module.val_dataloader()))["labels"].tolist() == expected


@pytest.mark.parametrize("form", ["memory", "parquet"])
def test_conversations_are_grouped_by_the_names(form):
    def talks(site, step):
        rows = ROWS[ROWS.site == site]
        table = dataset(rows, step).add_column("prompt", [f"q{number}" for number in rows.index])
        table = table.add_column("completion", ["a"] * len(rows))
        return table if form == "memory" else saved(table, f"{site}{step}.parquet")

    ChatDataModule(path=talks("NA", 1), val_path=talks("2", -1), group_by="site").setup("fit")
    with pytest.raises(DataError, match="NA"):
        ChatDataModule(path=talks("NA", 1), val_path=talks("NA", -1), group_by="site").setup("fit")
