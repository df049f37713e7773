"""Time zones, times that are written as numbers, and splits at dates."""

import io
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
import torch
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules import ArrayDataModule, DataError, DatasetDataModule, OptionError, TableDataModule
from datamodules.columns.arrays.zones import moments_in
from datamodules.index import as_array
from datamodules.rows.tables.dates import read_compact_dates

BERLIN = "Europe/Berlin"
PLAIN = {"num_workers": 0, "sampler": "sequential", "batch_size": 100_000}
WINDOWS = {"lookback": 3, "horizon": 2, "inputs": "y"}


def frame(start="2021-10-30", periods=60, freq="h", zone=BERLIN, naive=True):
    times = pd.date_range(start, periods=periods, freq=freq, tz=zone)
    return pd.DataFrame({"when": times.tz_localize(None) if naive else times, "y": np.arange(periods) * 1.0, "x": 0.5})


def table(rows, **options):
    return TableDataModule(path=rows, **{"labels": "y", "val_split": 0} | PLAIN | options)


def labels(data, split="train"):
    return next(iter(getattr(data, f"{split}_dataloader")())).labels["y"].flatten(1).int().tolist()


def after(data, split="train"):
    (own,) = data.splits_named(split)
    return own.source.window_columns(as_array(own.indices))["after"].tolist()


def pairs(first, stop):
    return [[n, n + 1] for n in range(first, stop - 1)]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from([(BERLIN, "2021-10-31"), ("America/Havana", "2021-11-07"), ("Australia/Lord_Howe", "2021-04-04")]),
    st.sampled_from(["10min", "30min"]),
    st.lists(st.booleans(), min_size=1, max_size=3),
    st.randoms(),
)
def test_interleaved_series_are_read_as_pandas_reads_each(change, freq, reversals, random):
    zone, day = change
    local = frame(pd.Timestamp(day) - pd.Timedelta("3h"), 60, freq, zone)["when"]
    expected = local.dt.tz_localize(zone, ambiguous="infer").dt.tz_convert(None).to_numpy()
    ids = np.array(random.sample(list(range(len(reversals))) * 60, 60 * len(reversals)))
    steps = np.empty_like(ids)
    for number, is_reversed in enumerate(reversals):
        steps[ids == number] = np.arange(60)[:: -1 if is_reversed else 1]
    moments = moments_in(local.to_numpy()[steps], zone, ids, np.arange(len(ids)), str, True)
    assert (moments == expected[steps]).all()


@pytest.mark.parametrize("start", ["2021-03-27", "2021-10-30"])
@pytest.mark.parametrize("form", ["typed", "newest first", "text", "offsets", "zoned", "compact", "array"])
@pytest.mark.sampled
def test_a_change_of_clock_is_no_gap_and_no_repeat(start, form, tmp_path):
    rows, zoned = frame(start), frame(start, naive=False)
    options = WINDOWS | {"time_zone": BERLIN, "on_gap": "error"}
    if form == "array":
        arrays = {name: rows[name].to_numpy() for name in rows}
        data = ArrayDataModule(arrays=arrays, labels="y", val_split=0, **options, **PLAIN)
    elif form in ("text", "offsets"):
        (rows if form == "text" else zoned).to_csv(tmp_path / "a.csv", index=False)
        data = table(tmp_path / "a.csv", **options, time_by="when")
    else:
        compact = rows.assign(when=rows["when"].dt.strftime("%Y%m%d%H").astype(int))
        data = table({"typed": rows, "newest first": rows[::-1], "zoned": zoned, "compact": compact}[form], **options)
    assert labels(data) == pairs(3, 60)
    assert after(data) == [time.isoformat() for time in zoned["when"][2:-2]]


@pytest.mark.parametrize("naive", [True, False])
@pytest.mark.parametrize("freq", ["D", "MS", "B"])
@pytest.mark.sampled
def test_days_and_months_keep_their_dates(freq, naive):
    rows = frame("2021-03-01", 40, freq, naive=naive)
    data = table(rows, **WINDOWS, time_zone=BERLIN, on_gap="error", time_step="B" if freq == "B" else None)
    assert after(data) == rows["when"].dt.strftime("%Y-%m-%d").tolist()[2:-2]


@pytest.mark.parametrize(
    ("zone", "start", "freq"), [("America/Sao_Paulo", "2017-10-01", "D"), (BERLIN, "2021-10-29", "3h")]
)
def test_long_steps_may_follow_the_clock(zone, start, freq):
    assert labels(table(frame(start, 40, freq, None), **WINDOWS, time_zone=zone, on_gap="error")) == pairs(3, 40)


