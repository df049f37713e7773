"""Open an HDF5 file as it is now."""

import io
import math
import os
from pathlib import Path
from typing import Any

from datamodules import limits
from datamodules.extras import optional
from datamodules.storage.snapshot import stamp

_first_seen: dict[tuple[int, int], tuple[int, int, int]] = {}


class _Bytes(io.FileIO):
    """h5py lets go of a file object without closing it."""

    def __del__(self) -> None:
        self.close()


def check_read(dataset: Any, whole: bool) -> None:
    """Refuse a data set that declares far more than its file holds: all of it, or if not `whole`, what a row needs."""
    if dataset.is_virtual or dataset.external:
        return
    shape, size = list(dataset.shape or ()), dataset.dtype.itemsize
    sizes = {"A chunk of": math.prod(dataset.chunks or ()) * size}
    if whole:
        sizes["All of"] = math.prod(shape) * size
    else:
        sizes |= {"One sample of": math.prod(shape[1:]) * size, "The number of samples of": 8 * shape[0]}
    if max(sizes.values()) > limits.PACKED_ARRAY.most:
        for part, needed in sizes.items():
            file = dataset.file
            limits.check_unpacked(needed, file.id.get_filesize(), f"{part} {dataset.name} in {file.filename}")


def open_hdf5(path: Path) -> Any:
    """Return an `h5py.File` to read.

    The library gives all handles to a file in one process the same cached view. So a file that was overwritten while
    an earlier DataModule had it open would keep its old content.
    """
    path = Path(path)  # A remote file is copied to the cache.
    h5py, status, now = optional("h5py", "science"), os.stat(path), stamp(path)
    file, identity = h5py.File(path, "r"), (status.st_dev, status.st_ino)
    if h5py.h5f.get_obj_count(file.id, h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_DATASET | h5py.h5f.OBJ_GROUP) == 1:
        _first_seen[identity] = now
    if _first_seen.setdefault(identity, now) == now:
        return file
    file.close()
    return h5py.File(_Bytes(path), "r")  # Slower, but it shares no view.
