"""A column `split` chooses the splits. The oracle is the same sounds in the subfolders train/, val/ and test/."""

import json
import pickle
import shutil
from pathlib import Path

import datasets
import pandas as pd
import pytest
import torch

import datamodules as dm
from datamodules.errors import DataError, OptionError
from tests.audio.sounds import NAMES, about, encoded, stem, waveform, write_folders
from tests.vision.shards import jpeg

SPLITS = {"train": range(24), "val": range(100, 106), "test": range(200, 209)}
COMMON = {"batch_size": 64, "num_workers": 0, "sample_rate": 8000}


@pytest.fixture
def table():
    """The splits' rows are mixed, and each split's come in the order of its class folders."""
    rows = []
    for split, numbers in SPLITS.items():
        write_folders(Path("all", split), numbers)
        for place, n in enumerate(sorted(numbers, key=lambda n: n % 3)):
            label = about(n)["label"]
            rows.append((place, f"all/{split}/{label}/{stem(n)}.wav", label, split))
    return pd.DataFrame([row[1:] for row in sorted(rows)], columns=["file", "kind", "Split"])


def served(data, names=("train", "val", "test")):
    data = pickle.loads(pickle.dumps(data))
    batches = [next(iter(getattr(data, f"{name}_dataloader")())) for name in names]
    pickle.dumps([data.splits_named(name) for name in names])
    return [{key: batch[key] for key in ("input_values", "labels")} for batch in batches]


@pytest.mark.parametrize("options", [{}, {"val_split": 6, "test_split": 6}, {"num_folds": 3, "fold": 1}])
def test_it_gives_the_batches_of_subfolders(table, options):
    table.replace({"val": "Validation "}).assign(Split=lambda t: t.Split.mask(t.index == 1, "restval")).to_csv(
        "all.csv", index=False
    )
    own, folders = (dm.AudioDataModule(path=path, **COMMON, **options) for path in ("all.csv", "all"))
    own.setup(None)
    torch.testing.assert_close(served(own), served(folders))


def test_parquet_files_that_hold_sounds_and_class_labels(table):
    held = {"audio": [Path(file).read_bytes() for file in table.file], "label": table.kind, "split": table.Split}
    rows = datasets.Dataset.from_dict(held).class_encode_column("label").class_encode_column("split")
    Path("parts").mkdir()
    for n in range(2):
        rows.shard(2, n, contiguous=True).to_parquet(f"parts/{n}.parquet")
    expected = served(dm.AudioDataModule(path="all", **COMMON))
    for path in "parts", rows:
        torch.testing.assert_close(served(dm.AudioDataModule(path=path, **COMMON)), expected)
    with pytest.raises(OptionError, match="`shuffle_window` reads whole row groups"):
        dm.AudioDataModule(path="parts", shuffle_window=8).setup("fit")


def test_a_metadata_file_and_tables_in_several_folders(table):
    expected = served(dm.AudioDataModule(path="all", **COMMON))
    for number, rows in enumerate([table[:20], table[20:]]):
        for file in rows.file:
            Path(f"parts/{number}", file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path(f"parts/{number}", file))
        rows.to_csv(f"parts/{number}/rows.csv", index=False)
    torch.testing.assert_close(served(dm.AudioDataModule(path="parts/*/rows.csv", **COMMON)), expected)
    shutil.copytree("all", "folder/all")
    table.rename(columns={"file": "file_name"}).to_csv("folder/metadata.csv", index=False)
    torch.testing.assert_close(served(dm.AudioDataModule(data_dir="folder", **COMMON)), expected)


def test_given_splits_come_first_and_unlabelled_test_rows_are_predicted_on(table):
    write_folders(Path("other"), range(300, 303))
    rows = table.assign(kind=table.kind.mask(table.Split == "test"))
    data = dm.AudioDataModule(path=rows, data_dir=".", val_path="other")
    assert [len(data.file_names(name)) for name in ("train", "val", "predict")] == [24, 3, 9]
    assert data.class_names == list(NAMES)


def test_a_checkpoint_needs_only_the_test_files(table):
    table.to_csv("all.csv", index=False)
    first = dm.AudioDataModule(path="all.csv", **COMMON)
    expected, state = served(first, ["test"]), (next(iter(first.train_dataloader())), first.state_dict())[1]
    shutil.rmtree("all/train")
    (later := dm.AudioDataModule(path="all.csv", **COMMON)).load_state_dict(state)
    torch.testing.assert_close(next(iter(later.test_dataloader()))["labels"], expected[0]["labels"])


