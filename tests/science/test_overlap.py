"""Rows and groups that `path`, `val_path` and `test_path` share."""

import numpy as np
import pandas as pd
import pytest

from datamodules import ArrayDataModule, DataError, TableDataModule

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

ROWS = pd.DataFrame(
    {"id": range(40), "x": np.arange(40) / 4, "kind": list("abcd") * 10, "y": ["no", "yes"] * 20, "ward": 7}
)


def set_up(train, other, option="val_path", **options):
    train.to_csv("train.csv", index=False)
    other[other.columns[::-1]].to_parquet("other.parquet", index=False)
    module = TableDataModule(path="train.csv", labels="y", **{option: "other.parquet", "exclude": "id"} | options)
    module.setup()
    return module


@pytest.mark.parametrize("option", ["val_path", "test_path"])
def test_whole_rows_that_a_given_split_has_leave_train(option):
    message = rf"^3 train samples are left out, as copies of {option[:-5]} samples.* 5 of train.csv .* 1 of other"
    with pytest.warns(UserWarning, match=message):
        module = set_up(ROWS[:30], ROWS.iloc[[35, 5, 7, 9, 36, 37]], option)
    cut = ["train"] if option == "val_path" else ["train", "val"]
    assert {n for name in cut for n in module.split_indices(name)} == set(range(30)) - {5, 7, 9}
    assert len(module.split_indices(option[:-5])) == 6


@pytest.mark.parametrize("change", [{"id": 99}, {"x": -1.0}, {"kind": "a"}, {"y": "no"}])
def test_a_row_that_differs_in_one_cell_is_another(change):
    set_up(ROWS, ROWS.iloc[[5]].assign(**change))


def test_repeats_are_left_alone_if_they_are_the_tables_distribution():
    few = ROWS.assign(id=0, x=1.0)
    set_up(few, few[:4])


def test_rows_to_predict_on_and_steps_in_time_are_not_compared():
    set_up(ROWS, ROWS[:4].drop(columns="y"), "test_path")
    TableDataModule(path=ROWS[["x"]], val_path=ROWS[["x"]][-9:], lookback=3, horizon=1).setup()


def test_a_dropped_row_is_not_counted():
    rows = ROWS.assign(x=ROWS.x.where(ROWS.id != 3))
    with pytest.warns(UserWarning, match="`missing: drop`|left out") as seen:
        set_up(rows[:30], rows.iloc[[3, 5, 35]], missing="drop")
    assert str(seen[-1].message).startswith("1 train samples are left out")


def test_groups_in_two_tables_are_refused_where_both_have_the_column():
    with pytest.raises(DataError, match="1 groups, such as '7', lie in both `path` and `val_path`"):
        set_up(ROWS[:30], ROWS[30:].assign(ward=[7, None, *range(10, 18)]), group_by="ward")
    set_up(ROWS[:30], ROWS[30:].drop(columns="ward"), group_by="ward")
    set_up(ROWS[:30], ROWS[30:].assign(ward=8), group_by="ward")


def test_groups_in_two_files_of_arrays_are_refused():
    np.savez("val.npz", x=[2.0, 3], run=["c", "d"])
    np.savez("test.npz", x=[4.0, 5], run=["d", "e"])
    arrays = {"x": np.ones(2), "run": ["a", "b"]}
    with pytest.raises(DataError, match="1 groups, such as 'd', lie in both `val_path` and `test_path`"):
        ArrayDataModule(arrays=arrays, val_path="val.npz", test_path="test.npz", group_by="run").setup()
