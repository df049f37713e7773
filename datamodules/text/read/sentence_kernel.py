"""Group sentences into samples, and copy them out of a token file. It is imported on first use, as numba is slow."""

import numpy as np
from numpy.typing import NDArray

from datamodules.index import Ints
from datamodules.loader.compiling import kernel


@kernel()
def copy_sentences(
    tokens: np.ndarray,
    shifts: Ints,
    offsets: Ints,
    table: Ints,
    run: int,
    runs: Ints,
    samples: Ints,
    ids: Ints,
    lengths: Ints,
    breaks: NDArray[np.bool_],
) -> tuple[int, int]:
    """The kernel of `SentenceRuns.fill`. `table` is from `pack_sentences`; the outputs are those of `SampleIds`.

    If `tokens` has only the rows' own, `shifts` says how far each row's have moved. Else it is empty.
    """
    lowest = highest = np.int64(0)
    for row in range(len(runs)):
        if runs[row] != run:
            continue
        start, stop, first = table[samples[row]]
        shift = shifts[row] if len(shifts) else 0
        text, copy, lengths[row] = tokens[start - shift : stop - shift], ids[row], stop - start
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


@kernel()
def pack_sentences(lengths: NDArray[np.int32], bounds: Ints, start: int, width: int, pairs: bool, out: Ints) -> int:
    """Group sentences into samples, write a row of `out` for each, and return how many there are.

    `lengths` has each sentence's token count, `bounds` each document's first sentence and then the end, and `start`
    is the offset of the first token. With `pairs`, a sample needs two tokens or more, so that it can be cut in two.

    A sample is as many whole sentences of one document as fit in `width`; a longer sentence is cut. Its row of
    `out` is its first token, its end, and the sentence that it starts in. Pass an empty `out` to only count.
    """
    count = 0
    for document in range(len(bounds) - 1):
        sentence, last = bounds[document], bounds[document + 1]
        reach = start  # Where `sentence` starts, which is before `start` once it has been cut.
        while sentence < last:
            first = sentence
            while sentence < last and reach + lengths[sentence] <= start + width:
                reach += lengths[sentence]
                sentence += 1
            leaves_one = pairs and sentence == last - 1 and sentence - first > 2
            if leaves_one and np.int64(lengths[sentence - 1]) + lengths[sentence] <= width:
                sentence -= 1  # So that the document's last sample is two sentences too.
                reach -= lengths[sentence]
            stop = start + width if reach <= start and sentence < last else reach
            if stop - start > pairs:
                if len(out):
                    out[count, 0], out[count, 1], out[count, 2] = start, stop, first
                count += 1
            start = stop
    return count
