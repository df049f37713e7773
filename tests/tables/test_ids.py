"""Ids and classes keep their identity, and numeric ones their numeric order."""

from pathlib import Path

import duckdb
import numpy as np
import pytest

from datamodules import ArrayDataModule, DataError, TableDataModule
from tests.science.support import whole
from tests.science.test_tables import read

pytestmark = pytest.mark.filterwarnings("error:table")
LONG = [str(1234567890123456789 + n) for n in range(20)]


def table(ids, repeats=4, **options):
    return read("x;id\n" + "".join(f"{n};{id_}\n" for n, id_ in enumerate(ids * repeats)), **options)


def groups(module):
    return module.opened_sources("train")[0].groups.tolist()


@pytest.mark.parametrize(
    "ids",
    [
        LONG,
        [str(2**64 - 3 + n) for n in range(3)],
        [str(10**30 + n) for n in range(3)],
        ["-1", str(2**63), str(2**63 + 1)],
        ["1.1", "1.10", "1.2"],
        ["1,1", "1,10", "1,2"],
        ["007", "7", "8"],
        ["10e4", "1e5"],
    ],
    ids=lambda ids: ids[1],
)
def test_distinct_ids_are_distinct_groups_and_classes(ids):
    assert len(set(groups(table(ids, group_by="id")))) == len(ids)
    module = table(ids, labels=["id"], stratify_by="id")
    assert [module.class_names[n] for n in whole(module)[1]["id"].ravel()] == ids * 4


@pytest.mark.parametrize(("kind", "start"), [("BIGINT", 2**62), ("UBIGINT", 2**63), ("DECIMAL(38,2)", 10**30)])
def test_parquet_ids_keep_every_digit(kind, start):
    duckdb.sql(f"SELECT n AS x, ({start}::HUGEINT + n)::{kind} AS id FROM range(20) t(n)").write_parquet("t.parquet")
    assert groups(TableDataModule(path="t.parquet", group_by="id")) == list(range(20))


def test_numeric_ids_keep_their_order_and_their_splits():
    ids = ["10", "2", "2.0", "1e+05", "100000", "-3", "033", "0", "-0.0"]
    arrays = {"x": np.arange(36.0), "id": np.array(ids * 4, float)}
    module, same = (
        table(ids, group_by="id", val_split=0.3),
        ArrayDataModule(arrays=arrays, group_by="id", val_split=0.3),
    )
    assert groups(module)[:9] == [3, 2, 2, 5, 5, 0, 4, 1, 1]
    assert module.split_indices("val").tolist() == same.split_indices("val").tolist()
    assert table(ids, labels=["id"], stratify_by="id").class_names == ["-3", "0", "2", "10", "33", "100000"]
    assert groups(table([LONG[0], "10", "2", str(10**30)], group_by="id"))[:4] == [2, 1, 0, 3]


@pytest.mark.parametrize("ids", [LONG, [str(10**30 + n) for n in range(20)]])
def test_ids_that_are_an_input_too_are_refused_if_they_merge(ids):
    with pytest.raises(DataError, match=r"'id'.*20 whole numbers become 1"):
        table(ids, group_by="id", inputs=["x", "id"]).setup()
    with pytest.warns(UserWarning, match="let pass"):
        assert len(set(groups(table(ids, group_by="id", inputs=["x", "id"], rules_version=1)))) == 20


@pytest.mark.parametrize("by", [None, "id"])
def test_a_quantity_may_be_spelled_two_ways(by):
    module = table(["1.1", "1.10", "2.5", "3.5"], 1, labels=["id"], stratify_by=by)
    assert whole(module)[1]["id"].ravel().tolist() == np.float32([1.1, 1.1, 2.5, 3.5]).tolist()


def test_the_test_file_spells_its_classes_as_train_does():
    Path("test.csv").write_text("x,id\n1,007\n")
    module = table(["007", "7"], labels=["id"], stratify_by="id", test_path="test.csv")
    assert module.class_names[whole(module, "test")[1]["id"].item()] == "007"


def test_ids_that_were_rounded_on_saving_are_named():
    for ids in ["1.23457E+18", "5"], ["1,23457E+18", "abc"]:
        with pytest.raises(DataError, match=r"row 1 .*23457E\+18' is a long id that was rounded"):
            table(ids, group_by="id").setup()
    with pytest.warns(UserWarning, match="may be a long id that was rounded"):
        table([str(float(LONG[0])), "5"], group_by="id").setup()
    assert whole(table(["1.23457E+18", "5"], labels=["id"]))[1]["id"][0] == np.float32(1.23457e18)
