"""Read a Zarr array's chunks straight from their files.

Zarr 3 runs several tasks for each chunk, which for a small one cost several times as much as unpacking it.
"""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.columns.arrays.read.zarr_store import StoredFile, zarr_store
from datamodules.extras import optional
from datamodules.index import Ints
from datamodules.storage.reads import Read, fetching
from datamodules.storage.virtual import is_remote

_PLAIN_COMPRESSORS = {"zstd", "blosc", "gzip"}


class Chunks:
    """The stored numbers of an array that is at most compressed: it has no filter and no shards."""

    def __init__(self, folder: Path, array: Any, compressors: list[Any], stored: np.dtype, keeps: bool) -> None:
        self._keeps = keeps
        self._folder, self._array, self._compressors, self._stored = folder, array, compressors, stored
        self._order: Any = array.order if array.metadata.zarr_format == 2 else "C"

    @classmethod
    def of(cls, store: Path, name: str, keeps: bool) -> "Chunks | None":
        """Return those of an array, or None if it must be left to the library. `keeps` caches remote chunks."""
        opened = zarr_store(store, keeps) if is_remote(store) else store
        array = optional("zarr", "cubes").open_array(opened, path=name, mode="r")
        if not hasattr(array, "store_path") or array.shards or array.filters:  # Zarr 2 is quick by itself.
            return None
        if array.metadata.zarr_format == 2:
            return cls(store / name, array, list(array.compressors), array.dtype, keeps)
        serializer, names = array.serializer.to_dict(), [codec.to_dict()["name"] for codec in array.compressors]
        if serializer["name"] != "bytes" or not _PLAIN_COMPRESSORS.issuperset(names):
            return None
        stored = array.dtype.newbyteorder(serializer.get("configuration", {}).get("endian", "little"))
        codecs = optional("numcodecs", "cubes")
        return cls(store / name, array, [codecs.get_codec({"id": each}) for each in names], stored, keeps)

    def reads(self, rows: Ints, axis: int) -> list[Read]:
        """Describe the remote chunks that hold these rows along an axis."""
        size = self._array.chunks
        numbers: list[Any] = [range(-(-length // step)) for length, step in zip(self._array.shape, size, strict=True)]
        numbers[axis] = np.unique(rows // size[axis]).tolist()
        return list(map(self._remote, itertools.product(*numbers)))

    def take(self, rows: Ints, axis: int) -> np.ndarray:
        """Return these ascending rows along an axis."""
        return fetching(self._take, self.reads(rows, axis) if is_remote(self._folder) else ())(rows, axis)

    def _remote(self, numbers: tuple[int, ...]) -> Read:
        path: Any = self._folder / self._array.metadata.encode_chunk_key(numbers)
        return StoredFile(path, self._keeps, math.prod(self._array.chunks) * self._stored.itemsize)

    def _content(self, numbers: tuple[int, ...]) -> Any:
        """Return a chunk's bytes, or False if it holds only the fill value, and so was not written."""
        if is_remote(self._folder):
            return self._remote(numbers).result()
        try:
            return (self._folder / self._array.metadata.encode_chunk_key(numbers)).read_bytes()
        except FileNotFoundError:
            if not self._folder.is_dir():
                raise
            return False

    def _take(self, rows: Ints, axis: int) -> np.ndarray:
        array, size = self._array, self._array.chunks
        values = np.empty((*array.shape[:axis], len(rows), *array.shape[axis + 1 :]), array.dtype)
        touched, starts = np.unique(rows // size[axis], return_index=True)
        # For each axis: a chunk's number, the part of it that is wanted, and where that goes.
        parts: list[list[tuple[int, Any, slice]]] = [
            [
                (n, slice(min(step, length - n * step)), slice(n * step, (n + 1) * step))
                for n in range(-(-length // step))
            ]
            for length, step in zip(
                array.shape[:axis] + array.shape[axis + 1 :], size[:axis] + size[axis + 1 :], strict=True
            )
        ]
        spans = map(slice, starts.tolist(), [*starts[1:].tolist(), len(rows)])
        parts.insert(
            axis, [(n, rows[span] % size[axis], span) for n, span in zip(touched.tolist(), spans, strict=True)]
        )
        for chunk in itertools.product(*parts):
            numbers, within, place = zip(*chunk, strict=True)
            if (data := self._content(numbers)) is False:
                values[place] = 0 if array.fill_value is None else array.fill_value
                continue
            for compressor in reversed(self._compressors):
                data = compressor.decode(data)
            values[place] = np.frombuffer(data, self._stored).reshape(size, order=self._order)[within]
        return values
