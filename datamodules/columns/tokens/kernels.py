"""Copy token rows into a batch. Importing numba is slow, so this module is imported on first use."""

import numpy as np

from datamodules.index import Ints
from datamodules.loader.compiling import kernel

_IGNORED = -100


@kernel()
def fill_padded(
    ids: np.ndarray, beside: np.ndarray, starts: Ints, lengths: Ints, pad: int, as_labels: bool, out: Ints
) -> None:
    """Write the ids, the attention mask and the values `beside` them. With `as_labels`, those flag ignored labels."""
    for row in range(len(starts)):
        start, length = starts[row], lengths[row]
        stored, values = ids[start : start + length], beside[start : start + length]
        tokens, mask, third = out[0, row], out[1, row], out[2, row]
        for place in range(length):
            token, value = stored[place], values[place]
            tokens[place] = token
            third[place] = (_IGNORED if value else token) if as_labels else value
        tokens[length:], third[length:] = pad, _IGNORED if as_labels else 0
        mask[:length], mask[length:] = 1, 0


@kernel()
def fill_packed(
    ids: np.ndarray, ignored: np.ndarray, starts: Ints, lengths: Ints, firsts: Ints, rows: Ints, pad: int, out: Ints
) -> None:
    """Write the ids, positions and labels of these rows. Row r has the examples from `firsts[r]` to `firsts[r + 1]`."""
    for slot, row in enumerate(rows):
        end = 0
        for example in range(firsts[row], firsts[row + 1]):
            start, length = starts[example], lengths[example]
            stored, flags = ids[start : start + length], ignored[start : start + length]
            tokens, positions, labels = out[0, slot, end:], out[1, slot, end:], out[2, slot, end:]
            for place in range(length):
                token = stored[place]
                tokens[place], positions[place] = token, place
                labels[place] = _IGNORED if flags[place] else token
            end += length
        out[0, slot, end:], out[2, slot, end:] = pad, _IGNORED
        for place in range(out.shape[2] - end):  # The padding is one more sequence, which no other can see.
            out[1, slot, end + place] = place
