"""Read a column of dates or times, however they are spelled, and refuse those that could mean two things."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Literal

import numpy as np

from datamodules.rows.tables.cells import Cells, trimmed

DateOrder = Literal["day first", "month first"]

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:n]: number for number, name in enumerate(_MONTHS, 1) for n in (3, 9)} | {"sept": 9}
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
_CLOCK = r"(^|[T ,]+)\d{1,2}:\d\d.*"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d",
    r"\d{4}[-/]\d\d|\d{4}[- ]?Q[1-4]|\d\d?/\d{4}",
    r"\d\d?(st|nd|rd|th|\.)?[-/ ]?\pL{3,9}\.?[-/, ]*(\d\d|\d{4})",
    rf"({'|'.join(name[:3] for name in _MONTHS)})[a-z]*\.?([- ]\d\d?(st|nd|rd|th)?,?)?[- ](\d\d|\d{{4}})",
    r"\d{4}[-/ ]\pL{3,9}[-/ ]\d\d?",
)
_DATE = rf"(?i)({_WEEKDAY})?({'|'.join(_DAYS)})({_CLOCK})?|\d\d?:\d\d(:[\d.]+)? ?([ap]m)?"
_YEAR = r"(?:19|20)\d\d"
PERIOD = rf"(?i){_YEAR}(-?W\d\d?(-\d)?|[- ]?M\d\d?|[- ]({'|'.join(_MONTH_NUMBERS)})|-\d\d-\d\d/{_YEAR}-\d\d-\d\d)"
"""Weeks and months that are dates if they are the time, and else categories."""
_ONE_DATE = re.compile(_DATE.replace(r"\pL", r"[^\W\d]"))
_TIME = re.compile(
    r"[T ,]*(?P<hour>\d\d?):(?P<minute>[0-5]\d)(:(?P<second>[0-5]\d)([.,](?P<fraction>\d+))?)?"
    r" ?((?P<half>[ap])\.?m\.?)? ?(?P<zone>z|utc|gmt|(?P<sign>[-+])(?P<zone_hours>\d\d)(:?(?P<zone_minutes>\d\d))?)?",
    re.IGNORECASE,
)
_EPOCH = date(1970, 1, 1).toordinal()
_DOUBTFUL_YEARS = range(30, 69)  # Programs disagree on their century.
_AS_ISO = "Write the dates as 2024-01-31, with four digits for the year"
_A_DAY = 86_400_000_000


def holds_dates(column: Cells) -> bool:
    """Whether the column has a type of date, or at least half of its cells look like dates."""
    return _is_typed(column) or bool(2 * column.matches(_DATE).mean() >= 1)


def date_cells(column: Cells) -> np.ndarray:
    """Mark the cells that are dates or periods, or look like them."""
    return column.where(f"{column.key} IS NOT NULL") if _is_typed(column) else column.matches(f"{_DATE}|{PERIOD}")


def looks_like_date(cell: object) -> bool:
    """Whether one cell, as Python has it, is a date, a duration or a time of day, or is spelled as one."""
    if isinstance(cell, str):
        return bool(_ONE_DATE.fullmatch(cell.strip()))
    return isinstance(cell, date | time | timedelta)


def read_dates(column: Cells, known: DateOrder | None = None) -> tuple[np.ndarray, DateOrder | None]:
    """Return the cells in microseconds, and whether the day or the month comes first, if they show that.

    `known` is what the training table showed. Times with an offset are converted to UTC, and a duration counts
    from 1970.
    """
    if _is_typed(column):
        column.refuse(column.matches("-?infinity"), "is not a date")
        return column.fetch(f"epoch_us({column.key})").astype("M8[us]"), None
    are_numbers = len(column) and (column.stored_as_numbers or column.spelled_at(0).strip().isdecimal())
    if are_numbers and (compact := read_compact_dates(column.plain_numbers)).dtype.kind == "M":
        return compact, None
    days, times, offsets = _parts(column, _days)
    column.refuse(np.isnan(days).all(axis=1) | np.isnan(times), f"is not a date that can be read. {_AS_ISO}")
    if not np.isnan(offsets).all():
        column.refuse(np.isnan(offsets), "has no time zone, where other cells have one. Give all of them one")
    order = _order(column, days, known)
    whole = days[:, int(order == "month first")].astype(np.int64) * _A_DAY
    return (whole + times.astype(np.int64)).astype("M8[us]"), order


def guess_dates(column: Cells) -> np.ndarray:
    """Return what cells that `read_dates` refuses are likely to mean, or NaT. It shows only how they are spaced."""
    days, times, _ = _parts(column, lambda text: _days(re.sub(r"^(\D+[- ])(\d\d)$", r"\g<1>20\2", text)))
    guessed = days[:, np.isnan(days).sum(axis=0).argmin()] * _A_DAY + np.nan_to_num(times)
    return np.where(np.isnan(guessed), np.datetime64("NaT"), np.nan_to_num(guessed).astype(np.int64).astype("M8[us]"))


def read_compact_dates(numbers: np.ndarray) -> np.ndarray:
    """Return numbers from 202401 to 20240131235959 as dates if all of them are, and else as they are."""
    least, most = float(numbers.min()), float(numbers.max())
    for digits in 6, 8, 10, 12, 14:
        first, last = (1800, 2200) if digits <= 8 else (1900, 2100)  # Unix times have ten digits too.
        if first <= least / 10 ** (digits - 4) and most / 10 ** (digits - 4) < last and not (numbers % 1).any():
            day, clock = np.divmod(numbers.astype(np.int64) * 10 ** (14 - digits), 10**6)
            distinct, rows = np.unique(day + (digits == 6), return_inverse=True)
            days = np.array([_ordinal(n // 10_000, n // 100 % 100, n % 100) for n in distinct.tolist()])
            minute, second = clock // 100 % 100, clock % 100
            if not np.isnan(days).any() and clock.max() <= 24_00_00 and max(minute.max(), second.max()) < 60:
                seconds = clock // 10_000 * 3600 + minute * 60 + second
                return (days.astype(np.int64)[rows] * _A_DAY + seconds * 10**6).astype("M8[us]")
    return numbers


def read_date(text: str) -> tuple[np.datetime64, np.timedelta64 | None]:
    """Return one date's time as it is written, and its offset if it has one. A ValueError says what is wrong."""
    if (text := text.strip()).isdecimal():
        text += "01" * (len(text) == 4)
        if (found := read_compact_dates(np.array([float(text)]))).dtype.kind == "M":
            return found[0], None
    clock = match[0] if (match := re.search(f"{_CLOCK}$", text)) else ""
    days, (time, offset) = set(_days(text.removesuffix(clock))), _time(clock)
    if not (days := {day for day in days if not np.isnan(day + time)}):
        raise ValueError("is neither")
    if len(days) > 1:
        raise ValueError("is ambiguous, since the day or the month may come first")
    moment = np.datetime64(int(days.pop()) * _A_DAY + int(time), "us")
    return (moment, None) if np.isnan(offset) else (moment + (shift := np.timedelta64(int(offset), "us")), shift)


