"""Copy sentences out of a token file. Importing numba is slow, so this module is imported on first use."""

import numba
import numpy as np
from numpy.typing import NDArray

from datamodules.index.arrays import Ints


@numba.njit(nogil=True, cache=True)
def copy_sentences(
    tokens: np.ndarray,
    offsets: Ints,
    table: Ints,
    run: int,
    runs: Ints,
    samples: Ints,
    ids: Ints,
    lengths: Ints,
    breaks: NDArray[np.bool_],
) -> tuple[int, int]:
    """The kernel of `SentenceRuns.fill`. `table` is from `pack_sentences`; the outputs are those of `TokenRows`."""
    lowest = highest = np.int64(0)
    for row in range(len(runs)):
        if runs[row] != run:
            continue
        start, stop, first = table[samples[row]]
        text, copy, lengths[row] = tokens[start:stop], ids[row], stop - start
        for place in range(len(text)):
            copy[place] = token = np.int64(text[place])
            lowest, highest = min(lowest, token), max(highest, token)
        for sentence in range(first + 1, len(offsets)):
            place = offsets[sentence] // tokens.itemsize
            if place >= stop:
                break
            if place > start:
                breaks[row, place - start] = True
    return lowest, highest  # type: ignore[return-value]
