"""An option that several families have is spelled, and works, the same in each."""

import json
from pathlib import Path

import datasets
import pytest
import torch
from lightning_utilities import apply_to_collection
from PIL import Image

import datamodules as dm
from tests.support.cli import run

ROWS = "id,note,x,kind,y\n" + "".join(f"{n}.png,text {n},{n / 2},{n % 3},{n % 2}\n" for n in range(12))
TEXT = "Some words to learn from. " * 20


@pytest.fixture(autouse=True)
def files():
    (folder := Path("data")).mkdir()
    (folder / "rows.csv").write_text(ROWS)
    (folder / "text.txt").write_text(TEXT)
    (folder / "other.txt").write_text(TEXT.upper())
    for n in range(12):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(folder / f"{n}.png")
    boxes = {"images": [{"id": 1, "file_name": "1.png", "width": 8, "height": 8}], "annotations": []}
    (folder / "boxes.json").write_text(json.dumps(boxes | {"categories": [{"id": 1, "name": "cat"}]}))


def values(module):
    loaders = module.train_dataloader(), module.val_dataloader()
    return [apply_to_collection(list(loader), torch.Tensor, torch.Tensor.tolist) for loader in loaders]


ONE_OF_EACH = [
    (dm.TableDataModule, {"path": "rows.csv", "inputs": "kind", "labels": "y", "categorical": "kind"}, {}),
    (dm.TableDataModule, {"labels": "kind", "exclude": "note"}, {"path": "rows.csv", "id_column": "id"}),
    (dm.ArrayDataModule, {"inputs": "xx", "labels": "yy"}, {"arrays": dict.fromkeys(("xx", "yy", "x"), [1.0] * 9)}),
    (dm.ImageTableDataModule, {"path": "rows.csv", "labels": "kind"}, {"image_size": 4, "val_split": 3}),
    (dm.TextClassificationDataModule, {"path": "rows.csv", "labels": "kind", "text_columns": "note"}, {}),
    (dm.GPTDataModule, {"corpora": "text.txt", "val_corpora": "other.txt"}, {"seq_length": 16, "mix_weights": [1]}),
]


@pytest.mark.parametrize(("kind", "single", "others"), ONE_OF_EACH)
def test_one_name_or_path_is_a_list_of_one(kind, single, others):
    listed = {name: [value] for name, value in single.items()}
    train, val = values(kind(**single, **others))
    assert train
    assert [train, val] == values(kind(**listed, **others))


def test_one_dataset_is_a_list_of_one():
    rows = datasets.Dataset.from_dict({"text": [TEXT, TEXT.upper()]})
    val = datasets.Dataset.from_dict({"text": [TEXT.title()]})
    one = dm.GPTDataModule(corpora=rows, val_corpora=val, seq_length=16)
    listed = dm.GPTDataModule(corpora=[rows], val_corpora=[val], seq_length=16)
    assert values(one) == values(listed)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--data=TableDataModule", "--data.path=rows.csv", "--data.labels=y", "--data.inputs=x"], "10 2 0"),
        (["--data=GPTDataModule", "--data.corpora=t*.txt", "--data.val_corpora=other.txt"], "1 1 0"),
    ],
)
def test_the_command_line_needs_no_brackets_for_one(options, expected, capsys):
    run("list", *options)
    assert expected in " ".join(capsys.readouterr().out.split())


def test_a_relative_path_is_found_in_data_dir_by_every_family():
    chat = dm.ChatDataModule(path="rows.csv", prompt_column="note", response_column="id", val_split=0)
    assert len(chat.split_indices("train")) == 12
    assert len(dm.DetectionDataModule(path="boxes.json", val_split=0).split_indices("train")) == 1


@pytest.mark.parametrize("word", ["skip", "drop"])
def test_a_bad_image_is_dropped_by_either_word(word):
    Path("data/3.png").write_bytes(b"broken")
    Path("data/5.png").unlink()
    module = dm.ImageTableDataModule(path="rows.csv", labels="y", val_split=0, on_bad_image=word)
    with pytest.warns(UserWarning, match="3.png"):
        assert module.split_indices("train").tolist() == [0, 1, 2, 4, *range(6, 12)]


@pytest.mark.parametrize(
    ("kind", "wrong", "right"),
    [
        ("GPT", "path", "corpora"),
        ("ImageFolder", "path", "data_dir"),
        ("ImageTable", "groups", "group_by"),
        ("ImageTable", "missing", "on_bad_image"),
        ("Table", "normalize", "standardize"),
        ("Digits", "missing", None),
    ],
)
def test_another_familys_option_is_answered_with_this_ones(kind, wrong, right, capsys):
    with pytest.raises(SystemExit):
        run("fit", f"--data={kind}DataModule", f"--data.{wrong}=x")
    said = capsys.readouterr().err
    assert wrong in said
    assert f"The nearest that it has is `{right}`." in said if right else "nearest" not in said
