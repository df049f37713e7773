"""Rows and groups that `path`, `val_path` and `test_path` share."""

import numpy as np
import pandas as pd
import pytest

from datamodules import ArrayDataModule, TableDataModule

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

ROWS = pd.DataFrame(
    {"id": range(40), "x": np.arange(40) / 4, "kind": list("abcd") * 10, "y": ["no", "yes"] * 20, "ward": 7}
)


def set_up(train, other, option="val_path", **options):
    train.to_csv("train.csv", index=False)
    other[other.columns[::-1]].to_parquet("other.parquet", index=False)
    TableDataModule(path="train.csv", labels="y", **{option: "other.parquet", "exclude": "id"} | options).setup()


@pytest.mark.parametrize("option", ["val_path", "test_path"])
def test_whole_rows_that_train_has_are_counted(option):
    message = rf"^3 rows .* `path` has too, such as other\.parquet, row 2\. .* `{option}`"
    with pytest.warns(UserWarning, match=message):
        set_up(ROWS[:30], ROWS.iloc[[35, 5, 7, 9]], option)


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
    with pytest.warns(UserWarning, match="`missing: drop`|rows have") as seen:
        set_up(rows, rows.iloc[[3, 5]], missing="drop")
    assert "1 rows have the cells of a row that `path` has too, such as other.parquet, row 2" in str(seen[-1].message)


def test_groups_in_two_tables_are_counted_where_both_have_the_column():
    with pytest.warns(UserWarning, match="1 groups, such as 7, lie in both `path` and `val_path`"):
        set_up(ROWS[:30], ROWS[30:].assign(ward=[7, None, *range(10, 18)]), group_by="ward")
    set_up(ROWS[:30], ROWS[30:].drop(columns="ward"), group_by="ward")
    set_up(ROWS[:30], ROWS[30:].assign(ward=8), group_by="ward")


def test_groups_in_two_files_of_arrays_are_counted():
    np.savez("val.npz", x=np.ones(2), run=["c", "d"])
    np.savez("test.npz", x=np.ones(2), run=["d", "e"])
    arrays = {"x": np.ones(2), "run": ["a", "b"]}
    with pytest.warns(UserWarning, match="1 groups, such as 'd', lie in both `val_path` and `test_path`"):
        ArrayDataModule(arrays=arrays, val_path="val.npz", test_path="test.npz", group_by="run").setup()
