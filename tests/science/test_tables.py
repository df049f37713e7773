import csv
import re
from pathlib import Path

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from datamodules import DataError, TableDataModule
from tests.science.support import whole
from tests.support.training import epoch_of

CLEAN = "size,mass,kind\n1.5,10,red\n-2.25,20,NA\n3,30,red\n"


def read(text, name="table.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return TableDataModule(path=name, **{"val_split": 0} | options)


def with_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


SAVED = {
    "as it is": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons and decimal commas": with_decimal_commas,
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "title and empty rows": lambda text: "Results, 2009\n\n" + text.replace("\n", "\n\n  \n", 3) + ",,\n",
    "padded title": lambda text: "Results,,\n,,\n" + text,
    "upper-case names": lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2],
    "spaces and a last separator": lambda text: text.replace(",", ", ").replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_small_table_is_read_as_written(form):
    module = read(SAVED[form](CLEAN), inputs=["size", "mass"], labels=["kind"])
    inputs, labels, _ = whole(module)
    assert_array_equal(inputs["size"], np.float32([[1.5], [-2.25], [3]]), strict=True)
    assert_array_equal(inputs["mass"], np.float32([[10], [20], [30]]), strict=True)
    assert (labels["kind"].tolist(), module.class_names) == ([[1], [0], [1]], ["NA", "red"])


@pytest.mark.parametrize("form", SAVED)
def test_the_header_is_found_with_no_names_given(form):
    inputs, _, _ = whole(read(SAVED[form]("a,b,c\n1.5,2,3\n4,5,6\n")))
    assert {name.lower(): v.ravel().tolist() for name, v in inputs.items()} == {"a": [1.5, 4], "b": [2, 5], "c": [3, 6]}


def test_wine_gives_the_same_batches_however_it_is_saved(real_data):
    path = real_data / "tables/winequality-red.csv"
    with path.open() as file:
        names = next(csv.reader(file, delimiter=";"))
    options = {"inputs": names[:-1], "labels": ["quality"], "stratify_by": "quality", "val_split": 0.1}
    original = TableDataModule(path=path, **options)
    stored = np.loadtxt(path, np.float32, delimiter=";", skiprows=1)[original.split_indices("train")]
    inputs, labels, _ = whole(TableDataModule(path=path, **options))
    assert_array_equal(np.hstack([*inputs.values(), labels["quality"] + 3]), stored)
    expected = epoch_of(original.train_dataloader())
    for form, save in SAVED.items():
        assert epoch_of(read(save(path.read_text().replace(";", ",")), **options).train_dataloader()) == expected, form
    duckdb.read_csv(str(path)).write_parquet("wine.parquet")
    assert epoch_of(TableDataModule(path="wine.parquet", **options).train_dataloader()) == expected


def test_the_headerless_airfoil_table_loses_no_row(real_data):
    path = real_data / "tables/airfoil_self_noise.dat"
    inputs, labels, _ = whole(TableDataModule(path=path, labels=["sound"], aliases={"sound": "column5"}, val_split=0))
    assert_array_equal(np.hstack([*inputs.values(), labels["sound"]]), np.loadtxt(path, np.float32))
    assert len(labels["sound"]) == 1503


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (",a,b\n0,5,6\n1,7,8\n", {}, {"a": [5, 7], "b": [6, 8]}),
        ("400,402,kind\n5,6,x\n7,8,y\n", {"labels": ["kind"]}, {"400": [5, 7], "402": [6, 8]}),
        ("1 2\n3 4\n", {}, {"column0": [1, 3], "column1": [2, 4]}),
        ("a\n1\n2\n", {}, {"a": [1, 2]}),
        ("a,b\nTRUE,1\nfalse,2\n", {}, {"a": [1, 0], "b": [1, 2]}),
        ('a,note\n1,"x\ny, z"\n2,\n', {"inputs": ["a"]}, {"a": [1, 2]}),
        ("a;b\n1,250;0,5\n2,500;1\n", {}, {"a": [1.25, 2.5], "b": [0.5, 1]}),
        ("a;b\n1.250;1.234\n2.000;5\n", {}, {"a": [1.25, 2], "b": [pytest.approx(1.234), 5]}),
        ("t,T\n1,2\n", {"inputs": ["T"]}, {"T": [2]}),
        ('"it\'s ""a""; --",b\n1,2\n', {}, {'it\'s "a"; --': [1], "b": [2]}),
    ],
)
def test_other_layouts(text, options, expected):
    assert {name: v.ravel().tolist() for name, v in whole(read(text, **options))[0].items()} == expected


