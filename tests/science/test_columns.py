"""Text, dates, lists and empty cells, against scikit-learn and pandas."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

from datamodules import DataError, OptionError, TableDataModule
from datamodules.science.transforms import Normalize
from tests.science.support import TITANIC, lists_of, table_of, whole

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules", "error::RuntimeWarning")


@pytest.mark.parametrize("fold", range(3))
def test_titanic_equals_scikit_learn_fitted_on_the_same_rows(real_data, fold):
    path = real_data / "tables/titanic.csv"
    options = TITANIC | {"exclude": ["name", "ticket"], "test_split": 0.2, "num_folds": 3, "fold": fold}
    module, rows = TableDataModule(path=path, **options), pd.read_csv(path)
    train, numbers = rows.iloc[module.split_indices("train")], ["age", "sibsp", "parch", "fare"]
    pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()).fit(train[numbers])
    assert list(module.categories) == ["pclass", "sex", "cabin", "embarked"]
    for split in "train", "val", "test":
        (inputs, labels, _), own = whole(module, split), rows.iloc[module.split_indices(split)]
        assert_allclose(np.hstack([inputs[name] for name in numbers]), pipeline.transform(own[numbers]), atol=1e-5)
        assert_array_equal(labels["survived"], own[["survived"]])
        for name, values in module.categories.items():
            encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1).fit(train[[name]].dropna())
            assert values == encoder.categories_[0].tolist()
            assert_array_equal(inputs[name], encoder.transform(own[[name]]).astype(np.int64) + 1, strict=True)
    assert (inputs["cabin"][own.cabin.notna()] == 0).any()


def test_one_message_lists_every_column_that_needs_a_decision(real_data):
    with pytest.raises(DataError) as error:
        TableDataModule(path=real_data / "tables/titanic.csv", labels=["survived"]).setup()
    lines = {line.split("'")[1]: line for line in str(error.value).splitlines()[1:]}
    assert lines.keys() == {"age", "cabin", "embarked", "ticket", "name"}
    assert "891 distinct values" in lines["name"]
    for name, count in ("age", 177), ("cabin", 687), ("embarked", 2):
        assert f"({count} of 891 cells have no value). Set `missing`" in lines[name]
    assert "`categorical`" in lines["ticket"]


def test_drop_counts_the_rows_and_splits_the_rest_as_a_cleaned_table(real_data):
    path, options = real_data / "tables/titanic.csv", TITANIC | {"missing": "drop", "group_by": "ticket"}
    module, cleaned = TableDataModule(path=path, **options), pd.read_csv(path).dropna(subset=["age", "embarked"])
    with pytest.warns(UserWarning, match="179 of the 891 rows .*177 lack 'age', 2 lack 'embarked'"):
        module.setup()
    oracle = TableDataModule(path=cleaned.reset_index(drop=True), **options)
    for split in "train", "val":
        assert_array_equal(module.split_indices(split), cleaned.index[oracle.split_indices(split)])
        assert lists_of(module, split) == lists_of(oracle, split)


def test_nothing_is_learned_from_rows_outside_train():
    rows = pd.DataFrame({"x": [np.nan, *range(39)], "kind": list("ab") * 20, "day": pd.date_range("2024", periods=40)})
    cut = {"val_split": 10, "test_split": 10, "time_by": False, "group_repeats": False}
    make = partial(TableDataModule, missing="impute", standardize=True, **cut)
    before = make(path=rows)
    held = np.setdiff1d(range(40), before.split_indices("train"))
    changed = rows.copy()
    changed.loc[held, ["x", "kind", "day"]] = 1e6, "A new one", pd.Timestamp("1999")
    after = make(path=changed)
    assert lists_of(after) == lists_of(before)
    assert after.state_dict()["encoding"] == before.state_dict()["encoding"]
    assert not whole(after, "val")[0]["kind"].any()


@pytest.mark.parametrize("missing", ["error", "impute", "drop"])
@pytest.mark.parametrize("cells", ["1 2 oops 4", "1 2 3 unknown unknown unknown unknown", "$1 $2 $3", "1 inf 3"])
def test_a_stray_word_among_numbers_stays_an_error(cells, missing):
    with pytest.raises(DataError, match=r"row \d .*'a': .* is not a plain, finite number.*`categorical`"):
        table_of({"a": cells.split()}, missing=missing).setup()


@pytest.mark.parametrize(
    ("cells", "values", "numbers"),
    [
        ("10 9 10.0 -1", [-1, 9, 10], [3, 2, 3, 1]),
        ("00501 10 00501", ["00501", "10"], [1, 2, 1]),
        ("1.1 1.10", ["1.1", "1.10"], [1, 2]),
        ("1 2 3+", ["1", "2", "3+"], [1, 2, 3]),
        ("01067 10115.0 10115", ["01067", "10115"], [1, 2, 2]),
        ("1.0 1.1 beta", ["1.0", "1.1", "beta"], [1, 2, 3]),
        ("2 NA 1", [1, 2], [2, 0, 1]),
        ("EU NA #N/A", ["EU", "NA"], [1, 2, 0]),
        ("TRUE false True", ["false", "true"], [2, 1, 2]),
        ("9007199254740993 9007199254740992", [2**53, 2**53 + 1], [2, 1]),
        ("é e\u0301", ["é"], [1, 1]),
    ],
)
def test_categories_keep_what_tells_them_apart(cells, values, numbers):
    module = table_of({"a": cells.split()}, categorical=["A"], missing="impute")
    assert (module.categories, lists_of(module)["a"]) == ({"a": values}, numbers)


def test_categories_that_look_alike_stay_apart_with_a_warning():
    with pytest.warns(UserWarning, match="two categories, 'Male' and 'male'"):
        assert table_of({"a": ["male", "Male", "male"]}).categories == {"a": ["Male", "male"]}


def test_marks_of_missing_numbers_are_filled_and_rs_bare_na_is_no_category():
    module = table_of({"a": ["1", "NA", "", "?", "nan", "#DIV/0!", "4"], "b": range(7)}, missing="impute")
    assert lists_of(module)["a"] == [1, 2.5, 2.5, 2.5, 2.5, 2.5, 4]
    for name in "r1.csv", "r2.csv":
        Path(name).write_text('"x","a"\n1,"EU"\n2,NA\n3,"NA"\n4,"EU"\n')
    assert lists_of(TableDataModule(path="r?.csv", missing="impute", val_split=0))["a"] == [1, 0, 2, 1] * 2


@pytest.mark.parametrize("role", [{"labels": ["y"]}, {"group_by": "y"}, {"labels": ["x"], "weights": {"x": "y"}}])
@pytest.mark.parametrize("cells", [["1", "", "2"], ["a", "", "b"]])
def test_only_inputs_are_filled(role, cells):
    with pytest.raises(DataError, match=r"row 2 .*'y': the cell is empty .*set `missing` to drop"):
        table_of({"x": [1, 2, 3], "z": [1, 2, 3], "y": cells}, missing="impute", **role).setup()


def test_a_dropped_row_has_no_class():
    module = table_of({"x": [1, "", 3, 4], "y": ["a", "b", "", "c"]}, labels=["y"], missing="drop")
    with pytest.warns(UserWarning, match="2 of the 4 rows"):
        assert module.class_names == ["a", "c"]
    assert (module.split_indices("train").tolist(), lists_of(module)) == ([0, 3], {"x": [1, 4], "y": [0, 1]})


@pytest.mark.parametrize(("missing", "message"), [("impute", "no median"), ("drop", "2 of the 2 rows")])
def test_an_empty_column_is_named(missing, message):
    with pytest.raises(DataError, match=f"{message}.*`exclude`"):
        table_of({"a": ["", ""], "b": [1, 2]}, missing=missing).train_dataloader()


def test_a_categorical_label_is_classes():
    module = table_of({"x": [1, 2, 3], "y": [10, 9, 10]}, labels=["y"], categorical=["y"])
    assert (module.class_names, lists_of(module)["y"]) == (["9", "10"], [1, 0, 1])


def test_a_text_column_can_be_an_input_and_cut_the_splits():
    rows = {"kind": list("ab") * 20, "site": [f"s{n // 4}" for n in range(40)]}
    module = table_of(rows, inputs=["kind", "site"], stratify_by="kind", group_by="site", val_split=0.2)
    assert sorted(lists_of(module, "val")["kind"]) == [1] * 4 + [2] * 4
    assert lists_of(module, "val")["site"] == [0] * 8


def test_categories_are_no_quantities():
    rows, scale = {"a": ["p", "q"], "x": [2, 6]}, Normalize(0, 2)
    assert lists_of(table_of(rows, transforms=[scale], batch_transforms=[scale])) == {"a": [1, 2], "x": [0.5, 1.5]}
    with pytest.raises(OptionError, match="`standardize` must be among 'x'"):
        table_of(rows, standardize=["a"]).train_dataloader()


def test_a_function_in_weights_sees_what_a_batch_holds():
    rows = {"a": ["q", "", "p"], "x": [1, "", 3], "y": [0, 0, 0]}
    module = table_of(rows, labels=["y"], missing="impute", weights={"y": lambda inputs: inputs["a"] + inputs["x"]})
    assert whole(module)[2]["y"].ravel().tolist() == [3, 2, 4]


def test_lists_of_numbers_are_vectors_and_are_filled_entry_by_entry():
    rows = {"v": [[1, 10.0], None, [3, None], [8, 30]], "m": [[[1, 2]], [[3, 4]], [[5, 6]], [[7, 8]]]}
    pd.DataFrame(rows).to_parquet("lists.parquet")
    inputs, labels, _ = whole(TableDataModule(path="lists.parquet", labels=["m"], missing="impute", val_split=0))
    assert_array_equal(inputs["v"], np.float32([[1, 10], [3, 20], [3, 20], [8, 30]]), strict=True)
    assert_array_equal(labels["m"], np.float32(rows["m"]), strict=True)
    with pytest.raises(DataError, match=r"row 2, column 'v': the cell lacks a value \(2 of 4"):
        TableDataModule(path="lists.parquet").setup()
    with pytest.raises(DataError, match=r"row 3, column 'v': .* is not a list of 2"):
        TableDataModule(path=pd.DataFrame({"v": [[1, 2], [3, 4], [5]]})).setup()


def test_a_frames_type_of_categories_is_followed():
    assert TableDataModule(path=pd.DataFrame({"a": pd.Categorical([3, 1])}), val_split=0).categories == {"a": [1, 3]}


def test_a_frames_bins_periods_and_durations_are_read():
    rows = {"bin": pd.cut([1, 7, 99], [0, 5, 10]), "month": pd.period_range("2024", periods=3, freq="M")}
    rows |= {"wait": pd.to_timedelta([24, 36, 72], "h"), "at": ["06:00", "12:00", "6:00 PM"]}
    module = TableDataModule(path=pd.DataFrame(rows), missing="impute", val_split=0)
    assert lists_of(module) == {"bin": [1, 2, 0], "month": [0, 31, 60], "wait": [0, 0.5, 2], "at": [0, 0.25, 0.5]}


def test_dates_count_from_the_earliest_of_the_train_split():
    days = pd.date_range("2023-12-25", periods=30, freq="36h")
    module = table_of({"day": days}, val_split=25, time_by=False)
    first = days[module.split_indices("train")].min()
    assert first > days[0]
    for split in "train", "val":
        assert lists_of(module, split)["day"] == list((days[module.split_indices(split)] - first) / pd.Timedelta("1D"))
    assert lists_of(table_of({"day": ["2024-01-05", "", "2024-01-01"], "x": [1] * 3}, missing="impute"))["day"] == [
        4,
        2,
        0,
    ]


def test_another_file_is_read_as_the_training_table_was():
    Path("val.csv").write_text("DAY,code,x,region\n02/01/2024,7,,NA\n")
    rows = {"code": ["007", "7", "A", "B", "C"], "day": ["01/01/2024"] * 4 + ["31/01/2024"], "x": [1, 2, 3, 4, 50]}
    module = table_of(rows | {"region": ["NA", *["EU"] * 4]}, val_path="val.csv", val_split=None, missing="impute")
    assert list(lists_of(module, "val").items()) == [("code", [2]), ("day", [1]), ("x", [3]), ("region", [2])]


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "mean"},
        {"exclude": 1},
        {"exclude": ["y"], "labels": ["Y"]},
        {"categorical": [1]},
        {"sheet": "Data"},
        {"val_path": "b.csv", "val_split": 0.1},
        {"standardize_over": "name"},
        {"train_transform": "flip"},
        {"test_path": 3},
    ],
    ids=str,
)
def test_wrong_options_fail_in_the_constructor(options):
    with pytest.raises(OptionError, match=f"`{next(iter(options))}`"):
        TableDataModule(path="a.csv", **options)


@pytest.mark.parametrize("option", ["exclude", "categorical"])
def test_a_misspelt_column_is_named(option):
    with pytest.raises(DataError, match=f"`{option}` names 'b', but table.csv has no such column"):
        table_of({"a": [1, 2]}, **{option: ["b"]}).setup()
