"""Take a date as `val_split` or `test_split`. It is kept as text, which configs and checkpoints can hold."""

from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np

from datamodules.checks import Checked
from datamodules.errors import OptionError
from datamodules.rows.tables.dates import read_date

SPLIT_OPTIONS = "val_split", "test_split"


def date_as_text(value: Any) -> Any:
    """Spell a date of Python, pandas or NumPy as ISO does, and digits alone too, which a config would make a number."""
    if isinstance(value, str) and value.isdecimal():
        with suppress(ValueError):
            value = read_date(value)[0]
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item() or "NaT"
    return value.isoformat().removesuffix("T00:00:00") if isinstance(value, date) else value


def split_dates(options: Checked) -> dict[str, str]:
    """Return those of the two options that are dates."""
    return {name: value for name in SPLIT_OPTIONS if isinstance(value := options.as_given(name), str)}


def check_split_dates(options: Checked, may_have_dates: bool) -> None:
    """Refuse text that is no date or could be two, a date where samples have none, and val after test."""
    read = {}
    for name, text in split_dates(options).items():
        if not may_have_dates:
            options.require(name, False, "a number, as only TableDataModule and ArrayDataModule split at a date")
        try:
            read[name] = read_date(text)
        except ValueError as error:
            raise OptionError(
                f"`{name}` must be a number, or a date such as 2016-01-31 or 2016-01-31 12:00, and {text!r} {error}."
            ) from None
    if len(read) == 2 and len({offset is None for _, offset in read.values()}) == 1:
        val, test = (time if offset is None else time - offset for time, offset in read.values())
        options.require(
            "val_split", bool(val < test), f"before `test_split`, which is {options.as_given('test_split')}"
        )
