"""Images in HDF5: whole `images` and `labels` arrays, or a group with `data` and `target` for each sample."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.extras import optional
from datamodules.index import Ints
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import digest
from datamodules.storage.files import ProcessHandle, parsing
from datamodules.vision.read.photos import Photos
from datamodules.vision.read.pictures import Picture, check_size

_VERSION = 1
_PROBED = 16


class HDF5Images(Photos):
    """Reads lazily, through a handle of each process's own."""

    labels: Ints
    shape: tuple[int, int, int] | None
    """Channels, height and width, if all images have the same."""

    def __init__(self, path: Path, cache_root: Path) -> None:
        self._path = path.absolute()
        self._handle = ProcessHandle()
        with parsing(self._path), self._open_file() as file:
            self._grouped = "images" not in file
            if self._grouped:  # Visiting a million groups takes minutes, so it is done once.
                index = cached_folder(cache_root / "hdf5" / self.version(np.arange(0)), partial(_index_groups, file))
                labels, shapes = np.load(index / "labels.npy"), np.load(index / "shapes.npy")
            else:
                labels, shapes = np.ravel(file["labels"]), np.array([_shape_of(file["images"], skipped_axes=1)])
                if len(labels) != len(file["images"]):
                    raise ValueError(f"it has {len(file['images'])} `images` and {len(labels)} `labels`")
            if labels.dtype.kind not in "iuf" or (labels < 0).any() or (labels % 1).any() or (labels > 10**6).any():
                raise ValueError("its labels are not class numbers from 0 to a million")
        self.labels = labels.astype(np.int64)
        self.shape = tuple(shapes[0].tolist()) if (shapes == shapes[0]).all() else None

    def __len__(self) -> int:
        return len(self.labels)

    def describe(self, index: int) -> str:
        return f"image {index} of {self._path}"

    def open(self, index: int) -> Picture:
        image = self._image(index)
        return Picture(np.ascontiguousarray(np.broadcast_to(image, (3, *image.shape[1:])).transpose(1, 2, 0)))

    def stacked(self, indices: Ints) -> NDArray[np.uint8]:
        """Return images of one shape as an NCHW array."""
        return np.ascontiguousarray(self._read_each(indices, self._image))

    def version(self, indices: Ints) -> str:
        status = self._path.stat()
        return cache_key(_VERSION, str(self._path), status.st_size, status.st_mtime_ns, digest(indices))

    def fingerprint(self) -> dict[str, str]:
        probed = self.read(np.arange(0, len(self), -(-len(self) // _PROBED)))
        return {"pixels": cache_key(*map(digest, probed))}

    def _open_file(self) -> Any:
        return optional("h5py", "science").File(self._path, "r")

    def _image(self, index: int) -> NDArray[np.uint8]:
        stored = self._handle.get(lambda: self._open_file() if self._grouped else self._open_file()["images"])
        image = stored[f"{index}/data"][()] if self._grouped else stored[index]
        if image.ndim == 2:
            return image[None]
        return (image.transpose(2, 0, 1) if image.shape[2] in (1, 3, 4) else image)[:3]


def _index_groups(file: Any, folder: Path) -> None:
    if "0" not in file:
        raise ValueError(f"it has neither `images` and `labels` nor groups 0, 1, ..., but {', '.join(list(file)[:9])}")
    groups = (file[str(number)] for number in range(len(file)))
    labels, shapes = zip(*((np.ravel(g["target"]).item(), _shape_of(g["data"], 0)) for g in groups), strict=True)
    np.save(folder / "labels.npy", labels, allow_pickle=False)
    np.save(folder / "shapes.npy", shapes)


def _shape_of(stored: Any, skipped_axes: int) -> tuple[int, int, int]:
    shape = stored.shape[skipped_axes:]
    if len(shape) == 2:
        shape = (1, *shape)
    elif len(shape) == 3 and shape[2] in (1, 3, 4):
        shape = (min(shape[2], 3), *shape[:2])
    if stored.dtype != np.uint8 or len(shape) != 3 or shape[0] not in (1, 3) or 0 in shape:
        raise ValueError(f"{stored.name} is {stored.dtype} {stored.shape}, and not grey or colour uint8 images")
    check_size(*shape[1:])
    return shape