def written_offsets(column: Cells) -> np.ndarray | None:
    """Return how far each cell of text is ahead of UTC, if the cells say that."""
    rows, clocks = column.distinct(f"regexp_extract({trimmed(column.key)}, '{_CLOCK}$')")
    offsets = np.array([_time(clock)[1] for clock in clocks], float)
    return None if np.isnan(offsets).all() else np.nan_to_num(offsets).astype(np.int64).astype("m8[us]")[rows]


def _is_typed(column: Cells) -> bool:
    return column.sql_type.startswith(("DATE", "TIMESTAMP", "INTERVAL")) and not column.holds_lists


def _parts(column: Cells, read_day: Callable[[str], tuple[float, float]]) -> tuple[np.ndarray, ...]:
    """Return what `read_day` gives for each cell, and the two values of `_time`."""
    cell = trimmed(column.key)
    day_rows, spelled_days = column.distinct(f"regexp_replace({cell}, '{_CLOCK}$', '')")
    time_rows, spelled_times = column.distinct(f"regexp_extract({cell}, '{_CLOCK}$')")
    days = np.array(list(map(read_day, spelled_days)), float)[day_rows]
    if spelled_days == [""]:  # Times of day alone.
        days[:] = 0
    return days, *np.array(list(map(_time, spelled_times)), float)[time_rows].T


