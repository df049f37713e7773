"""An order for batches of P classes with K samples each. A run is K consecutive samples of one class."""

from dataclasses import dataclass

import numpy as np

from datamodules.index.keys import derive, hashes, to_unit
from datamodules.index.orders import EarlierBatches, Lookup, Order
from datamodules.index.permutation import shuffled
from datamodules.index.strata import shuffle_each_class, sort_by_class
from datamodules.index.vectors import Indices, Ints, pick, ranges, run_starts

_TRADES = 8  # Each halves the chance that two runs which began in one step are still together.


@dataclass(eq=False)
class RunOrder(Order):
    """Runs of `run` samples, dealt into steps of `global_batch` samples so that a step's classes differ.

    A class's samples that do not fill a run are left out of the epoch.
    """

    indices: Indices
    labels: Ints
    global_batch: int
    run: int = 1
    earlier_batches: EarlierBatches = ()

    def __post_init__(self) -> None:
        self._sizes = np.bincount(self.labels)
        self._runs = self._sizes // self.run
        self._length = int(self._runs.sum()) * self.run

    def __len__(self) -> int:
        return self._length

    def arrange(self, seed: int, epoch: int) -> Lookup:
        key = derive(seed, epoch, "order")
        classes = np.repeat(np.arange(len(self._runs)), self._runs)
        earlier = [(end, batch) for when, end, batch in self.earlier_batches if when == epoch]
        start = 0
        # What was consumed at another batch size stays where it was, and only the rest is dealt again.
        for end, batch in *earlier, (len(self), self.global_batch):
            classes[start:] = _deal(np.bincount(classes[start:]), batch // self.run, derive(key, start))
            start = end // self.run
        used = shuffle_each_class(self.labels, key)[ranges(run_starts(self._sizes), self._runs * self.run)]
        runs = np.empty((len(classes), self.run), np.int64)
        runs[sort_by_class(classes)] = used.reshape(runs.shape)
        return pick(self.indices, runs.ravel()).take


def _deal(counts: Ints, width: int, key: int) -> Ints:
    """Return the class of each run, given each class's number of runs and the `width` runs in a step.

    A step has as many classes as it can of those with runs left, and no class repeats if any order could avoid it.
    """
    numbers = shuffled(len(counts), derive(key, "classes"))  # From here on, a tie goes to the lower place in this.
    left = counts[numbers]
    steps, over = divmod(int(left.sum()), width)
    steps = max(steps - bool(over), 0)  # A short step may be evened out with the one before, so both are the tail.
    distinct = _distinct_steps(left, width, steps, derive(key, "distinct"))
    left -= np.bincount(distinct.ravel(), minlength=len(left))
    crowded = _crowded_steps(left, width, steps - len(distinct), derive(key, "crowded"))
    left -= np.bincount(crowded.ravel(), minlength=len(left))
    grid = np.concatenate([distinct, crowded])
    places = np.argsort(hashes(derive(key, "places"), np.arange(grid.size)).reshape(grid.shape), axis=1)
    return numbers[np.concatenate([np.take_along_axis(grid, places, 1).ravel(), _in_turns(left)])]


def _distinct_steps(counts: Ints, width: int, most: int, key: int) -> Ints:
    """Return as many steps as can have `width` different classes, up to `most`, as rows."""
    steps = 0
    while steps < most:
        middle = (steps + most + 1) // 2
        steps, most = (middle, most) if np.minimum(counts, middle).sum() >= middle * width else (steps, middle - 1)
    taken = np.minimum(counts, steps)
    # The runs that do not fit are kept from as many classes as possible, for the steps that follow.
    while spare := int(taken.sum()) - steps * width:
        able = np.flatnonzero(taken)
        kept = (counts - taken)[able]
        taken[able[kept == kept.min()][:spare]] -= 1
    # Filled column by column, no row gets a class twice, since none has more runs than there are rows.
    grid = np.repeat(np.arange(len(taken)), taken).reshape(width, steps).T
    for trade in range(_TRADES):
        grid = _traded(grid[shuffled(steps, derive(key, trade, "pairs"))], derive(key, trade))
    return grid[shuffled(steps, key)]


def _traded(grid: Ints, key: int) -> Ints:
    """Have each pair of rows share out their classes again at random. A class that is in both stays in both."""
    paired, width = len(grid) // 2 * 2, grid.shape[1]
    pairs = np.sort(grid[:paired].reshape(-1, 2 * width), axis=1)
    twice = pairs[:, 1:] == pairs[:, :-1]
    lots = (hashes(key, np.arange(pairs.size)) >> np.uint64(35)).view(np.int64).reshape(pairs.shape)
    lots[:, :-1][twice], lots[:, 1:][twice] = -1, 1 << 29
    pairs = np.sort(lots << 32 | pairs, axis=1) & 0xFFFFFFFF
    return np.concatenate([pairs.reshape(paired, width), grid[paired:]])


def _crowded_steps(counts: Ints, width: int, steps: int, key: int) -> Ints:
    """Return steps for fewer than `width` classes: each has a run in every step while it lasts, and more if it can."""
    once = np.minimum(counts, steps)
    more, classes = counts - once, np.arange(len(counts))
    owners, rows = np.repeat(classes, more), ranges(0, once)
    times = (ranges(0, more) + to_unit(hashes(key, owners))) / more[owners]
    gaps = np.repeat(np.arange(steps), width - np.bincount(rows, minlength=steps))
    runs = np.concatenate([np.repeat(classes, once), owners[np.argsort(times, kind="stable")[: len(gaps)]]])
    return runs[sort_by_class(np.concatenate([rows, gaps]))].reshape(steps, width)


def _in_turns(counts: Ints) -> Ints:
    """Go round the classes, the largest first. Wherever this is cut, a class repeats only after all the others."""
    classes = np.argsort(-counts, kind="stable")
    return np.repeat(classes, counts[classes])[sort_by_class(ranges(0, counts[classes]))]
