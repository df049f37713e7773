"""Copy stored examples into a batch. Importing numba is slow, so this module is imported on first use."""

import numpy as np

from datamodules.index import Ints
from datamodules.loader.compiling import kernel

_IGNORED = -100


@kernel()
def fill_padded(ids: np.ndarray, starts: Ints, lengths: Ints, pad: int, as_labels: bool, out: Ints) -> None:
    """Write an example to each row of the ids, the attention mask, and the labels or else the marks as 0 and 1."""
    for row in range(len(starts)):
        length, stored = lengths[row], ids[starts[row] : starts[row] + lengths[row]]
        tokens, mask, third = out[0, row], out[1, row], out[2, row]
        for place in range(length):
            token = stored[place]
            tokens[place] = token if token >= 0 else ~token
            third[place] = (token if token >= 0 else _IGNORED) if as_labels else int(token < 0)
        tokens[length:], third[length:] = pad, _IGNORED if as_labels else 0
        mask[:length], mask[length:] = 1, 0


@kernel()
def fill_packed(ids: np.ndarray, starts: Ints, lengths: Ints, firsts: Ints, rows: Ints, pad: int, out: Ints) -> None:
    """Write the ids, positions and labels of these rows. Row r has the examples from `firsts[r]` to `firsts[r + 1]`."""
    for slot, row in enumerate(rows):
        end = 0
        for example in range(firsts[row], firsts[row + 1]):
            stored = ids[starts[example] : starts[example] + lengths[example]]
            tokens, positions, labels = out[0, slot, end:], out[1, slot, end:], out[2, slot, end:]
            for place in range(len(stored)):
                token = stored[place]
                tokens[place], positions[place] = token if token >= 0 else ~token, place
                labels[place] = token if token >= 0 else _IGNORED
            end += len(stored)
        out[0, slot, end:], out[2, slot, end:] = pad, _IGNORED
        for place in range(out.shape[2] - end):  # The padding is one more sequence, which no other can see.
            out[1, slot, end + place] = place