def test_an_array_may_count_in_months():
    arrays = {"when": np.arange("2021-01", "2023-01", dtype="M8[M]"), "y": np.arange(24.0)}
    data = ArrayDataModule(arrays=arrays, time_zone=BERLIN, val_split="2022-07", **WINDOWS, **PLAIN)
    assert labels(data, "val") == pairs(18, 24)


def test_an_hour_that_is_there_once_leaves_a_gap_unless_it_is_the_first():
    assert labels(table(frame().drop(27), **WINDOWS, time_zone=BERLIN)) == pairs(3, 27) + pairs(31, 60)
    assert labels(table(frame()[27:], **WINDOWS, time_zone=BERLIN, on_gap="error")) == pairs(30, 60)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (frame(), {"time_zone": None}, "02:00:00 is repeated.*`time_zone`"),
        (frame().sample(frac=1, random_state=0), {}, "showed 2021-10-31T02:00:00 twice.*row"),
        (frame("2021-03-27", zone=None), {}, "row 2[67].* 2021-03-28T02:00:00, which the clocks of Europe/Berlin skip"),
        (frame().assign(when=range(60)), {"time_by": "when"}, "`time_zone` is set, but .* no dates"),
        (frame(), {"time_zone": "berlin"}, "IANA.*Did you mean Europe/Berlin"),
        (frame(), {"time_zone": "../UTC"}, "IANA"),
    ],
)
def test_what_a_zone_cannot_settle_is_refused(rows, options, message):
    with pytest.raises((DataError, OptionError), match=message):
        labels(table(rows, **WINDOWS | {"time_zone": BERLIN} | options))


@pytest.mark.parametrize(("start", "freq"), [("2021-03-27", "h"), ("2021-10-30", "h"), ("2021-10-05", "D")])
def test_gaps_are_filled_across_a_change_of_clock(start, freq):
    options = WINDOWS | {"time_zone": BERLIN, "inputs": ["when", "y"], "on_gap": "impute", "time_by": "when"}
    whole, rows = table(frame(start, freq=freq), **options), frame(start, freq=freq).drop(range(24, 30))
    filled = table(rows, **options)
    assert after(filled) == after(whole)
    torch.testing.assert_close(*(next(iter(data.train_dataloader())).inputs["when"] for data in (filled, whole)))


@pytest.mark.parametrize(("start", "freq"), [("2021-03-27", "h"), ("2021-10-30", "h"), ("2021-10-05", "D")])
def test_the_future_goes_on_across_a_change_of_clock(start, freq):
    data = table(frame(start, 26, freq), **WINDOWS, time_zone=BERLIN, predict_on="future")
    expected = [time.isoformat()[: 10 if freq == "D" else None] for time in frame(start, 28, freq, naive=False)["when"]]
    assert data.splits_named("predict")[0].source.steps_ahead["when"].tolist() == [expected[26:]]


def test_a_checkpoint_keeps_the_zone_and_the_dates():
    options = WINDOWS | {"val_split": date(2021, 11, 1)}
    trained = table(frame(), **options, time_zone=BERLIN)
    labels(trained)
    torch.save([trained.state_dict(), dict(trained.hparams)], file := io.BytesIO())
    state, saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert saved["val_split"] == "2021-11-01"
    later = TableDataModule(test_path=frame("2022-10-29", 59), **PLAIN)
    later.load_state_dict(state)
    assert labels(later, "test") == pairs(3, 59)
    other = table(frame(), **options, time_zone="Europe/Paris")
    labels(other)
    with pytest.raises(DataError, match="time_zone"):
        other.load_state_dict(state)


@pytest.mark.parametrize(
    ("form", "freq"),
    [("%Y%m", "MS"), ("%Y%m%d", "D"), ("%Y%m%d%H", "h"), ("%Y%m%d%H%M", "10min"), ("%Y%m%d%H%M%S", "10s")],
)
@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.sampled
def test_numbers_that_spell_times_are_dates(form, freq, kind):
    rows = frame("2020-12-31 23:00" if freq in ("h", "10min", "10s") else "2020-12-01", 60, freq, None)
    expected = after(table(rows, **WINDOWS))
    rows["when"] = rows["when"].dt.strftime(form).astype(kind)
    arrays = {"when": rows["when"].tolist(), "y": rows["y"].to_numpy()}
    assert after(table(rows, **WINDOWS)) == after(table(rows, **WINDOWS, time_by="when")) == expected
    assert after(ArrayDataModule(arrays=arrays, time_by="when", val_split=0, **WINDOWS)) == expected


def test_hour_24_is_midnight_and_other_numbers_stay_numbers():
    hours = read_compact_dates(np.array([2021123123, 2021123124, 2022010101]))
    assert (hours == pd.date_range("2021-12-31 23:00", periods=3, freq="h")).all()
    for numbers in 1609459200 + 3600 * np.arange(9), 2021010123 + np.arange(9), 1801010100 + np.arange(9):
        assert read_compact_dates(numbers) is numbers


