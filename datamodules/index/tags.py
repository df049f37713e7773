"""Iterative stratification: divide samples that have several classes (tags), keeping every class's proportion.

The method is that of Sechidis, Tsoumakas and Vlahavas (2011), but places all samples of a class at once.
"""

from collections.abc import Sequence

import numpy as np

from datamodules.index.keys import derive
from datamodules.index.permutation import shuffled
from datamodules.index.strata import apportion, interleave
from datamodules.index.vectors import Ints

_TINY = 1e-6
_ATTEMPTS, _FEW = 24, 5000


def with_untagged(tags: np.ndarray) -> np.ndarray:
    """Add a class for the samples that have no tag, and drop the classes that no sample has."""
    tags = np.column_stack([tags, ~tags.any(axis=1)])
    return tags if (present := tags.any(axis=0)).all() else tags[:, present]


def assign_tagged(tags: np.ndarray, sizes: Sequence[int] | Ints, key: int) -> Ints:
    """Return each sample's part. The parts get exactly these sizes, which add up to the number of samples.

    The class with the fewest samples left goes first, as it has the least room for error. Its samples are divided by
    how many of it each part still lacks.
    """
    tags = with_untagged(tags)
    left, room = tags.sum(axis=0), np.array(sizes, np.int64)
    order = _similar_together(tags[:, np.argsort(left, kind="stable")], key)
    tags = tags[order]
    lacking = room[:, None] * left / len(tags)
    columns, parts = np.ascontiguousarray(tags.T), np.full(len(tags), -1)
    waiting, lengths, held = np.ones(len(tags), bool), tags.sum(axis=1), np.zeros(len(room))
    shares, total = room / len(tags), lengths.sum()
    while left.any():
        rarest = int(np.where(left > 0, left, len(tags) + 1).argmin())
        rows, turn = np.flatnonzero(columns[rarest] & waiting), derive(key, "tag", rarest)
        # The tiny term gives a tie to the part that is least full, and lets any part take what the others cannot.
        weights = np.maximum(lacking[:, rarest], 0) + _TINY * room / np.maximum(sizes, 1)
        quotas = apportion(len(rows), weights, turn, limits=room)
        room -= quotas
        # The places that are left in a part must be able to hold the tags that it lacks, so try some deals for that.
        spare = room * (left.sum() - lengths[rows].sum()) / max(room.sum(), 1)
        wanted = shares * total - held - spare
        deals = [dealt(quotas, derive(turn, attempt)) for attempt in range(_ATTEMPTS if len(rows) < _FEW else 1)]
        given = np.array([np.bincount(deal, lengths[rows], len(room)) for deal in deals])
        best = np.abs(given - wanted).max(axis=1).argmin()
        parts[rows], waiting[rows], held = deals[best], False, held + given[best]
        for part in np.flatnonzero(quotas):
            placed = tags[rows[parts[rows] == part]].sum(axis=0)
            lacking[part] -= placed
            left -= placed
    unsorted = np.empty_like(parts)
    unsorted[order] = parts
    return unsorted


def dealt(quotas: Ints, key: int) -> Ints:
    """Return a sequence with `quotas[p]` of each part p, spread so evenly that any stretch of it has their shares."""
    return np.repeat(np.arange(len(quotas)), quotas)[interleave(quotas, key)]


def _similar_together(tags: np.ndarray, key: int) -> Ints:
    """Sort the samples by how many tags they have, then which, then at random. Dealing them in turn spreads both."""
    order, packed = shuffled(len(tags), key), np.packbits(tags, axis=1)
    words = np.zeros((len(tags), -(-packed.shape[1] // 8) * 8), np.uint8)
    words[:, : packed.shape[1]] = packed[order]
    return order[np.lexsort([*words.view(">u8").astype(np.uint64).T[::-1], tags.sum(axis=1)[order]])]
