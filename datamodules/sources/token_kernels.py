"""Copy ids out of a token file. Importing numba is slow, so this module is imported on first use.

Each kernel fills the rows of a batch whose entry in `runs` is `run`, and leaves the rest to other calls.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from datamodules.index.arrays import Ints


@numba.njit(nogil=True, cache=True)
def copy_windows(
    tokens: np.ndarray,
    origins: Ints,
    bounds: Ints,
    stride: int,
    run: int,
    runs: Ints,
    samples: Ints,
    ids: NDArray[np.int32],
) -> None:
    """Copy windows that start every `stride` tokens of a `Layout`."""
    width = ids.shape[1]
    for row in range(len(runs)):
        if runs[row] != run:
            continue
        start = samples[row] * stride
        piece, filled = np.searchsorted(bounds, start, side="right") - 1, 0
        while filled < width:
            count = min(bounds[piece + 1] - start - filled, width - filled)
            _copy(tokens, origins[piece] + start + filled - bounds[piece], ids[row], filled, count)
            piece, filled = piece + 1, filled + count


@numba.njit(nogil=True, cache=True)
def copy_sentences(
    tokens: np.ndarray,
    offsets: Ints,
    table: Ints,
    run: int,
    runs: Ints,
    samples: Ints,
    ids: NDArray[np.int32],
    lengths: Ints,
    breaks: NDArray[np.bool_],
) -> None:
    """Copy the samples of a table from `pack_sentences`, and mark where each later sentence starts."""
    for row in range(len(runs)):
        if runs[row] != run:
            continue
        start, stop, first = table[samples[row]]
        lengths[row] = stop - start
        _copy(tokens, start, ids[row], 0, stop - start)
        for sentence in range(first + 1, len(offsets)):
            place = offsets[sentence] // tokens.itemsize
            if place >= stop:
                break
            if place > start:
                breaks[row, place - start] = True


@numba.njit(inline="always")
def _copy(tokens: np.ndarray, origin: int, row: NDArray[np.int32], to: int, count: int) -> None:
    # Unsigned offsets let the loop be vectorised. Clamping keeps a wild 64-bit id from wrapping into the vocabulary.
    for offset in range(np.uint64(count)):
        row[np.uint64(to) + offset] = max(min(tokens[np.uint64(origin) + offset], 2**31 - 1), -(2**31))
