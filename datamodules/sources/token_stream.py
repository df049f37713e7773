"""A split of text: one endless stream of samples, of which each epoch is the next stretch."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from datamodules.errors import DataError
from datamodules.index.arrays import Ints
from datamodules.index.blend import Blend
from datamodules.index.keys import derive
from datamodules.index.permutation import Permutation
from datamodules.sources.source import Source
from datamodules.sources.token_samples import Samples, TokenRows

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

    def read(self, indices: Ints, epoch: int = 0, id_limit: int = 2**31 - 1) -> TokenRows:
        """Return these samples of an epoch, all of whose ids must be under the limit."""
        runs, samples = self._located(indices, epoch * self._length if self.advances else 0)
        rows = self._files[0].blank(len(indices))
        for run in sorted(set(runs.tolist())):
            self._files[run % len(self._files)].fill(rows, run, runs, samples, self.seed)
        unsigned = rows.ids.view(np.uint32)
        if unsigned.max() >= id_limit:
            row, column = np.unravel_index(unsigned.argmax(), unsigned.shape)
            raise DataError(
                f"{self._files[runs[row] % len(self._files)].file.prefix}.bin holds the id {rows.ids[row, column]}, "
                f"and text may have only 0 to {id_limit - 1}. Give the `tokenizer` that wrote it, or a `vocab_size` "
                "with room for its ids and for the special tokens that the objective adds."
            )
        return rows

    def _located(self, indices: Ints, offset: int) -> tuple[Ints, Ints]:
        listed = indices.tolist()
        low, high = min(listed), max(listed) + 1
        if high - low > len(listed):
            return self._locate(indices + offset)
        first = low - low % _LOCATED_AT_ONCE
        if high > first + _LOCATED_AT_ONCE:
            return self._locate(indices + offset)
        block, name = self._block, (self.seed, offset, first)  # Read once, since another thread may replace it.
        if block is None or block[0] != name:
            places = np.arange(first, min(first + _LOCATED_AT_ONCE, self._length)) + offset
            self._block = block = name, *self._locate(places)
        inside = indices - first
        return block[1].take(inside), block[2].take(inside)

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
