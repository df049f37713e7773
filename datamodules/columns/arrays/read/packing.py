"""Serve what an HDF5 data set's stored numbers stand for, in memory or from the file."""

from typing import Any

import numpy as np

from datamodules.columns.arrays.read.arrays import Array, LazyArray
from datamodules.index import Ints
from datamodules.storage.scaled import Packing


class _Unpacked(LazyArray):
    def __init__(self, array: LazyArray, packing: Packing) -> None:
        self._array, self._packing, self.shape, self.dtype = array, packing, array.shape, packing.dtype

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        return self._packing.rows(self._array.take(indices, 0), indices)


def unpacked(dataset: Any, array: Array, what: str) -> Array:
    """Return what the array, which was read from this h5py data set, stands for."""
    if dataset.dtype.kind not in "iuf" or not dataset.shape or (packing := Packing(dataset, what)).is_plain:
        return array
    return _Unpacked(array, packing) if isinstance(array, LazyArray) else packing.rows(array)
