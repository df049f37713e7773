"""Images in HDF5: whole `images` and `labels` arrays, or a group with `data` and `target` for each sample."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from datamodules import limits
from datamodules.columns.image.doubts import EXTRA_BAND
from datamodules.columns.image.photos import Photos, UnreadableImage
from datamodules.columns.image.pictures import Picture, check_size
from datamodules.index import Ints, Keys
from datamodules.loader import Identities
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import content_key, digest
from datamodules.storage.files import ProcessHandle, parsing
from datamodules.storage.hdf5 import check_read, open_hdf5
from datamodules.storage.inventory import cache_folder
from datamodules.storage.snapshot import Snapshot
from datamodules.vision.read.hdf5_pixels import check_pixels, refuse_missing, unpacked_labels

_FOLDER = cache_folder("hdf5", "indexes of HDF5 images")
_VERSION = 2
_PROBED = 16


class HDF5Images(Photos):
    """Reads lazily, through a handle of each process's own."""

    labels: Ints
    shape: tuple[int, int, int] | None
    """Channels, height and width, if all images have the same."""

    def __init__(self, path: Path, cache_root: Path) -> None:
        self._path = path.absolute()
        self._seen, self._handle = Snapshot.of(path), ProcessHandle()
        with parsing(self._path), self._open_file() as file:
            self._grouped = "images" not in file
            if not self._grouped:
                labels, shapes = (
                    unpacked_labels(file["labels"], self._path),
                    np.array([_shape_of(file["images"], skipped_axes=1)]),
                )
                self._marks_missing = check_pixels(file["images"])
                if len(labels) != len(file["images"]):
                    raise ValueError(f"it has {len(file['images'])} `images` and {len(labels)} `labels`")
        if self._grouped:  # Visiting a million groups takes minutes, so it is done once.
            entry = cache_root / _FOLDER / self.version(np.arange(0), self._seen)
            folder = cached_folder(entry, self._index_groups, made_from=self._seen)
            with np.load(folder / "index.npz") as index:
                labels, shapes, self._marks_missing = index["labels"], index["shapes"], bool(index["marks_missing"])
        with parsing(self._path):
            most = limits.CLASSES.most
            if labels.dtype.kind not in "iuf" or (labels < 0).any() or (labels % 1).any() or (labels > most).any():
                raise ValueError(f"its labels are not class numbers from 0 to {most:,}")
        self.labels = labels.astype(np.int64)
        self.class_names = [str(number) for number in range(self.labels.max(initial=-1) + 1)]
        self.shape = tuple(shapes[0].tolist()) if (shapes == shapes[0]).all() else None
        self.identities = _Pixels(self)

    def __len__(self) -> int:
        return len(self.labels)

    def describe(self, index: int) -> str:
        return f"image {index} of {self._path}"

    def open(self, index: int) -> Picture:
        with self._seen:
            image, doubts = self._image(index)
        return Picture(np.ascontiguousarray(np.broadcast_to(image, (3, *image.shape[1:])).transpose(1, 2, 0)), doubts)

    def stacked(self, indices: Ints) -> NDArray[np.uint8]:
        """Return images of one shape as an NCHW array."""
        with self._seen:
            return np.ascontiguousarray(self._read_each(indices, lambda index: self._image(index)[0]))

    def snapshot(self, indices: Ints) -> Snapshot:
        return self._seen

    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        return cache_key(_VERSION, snapshot.version(), digest(indices))

    def fingerprint(self) -> dict[str, str]:
        digests = []
        for index in range(0, len(self), -(-len(self) // _PROBED)):
            with suppress(UnreadableImage):  # `on_bad_image` may skip it, and else its batch names it.
                digests.append(digest(self.read(np.array([index]))[0]))
        return {"pixels": cache_key(*digests)}

    def content_keys(self, indices: Iterable[int]) -> Iterator[int]:
        """Hash images as they are stored. One that cannot be read gives 0."""
        with self._seen, self._open_file() as file:
            images = None if self._grouped else file["images"]
            for index in indices:
                try:
                    image = file[f"{index}/data"][()] if images is None else images[index]
                    yield content_key(image.tobytes() + str(image.shape).encode())
                except OSError:
                    yield 0

    def _open_file(self) -> Any:
        return open_hdf5(self._path)

    def _image(self, index: int) -> tuple[NDArray[np.uint8], list[str]]:
        """Return an image with its channels first, and the doubts about it."""
        opened = self._handle.get(lambda: self._open_file() if self._grouped else self._open_file()["images"])
        stored = opened[f"{index}/data"] if self._grouped else opened
        image = stored[() if self._grouped else index]
        if self._marks_missing:
            refuse_missing(stored, image)
        if image.ndim == 2:
            return image[None], []
        image = image.transpose(2, 0, 1) if image.shape[2] in (1, 3, 4) else image
        doubts = [EXTRA_BAND] if len(image) == 4 and image[3].min() < 255 else []
        self.judge(index, doubts)
        return image[:3], doubts

    def _index_groups(self, folder: Path) -> None:
        with parsing(self._path), self._open_file() as file:
            if "0" not in file:
                found = ", ".join(list(file)[:9])
                raise ValueError(f"it has neither `images` and `labels` nor groups 0, 1, ..., but {found}")
            rows = (_index_row(file[str(number)], self._path) for number in range(len(file)))
            labels, shapes, marks = map(np.array, zip(*rows, strict=True))
            if labels.dtype.hasobject:
                raise ValueError("its labels are not class numbers")
        np.savez(folder / "index.npz", labels=labels, shapes=shapes, marks_missing=marks.any())


class _Pixels(Identities):
    def __init__(self, images: HDF5Images) -> None:
        self._images = images

    def digests(self, indices: Ints) -> Keys:
        bar = tqdm(indices, "Looking for copies", delay=2, mininterval=1, unit=" images")
        return np.array(list(self._images.content_keys(bar)), np.uint64)

    def version(self) -> str:
        return self._images.snapshot(np.arange(0)).key()


def _index_row(group: Any, path: Path) -> tuple[Any, tuple[int, int, int], bool]:
    image = group["data"]
    return unpacked_labels(group["target"], path).item(), _shape_of(image, 0), check_pixels(image)


def _shape_of(stored: Any, skipped_axes: int) -> tuple[int, int, int]:
    shape = stored.shape[skipped_axes:]
    if len(shape) == 2:
        shape = (1, *shape)
    elif len(shape) == 3 and shape[2] in (1, 3, 4):
        shape = (min(shape[2], 3), *shape[:2])
    if stored.dtype != np.uint8 or len(shape) != 3 or shape[0] not in (1, 3) or 0 in shape:
        raise ValueError(f"{stored.name} is {stored.dtype} {stored.shape}, and not grey or colour uint8 images")
    check_size(*shape[1:])
    check_read(stored, whole=not skipped_axes)
    return shape
