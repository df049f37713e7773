"""Iterative stratification: divide samples that have several classes (tags), keeping every class's proportion.

The method is that of Sechidis, Tsoumakas and Vlahavas (2011), but places all samples of a class at once.
"""

from collections.abc import Sequence

import numpy as np

from datamodules.index.keys import derive, hashes, to_unit
from datamodules.index.permutation import shuffled
from datamodules.index.strata import apportion, interleave, sort_by_class
from datamodules.index.tag_table import Tags
from datamodules.index.vectors import Floats, Ints, ranges, run_starts

_TINY = 1e-6
_ATTEMPTS, _FEW = 24, 5000


def with_untagged(tags: Tags) -> Tags:
    """Add a class for the samples that have no tag, and drop the classes that no sample has."""
    lengths = tags.lengths()
    numbers = np.insert(tags.numbers, tags.bounds[:-1][lengths == 0], tags.classes)
    present = np.bincount(numbers) > 0
    places = present.cumsum(dtype=np.int32) - 1
    return Tags(np.append(0, np.maximum(lengths, 1).cumsum()), places[numbers], int(present.sum()))


def assign_tagged(tags: Tags, sizes: Sequence[int] | Ints, key: int) -> Ints:
    """Return each sample's part. The parts get exactly these sizes, which add up to the number of samples.

    The class with the fewest samples left goes first, as it has the least room for error. Its samples are divided by
    how many of it each part still lacks.
    """
    tags = with_untagged(tags)
    tags = tags.rows(order := _similar_together(tags, key))
    counts, lengths, sizes = tags.counts(), tags.lengths(), np.array(sizes, np.int64)
    members, starts = tags.samples()[sort_by_class(tags.numbers)], run_starts(counts)
    parts, room, held = np.full(len(tags), -1), sizes.copy(), np.zeros(len(sizes))
    shares, total = sizes / len(tags), len(members)
    # One under the samples that each class has left. With none left it wraps around, and is never the least.
    scarcity, left = (counts - 1).astype(np.uint32), total
    while left:
        rarest = int(scarcity.argmin())
        rows, turn = members[starts[rarest] : starts[rarest] + counts[rarest]], derive(key, "tag", rarest)
        homes = parts[rows]
        lacking = sizes * len(rows) / len(tags) - np.bincount(homes + 1, minlength=len(sizes) + 1)[1:]
        rows = rows[homes < 0]
        # The tiny term gives a tie to the part that is least full, and lets any part take what the others cannot.
        weights = np.maximum(lacking, 0) + _TINY * room / np.maximum(sizes, 1)
        quotas, own = apportion(len(rows), weights, turn, limits=room), lengths[rows]
        room -= quotas
        left -= int(own.sum())
        # The places that are left in a part must be able to hold the tags that it lacks.
        spare = room * left / max(room.sum(), 1)
        parts[rows] = deal = _best_deal(quotas, own, shares * total - held - spare, turn)
        held += np.bincount(deal, own, len(sizes))
        np.subtract.at(scarcity, tags.numbers[ranges(tags.bounds[rows], own)], np.uint32(1))
    unsorted = np.empty_like(parts)
    unsorted[order] = parts
    return unsorted


def dealt(quotas: Ints, key: int) -> Ints:
    """Return a sequence with `quotas[p]` of each part p, spread so evenly that any stretch of it has their shares."""
    return np.repeat(np.arange(len(quotas)), quotas)[interleave(quotas, key)]


def _best_deal(quotas: Ints, lengths: Ints, wanted: Floats, key: int) -> Ints:
    """Deal samples that have so many tags, ascending. Of some tries, keep the nearest to the tags that are wanted."""
    if quotas.max() == len(lengths):
        return np.full(len(lengths), quotas.argmax())
    if len(lengths) >= _FEW or lengths[0] == lengths[-1]:
        return dealt(quotas, derive(key, 0))
    deals = _deals(quotas, [derive(key, attempt) for attempt in range(_ATTEMPTS)])
    cells = deals + np.arange(_ATTEMPTS)[:, None] * len(quotas)
    given = np.bincount(cells.ravel(), np.tile(lengths, _ATTEMPTS), _ATTEMPTS * len(quotas)).reshape(_ATTEMPTS, -1)
    return deals[np.abs(given - wanted).max(axis=1).argmin()]


def _deals(quotas: Ints, keys: list[int]) -> Ints:
    """Return what `dealt` gives for each key, all at once, since there is a call for each class."""
    parts = np.arange(len(quotas)).repeat(quotas)
    salts = np.array([derive(key, "interleave") for key in keys], np.uint64)
    times = to_unit(hashes(salts[:, None], np.tile(np.arange(len(parts)), (len(keys), 1))))
    times = (times + ranges(0, quotas)) / quotas[parts] * 2.0 ** (62 - (bits := len(parts).bit_length()))
    return parts[np.sort(times.astype(np.int64) << bits | np.arange(len(parts))) & (1 << bits) - 1]


def _similar_together(tags: Tags, key: int) -> Ints:
    """Sort the samples by how many tags they have, then which, then at random. Dealing them in turn spreads both."""
    ranked = tags.renumbered(np.argsort(np.argsort(tags.counts(), kind="stable")), tags.classes)
    order, lengths, bits = shuffled(len(tags), key), tags.lengths(), tags.classes.bit_length()
    order, counts = order[sort_by_class(lengths[order])], np.bincount(lengths)
    starts, weights = run_starts(counts), 1 << bits * np.arange(63 // bits)[::-1]
    for length in np.flatnonzero(counts > 1):
        # A sample with a rarer tag comes later. Several tags are compared as one word.
        rows = order[starts[length] : starts[length] + counts[length]]
        digits = tags.classes - ranked.rows(rows).numbers.reshape(len(rows), length)
        pieces = (digits[:, first : first + len(weights)] for first in range(0, length, len(weights)))
        rows[:] = rows[np.lexsort([piece @ weights[: piece.shape[1]] for piece in pieces][::-1])]
    return order
