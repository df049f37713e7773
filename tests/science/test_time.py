"""Finding the time, its step, and the splits that follow from them, against pandas and scikit-learn."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

from datamodules import ArrayDataModule, DataError, OptionError, TableDataModule
from datamodules.commands.summary import describe_loaders
from tests.science.cubes import save, weather
from tests.science.support import whole
from tests.support.training import fit

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

DAYS = pd.date_range("2024-01-01", periods=40)
AGES = np.random.default_rng(0).permutation(40)
ROWS = pd.DataFrame({"x": AGES + 0.5, "y": AGES + 0.25}, DAYS[AGES])
DATED = ROWS.rename_axis("day").reset_index()
SHOPS = pd.concat([DATED.assign(shop=shop, x=DATED.x + n / 8) for n, shop in enumerate("abc")], ignore_index=True)
BIRTHS = pd.Timestamp("1950") + pd.to_timedelta(np.random.default_rng(1).integers(20_000, size=40), "D")
WEEKS, MONTHS = (pd.date_range("2020-11", periods=40, freq=step)[AGES] for step in ("W-MON", "MS"))
table = partial(TableDataModule, labels="y", num_workers=0)


def days_in(module, split):
    """Return the number of the day of each label."""
    return sorted(whole(module, split)[1]["y"].astype(int).ravel().tolist())


def written(name, write):
    write(name)
    return name


def as_arrays():
    return {"when": ROWS.index.to_numpy(), "x": ROWS[["x"]].to_numpy(), "y": ROWS[["y"]].to_numpy()}


def as_folder():
    Path("arrays").mkdir()
    for name, array in as_arrays().items():
        np.save(f"arrays/{name}.npy", array)
    return "arrays"


def as_cube(**coordinates):
    values = ROWS.sort_index() if not coordinates else ROWS
    return save(xr.Dataset({n: (("time", "cell"), values[[n]].to_numpy()) for n in "xy"}, coordinates), "a.nc")


TABLES = {
    "a column": lambda: written("a.csv", partial(DATED.to_csv, index=False)),
    "an unnamed index": lambda: written("a.csv", ROWS.to_csv),
    "a workbook's index": lambda: written("a.xlsx", ROWS.to_excel),
    "Parquet's index": lambda: written("a.parquet", ROWS.to_parquet),
    "text in Parquet": lambda: written("a.parquet", DATED.astype({"day": str}).to_parquet),
    "the index of several files": lambda: [written("a.csv", ROWS[:9].to_csv), written("b.csv", ROWS[9:].to_csv)],
    "a frame's index": lambda: ROWS,
    "an index with a zone": lambda: ROWS.tz_localize("Asia/Tokyo"),
    "an index of months": lambda: ROWS.set_axis(pd.period_range("2020-01", periods=40, freq="M")[AGES]),
    "a second level": lambda: ROWS.set_axis(pd.MultiIndex.from_arrays([["a"] * 40, ROWS.index])),
    "weeks": lambda: DATED.assign(day=WEEKS.strftime("%G-W%V")),
    "periods of a week": lambda: DATED.assign(day=WEEKS.to_period("W").astype(str)),
    "numbered months": lambda: DATED.assign(day=MONTHS.strftime("%YM%m")),
    "named months": lambda: DATED.assign(day=MONTHS.strftime("%Y-%b")),
    "digits": lambda: DATED.assign(day=DATED.day.dt.strftime("%Y%m%d").astype(int)),
}
ARRAYS = {
    "datetime64": lambda: {"arrays": as_arrays()},
    "npz": lambda: {"path": written("a.npz", partial(np.savez, **as_arrays()))},
    "a folder": lambda: {"path": as_folder()},
    "a coordinate": lambda: {"path": as_cube(time=ROWS.index)},
    "a coordinate of text": lambda: {"path": as_cube(time=list(ROWS.index.strftime("%Y-%m-%d")))},
    "a bare axis": lambda: {"path": as_cube()},
}


@pytest.mark.sampled
@pytest.mark.parametrize("place", [*TABLES, *ARRAYS])
def test_the_time_is_found_wherever_it_lies(place):
    make = partial(table, path=TABLES[place]()) if place in TABLES else partial(ArrayDataModule, **ARRAYS[place]())
    module = make(labels="y", inputs="x" if place == "digits" else None, test_split=6)
    assert [days_in(module, split) for split in ("val", "test")] == [[30, 31, 32, 33], [34, 35, 36, 37, 38, 39]]
    inputs, labels, _ = whole(make(inputs="x", labels="y", horizon=2, val_split=0))
    assert_array_equal(labels["y"], inputs["x"][:, None] + [[0.75], [1.75]])
    assert len(inputs["x"]) == 38


def test_found_dates_stay_an_input_and_rows_keep_their_numbers():
    assert list(table(path=DATED).input_shapes) == ["day", "x"]
    for module in table(path=DATED, time_by="day"), table(path=ROWS), table(path=ROWS, time_by="index"):
        assert list(module.input_shapes) == ["x"]
        assert_array_equal(module.split_indices("val"), np.flatnonzero(AGES >= 36))
    assert days_in(table(path=DATED, exclude="day"), "val") == [36, 37, 38, 39]


def test_numbers_may_be_named_as_the_time_also_on_a_grid():
    assert days_in(table(path=ROWS.reset_index(drop=True).assign(year=AGES), time_by="year"), "val") == [36, 37, 38, 39]
    arrays = {"x": np.arange(3.0), "t": np.arange(10.0), "y": np.tile(np.arange(10.0), (3, 1))}
    module = ArrayDataModule(arrays=arrays, inputs=["x", "t"], labels="y", grid=True, time_by="t")
    assert days_in(module, "val") == [9] * 3


@pytest.mark.parametrize(("size", "days"), [(0.1, range(36, 40)), (4, [38, 39])])
def test_equal_times_share_a_split(size, days):
    assert days_in(table(path=SHOPS, val_split=size), "val") == np.repeat(days, 3).tolist()


@pytest.mark.parametrize("fold", range(3))
def test_folds_without_windows_are_rolling_origins(fold):
    module = table(path=SHOPS, num_folds=3, fold=fold, test_split=15)
    for split, days in zip(("train", "val"), list(TimeSeriesSplit(3).split(range(35)))[fold], strict=True):
        assert days_in(module, split) == np.repeat(days, 3).tolist()


@pytest.mark.parametrize(
    "rows",
    [
        DATED.assign(day=BIRTHS),
        DATED.assign(day=DAYS[0]),
        DATED.assign(day=[f"{n % 8}:30" for n in AGES]),
        DATED.assign(day=[f"{n % 8 + 40}ABC12" for n in AGES]),
    ],
    ids=["birthdays", "one day", "times of day", "codes"],
)
def test_other_dates_leave_the_split_as_it_is(rows):
    options = {"path": rows, "exclude": "day" if rows.day.iloc[0] == f"{AGES[0] % 8 + 40}ABC12" else None}
    assert days_in(table(**options), "val") == days_in(table(**options, time_by=False), "val") != [36, 37, 38, 39]


def test_dates_along_another_axis_are_not_the_samples():
    arrays = {"x": np.outer(np.arange(40.0), np.ones(9)), "y": np.arange(40.0), "when": DAYS[:9].to_numpy()}
    assert days_in(ArrayDataModule(arrays=arrays, inputs="x", labels="y"), "val") != [36, 37, 38, 39]


def test_a_cube_whose_samples_are_no_times_is_split_at_random():
    cube = xr.Dataset({name: (("member", "cell"), np.arange(40.0)[:, None]) for name in "xy"}, {"member": range(40)})
    assert days_in(ArrayDataModule(path=save(cube, "a.nc"), labels="y"), "val") != [36, 37, 38, 39]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (DATED.assign(born=BIRTHS), {}, "several dates .*'day', 'born'"),
        (DATED.assign(due=DAYS), {}, "several dates .*'day', 'due'"),
        (DATED.assign(day=BIRTHS.sort_values()), {}, "in the order of the dates in 'day'"),
        (DATED.assign(day=DAYS[AGES % 3]), {}, "only 3 dates in 'day'"),
        (DATED.assign(kind=AGES % 2), {"stratify_by": "kind"}, "times in 'day', and `stratify_by`"),
        (DATED.assign(ward=AGES // 4), {"group_by": "ward"}, "times in 'day', and `group_by`"),
        (DATED.assign(day=DATED.day.where(AGES != 7)), {"missing": "impute"}, "has no date in 'day'"),
    ],
)
def test_the_user_must_choose_only_if_a_split_is_cut(rows, options, message):
    make = partial(table, path=rows, **options)
    with pytest.raises(OptionError, match=f"{message}.*`time_by`.*false"):
        make().setup()
    assert len(make(val_split=0).split_indices("train")) == 40
    assert len(make(time_by=False).split_indices("val")) == 4


UNREAD = {
    "one bad date": ("when", DAYS[AGES].strftime("%Y-%m-%d").where(AGES != 7, "2024-02-30")),
    "short years": ("when", MONTHS.strftime("%b-%y")),
    "either order": ("when", MONTHS.strftime("%d/%m/%Y")),
    "another script": ("Date", DAYS[AGES].strftime("%Y年%m月%d日")),
}


@pytest.mark.parametrize("spelling", UNREAD)
@pytest.mark.parametrize(("way", "windows"), [("exclude", {}), ("categorical", {"horizon": 1})])
def test_a_time_that_cannot_be_read_is_not_lost(spelling, way, windows):
    name, cells = UNREAD[spelling]
    make = partial(table, path=ROWS.reset_index(drop=True).assign(**{name: cells}), **{way: name}, **windows)
    with pytest.raises(DataError, match=r"Write the dates as 2024-01-31, [^.]*\. Or, .* `time_by` to false"):
        make().setup()
    assert len(make(time_by=False).split_indices("val")) == 4


@pytest.mark.parametrize(
    "clock",
    [
        {"year": MONTHS.year, "month": MONTHS.month},
        {"Timestamp": 1_700_000_000 + 60 * AGES},
        {"time": AGES / 2},
    ],
    ids=" ".join,
)
def test_windows_must_follow_a_time_of_plain_numbers(clock):
    rows = ROWS.reset_index(drop=True).assign(**clock).sort_values("y")
    stacked = pd.concat([rows.assign(shop=shop) for shop in "ab"])
    assert days_in(table(path=stacked, series_by="shop", horizon=1, inputs="x"), "val")[::2] == [36, 37, 38, 39]
    with pytest.raises(DataError, match=f"row 2 is earlier than the row before it, by {next(iter(clock))!r}"):
        table(path=rows[::-1], horizon=1, inputs="x").setup()


def test_columns_that_only_resemble_a_time_raise_no_doubt():
    rows = ROWS.sort_index().reset_index(drop=True).assign(time=AGES, day=AGES % 7, month="May")
    assert days_in(table(path=rows, horizon=1), "val") == [36, 37, 38, 39]
    born = BIRTHS.strftime("%Y-%m-%d").where(AGES != 7, "0000-00-00")
    assert len(table(path=rows.assign(born=born), exclude="born").split_indices("val")) == 4


def test_the_summary_names_the_time():
    assert "the latest in 'day' are held out" in describe_loaders(table(path=DATED), ("train", "val"))
    assert "time" not in describe_loaders(table(path=DATED, time_by=False), ("train", "val"))


def test_the_bounds_of_a_cubes_time_are_no_input():
    cube = weather(12)[["sst"]].assign(time_bnds=(("time", "nv"), np.arange(24.0).reshape(12, 2)))
    make = partial(ArrayDataModule, path=save(cube, "a.nc"), lookback=2, horizon=1)
    assert [list(make(rules_version=old).label_shapes) for old in (None, 1)] == [["sst"], ["sst", "time_bnds"]]


def test_dates_that_are_left_out_raise_no_doubt():
    for rows in DATED.assign(other=BIRTHS), DATED.assign(other=DAYS):
        assert days_in(table(path=rows, exclude="other"), "val") == [36, 37, 38, 39]


def test_a_cut_by_time_may_not_part_a_group():
    assert len(table(path=DATED.assign(ward=AGES // 4), time_by="day", group_by="ward").split_indices("val")) == 4
    with pytest.raises(DataError, match=r"parts 3 groups .*`series_by`"):
        table(path=SHOPS, time_by="day", group_by="shop").setup()
    with pytest.raises(OptionError, match=r"`series_by` .* no `time_by`"):
        table(path=SHOPS.drop(columns="day"), series_by="shop").setup()


@pytest.mark.parametrize("cut", [{"test_split": 5}, {"num_folds": 2, "fold": 1}])
def test_horizon_alone_is_a_lookback_of_one_without_its_axis(cut):
    rows = SHOPS.assign(x=SHOPS.x.where(SHOPS.index != 50))
    make = partial(table, path=rows, series_by="shop", horizon=2, missing="drop", **cut)
    with pytest.warns(UserWarning, match="`missing: drop`"):
        pairs = [[whole(module, split) for split in ("train", "val")] for module in (make(), make(lookback=1))]
    for alone, windows in zip(*pairs, strict=True):
        assert_array_equal(alone[0]["x"], windows[0]["x"][:, 0], strict=True)
        assert_array_equal(alone[0]["day"], windows[0]["day"][:, 0], strict=True)
        assert_array_equal(alone[1]["y"], windows[1]["y"], strict=True)


def test_horizon_alone_is_standardised_by_train():
    module = table(path=ROWS, labels=None, inputs="x", horizon=2, val_split=10, standardize=True)
    inputs, labels, _ = whole(module)
    assert (inputs["x"].shape, labels["x"].shape) == ((28, 1), (28, 2, 1))
    assert module.standardizer.mean["x"].tolist() == [14]


def count_windows(times, **options):
    arrays = {"when": pd.Series(times), "x": np.arange(len(times)) + 0.5}
    return len(ArrayDataModule(arrays=arrays, lookback=4, horizon=1, val_split=0, **options).split_indices("train"))


HOURS = pd.date_range("2024", periods=200, freq="h")
WEEKDAYS = pd.bdate_range("2024", periods=200)
STEADY = {
    "one early reading": HOURS.insert(9, HOURS[8] + pd.Timedelta("1min"))[:200],
    "one late reading": HOURS.where(HOURS[9] != HOURS, HOURS[9] + pd.Timedelta("14min")),
    "jitter": HOURS + pd.to_timedelta(np.random.default_rng(0).uniform(-300, 300, 200), "s"),
    "ten days": [day for day in pd.date_range("2020", "2026") if day.day in (1, 11, 21)][:200],
}


@pytest.mark.parametrize("clock", STEADY)
def test_the_step_is_the_commonest_interval(clock):
    assert count_windows(STEADY[clock]) == 196


def test_gaps_that_cost_over_a_tenth_need_a_decision():
    with pytest.raises(DataError, match=r"cost 156 of the 196 windows .*`time_step`.*`on_gap`"):
        count_windows(WEEKDAYS)
    assert [count_windows(WEEKDAYS, time_step=step) for step in ("rows", "B", "3 days")] == [196] * 3
    assert count_windows(WEEKDAYS.delete(50), time_step="B") == 191
    assert count_windows(WEEKDAYS, on_gap="split") == 40
    assert count_windows(HOURS[:45].delete(20)) == 36
    with pytest.raises(DataError, match="cost 4 of the 39 windows"):
        count_windows(HOURS[:44].delete(20))
    with pytest.raises(DataError, match="cost 4 of the 195 windows"):
        count_windows(HOURS.delete(20), on_gap="error")
    with pytest.raises(OptionError, match="the times are dates"):
        count_windows(HOURS, time_step=1)


def test_an_old_run_keeps_the_shortest_step_and_its_gaps():
    halves = HOURS.union(HOURS[:10] + pd.Timedelta("30min"))
    assert count_windows(halves) == 206
    with pytest.warns(UserWarning, match="in no window"):
        assert count_windows(halves, time_by="when", rules_version=1) == 17


@pytest.mark.parametrize(
    ("option", "windows"),
    [("val_path", {}), ("val_path", {"horizon": 2}), ("test_path", {"lookback": 3, "horizon": 2})],
)
def test_a_labels_time_is_in_one_given_split(option, windows):
    def given(first, shop="a", **options):
        train, other = SHOPS[(SHOPS.y < 30) & (SHOPS.shop < "c")], SHOPS[(first <= SHOPS.y) & (SHOPS.shop == shop)]
        return table(path=train, series_by="shop", **{option: other}, **windows, **options)

    early = windows.get("lookback", 1) if windows else 0
    given(30 - early).setup()
    given(0, "c").setup()
    with pytest.raises(DataError, match=f"`path` and `{option}` both have labels at 1 times, such as 2024-01-30, in a"):
        given(29 - early).setup()


def test_val_and_test_are_compared_and_earlier_times_get_a_warning():
    first, second, third = (ROWS[part == AGES // 15] for part in range(3))
    table(path=first, val_path=third, test_path=second).setup()
    with pytest.warns(UserWarning, match="times of `test_path` lie before those of `path`"):
        table(path=third, test_path=second).setup()
    with pytest.raises(DataError, match="`val_path` and `test_path` both have labels at 10 times"):
        table(path=first, val_path=third, test_path=third + 1).setup()
    with pytest.warns(UserWarning, match="5 times of `val_path` lie between those of `path`"):
        table(path=ROWS[AGES % 8 != 3], val_path=ROWS[AGES % 8 == 3]).setup()


def test_given_rows_that_share_dates_with_train_get_a_warning():
    table(path=SHOPS[SHOPS.y < 30], test_path=SHOPS[SHOPS.y > 30]).setup()
    with pytest.warns(UserWarning, match="20 rows of `test_path` have dates that `path` has too"):
        table(path=SHOPS[:100], test_path=SHOPS[100:]).setup()
    with pytest.raises(DataError, match="10 of the 10 test samples are copies"), pytest.warns(match="have dates"):
        table(path=SHOPS, test_path=SHOPS[:10]).setup()


def test_other_data_needs_the_time_only_for_windows():
    train, other = ROWS[AGES < 30], ROWS[AGES >= 30].reset_index(drop=True)
    assert len(table(path=train, test_path=other).split_indices("test")) == 10
    with pytest.raises(DataError, match="lacks the dates of 'index'"):
        table(path=train, test_path=other, horizon=1).setup()


def test_another_file_takes_the_order_of_day_and_month_from_train():
    for name, rows in ("a.csv", ROWS[AGES < 31]), ("b.csv", ROWS[AGES >= 31]):
        rows.to_csv(name, date_format="%d/%m/%Y")
    assert days_in(table(path="a.csv", val_path="b.csv", horizon=1), "val") == list(range(32, 40))


def test_cubes_may_share_a_mask_a_look_back_or_the_clock_of_a_simulation():
    cube = weather(12)[["sst"]]
    files = [save(cube.isel(time=[n]), f"{n}.nc") for n in range(12)]
    mask = save(xr.Dataset({"sea": cube["sst"][0].drop_vars("time")}), "mask.nc")
    ArrayDataModule(path=[*files[:9], mask], val_path=[*files[9:], mask], inputs=["sst", "sea"]).setup()
    ArrayDataModule(path=files[:9], val_path=files[7:], lookback=2, horizon=1).setup()
    with pytest.raises(DataError, match="both have labels at 1 times"):
        ArrayDataModule(path=files[:9], val_path=files[6:], lookback=2, horizon=1).setup()
    runs = [save(cube.assign_coords(time=range(12)) + n, f"run{n}.nc") for n in range(2)]
    ArrayDataModule(path=runs[0], val_path=runs[1], lookback=2, horizon=1).setup()


@pytest.mark.parametrize("suffix", ["csv", "npz", "nc"])
def test_a_pattern_may_not_match_another_splits_file(suffix):
    for number, name in enumerate(["one", "two", "three"]):
        rows = pd.DataFrame({"x": np.arange(9) / 9 + number, "y": 0.5})
        write = {
            "csv": rows.to_csv,
            "npz": partial(np.savez, **rows),
            "nc": xr.Dataset({n: ("s", rows[n]) for n in rows}).to_netcdf,
        }
        write[suffix](f"{name}.{suffix}")
    kind = TableDataModule if suffix == "csv" else ArrayDataModule
    with pytest.raises(DataError, match=rf"`path` and `val_path` share 1 files, such as .*three\.{suffix}"):
        kind(path=f"*.{suffix}", val_path=Path(f"three.{suffix}").absolute(), labels="y", each_file="part").setup()


@pytest.mark.parametrize("names", [["2", "9", "10", "100"], ["0.25", "0.5", "2.0", "10.0"], ["9/a2", "9/a10", "10/a1"]])
def test_numbered_files_come_in_the_order_of_their_numbers(names):
    for number, name in enumerate(names):
        Path(f"t{name}").parent.mkdir(exist_ok=True)
        np.savez(f"t{name}.npz", y=[number + 0.5])
    make = partial(ArrayDataModule, path="**/*.npz", each_file="part", val_split=0)
    assert whole(make())[0]["y"].tolist() == [n + 0.5 for n in range(len(names))]
    assert whole(make(rules_version=1))[0]["y"].tolist() == [names.index(name) + 0.5 for name in sorted(names)]


@pytest.mark.parametrize("options", [{"val_split": 12}, {"num_folds": 5}, {"group_by": "g", "val_split": 12}])
def test_a_sample_that_timestamps_repeats_stays_in_one_split(options):
    arrays = {"x": np.arange(20.0), "y": np.arange(20.0), "g": np.arange(20) // 2}
    make = partial(ArrayDataModule, arrays=arrays, labels="y", timestamps=[0, 1, 2], **options)
    train, val = (days_in(make(), split) for split in ("train", "val"))
    assert (len(val), set(train) & set(val)) == (12, set())
    if "group_by" not in options:
        assert set(days_in(make(group_repeats=False), "val")) & set(days_in(make(group_repeats=False), "train"))


@pytest.mark.parametrize(
    "options", [{"time_by": False}, {"time_by": "day"}, {"horizon": 1, "time_step": "rows"}], ids=str
)
def test_an_option_that_is_left_unset_takes_the_checkpoints_value(options):
    rows = DATED.assign(day=WEEKDAYS[AGES])
    trained = table(path=rows, **options)
    fit(trained, max_epochs=1)
    module = table(path=rows, horizon=options.get("horizon"))
    module.follow_checkpoint(trained.state_dict())
    assert_array_equal(module.split_indices("val"), trained.split_indices("val"))
    assert module.input_shapes == trained.input_shapes


def test_real_tables_are_cut_at_their_latest_times(real_data):
    for name, label, time in ("ETTh1", "OT", "date"), ("australia_tourism", "Trips", "date_time"):
        module = TableDataModule(path=real_data / f"tables/{name}.csv", labels=label)
        times = pd.read_csv(module.path)[time]
        assert len(val := module.split_indices("val")) == len(times) // 10
        assert times[module.split_indices("train")].max() < times[val].min()
