"""Tell which samples of a table, or of named arrays, are the same in all their values."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from datamodules.columns.arrays.read.arrays import Array, is_in_file, middles_of, row_bytes
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.index import Ints, Keys, derive, row_hashes
from datamodules.loader import Identities
from datamodules.rows.tables.stored_rows import StoredRows
from datamodules.storage.cache import cache_key
from datamodules.storage.mapped_entries import let_go
from datamodules.storage.snapshot import Snapshot

_BYTES_AT_ONCE = 1 << 20
_HINTED_ARRAYS, _HINTED_VALUES = 4, 16

_Named = tuple[str, Array, Keys | None]


class WholeRows(Identities):
    """Compares a few values of each sample first, and reads the rest only where those agree.

    Args:
        source: Its inputs and labels are compared.
        others: The columns of its table that are neither, if there are any.
        files: Those that the source is read from, if it is.
    """

    may_be_distribution = True

    def __init__(self, source: ArraySource, others: StoredRows | None, files: Snapshot) -> None:
        self._parts, self._spellings = (source.inputs, source.outputs), source.spellings
        self._others, self._files = others if others and others.names else None, files
        self.is_large = any(is_in_file(array) for part in self._parts for array in part.values())
        self._usable = source.usable_indices is None or len(source.usable_indices)

    def hints(self) -> Sequence[Callable[[Ints], Keys]]:
        middles = [partial(self._of_middles, are_wide) for are_wide in (False, True)]
        return [*middles, self._of_all_values] if self._others else middles

    def digests(self, indices: Ints) -> Keys:
        digests = self._of_all_values(indices)
        return digests + self._others.digests(indices) if self._others else digests

    def version(self) -> str | None:
        arrays = self._arrays()
        is_slow = self._others or self.is_large or any(row_bytes(array) > 256 for _, array, _ in arrays)
        if not (is_slow and self._files.paths):
            return None
        layout = [(name, array.shape, array.dtype.str) for name, array, _ in arrays]
        return cache_key(self._files.key(), layout, self._usable, self._others and self._others.version())

    def _arrays(self) -> list[_Named]:
        """Each file has codes of its own, so those of categories come with a hash of what they stand for."""
        inputs, labels = self._parts
        coded = {name: np.array([0, *map(derive, own)], np.uint64) for name, own in self._spellings.items()}
        return [(name, array, coded.get(name)) for name, array in inputs.items()] + [
            (f"{name} (label)", array, None) for name, array in labels.items()
        ]

    def _of_middles(self, are_wide: bool, indices: Ints) -> Keys:
        """Which arrays count goes by their shapes alone, since another split may hold them otherwise."""
        chosen = [own for own in self._arrays() if (math.prod(own[1].shape[1:]) > _HINTED_VALUES) == are_wide]
        return _digests(chosen[:: len(chosen) // _HINTED_ARRAYS + 1], indices, _middles)

    def _of_all_values(self, indices: Ints) -> Keys:
        return _digests(self._arrays(), indices, _rows)


def _middles(array: Array, indices: Ints) -> np.ndarray:
    is_run = isinstance(array, np.ndarray) and array.ndim <= 2 and indices[-1] - indices[0] + 1 == len(indices)
    return middles_of(array, slice(indices[0], indices[-1] + 1) if is_run else indices, _HINTED_VALUES)


def _rows(array: Array, indices: Ints) -> np.ndarray:
    return array[indices] if isinstance(array, np.ndarray) else array.take(indices, 0)


def _digests(arrays: Sequence[_Named], indices: Ints, read: Callable[[Array, Ints], np.ndarray]) -> Keys:
    digests = np.zeros(len(indices), np.uint64)
    step = max(_BYTES_AT_ONCE // max((row_bytes(array) for _, array, _ in arrays), default=1), 1)
    with tqdm(desc="Looking for copies", total=len(indices), delay=2, mininterval=1, unit=" samples") as bar:
        for start in range(0, len(indices), step):
            run = indices[start : start + step]
            for name, array, coded in arrays:
                digests[start : start + step] += _hashed(name, read(array, run), coded)
            bar.update(len(run))
    for _, array, _ in arrays:
        let_go(array)
    return digests


def _hashed(name: str, rows: np.ndarray, coded: Keys | None) -> Keys:
    if coded is not None:
        rows = coded[rows]
    elif rows.size == len(rows) and rows.dtype.kind != "c" and (rows.dtype.kind == "f" or rows.itemsize < 8):
        rows = np.add(rows, 0, dtype=np.float64 if rows.dtype.kind == "f" else np.int64)  # That turns -0 into 0.
    return row_hashes(derive(name), rows)