def test_a_path_is_not_a_pattern():
    for name, value in ("a1.parquet", 1), ("b.parquet", 2):
        duckdb.sql(f"SELECT {value} AS x").write_parquet(name)
    Path("b.parquet").rename("a[1].parquet")
    assert whole(TableDataModule(path="a[1].parquet", val_split=0))[0]["x"].tolist() == [[2]]


def test_groups_stay_whole_and_are_not_inputs():
    sites = [str(n // 5) if n else "spare" for n in range(100)]
    text = "x,site\n" + "".join(f"{n},{site}\n" for n, site in enumerate(sites))
    module = read(text, group_by="Site", val_split=0.2, test_split=0.2)
    train, val, test = ({sites[n] for n in module.split_indices(name)} for name in ("train", "val", "test"))
    assert len(train) + len(val) + len(test) == len(train | val | test) == 21
    assert min(len(val), len(test)) >= 3
    assert list(whole(module)[0]) == ["x"]


def test_the_test_file_takes_its_classes_and_names_from_train():
    Path("test.csv").write_text("KIND,MASS,SIZE\nred,1,2\n")
    inputs, labels, _ = whole(read(CLEAN, labels=["kind"], test_path="test.csv"), "test")
    assert [(name, v.item()) for name, v in (inputs | labels).items()] == [("size", 2), ("mass", 1), ("kind", 1)]
    Path("test.csv").write_text("kind,mass,size\nblue,1,2\n")
    with pytest.raises(DataError, match=r"test\.csv, row 1 .* has the class 'blue'"):
        read(CLEAN, labels=["kind"], test_path="test.csv").setup()


def test_classes_that_look_alike_stay_apart_with_a_warning():
    with pytest.warns(UserWarning, match="'RED' and 'red'"):
        assert read(CLEAN + "4,40,RED\n", labels=["kind"]).num_classes == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "`labels` names 'y', but table.csv has no such column. It has: 'a', 'b'"),
        ("a,y\n1,2\n\n,3\n", r"row 2 \(line 4\), column 'a': the cell is empty"),
        ("a,y\n1,2\n3,NA\n4,5\n", r"row 2 \(line 3\), column 'y': 'NA' is not"),
        ("a,y\nabc,2\n3,4\n", r"row 1 \(line 2\), column 'a': 'abc' is not"),
        ("a,y\n1,nan\n2,3\n", "'nan' is not a plain, finite number"),
        ("a,y\n1,5%\n2,7%\n", "'5%' is not"),
        ("a,y\n1_0,5\n2,6\n", "'1_0' is not"),
        ("a;y\n1,200;2\n900;3\n", "'1,200' is ambiguous"),
        ("a;y\n1.200;2,5\n900;3\n", "'1.200' is ambiguous"),
        ("a;y\n1.200;2\n900;3\n", "'1.200' is ambiguous"),
        ("a;y\n1.200,50;2\n900.5;3\n", "without thousands separators"),
        ("a;y\n1,5;2\n2.5;3\n", "'2.5' has a point"),
        ("a,y\n1,2\n1,5,2\n3,4\n", r"row 2 \(line 3\) does not have the table's 2 cells"),
        ("a,y,z\n1,2,3\n1,3\n", r"row 2 \(line 3\) does not have the table's 3 cells"),
        ("a,y\n" + "1,2\n" * 300 + "1,2,3,4,5\n", "302|row 301"),
        ('a,y\n1,x\n2,"x\n3,x\n', "table.csv"),
        ("n,a,y\nx,1,2\nTotal,1,2\n", "row 2 .* is a total"),
        ("a,y,y\n1,2,3\n", "any of these columns"),
        ("a,y\n", "no rows"),
        ("\n", "is empty"),
        ("a,y\n1,é\n".encode("cp1252"), "not text in UTF-8"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_faults_are_named(text, message):
    with pytest.raises(DataError, match=message):
        read(text, inputs=["a"], labels=["y"]).setup()


def test_parquet_faults_are_named():
    duckdb.sql("SELECT * FROM (VALUES (1.5), (NULL)) AS rows(x)").write_parquet("gap.parquet")
    with pytest.raises(DataError, match=r"gap\.parquet, row 2, column 'x': the cell is empty"):
        TableDataModule(path="gap.parquet").setup()
    with pytest.raises(DataError, match=r"Cannot read text\.parquet"):
        read(CLEAN, "text.parquet").setup()


def test_points_beside_a_decimal_comma_mark_thousands(tmp_path):
    (path := tmp_path / "sales.csv").write_text("a;y\n3.189,32;2\n900;3\n-1.200.000;4\n0,5;5\n")
    data = TableDataModule(path=path, labels="y", val_split=0, num_workers=0)
    assert sorted(next(iter(data.train_dataloader())).inputs["a"].ravel()) == pytest.approx([-1.2e6, 0.5, 900, 3189.32])
