"""Shuffle, draw and interleave samples by class (stratum), vectorised over the classes."""

import numpy as np

from datamodules.index.arrays import Floats, Ints, ranges, run_starts
from datamodules.index.keys import derive, hashes, to_unit
from datamodules.index.permutation import shuffled

_LARGEST_CLASS_NUMBER = 1_000_000  # Larger whole numbers are identifiers, and are treated as names.


def sort_by_class(labels: Ints) -> Ints:
    """Return the stable argsort of non-negative labels."""
    # NumPy radix-sorts 16-bit integers, so sort by one 16-bit digit at a time.
    order = np.argsort(labels.astype(np.uint16), kind="stable")
    for shift in range(16, int(labels.max(initial=0)).bit_length(), 16):
        order = order[np.argsort((labels[order] >> shift).astype(np.uint16), kind="stable")]
    return order


def shuffle_each_class(labels: Ints, key: int) -> Ints:
    """Return positions grouped by class, shuffled within each class."""
    order = shuffled(len(labels), key)
    return order[sort_by_class(labels[order])]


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
        return shuffle_each_class(labels, key)[ranges(run_starts(counts), quotas)]
    cycles = -(-quotas // np.maximum(counts, 1))
    cycle_lengths = np.repeat(counts, cycles)
    pool = sort_by_class(labels)[ranges(np.repeat(run_starts(counts), cycles), cycle_lengths)]
    pool = pool[shuffle_each_class(np.repeat(np.arange(len(cycle_lengths)), cycle_lengths), key)]
    return pool[ranges(run_starts(cycles * counts), quotas)]


def interleave(lengths: Ints, key: int) -> Ints:
    """Return a permutation that evenly interleaves consecutive runs of these lengths, such as one run per class.

    Items are sorted by a time: the j-th of a run's n items gets (j + u) / n, with u uniform and drawn for each item. A
    single u per run would repeat the same cycle of classes all epoch.
    """
    size = int(lengths.sum())
    times = to_unit(hashes(derive(key, "interleave"), np.arange(size)))
    times += ranges(0, lengths)
    times /= np.repeat(lengths, lengths)
    # Pack each item's index into the low bits: sorting values is several times faster than argsort, and has no ties.
    bits = size.bit_length()
    times *= 2.0 ** (62 - bits)
    packed = times.astype(np.int64)
    packed <<= bits
    packed |= np.arange(size)
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def are_class_numbers(labels: np.ndarray) -> bool:
    """Whether the labels can be used directly as class indices. Text, or the labels -1 and 1, cannot."""
    return labels.dtype.kind == "i" and labels.min(initial=0) >= 0 and labels.max(initial=0) <= _LARGEST_CLASS_NUMBER
