"""Notice that an array of a Zarr store on a disk has changed since it was opened."""

import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.index import Ints
from datamodules.storage.snapshot import ABSENT, Snapshot, changed, stamp_or_absent

_METADATA = "zarr.json", ".zarray", ".zattrs"


class LocalArray:
    """There can be millions of chunks, so no stamps of them are kept. One has changed if it is newer than `opened`."""

    def __init__(self, folder: Path, snapshot: Snapshot, about: dict[str, Any], opened: int) -> None:
        self._folder, self.snapshot, self._opened = str(folder), snapshot, opened
        if about["zarr_format"] == 2:
            self._size, self._prefix = about["chunks"], []
            self._separator = about.get("dimension_separator") or "."
        else:  # With shards, this is the grid of the shards, which are the files.
            self._size, keys = about["chunk_grid"]["configuration"]["chunk_shape"], about["chunk_key_encoding"]
            self._prefix = ["c"] if keys["name"] == "default" else []
            self._separator = keys.get("configuration", {}).get("separator", "/" if self._prefix else ".")
        self._counts = [-(-length // max(step, 1)) for length, step in zip(about["shape"], self._size, strict=True)]

    def require_unchanged(self, rows: Ints | None, axis: int) -> None:
        """Raise if a chunk that holds some of these rows along an axis, or else any chunk, was written or removed."""
        numbers: list[Any] = list(map(range, self._counts))
        if rows is not None:
            numbers[axis] = np.unique(rows // self._size[axis]).tolist()
        for chunk in itertools.product(*numbers):
            path = os.path.join(self._folder, self._separator.join([*self._prefix, *map(str, chunk)]) or "0")
            # A chunk of only the fill value has no file, and its folder shows whether it ever had one.
            while (found := stamp_or_absent(path)) == ABSENT and path != self._folder:
                path = os.path.dirname(path)
            if min(found[1:]) > self._opened:
                raise changed(path)


def local_arrays(store: Path) -> dict[str, LocalArray]:
    """Return a store's arrays by name. Call it before any of them is read."""
    # A file server's clock may be ahead of ours, and then the store's own time is the later one.
    arrays, opened = {}, max(time.time_ns(), stamp_or_absent(store)[2])
    for folder in store.iterdir():
        files = [folder / name for name in _METADATA if (folder / name).is_file()]
        snapshot = Snapshot(files)
        if files and "shape" in (about := json.loads(files[0].read_bytes())):
            arrays[folder.name] = LocalArray(folder, snapshot, about, opened)
    return arrays
