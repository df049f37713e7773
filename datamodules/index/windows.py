"""An order for samples that lie side by side in shards or an archive, so that they can be fetched many at a time."""

from typing import NamedTuple

import numpy as np

from datamodules.index.keys import derive, hashes
from datamodules.index.orders import Lookup, Order
from datamodules.index.vectors import Indices, Ints, are_in, as_array, pick, ranges, run_starts

RUN = 128
"""About how many neighbours stay together."""
LEAST_WINDOW = 8 * RUN
_LEAST_DEPTH = 4


class StoredOrder(NamedTuple):
    """How a source's samples lie in their shards or archive."""

    starts: Ints
    """How many samples lie before each shard."""
    indices: Ints | None = None
    """The samples as they are stored, unless they are numbered so."""


class WindowOrder(Order):
    """Cuts each shard into runs of neighbours, deals the runs into windows, and mixes one window after another.

    A window's runs are laid end to end, and cut into short lanes that take turns. Each step is sorted by lane before
    the ranks divide it. So a step draws evenly on all the runs, and any number of ranks each keep to a part of them.

    Args:
        indices: The samples.
        stored: How they lie, among all of their source's.
        window: About how many samples are mixed at a time.
    """

    def __init__(self, indices: Indices, stored: StoredOrder, window: int) -> None:
        if stored.indices is not None:
            is_kept = are_in(stored.indices, as_array(indices))
            indices, starts = stored.indices[is_kept], np.flatnonzero(is_kept).searchsorted(stored.starts)
        elif isinstance(indices, range):
            starts = (stored.starts - indices.start).clip(0, len(indices))
        else:
            starts = indices.searchsorted(stored.starts)
        self._line, sizes = indices, np.diff(starts, append=len(indices))
        starts, sizes = starts[sizes > 0], sizes[sizes > 0]
        runs = np.maximum((sizes + RUN // 2) // RUN, 1)
        self._firsts = starts.repeat(runs) + ranges(0, runs) * sizes.repeat(runs) // runs.repeat(runs)
        self._sizes = np.diff(self._firsts, append=len(indices))
        window = max(window, LEAST_WINDOW)
        self._count = max((len(indices) + window // 2) // window, 1)
        self.window = len(indices) // self._count
        """The samples in each, give or take a run."""
        self.reach = self.window + 2 * RUN
        # In turns with their bits reversed, half of a step lies in each half of the lanes, a quarter in each quarter...
        self._lane_of_turn = np.zeros(1, np.int64)
        while 2 * _LEAST_DEPTH * len(self._lane_of_turn) <= self.window:
            self._lane_of_turn = np.concatenate([2 * self._lane_of_turn, 2 * self._lane_of_turn + 1])

    def __len__(self) -> int:
        return len(self._line)

    def bounds(self, seed: int, epoch: int) -> Ints:
        """Return the position at which each of an epoch's windows begins, and the last one's end."""
        return self._dealt(derive(seed, epoch, "order"))[2]

    def arrange(self, seed: int, epoch: int) -> Lookup:
        runs, starts, bounds = self._dealt(key := derive(seed, epoch, "order"))
        # Each run begins anywhere and wraps around, or the same samples would meet in every epoch.
        shifts = _below(self._sizes, derive(key, "shifts"), np.arange(len(runs)))

        def lookup(positions: Ints) -> Ints:
            places, windows = np.empty(len(positions), np.int64), bounds.searchsorted(positions, "right") - 1
            for window in np.unique(windows).tolist():
                own, (start, stop) = windows == window, bounds[window : window + 2].tolist()
                places[own] = start + self._in_window(positions[own], start, stop, derive(key, window))
            run = runs[slots := starts.searchsorted(places, "right") - 1]
            return pick(self._line, self._firsts[run] + (places - starts[slots] + shifts[run]) % self._sizes[run])

        return lookup

    def within_step(self, start: int, stop: int) -> Ints:
        positions = np.arange(start, stop)
        return positions[np.argsort(self._lane_of_turn[positions % len(self._lane_of_turn)], kind="stable")]

    def _dealt(self, key: int) -> tuple[Ints, Ints, Ints]:
        """Return the runs in an epoch's order, the samples before each, and the bounds of the windows."""
        # The data is cut into stretches, of which each gives one run to every window, so sorted classes are mixed.
        count, stretches = self._count, _spread(-(-len(self._sizes) // self._count), derive(key, "stretches"))
        luck = hashes(derive(key, "runs"), np.arange(len(stretches) * count)).reshape(-1, count)
        runs = (stretches[:, None] * count + luck.argsort(axis=1)).T.ravel()
        runs = runs[runs < len(self._sizes)]
        starts = run_starts(np.append(self._sizes[runs], 0))
        cuts = starts.searchsorted(np.arange(count + 1) * len(self) // count)
        # Each window is turned, or a rank would keep to the same stretches.
        lengths = np.diff(cuts)
        turns = _below(lengths, derive(key, "turns"), np.arange(count)).repeat(lengths)
        runs = runs[cuts[:-1].repeat(lengths) + (ranges(0, lengths) + turns) % lengths.repeat(lengths)]
        return runs, run_starts(np.append(self._sizes[runs], 0)), starts[cuts]

    def _in_window(self, positions: Ints, start: int, stop: int, key: int) -> Ints:
        """Return where the samples of these positions lie in their window's runs."""
        count = len(self._lane_of_turn)
        # Reversing bits undoes itself, so this is also the turn of each lane.
        depths = (stop - start - (self._lane_of_turn - start) % count + count - 1) // count
        lanes = self._lane_of_turn[positions % count]
        rows = (positions - start) // count + _below(depths[lanes], key, lanes)
        return run_starts(depths)[lanes] + rows % depths[lanes]


def _spread(count: int, key: int) -> Ints:
    """Shuffle `range(count)` so that any part of the result is spread about evenly over it.

    The two halves take turns, and so do the halves of each half. A coin says which goes first.
    """
    depth = (count - 1).bit_length()
    cells, turns = (np.arange(count) << depth) // count, np.zeros(count, np.int64)
    for level in range(depth):
        coins = _below(np.array(2), derive(key, level), cells >> (depth - level))
        turns |= ((cells >> (depth - level - 1) & 1) ^ coins) << level
    return np.argsort(turns)


def _below(limits: Ints, key: int, counters: Ints) -> Ints:
    return (hashes(key, counters) >> np.uint64(1)).view(np.int64) % limits