def _order(column: Cells, days: np.ndarray, known: DateOrder | None) -> DateOrder | None:
    not_day_first, not_month_first = np.isnan(days).T
    if not_month_first.any():
        other = column.place(int(not_month_first.argmax()))
        column.refuse(not_day_first, f"has the month first, but {other} has the day first. {_AS_ISO}")
        return "day first"
    if not_day_first.any():
        return "month first"
    if known is None:
        fault = f"is ambiguous: nothing in the column shows whether the day or the month comes first. {_AS_ISO}"
        column.refuse(days[:, 0] != days[:, 1], fault)
    return known


def _days(text: str) -> tuple[float, float]:
    """Return the days since 1970 if the day comes before the month, and if it comes after. NaN is for no date."""
    if week := re.fullmatch(r"(\d{4})-?[wW](\d\d?)(?:-(\d))?", text):
        with suppress(ValueError):
            text = date.fromisocalendar(int(week[1]), int(week[2]), int(week[3] or 1)).isoformat()
    elif period := re.fullmatch(r"(\d{4})[- ]?[mM](\d\d?)|(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d", text):
        text = period[3] or f"{period[1]}-{period[2]}"
    elif quarter := re.fullmatch(r"(\d{4})[- ]?[qQ]([1-4])", text):
        text = f"{quarter[1]}-{3 * int(quarter[2]) - 2}"
    text = re.sub(rf"^{_WEEKDAY}|(?<=\d)(st|nd|rd|th)\b", "", text.lower())
    numbers, words = re.findall(r"\d+", text), re.findall(r"[^\W\d]+", text)
    if not re.fullmatch(r"\w[\w\-/., ]*", text) or len(words) > 1 or not 2 <= len(numbers) + len(words) <= 3:
        return np.nan, np.nan
    year_first = len(numbers[0]) == 4
    year, rest = (numbers[0], numbers[1:]) if year_first else (numbers[-1], numbers[:-1])
    first, second, *_ = *(_MONTH_NUMBERS.get(word, 0) for word in words), *map(int, rest), 1
    whole = len(words) + len(rest) == 2
    # With dashes, as in 24-01-13, a short year may come first too.
    short = len(year) == 2 and whole and int(year) not in _DOUBTFUL_YEARS and (words or "-" not in text)
    if len(year) != 4 and not short:
        return np.nan, np.nan
    number = int(year) + (0 if len(year) == 4 else 2000 if int(year) < _DOUBTFUL_YEARS.start else 1900)
    month_first, day_first = _ordinal(number, first, second), _ordinal(number, second, first)
    if words or year_first or not whole:
        return month_first, month_first
    return day_first, day_first if "." in text else month_first


def _ordinal(year: int, month: int, day: int) -> float:
    with suppress(ValueError, OverflowError):
        return date(year, month, day).toordinal() - _EPOCH
    return np.nan


def _time(text: str) -> tuple[float, float]:
    """Return the microseconds since midnight in UTC, and those of the offset. Either is NaN if there is none."""
    if not (found := _TIME.fullmatch(text)):
        return np.nan if text else 0, np.nan
    hour, minute, second, zone_hours, zone_minutes = (
        int(found[part] or 0) for part in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    if (hour, minute, second) > ((12, 59, 59) if found["half"] else (24, 0, 0)):
        return np.nan, np.nan
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "p")
    offset = (zone_hours * 60 + zone_minutes) * (-60e6 if found["sign"] == "-" else 60e6)
    time = ((hour * 60 + minute) * 60 + second) * 1e6 + int((found["fraction"] or "").ljust(6, "0")[:6])
    return time - offset, offset if found["zone"] else np.nan
