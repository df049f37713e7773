"""What a spreadsheet holds besides samples: totals, and formulas that have no value yet."""

import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from datamodules import DataError, TableDataModule, TextClassificationDataModule
from tests.science.support import lists_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

SALES = np.random.default_rng(0).uniform(1, 9, (3, 5)).round(2)


def report(name, first=False):
    rows = []
    for region, own in zip(("north", "south", "west"), SALES, strict=True):
        samples = [(2024, region, value) for value in own]
        total = [(2024, name.format(region), own.sum().round(2))] * (region != "west")
        rows += total + samples if first else samples + total
    return pd.DataFrame(rows, columns=["year", "region", "sales"])


def saved(frame, suffix):
    if suffix == "frame":
        return frame
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[suffix](f"t.{suffix}", index=False)
    return f"t.{suffix}"


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "frame"])
@pytest.mark.parametrize(("name", "first"), [("Subtotal", False), ("{} Total", False), ("TOTAL", True)])
def test_totals_are_not_samples(suffix, name, first):
    path = saved(report(name, first), suffix)
    with pytest.raises(DataError, match=f"row {(1 if first else 6) + (suffix == 'xlsx')} .*is a total of other rows"):
        TableDataModule(path=path, labels="sales").setup()


def test_a_total_is_found_in_a_column_that_is_not_read_and_an_old_run_keeps_it():
    options = {"path": saved(report("Total {}"), "csv"), "inputs": "sales", "val_split": 0}
    with pytest.raises(DataError, match="2 such here"):
        TableDataModule(**options).setup()
    with pytest.warns(UserWarning, match="let pass"):
        assert len(TableDataModule(rules_version=1, **options).split_indices("train")) == 17


@pytest.mark.parametrize("names", [["BP", "Shell", "Total SA", "Eni"], ["Partial", "Annular", "Total", "Partial"] * 9])
def test_names_that_only_look_like_totals_are_ordinary(names):
    frame = pd.DataFrame({"name": names, "rank": np.arange(len(names)) % 4 + 1, "size": np.arange(len(names)) / 7 + 9})
    frame.loc[4:, "rank"] = 7
    assert len(TableDataModule(path=saved(frame, "csv"), val_split=0).split_indices("train")) == len(names)


def workbook(values, stale=True):
    """Write `y = 2 * x` as formulas with these saved values, as XlsxWriter does, below a title and beside a margin."""
    book = openpyxl.Workbook()
    book.active.title, sheet = "Empty", book.create_sheet("R&D")
    for row in [None, "=TODAY()"], [None, "x", "y", "text"], *([None, n, f"=B{n + 3}*2", f"t{n}"] for n in range(4)):
        sheet.append(row)
    book.calculation.fullCalcOnLoad = stale
    book.save("plain.xlsx")
    left = iter(values)
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("t.xlsx", "w") as file:
        for name in plain.namelist():
            text = re.sub(r"2</f><v ?(/>|></v>)", lambda _: f"2</f><v>{next(left)}</v>", plain.read(name).decode())
            file.writestr(name, text)
    return "t.xlsx"


@pytest.mark.parametrize(("values", "cell"), [([0] * 4, "C3"), ([0, 2, "", 6], "C5")])
def test_formulas_that_were_never_computed_are_refused_where_they_are_read(values, cell):
    path = workbook(values)
    with pytest.raises(DataError, match=f"column 'y': the formula in {cell} was never computed.*`exclude`"):
        TableDataModule(path=path, labels="x", missing="impute").setup()
    with pytest.raises(DataError, match="never computed"):
        TextClassificationDataModule(path=path, labels="y").setup()
    assert lists_of(TableDataModule(path=path, inputs="x", val_split=0)) == {"x": [0, 1, 2, 3]}


@pytest.mark.parametrize(("values", "stale"), [([0, 2, 4, 6], True), ([0] * 4, False)])
def test_values_that_were_saved_with_formulas_are_read(values, stale):
    assert lists_of(TableDataModule(path=workbook(values, stale), inputs="y", val_split=0)) == {"y": values}
