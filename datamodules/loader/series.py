"""Data in time, as `inspect` is told of it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from datamodules.index import Floats, Ints


class Series(NamedTuple):
    """The steps of one source, in order of series and time."""

    origin: str
    names: Sequence[str]
    """Of each series. Those of two sources are the same series if their names are."""
    bounds: Ints
    """Where each series starts, and where the last one ends."""
    times: np.ndarray
    """Each step's date or number."""
    gaps: Ints | None
    """The steps that follow a gap. None if times repeat, so that no step follows another."""
    filled: np.ndarray | None
    """Marks the steps that were inserted into gaps."""
    starts: Callable[[Ints], Ints]
    """Gives the first step of some samples."""
    lookback: int
    """A sample's steps before its labels."""
    horizon: int
    """The steps of its labels."""
    labels: Sequence[str]
    """What can be drawn."""
    values: Callable[[str, Ints], tuple[Floats, np.ndarray]]
    """Gives a label at some steps in the file's units, or a field's mean, and marks the values that were filled in."""
    fields: frozenset[str]
    """The labels that have several values in a step."""
    step_bytes: int
    """About what is read for one step of a label."""
    spelled: Callable[[np.ndarray], np.ndarray]
    """Writes times as text."""
    on_axis: Callable[[np.ndarray], np.ndarray]
    """Turns times into numbers, unless they are dates that an axis can show."""
    unit: str
    """What to write under that axis."""
    zone: str | None
    """The zone in which to show the dates, if they are in UTC."""
