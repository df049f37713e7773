"""Shuffle, draw and interleave samples by class (stratum), vectorised over the classes."""

import numpy as np

from datamodules.index.keys import derive, hashes, to_unit
from datamodules.index.permutation import Permutation
from datamodules.index.vectors import Floats, Ints, Keep, Selected, computed, ranges, run_starts

_LARGEST_CLASS_NUMBER = 1_000_000  # Larger whole numbers are identifiers, and are treated as names.
_PACKED_AT_ONCE = _SORTED_AT_ONCE = 1 << 16


def sort_by_class(labels: Ints) -> Ints:
    """Return the stable argsort of non-negative labels."""
    # NumPy radix-sorts 16-bit integers, so sort by one 16-bit digit at a time.
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    for shift in range(16, int(labels.max(initial=0)).bit_length(), 16):
        order = order[np.argsort((labels[order] >> shift).astype(np.uint16), kind="stable")]
    return order


class ShuffledClasses:
    """Positions grouped by class, and within a class in the order of one shuffle of them all."""

    def __init__(self, labels: Ints | Selected, key: int, keep: Keep = computed) -> None:
        self._shuffle, self._mask = Permutation(len(labels), key), (1 << len(labels).bit_length()) - 1
        self._turns = keep(key, lambda: self._sorted_turns(labels))

    def _sorted_turns(self, labels: Ints | Selected) -> Ints:
        """Sorting each sample's class and turn as one number spares an argsort, and two reads of memory at random."""
        turns, bits = self._shuffle.positions(), len(labels).bit_length()
        for start in range(0, len(labels), _PACKED_AT_ONCE):
            part = slice(start, start + _PACKED_AT_ONCE)
            turns[part] |= labels[part].astype(np.int64, copy=False) << bits
        turns.sort()
        return turns

    def take(self, slots: Ints | slice) -> Ints:
        """Return a part of them. Its cost is that of the part alone."""
        return self._shuffle.take(self._turns[slots] & self._mask)


def shuffle_each_class(labels: Ints, key: int) -> Ints:
    """Return all of `ShuffledClasses`."""
    return ShuffledClasses(labels, key).take(slice(None))


def apportion(total: int, weights: Ints | Floats, key: int, limits: Ints | None = None) -> Ints:
    """Divide `total` into whole shares in proportion to `weights`, by largest remainders; the key breaks ties.

    No share exceeds its limit. The limits must add up to `total` or more.
    """
    ideal = total * weights.astype(np.float64) / np.cumsum(weights)[-1]
    limits = np.where(weights > 0, total if limits is None else limits, 0)
    shares = np.minimum(ideal.astype(np.int64), limits)
    luck = hashes(key, np.arange(len(weights)))
    while missing := total - int(shares.sum()):
        with_room = np.flatnonzero(shares < limits)
        neediest = with_room[np.lexsort((luck[with_room], (shares - ideal)[with_room]))]
        shares[neediest[:missing]] += 1
    return shares


def draw_from_classes(labels: Ints, quotas: Ints, key: int) -> Ints:
    """Return `quotas[c]` positions of each class c, grouped by class.

    A class with too few samples is shuffled afresh each time that it runs out.
    """
    counts = np.bincount(labels, minlength=len(quotas))
    if (quotas <= counts).all():
        return ShuffledClasses(labels, key).take(ranges(run_starts(counts), quotas))
    cycles = -(-quotas // np.maximum(counts, 1))
    cycle_lengths = np.repeat(counts, cycles)
    pool = sort_by_class(labels)[ranges(np.repeat(run_starts(counts), cycles), cycle_lengths)]
    pool = pool[shuffle_each_class(np.repeat(np.arange(len(cycle_lengths)), cycle_lengths), key)]
    return pool[ranges(run_starts(cycles * counts), quotas)]


def interleave(lengths: Ints, key: int, start: int = 0, stop: int | None = None) -> Ints:
    """Return a permutation, or a slice of it, that evenly interleaves consecutive runs of these lengths.

    Items are sorted by a time: the j-th of a run's n items gets (j + u) / n, with u uniform and drawn for each item. A
    single u per run would repeat the same cycle of classes all epoch.
    """
    size = int(lengths.sum())
    stop = size if stop is None else min(stop, size)
    # By the time t, a run has given t * n items, give or take one. So only items near the slice need be sorted.
    skipped, counts = 0 * lengths, lengths
    if stop - start < size:
        margin = len(lengths) + 2 + (size * size >> 60)  # The last term allows for times that are rounded alike.
        skipped = (max(start - margin, 0) / size * lengths).astype(np.int64)
        counts = np.ceil(min((stop + margin) / size, 1) * lengths).astype(np.int64) - skipped
    items = ranges(run_starts(lengths) + skipped, counts)
    times = to_unit(hashes(derive(key, "interleave"), items))
    times += ranges(skipped, counts)
    times /= np.repeat(lengths, counts)
    # Pack each item's index into the low bits: sorting values is several times faster than argsort, and has no ties.
    bits = size.bit_length()
    times *= 2.0 ** (62 - bits)
    packed = times.astype(np.int64)
    packed <<= bits
    packed |= items
    packed.sort()
    packed &= (1 << bits) - 1
    before = int(skipped.sum())
    return packed[start - before : stop - before]


class Interleaving:
    """Looks up positions of `interleave`. It sorts one stretch at a time, so that a long epoch starts soon."""

    def __init__(self, lengths: Ints, key: int) -> None:
        self._lengths, self._key = lengths, key
        self._least = max(_SORTED_AT_ONCE, 16 * len(lengths))  # A stretch's margins grow with the number of runs.
        self._stretch = 0, lengths[:0]

    def take(self, positions: Ints) -> Ints:
        """Return the items at these positions. It is quickest for ascending ones."""
        start, items = self._stretch
        if len(positions) and not start <= (low := int(positions.min())) <= positions.max() < start + len(items):
            stop = max(int(positions.max()) + 1, low + self._least)
            start, items = self._stretch = low, interleave(self._lengths, self._key, low, stop)
        return items.take(positions - start)


def are_class_numbers(labels: np.ndarray) -> bool:
    """Whether the labels can be used directly as class indices. Text, or the labels -1 and 1, cannot."""
    return labels.dtype.kind == "i" and labels.min(initial=0) >= 0 and labels.max(initial=0) <= _LARGEST_CLASS_NUMBER
