"""Find the intervals that overlap. Each runs from its start up to, but not including, its end."""

import numpy as np

from datamodules.index.vectors import Ints


def chains(starts: Ints, ends: Ints) -> Ints:
    """Number the intervals so that those which overlap share a number, and so do those that others link."""
    order, numbers = starts.argsort(), np.zeros(len(starts), np.int64)
    numbers[order[1:]] = (starts[order[1:]] >= np.maximum.accumulate(ends[order[:-1]])).cumsum()
    return numbers


def overlap_others(starts: Ints, ends: Ints, owners: Ints) -> np.ndarray:
    """Mark the intervals that overlap one of another owner."""
    order, marks = starts.argsort(), np.zeros(len(starts), bool)
    for owner in np.unique(owners):
        own, others = owners == owner, order[owners[order] != owner]
        reach = np.maximum.accumulate(np.append(-1, ends[others]))
        marks[own] = reach[starts[others].searchsorted(ends[own])] > starts[own]
    return marks
