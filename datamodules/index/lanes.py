"""An order for data that is read in blocks, such as Parquet's row groups, so that each block is fetched about once."""

import math

import numpy as np

from datamodules.index.keys import derive, hashes
from datamodules.index.orders import Lookup, Order
from datamodules.index.strata import shuffle_each_class
from datamodules.index.vectors import Indices, Ints, as_array, pick

LEAST_LANES = 24
"""Neighbouring ranks share about one lane, and so fetch it twice. With this many, that costs three ranks a tenth."""
_GOLDEN = (math.sqrt(5) - 1) / 2


class LaneOrder(Order):
    """Shuffles the blocks, shuffles within each, and cuts the result into equal lanes that take turns.

    Each lane has one block open at a time, so there are as many lanes as blocks fit in the window. Each step is sorted
    by lane before the ranks divide it, so a rank keeps to its own lanes.

    Args:
        indices: The samples.
        starts: The index with which each block begins, ascending from 0.
        window: About how many samples are mixed at a time.
    """

    def __init__(self, indices: Indices, starts: Ints, window: int) -> None:
        sizes = np.diff(as_array(indices).searchsorted(starts), append=len(indices))
        self._indices, self._sizes = indices, sizes[sizes > 0]
        self.blocks = len(self._sizes)
        self.lanes = min(max(min(window * self.blocks // len(indices), self.blocks), LEAST_LANES), len(indices))
        self.reach = int(self._sizes.max()) * self.lanes
        # Any run of turns is spread evenly over the lanes, so each step gives a rank nearly the same ones.
        self._lane_of_turn = np.argsort(np.argsort(np.arange(self.lanes) * _GOLDEN % 1, kind="stable"), kind="stable")

    def __len__(self) -> int:
        return len(self._indices)

    def arrange(self, seed: int, epoch: int) -> Lookup:
        key, count = derive(seed, epoch, "order"), self.lanes
        places = np.argsort(hashes(derive(key, "blocks"), np.arange(self.blocks)), kind="stable")
        line = pick(self._indices, shuffle_each_class(np.repeat(places, self._sizes), key))
        lengths = np.empty(count, np.int64)
        lengths[self._lane_of_turn] = (len(self) - np.arange(count) + count - 1) // count
        ends = np.cumsum(lengths)

        def lookup(positions: Ints) -> Ints:
            lanes, done = self._lane_of_turn[positions % count], positions // count
            # Every other lane runs backwards. Two lanes that share a block then read it at the same time.
            return line[np.where(lanes % 2, ends[lanes] - 1 - done, ends[lanes] - lengths[lanes] + done)]

        return lookup

    def within_step(self, start: int, stop: int) -> Ints:
        positions = np.arange(start, stop)
        return positions[np.argsort(self._lane_of_turn[positions % self.lanes], kind="stable")]
