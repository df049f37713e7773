"""Decode every image once, and cache on disk which ones are readable and, optionally, their resized pixels."""

import json
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from datamodules.columns.image.augment.crops import Size
from datamodules.columns.image.photos import Photos, UnreadableImage
from datamodules.columns.image.pictures import Picture
from datamodules.columns.image.resizing import pillow_resize
from datamodules.errors import DataError, OptionError
from datamodules.index import Ints, run_starts
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.eviction import make_room
from datamodules.storage.files import ProcessHandle, save_array
from datamodules.storage.inventory import cache_folder
from datamodules.storage.neighbours import joined
from datamodules.storage.reads import fetching

_FOLDER = cache_folder("images", "shrunk or checked images")
_VERSION = 5
_PROBED = 64
_AT_ONCE = 256

_Shrunk = tuple[NDArray[np.uint8], Sequence[str], tuple[int, int, int]]
"""An image's pixels, which are empty if it cannot be read, and its `Picture`'s doubts, full size and orientation."""


class PhotoCache:
    """Decoded and shrunk images, in a memory-mapped file that a node's ranks share.

    `size` is the limit of their short side, or of their height and their width. If it is None, no pixels are kept, and
    the cache only records which images cannot be read. Without `skip`, an unreadable image is an error. `mends` is the
    key of the cache that had to skip these images.
    """

    def __init__(
        self,
        source: Photos,
        indices: Ints,
        size: int | Size | None,
        skip: bool,
        cache_root: Path,
        interpolation: str = "bilinear",
        mends: str = "",
    ) -> None:
        seen = source.snapshot(indices)
        key = cache_key(
            _VERSION, source.version(indices, seen), size, skip, size and interpolation, mends, *source.decoding
        )
        build = partial(_build, source, indices, size, skip, interpolation)
        self._folder = cached_folder(cache_root / _FOLDER / key, build, made_from=seen)
        self._indices, (self._shapes, self._origins) = indices, np.hsplit(np.load(self._folder / "shapes.npy"), [2])
        self._starts, self._handle = run_starts(3 * self._shapes.prod(axis=1)), ProcessHandle()
        for doubt, slot in json.loads((self._folder / "doubts.json").read_bytes()).items():
            source.warn_of(int(indices[slot]), [doubt])
        # A fault such as a denied permission can pass and leave the file as it was, so skipped images are tried again.
        # Those that can now be read get a small cache of their own.
        skipped = indices[self._shapes[:, 0] == 0]
        mended = skipped[
            np.array([pixels.size > 0 for pixels, *_ in _shrunk_all(source, skipped, None, True, interpolation)], bool)
        ]
        self._mended = PhotoCache(source, mended, size, skip, cache_root, interpolation, key) if len(mended) else None

    @property
    def unreadable(self) -> Ints:
        """The images that were skipped."""
        skipped = self._indices[self._shapes[:, 0] == 0]
        if self._mended is None:
            return skipped
        return np.union1d(np.setdiff1d(skipped, self._mended._indices), self._mended.unreadable)

    def holds(self, indices: Ints) -> bool:
        """Whether it was made of all these images."""
        return bool(np.isin(indices, self._indices).all())

    def open(self, index: int) -> Picture:
        """Return a cached image, without copying it."""
        slot = self._indices.searchsorted(index)
        if slot == len(self._indices) or self._indices[slot] != index:
            raise IndexError("it is not in the cache of its split")
        (height, width), start = self._shapes[slot].tolist(), self._starts[slot]
        if not height and self._mended:
            return self._mended.open(index)
        pixels = self._handle.get(self._map_pixels)
        picture = Picture(pixels[start : start + 3 * height * width].reshape(height, width, 3))
        rows, columns, picture.orientation = self._origins[slot].tolist()
        picture.full_size = rows, columns
        return picture

    def _map_pixels(self) -> NDArray[np.uint8]:
        path, size = self._folder / "pixels.bin", 3 * int(self._shapes.prod(axis=1).sum())
        try:
            return np.asarray(np.memmap(path, np.uint8, "r", shape=size))
        except (OSError, ValueError) as error:
            raise DataError(
                f"Cannot read the cache file {path} ({error}). If it was removed or damaged during this run, the next "
                "run makes it again."
            ) from error


def _build(
    source: Photos, indices: Ints, size: int | Size | None, skip: bool, interpolation: str, folder: Path
) -> None:
    if size:
        probed = _shrunk_all(source, indices[:: -(-len(indices) // _PROBED)], size, skip, interpolation)
        needed = 1.1 * np.mean([image.nbytes for image, *_ in probed]) * len(indices)
        make_room(folder, int(needed), "`cache`")
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise OptionError(
                f"`cache` needs about {needed / 1e9:.2f} GB in {folder.parent}, which has {free / 1e9:.2f} GB free. "
                "Set `cache_dir` to a larger disk, or turn `cache` off."
            )
    shapes = np.zeros((len(indices), 5), np.int64)
    first_with: dict[str, int] = {}
    images, task = (
        _shrunk_all(source, indices, size, skip, interpolation),
        "Caching images" if size else "Checking images",
    )
    with (folder / "pixels.bin").open("wb") as file:
        for slot, (image, doubts, origin) in enumerate(tqdm(images, task, len(indices), unit=" images", mininterval=1)):
            shapes[slot] = *image.shape[:2], *origin
            for doubt in doubts:
                first_with.setdefault(doubt, slot)
            if size:
                file.write(image.tobytes())
    save_array(folder / "shapes.npy", shapes)
    (folder / "doubts.json").write_text(json.dumps(first_with))


def _shrunk_all(
    source: Photos, indices: Ints, size: int | Size | None, skip: bool, interpolation: str
) -> Iterator[_Shrunk]:
    if not len(indices):
        return
    from joblib import cpu_count

    with ThreadPoolExecutor(cpu_count()) as pool:
        for first in range(0, len(indices), _AT_ONCE):
            some, shrink = indices[first : first + _AT_ONCE], partial(_shrunk, source, size, skip, interpolation)
            reads = joined(source.image_reads(some)) if source.reads_remotely else ()
            yield from pool.map(fetching(shrink, reads), some.tolist())


def _shrunk(source: Photos, size: int | Size | None, skip: bool, interpolation: str, index: int) -> _Shrunk:
    try:
        with source.reading(index):
            picture = source.open(index)
            pixels, _ = picture.decode(1 if size else min(picture.height, picture.width) / 16)
    except UnreadableImage:
        if skip:
            return np.empty((0, 0, 3), np.uint8), (), (0, 0, 1)
        raise
    if not size:
        pixels = pixels[:1, :1].copy()
    else:  # The same resize as in evaluation, so that caching does not change validation results.
        pixels = pillow_resize(pixels, *_limited(len(pixels), pixels.shape[1], size), interpolation)
    return pixels, picture.doubts, (*picture.full_size, picture.orientation)


def _limited(height: int, width: int, size: int | Size) -> Size:
    if isinstance(size, tuple):
        return min(height, size[0]), min(width, size[1])
    side = min(height, width)
    return (int(size * height / side), int(size * width / side)) if side > size else (height, width)