def test_a_copy_leaves_train_and_a_file_in_two_splits_is_refused(table):
    tested, trained = (table.file[table.Split == split].iloc[0] for split in ("test", "train"))
    shutil.copy(tested, trained)
    with pytest.warns(UserWarning, match="cop"):
        assert len(dm.AudioDataModule(path=table, data_dir=".").file_names("train")) == 23
    with pytest.raises(DataError, match="that train has too"):
        dm.AudioDataModule(path=table.replace({trained: tested}), data_dir=".").setup(None)


@pytest.mark.parametrize("stray", ["tset", None])
def test_a_stray_value_names_its_row(table, stray):
    table.assign(Split=table.Split.mask(table.index == 4, stray)).to_csv("all.csv", index=False)
    with pytest.raises(DataError, match=r"row 5.*column 'Split'.*is not train, val or test"):
        dm.AudioDataModule(path="all.csv").setup("fit")


def test_a_column_that_names_one_split_or_that_an_option_uses_chooses_nothing(table):
    for rows, options in (table.assign(Split="test"), {}), (table, {"stratify_by": "split"}):
        data = dm.AudioDataModule(path=rows, data_dir=".", val_split=0, **options)
        assert (len(data.file_names("train")), data.class_names) == (len(table), list(NAMES))
    with pytest.raises(DataError, match="no column of labels"):
        dm.AudioDataModule(path=table[["file"]].assign(split="train"), data_dir=".").setup("fit")


def test_transcripts_texts_and_numbers(table):
    table = table.assign(text=table.kind.mask(table.Split == "test"), x=range(len(table)))
    table.to_json("all.jsonl", orient="records", lines=True)
    speech = dm.SpeechDataModule(path="all.jsonl")
    assert [len(speech.file_names(name)) for name in ("train", "val", "predict")] == [24, 6, 9]
    data = dm.RecordsDataModule(path="all.jsonl", columns={"row": dm.TableColumns(["x"])}, num_workers=0)
    for split in SPLITS:
        found = torch.cat([batch["row"]["x"] for batch in getattr(data, f"{split}_dataloader")()])
        assert sorted(found.flatten().tolist()) == table.x[table.Split == split].tolist()


def test_cocos_images_and_image_and_text_tables_but_not_their_old_runs(table):
    splits = ["train", "val", "restval", "test"] * 3
    images = [{"id": n, "file_name": f"{n}.jpg", "split": split} for n, split in enumerate(splits)]
    for n in range(12):
        Path(f"{n}.jpg").write_bytes(jpeg(n))
    notes = [{"image_id": n, "caption": f"number {n}"} for n in range(12)]
    Path("coco.json").write_text(json.dumps({"images": images, "annotations": notes}))
    data = dm.ImageTextDataModule(path="coco.json")
    assert [[int(Path(file).stem) for file in data.file_names(name)] for name in SPLITS] == [
        [0, 2, 4, 6, 8, 10],
        [1, 5, 9],
        [3, 7, 11],
    ]
    rows = pd.DataFrame(images).assign(label=[0] * 8 + [1] * 4, text=lambda rows: rows.file_name).drop(columns="id")
    for kind in dm.ImageTableDataModule, dm.TextClassificationDataModule:
        data, old = kind(path=rows, data_dir="."), kind(path=rows, data_dir=".", val_split=0, rules_version=1)
        for name, values in ("train", ["train", "restval"]), ("val", ["val"]), ("test", ["test"]):
            assert data.class_counts(name).tolist() == [
                (rows.split.isin(values) & (rows.label == label)).sum() for label in (0, 1)
            ]
        assert len(old.split_indices("train")) == 12


def test_a_folder_of_parquet_files_of_several_splits_says_which_patterns_to_give(tmp_path):
    for split in "train", "test":
        rows = pd.DataFrame({"audio": [encoded(waveform(n)) for n in SPLITS[split]], "text": "a"})
        rows.to_parquet(tmp_path / f"{split}-00000-of-00001.parquet")
        if split == "train":
            assert len(dm.SpeechDataModule(path=tmp_path, val_split=0).file_names("train")) == 24
    with pytest.raises(OptionError, match=r"train-\*.parquet as `path`, and .*test-\*.parquet as"):
        dm.SpeechDataModule(path=tmp_path).setup("fit")
