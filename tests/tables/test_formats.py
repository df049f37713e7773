"""The same table in each of the forms that `path` takes."""

import bz2
import gzip
import lzma
import zipfile
from datetime import date
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from datamodules import DataError, OptionError, TableDataModule
from tests.science.support import lists_of

ROWS = {
    "kind": ["b, with\na break", None, "a", "a"],
    "size": [0.1, 2.0, None, 7.0],
    "day": [date(2024, 2, 1), date(2024, 1, 2), date(2024, 1, 3), None],
    "paid": [True, False, True, True],
    "y": [3, 4, 5, 6],
}
EXPECTED = {"kind": [2, 0, 1, 1], "size": [0.1, 2, 2, 7], "day": [30, 0, 1, 1], "paid": [1, 0, 1, 1], "y": [3, 4, 5, 6]}
TEXT = pd.DataFrame(ROWS).to_csv(index=False).encode()


def written(name, content):
    Path(name).write_bytes(content)
    return name


def zipped(*names):
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name in names:
            archive.writestr(name, TEXT)
    return "t.zip"


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return "t.xlsx"


def several():
    rows = pd.DataFrame(ROWS)
    Path("data").mkdir()
    rows[:1].to_csv("data/part0.csv", index=False, sep=";")
    rows[1:3].iloc[:, ::-1].rename(columns=str.upper).to_csv("data/part1.csv", index=False)
    rows[3:].to_parquet("data/part2.parquet")
    return ["part{0..1}.csv", "part*.parquet"]


CELLS = [list(ROWS), *zip(*ROWS.values(), strict=True)]
FORMS = {
    "gzip": lambda: written("t.csv.gz", gzip.compress(TEXT)),
    "bzip2": lambda: written("t.csv.bz2", bz2.compress(TEXT)),
    "xz": lambda: written("t.CSV.XZ", lzma.compress(TEXT)),
    "Zstandard": lambda: written("t.csv.zst", pa.compress(TEXT, "zstd", asbytes=True)),
    "zip": lambda: zipped("t.csv", "__MACOSX/._t.csv"),
    "Parquet": lambda: written("t.parquet", pd.DataFrame(ROWS).to_parquet()),
    "JSON Lines": lambda: written("t.jsonl", pl.DataFrame(ROWS).write_ndjson().encode()),
    "JSON Lines in bzip2": lambda: written("t.JSONL.BZ2", bz2.compress(pl.DataFrame(ROWS).write_ndjson().encode())),
    "JSON in xz": lambda: written("t.json.xz", lzma.compress(pl.DataFrame(ROWS).write_json().encode())),
    "Polars' Arrow file": lambda: written("t.ipc", pl.DataFrame(ROWS).write_ipc(None, compression="zstd").getvalue()),
    "Arrow stream": lambda: written("t.ARROW", pl.DataFrame(ROWS).write_ipc_stream(None).getvalue()),
    "Feather": lambda: pd.DataFrame(ROWS).to_feather("t.feather", chunksize=3) or "t.feather",
    "workbook": lambda: workbook(Data=CELLS),
    "untidy workbook": lambda: workbook(
        Notes=[["Do not edit"]], Data=[[], [None, "Sales, 2024"], [], *([None, None, *row] for row in CELLS)]
    ),
    "several files": several,
    "pandas": lambda: pd.DataFrame(ROWS),
    "Polars": lambda: pl.DataFrame(ROWS),
    "Arrow": lambda: pa.table(ROWS),
}


@pytest.mark.sampled
@pytest.mark.filterwarnings("error::UserWarning:datamodules")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(form):
    module = TableDataModule(path=FORMS[form](), labels=["y"], missing="impute", val_split=0)
    assert lists_of(module) == {name: pytest.approx(values) for name, values in EXPECTED.items()}
    assert module.categories == {"kind": ["a", "b, with\na break"]}


@pytest.mark.filterwarnings("error::UserWarning:datamodules")
def test_merged_cells_fill_their_rows_and_empty_rows_are_none():
    book = openpyxl.load_workbook(workbook(Data=[["Sales"], ["shop", "x"], ["a", 1], [None, 2], [], ["b", 3]]))
    book["Data"].move_range("A1:B6", rows=2, cols=1)
    for cells in "B3:C3", "B5:B6", "A1:A9":
        book["Data"].merge_cells(cells)
    book.save("t.xlsx")
    assert lists_of(TableDataModule(path="t.xlsx", val_split=0)) == {"shop": [1, 1, 2], "x": [1, 2, 3]}


def test_only_the_training_workbook_must_have_the_sheet():
    pd.DataFrame({"x": [5]}).to_excel("new.xlsx", index=False)
    module = TableDataModule(path=workbook(Data=[["x"], [1]]), sheet="Data", test_path="new.xlsx", val_split=0)
    assert lists_of(module, "test") == {"x": [5]}
    with pytest.raises(OptionError, match="has the sheets 'Sheet1'"):
        TableDataModule(path="new.xlsx", sheet="Data").setup()


def test_a_sheet_is_chosen_and_never_guessed():
    path = workbook(**{"2023": [["x", "y"], [1, 2]], "Later": [["x", "y"], [3, 4]]})
    for sheet, x in ("later", 3), (2023, 1), (2, 3):
        assert lists_of(TableDataModule(path=path, sheet=sheet, val_split=0))["x"] == [x]
    for sheet in None, "Data":
        with pytest.raises(OptionError, match="'2023', 'Later'"):
            TableDataModule(path=path, labels=["y"], sheet=sheet).setup()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: workbook(Data=[["Title"], [], *CELLS]), r"t\.xlsx, sheet 'Data', row 6, column 'size': the cell is"),
        (lambda: workbook(Data=[["x", "y"], [1, 2], [3, 4], ["Total", 6]]), "row 4 is a total"),
        (lambda: workbook(Data=[["x", "y"], [1, "=A2"], [2, 3]]), "column 'y': the formula in B2 was never"),
        (lambda: workbook(Data=[[], [None, "x", "y"], [None, 1, "=B3"], [None, 2, 3]]), "'y': the formula in C3"),
        (lambda: workbook(Data=[[], [None, "x", "y"], [None, 1, 2], [None, None, 3]]), "row 4, column 'x'"),
        (lambda: workbook(Data=[["x", "y"], [1, 2], [3, 4, "ask"], [5, 6]]), "row 3 has a value in a column without"),
        (workbook, r"t\.xlsx is empty"),
        (lambda: written("t.xlsx", TEXT), r"Cannot read t\.xlsx"),
        (lambda: written("t.csv.gz", gzip.compress(TEXT)[:-9]), r"Cannot read t\.csv\.gz"),
        (lambda: written("t.csv.xz", TEXT), r"Cannot read t\.csv\.xz"),
        (lambda: written("t.arrow", TEXT), r"t\.arrow: it is cut short, or is not an Arrow file"),
        (lambda: written("t.arrow", pl.DataFrame(ROWS).write_ipc(None).getvalue()[:-9]), "it is cut short"),
        (lambda: written("t.arrow", pl.DataFrame(ROWS).write_ipc_stream(None).getvalue()[:-99]), "it is cut short"),
        (lambda: written("t.feather", b"FEA1" + TEXT), "version 1 of Feather"),
        (lambda: zipped("train.csv", "test.csv"), r"t\.zip: it holds 2 files"),
        (lambda: [written("a.csv", TEXT), written("b.csv", b"kind,y\na,1\n")], "has the columns 'day', 'paid', 'size'"),
    ],
)
def test_faults_are_named(make, message):
    with pytest.raises(DataError, match=message):
        TableDataModule(path=make(), labels=["y"]).setup()
