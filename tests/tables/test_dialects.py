"""Tables as NumPy, pandas, R and Excel write them are read right, or refused with the cause."""

import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from datamodules import DataError, TableDataModule
from tests.science.support import whole
from tests.science.test_tables import read

pytestmark = pytest.mark.filterwarnings("error:table")
AB = {"a": [1.5, 3], "b": [2, 4]}


def columns(module):
    inputs, labels, _ = whole(module)
    return {name: values.ravel().tolist() for name, values in (inputs | labels).items()}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('"a" "b"\n"1" 1.5 2\n"2" 3 4\n', {}, AB),
        ('"a"\t"b"\n"Mazda RX4"\t1.5\t2\n"Fiat"\t3\t4\n', {}, AB),
        ("a\tb\n1\t1.5\t2\n2\t3\t4\n", {}, AB),
        ('"a" "b" "c"\n"1" 1.5 2 "x, y"\n"2" 3 4 "z, w"\n', {"inputs": ["a", "b"]}, AB),
        ('"a"\n"1" 1.5\n"2" 3\n', {}, {"a": [1.5, 3]}),
        ('"","a","b"\n"1",1.5,2\n"2",3,4\n', {}, AB),
        ('"";"a";"b"\n"1";1,5;2\n"2";3;4\n', {}, AB),
        ('"1","2"\n3,4\n', {"labels": ["2"]}, {"1": [3], "2": [4]}),
        ("sep=;\na;b\n1,5;2\n3;4\n", {}, AB),
        ("sep=;\na\n1,5\n3,25\n", {}, {"a": [1.5, 3.25]}),
        ("sep=;\n1,5;2\n3;4\n", {}, {"column0": [1.5, 3], "column1": [2, 4]}),
        ("a,b\n1.5,2,\n3,4,\n", {}, AB),
        ("TRUE,FALSE\nFALSE,FALSE\n", {}, {"column0": [1, 0], "column1": [0, 0]}),
        ("true,pred\n1,2\n", {}, {"true": [1], "pred": [2]}),
        ("# the 7th run\n# a b\n1.5 2\n3 4\n", {}, AB),
        ("# a, b\n1.5 2\n3 4\n", {}, AB),
        ("# a b\n1.5,2\n3,4\n", {"labels": ["b"]}, AB),
        ("# by x, y, z\na,b\n1.5,2\n3,4\n", {}, AB),
        ("# 7 8\n1 2\n", {}, {"7": [1], "8": [2]}),
        ("# a,b\n0,1\n2,3\n", {"inputs": ["# a"]}, {"# a": [0, 2]}),
        ("# of rooms,b\n1,2\n", {}, {"# of rooms": [1], "b": [2]}),
        ("0,1,2\n0.5,1.5,2.5\n", {}, {"0": [0.5], "1": [1.5], "2": [2.5]}),
        (",0,1\n0,5,6\n1,7,8\n", {}, {"0": [5, 7], "1": [6, 8]}),
        ("0,1\n5,6\n1,8\n", {"labels": ["1"]}, {"0": [5, 1], "1": [6, 8]}),
        ("0,1\n5,6\n", {"labels": ["column1"]}, {"column0": [0, 5], "column1": [1, 6]}),
        ("400,402\n5,6\n", {"labels": ["402"]}, {"400": [5], "402": [6]}),
        ('a\tcode\n1\t"def f():\n\tpass"\n', {"inputs": ["a"]}, {"a": [1]}),
        ("rate,100\nsize,2\na,b\n1.5,2\n3,4\n", {"labels": ["b"]}, AB),
        ("nan,nan,1\n1,2,3\n4,5,6\n", {"inputs": ["column2"]}, {"column2": [1, 3, 6]}),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_layout_is_read_as_it_was_meant(text, options, expected):
    assert columns(read(text, **options)) == expected


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_numpys_header_loses_its_comment_sign(delimiter):
    np.savetxt("table.txt", [[1.5, 2], [3, 4]], delimiter=delimiter, header=delimiter.join("ab"))
    assert columns(TableDataModule(path="table.txt", val_split=0)) == AB


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("5,6,7\n8,9,1\n3,4,2\n5,5,5\n", {"labels": ["2"]}, "no such column. It has: 'column0'"),
        ("5,6,2\n8,9,1\n", {"labels": ["2"]}, "line 1: '5,6,2' could be the header or a sample"),
        ("1,y\n2,n\n3,y\n", {"labels": ["y"]}, "no such column. It has: 'column0'"),
        ("a,b\n1,n\n2,y\n3,n\n", {"labels": ["y"]}, "no such column. It has: 'a'"),
        ("0,1,2\n5,6,7\n", {}, "could be the header or a sample.*'2' if.*'column2' if"),
        ("0,1,2\n0.5,1.5,2.5\n", {"labels": ["column2"]}, "It has: '0', '1', '2'"),
        ("40,50,60\n" + "0.5,1.5,2.5\n" * 3, {}, "could be the header or a sample"),
        ('"5","6"\n1,2\n', {}, "could be the header or a sample.*'6' if.*'column1' if"),
        ("nan nan\n1 2\n3 4\n", {}, "row 1 .*'nan' is not"),
        ("red,,\nblue,1,2\nred,3,4\n", {"labels": ["column0"]}, "row 1 .*is empty"),
        ("a,b\n1,5,2\n2,5,3\n", {}, "start the header with a separator"),
        ("a,y\n1,NA\n2,NA\n3,5\n", {"labels": ["y"]}, "row 1 .*'NA' is not"),
        ("a,y\n1,NA\n2,NA\n", {"labels": ["y"]}, "'NA' marks a missing value"),
        ("a,y\n1,TRUE\n2,NA\n3,FALSE\n", {"labels": ["y"]}, "row 2 .*'NA' is not"),
        ("a,y\n1,4\n2,NA\n3,5\n", {"group_by": "y"}, "row 2 .*'NA' is not"),
        ("a,y\n1,x\n2,#N/A\n3,z\n", {"labels": ["y"]}, "row 2 .*marks a missing value"),
        ('"a","y"\n1,"NA"\n2,NA\n3,"EU"\n', {"labels": ["y"]}, "row 2 .*marks a missing value"),
        ('a,n,y\n1,"x,5\n2,z,6\n3,w",7\n', {"inputs": ["a"]}, "lines 2 to 4: a cell starts with a quote"),
        ('a\tn\ty\n1\t"x\t5\n2\tz\n3\tw"\t7\n', {"inputs": ["a"]}, "lines 2 to 4: a cell starts"),
        ('a,y\n1,x\n2,"x\n3,x\n', {"labels": ["y"]}, "line.* 3.*: a cell starts with a quote"),
        ('"a"\t"y"\n1\t"x \\"z\\""\n', {"labels": ["y"]}, "line 2: a cell starts with a quote"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_what_is_missing_or_ambiguous_is_named(text, options, message):
    with pytest.raises(DataError, match=message):
        read(text, **options).setup()


def test_a_long_cell_of_several_lines_is_read():
    text = "a,note\n" + "1,x\n" * 200 + '2,"' + "long\n" * 30_000 + '"\n'
    assert columns(read(text, inputs=["a"])) == {"a": [1] * 200 + [2]}


def test_doubtful_rows_are_warned_of():
    with pytest.warns(UserWarning, match="is read as a sample"):
        assert columns(read("0,1,2\n5,6,7\n", inputs=["column2"])) == {"column2": [2, 7]}
    pd.DataFrame({"a": [1.5, None, 3], "b": [2, None, 4]}).to_csv("table.csv", index=False)
    with pytest.warns(UserWarning, match=r"row 2 \(line 4\) follows a row whose cells are all empty"):
        assert columns(TableDataModule(path="table.csv", val_split=0)) == AB


def unquoted_tsv(notes, rows):
    text = "x\tnote\ty\n" + "".join(f"{n}\t{notes.get(n, 'plain')}\t{10 * n}\n" for n in range(rows))
    return read(text, "table.tsv", inputs=["x"], labels=["y"])


@pytest.mark.parametrize("start", [3, 250])
@pytest.mark.parametrize("notes", [('"open', "plain"), ('"open', '"again'), ('"Hi" she said', 'a 5" nail')])
def test_quotes_that_enclose_nothing_are_text_in_a_tsv(notes, start):
    module = unquoted_tsv(dict(zip((start, start + 6), notes, strict=True)), 260)
    expected = pd.read_csv("table.tsv", sep="\t", quoting=csv.QUOTE_NONE)
    assert columns(module) == expected[["x", "y"]].to_dict("list")


def test_a_quote_in_a_tsv_does_not_swallow_rows():
    with pytest.raises(DataError, match=r"table\.tsv, lines 5 to 11: a cell starts with a quote"):
        unquoted_tsv({3: '"open', 9: 'a nail of 5"'}, 12).setup()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1.0, np.nan, 2.0], {"group_by": "y"}, "row 2, column 'y': 'nan' is not"),
        ([np.nan] * 3, {"group_by": "y"}, "row 1, column 'y': 'nan' is not"),
        (["a", None, "b"], {"labels": ["y"]}, "row 2, column 'y': the cell is empty"),
        ([["a"], ["b"], ["c"]], {"labels": ["y"]}, "several values"),
    ],
)
def test_parquet_cells_that_are_no_value_are_named(values, options, message):

    pyarrow.parquet.write_table(pa.table({"x": [1, 2, 3], "y": values}), "table.parquet")
    with pytest.raises(DataError, match=message):
        TableDataModule(path="table.parquet", **options).setup()
