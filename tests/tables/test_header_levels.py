"""Headers of several rows, as pandas writes them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from datamodules import DataError, TableDataModule
from datamodules.rows.tables.opening import open_table
from tests.science.support import whole


def prices(*tickers):
    """As `yfinance.download` returns them."""
    columns = pd.MultiIndex.from_product([["Close", "High"], tickers], names=["Price", "Ticker"])
    values = np.arange(8 * len(columns)).reshape(8, -1) + 0.5
    return pd.DataFrame(values, pd.date_range("2024", periods=8, name="Date"), columns)


def by_ticker(frame):
    return frame.swaplevel(axis=1).sort_index(axis=1)


def saved(frame, suffix, **options):
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path := f"a{suffix}", **options)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(
    ("frame", "names"),
    [
        (prices("AAPL"), ["Close", "High"]),
        (by_ticker(prices("AAPL")), ["Close", "High"]),
        (prices("AAPL").join(prices("").iloc[:, :1].rename(columns={"Close": "gain"})), ["Close", "High", "gain"]),
        (prices("AAPL").iloc[:, :1], ["Close"]),
        (prices("A", "B"), ["Close_A", "Close_B", "High_A", "High_B"]),
        (by_ticker(prices("A", "B")).rename_axis(columns=[None, None]), ["A_Close", "A_High", "B_Close", "B_High"]),
    ],
)
def test_levels_are_joined(frame, names, suffix):
    module = TableDataModule(path=saved(frame, suffix), time_by="Date", lookback=2, horizon=1, val_split=0)
    labels = whole(module)[1]
    assert list(labels) == names
    assert_array_equal(np.hstack([values[:, 0] for values in labels.values()]), frame[2:].astype("f4"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",sales,sales,cost,cost\nyear,1,2,1,2\nshop,,,,\nx,1,2,3,4\n", "shop sales_1 sales_2 cost_1 cost_2"),
        ("Price,Close,High\nTicker,7203,7203\nDate,,\n2024-01-01,1,2\n", "Date Close High"),
        (",,a,b\n,,mean,sum\nshop,item,,\nx,y,1,2\n", "shop item a_mean b_sum"),
        ("Prices\nField,text,label\nSite,north,north\nDay,,\n2024-01-01,so so,bad\n", "Day text label"),
    ],
)
def test_other_frames_with_levels(text, names):
    Path("a.csv").write_text(text)
    table = open_table("a.csv", "path", ["text"], prose="text" in text)
    assert (table.names, len(table.some_cells()[table.names[0]])) == (names.split(), 1)


@pytest.mark.parametrize("expected", [[], ["Close"]])
@pytest.mark.parametrize(
    ("frame", "suffix", "options"),
    [
        (prices("AAPL").rename_axis(None), ".csv", {}),
        (prices("A", "B").rename_axis(None), ".xlsx", {}),
        (by_ticker(prices("A", "B")).rename_axis(None), ".csv", {}),
        (prices("AAPL").reset_index(), ".csv", {"index": False}),
        (prices("AAPL"), ".csv", {"index": False}),
    ],
)
def test_levels_without_the_name_of_an_index_are_refused(frame, suffix, options, expected):
    with pytest.raises(DataError, match=r"header of two rows, in lines 1 and 2\. .*frame\.columns"):
        open_table(saved(frame, suffix, **options), "path", expected)


@pytest.mark.parametrize(
    "text",
    [
        "k,a,b\nAl,1,2\nBo,,\nCy,3,4\nDi,5,6\n",
        "k,a,b\nAll,9,8\nOther,,\n1,3,4\n2,5,6\n",
        "k,a,b\nAl,NA,NA\nBo,,\nCy,3,4\nDi,5,6\n",
        "k,a,b\nAl,yes,yes\nBo,,\nCy,no,yes\nDi,no,no\n",
        "k,a,b\nAl,unknown,unknown\nBo,1,2\nCy,3,4\nDi,5,6\n",
        "k,a,b\n,yes,yes\n2,,\n3,no,yes\n4,no,no\n",
        "Site,north,2024\nk,a,b\nAl,,\nBo,1,2\nCy,3,4\nDi,5,6\n",
        ",Sales,Sales\nk,a,b\n2024-01-01,,\n2024-01-02,,\n2024-01-03,3,4\n2024-01-04,5,6\n",
        "Site,north,east\nUnit,m,m\nNotes,,\nk,a,b\n1,1,2\n2,1,2\n3,3,4\n4,5,6\n",
    ],
)
def test_titles_and_sparse_rows_are_no_levels(text):
    Path("a.csv").write_text(text)
    table = open_table("a.csv", "path", ["a"])
    assert (table.names, len(table.some_cells()["k"])) == (["k", "a", "b"], 4)
