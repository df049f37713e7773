"""Divide a corpus's documents into splits, and concatenate a split's documents in shuffled or file order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datamodules.index.permutation import shuffled
from datamodules.index.vectors import Ints


def split_documents(count: int, shares: Sequence[float]) -> list[range]:
    """Return consecutive ranges of documents, rounded as megatron-core rounds them."""
    parts = np.asarray(shares, np.float64)
    bounds = [0, *(round(reach * count) for reach in np.cumsum(parts / parts.sum()).tolist())]
    return list(map(range, bounds, bounds[1:]))


class Layout(NamedTuple):
    """Describes pieces of a token file as one concatenated sequence, without copying any tokens."""

    origins: Ints
    """Where each piece starts in the file."""
    bounds: Ints
    """Where each piece starts in the concatenation, followed by the total length."""


def lay_out(starts: Ints, key: int | None) -> Layout:
    """Concatenate the documents whose token offsets are `starts`: shuffled by `key`, or in file order if it is None."""
    if key is None:
        return Layout(starts[:1].copy(), np.array([0, starts[-1] - starts[0]]))
    order = shuffled(len(starts) - 1, key)
    bounds = np.zeros(len(starts), np.int64)
    np.cumsum(np.diff(starts).take(order), out=bounds[1:])
    return Layout(starts.take(order), bounds)
