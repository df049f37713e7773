"""Version 1 of a checkpoint's `schema` and `encoding`. A failure here is a broken promise, not a value to update."""

from pathlib import Path

import pytest

from datamodules import DataError, TableDataModule
from tests.science.support import lists_of

TRAIN = "kind,rank,day,x,y\nb,10,31/01/2024,1,no\na,9,01/02/2024,,yes\n,9,04/02/2024,4,no\n"
STATE = {
    "schema": {
        "version": 1,
        "inputs": ["kind", "rank", "day", "x"],
        "label_shapes": {"y": [1]},
        "class_label": "y",
        "class_names": ["no", "yes"],
        "precise": [],
        "forms": {"kind": "categories", "rank": "categories", "day": "dates", "x": "numbers"},
        "texts": ["kind", "y"],
        "date_orders": {"day": "day first"},
        "time_step": None,
        "layouts": {},
    },
    "encoding": {
        "version": 1,
        "categories": {"kind": ["a", "b"], "rank": [9, 10]},
        "fills": {"day": [19754.0], "x": [2.5]},
        "first_dates": {"day": 19753.0},
    },
}
OPTIONS = {"labels": ["y"], "categorical": ["rank"], "missing": "impute", "val_split": 0}


def test_the_same_state_is_written():
    Path("train.csv").write_text(TRAIN)
    added = {"trained_version": 2, "options": {"categorical": ["rank"], "labels": ["y"], "missing": "impute"}}
    assert TableDataModule(path="train.csv", **OPTIONS).state_dict() == STATE | added


def test_it_reads_a_new_file():
    Path("new.csv").write_text("y,x,day,rank,kind\nyes,,02/03/2024,10,a\nyes,7,,,b\n")
    module = TableDataModule(test_path="new.csv", **OPTIONS)
    module.load_state_dict(STATE)
    assert lists_of(module, "test") == {"kind": [1, 2], "rank": [2, 0], "day": [31, 1], "x": [2.5, 7], "y": [1, 1]}


@pytest.mark.parametrize("part", STATE)
def test_a_later_version_is_refused(part):
    with pytest.raises(DataError, match=f"{part} has version 2"):
        TableDataModule(test_path="new.csv").load_state_dict(STATE | {part: STATE[part] | {"version": 2}})
