"""A split of text: one endless stream of samples, of which each epoch is the next stretch."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.index.arrays import Ints
from datamodules.index.blend import Blend
from datamodules.index.keys import derive
from datamodules.index.permutation import Permutation
from datamodules.loader.source import Source
from datamodules.text.read.samples import Samples

ANY_ID = 2**31 - 1

_LOCATED_AT_ONCE = 16384  # Spares each batch NumPy's cost a call, which is more than that of copying its tokens.


class TokenStream(Source):
    """Draws from groups by weight. A group gives every sample of its files once, pass after pass.

    What lies at a place in the stream does not depend on `length`, so a longer epoch begins as a shorter one did.

    Args:
        groups: The samples of each group's files.
        weights: Each group's share of the stream, above 0.
        length: The samples in an epoch.
        seed: Shuffles each pass. Without one, samples come in file order.
        advances: Whether epochs go on through the stream, or all read its first stretch.
    """

    def __init__(
        self, groups: list[list[Samples]], weights: Sequence[float], length: int, seed: int | None, advances: bool
    ) -> None:
        self.seed, self.advances = seed, advances
        self._length, self._blend = length, Blend(weights)
        self._files = [samples for group in groups for samples in group]
        self._first_files = [0, *accumulate(map(len, groups))]
        self._bounds = [np.cumsum([0, *map(len, group)]) for group in groups]
        self._block: tuple[tuple[int | None, int, int], Ints, Ints] | None = None

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Ints, epoch: int = 0, id_limit: int = ANY_ID, out: Any = None) -> Any:
        """Return these samples of an epoch, in `out` if it is given. All their ids must be under the limit."""
        runs, samples = self._located(indices, epoch * self._length if self.advances else 0)
        out = self._files[0].blank(len(indices)) if out is None else out
        for run in sorted(set(runs.tolist())):
            origin = self._files[run % len(self._files)]
            lowest, highest = origin.fill(out, run, runs, samples, self.seed)
            if lowest < 0 or highest >= id_limit:
                raise DataError(
                    f"{origin.file.prefix}.bin holds the id {lowest or highest}, and text may have only 0 to "
                    f"{id_limit - 1}. Give the `tokenizer` that wrote it, or a `vocab_size` with room for its ids and "
                    "for the special tokens that the objective adds."
                )
        return out

    def _located(self, indices: Ints, offset: int) -> tuple[Ints, Ints]:
        number, start = divmod(int(indices[0]), _LOCATED_AT_ONCE)
        first, stop = number * _LOCATED_AT_ONCE, start + len(indices)
        if stop > _LOCATED_AT_ONCE or indices.tobytes() != np.arange(first + start, first + stop).tobytes():
            return self._locate(indices + offset)
        block, name = self._block, (self.seed, offset, first)  # Read once, since another thread may replace it.
        if block is None or block[0] != name:
            places = np.arange(first, min(first + _LOCATED_AT_ONCE, self._length)) + offset
            self._block = block = name, *self._locate(places)
        return block[1][start:stop], block[2][start:stop]

    def _locate(self, places: Ints) -> tuple[Ints, Ints]:
        """Return each place's run, which is its pass times the number of files plus its file, and its sample there."""
        runs, samples = np.empty_like(places), np.empty_like(places)
        for group, slots, counts in self._blend.deal(places):
            bounds = self._bounds[group]
            passes, drawn = np.divmod(counts, bounds[-1])
            if self.seed is not None:
                for number in np.unique(passes).tolist():
                    order, here = (
                        Permutation(int(bounds[-1]), derive(self.seed, group, number, "order")),
                        passes == number,
                    )
                    drawn[here] = order.take(drawn[here])
            files = np.searchsorted(bounds, drawn, side="right") - 1
            runs[slots] = passes * len(self._files) + self._first_files[group] + files
            samples[slots] = drawn - bounds[files]
        return runs, samples