def test_a_run_that_took_such_times_for_numbers_keeps_its_windows():
    rows = frame(zone=None).assign(when=lambda rows: rows["when"].dt.strftime("%Y%m%d%H").astype(int))
    options = WINDOWS | {"time_by": "when", "on_gap": "split"}
    by_day = pairs(3, 24) + pairs(27, 48) + pairs(51, 60)
    assert labels(table(rows, **options, rules_version=1)) == by_day
    counted = table(rows, **options, time_step=1)
    assert labels(counted) == by_day


@pytest.mark.parametrize(
    "start",
    [
        *("2016-01-01", "2016-01", "2015-12-31 12:00", "2016-01-01T00:00:00Z", "20160101", "31/12/2015 00:01"),
        *(date(2016, 1, 1), datetime(2016, 1, 1), pd.Timestamp("2016-01-01"), np.datetime64("2016-01")),
    ],
    ids=repr,
)
@pytest.mark.sampled
def test_a_split_starts_at_its_date(start):
    data = table(frame("2015-12-02", 50, "D", None), **WINDOWS, val_split=start, test_split="2016-01-11")
    assert [labels(data, name) for name in ("train", "val", "test")] == [pairs(3, 30), pairs(30, 40), pairs(40, 50)]


@pytest.mark.parametrize("windows", [{}, WINDOWS])
@pytest.mark.parametrize(
    ("dated", "counted"),
    [
        ({"val_split": "2016-01-01", "test_split": 0.2}, {"val_split": 10, "test_split": 10}),
        ({"val_split": 0.2, "test_split": "2016-01-11"}, {"val_split": 10, "test_split": 10}),
        ({"val_split": None, "num_folds": 3, "test_split": "2016-01-11"}, {"test_split": 10}),
    ],
)
@pytest.mark.sampled
def test_dates_go_with_counts_and_folds(windows, dated, counted):
    rows = frame("2015-12-02", 50, "D", None)
    for name in "train", "val", "test":
        assert labels(table(rows, **windows, **dated), name) == labels(table(rows, **windows, **dated | counted), name)


@pytest.mark.parametrize("windows", [{}, WINDOWS])
@pytest.mark.parametrize(("naive", "zone"), [(True, BERLIN), (False, BERLIN), (False, None)])
@pytest.mark.sampled
def test_a_date_is_local_unless_it_has_an_offset(windows, naive, zone):
    for start, first in ("2021-10-31", 24), ("2021-10-31 02:00", 26), ("2021-10-31T02:00+01:00", 27):
        assert labels(table(frame(naive=naive), **windows, time_zone=zone, val_split=start), "val")[0][0] == first


@pytest.mark.parametrize("windows", [{}, WINDOWS])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_split": "2017-01-01"}, "nothing lies from it on.*2015-12-02 to 2016-01-20"),
        ({"test_split": "2015-12-02"}, "nothing lies before it"),
        ({"val_split": "2016-01-10", "test_split": "2016-01-05"}, "before `test_split`"),
        ({"val_split": "2016-01-15", "test_split": 10}, "no time before the test split"),
        ({"val_split": "01/02/2016"}, "ambiguous"),
        ({"val_split": "soon"}, "a number, or a date"),
        ({"val_split": "2016-01-01T00:00+01:00"}, "has an offset.*`time_zone`"),
        ({"val_split": "2016-01-01", "time_by": "y"}, "no dates as its time"),
        ({"val_split": "2016-01-01", "time_by": False}, "`time_by` is false"),
        ({"val_split": 20160101}, "write it as 2016-01-01"),
        ({"test_split": 2016}, "write it as 2016-01-01"),
    ],
)
@pytest.mark.sampled
def test_a_date_that_cuts_nothing_is_refused(windows, options, message):
    with pytest.raises((DataError, OptionError), match=message):
        labels(table(frame("2015-12-02", 50, "D", None), **windows, **options))


@pytest.mark.parametrize(("calendar", "first"), [("standard", 60), ("360_day", 60), ("noleap", 59)])
def test_a_cube_is_split_at_a_date_of_its_calendar(calendar, first, tmp_path):
    time = "time", np.arange(70), {"units": "days since 2016-01-01", "calendar": calendar}
    xarray.Dataset({"y": ("time", np.arange(70.0))}, {"time": time}).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    data = ArrayDataModule(path=tmp_path / "a.nc", val_split="2016-03", **WINDOWS, **PLAIN)
    assert labels(data, "val") == pairs(first, 70)


def test_only_tables_and_arrays_take_a_date():
    with pytest.raises(OptionError, match="only TableDataModule and ArrayDataModule"):
        DatasetDataModule(train=[1, 2, 3], val_split=date(2016, 1, 1))
