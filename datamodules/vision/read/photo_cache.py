"""Decode every image once, and cache on disk which ones are readable and, optionally, their resized pixels."""

import io
import json
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from datamodules.errors import DataError, OptionError
from datamodules.index import Ints, run_starts
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.files import ProcessHandle
from datamodules.vision.read.photos import Photos, UnreadableImage
from datamodules.vision.read.pictures import Picture

_VERSION = 2
_PROBED = 64
_AT_ONCE = 256

_Shrunk = tuple[NDArray[np.uint8], Sequence[str]]
"""An image's pixels, which are empty if it cannot be read, and its `Picture`'s doubts."""


class PhotoCache:
    """Decoded images, shrunk to a short side of at most `short`, in a memory-mapped file that a node's ranks share.

    If `short` is None, no pixels are kept, and the cache only records which images cannot be read. Without `skip`, an
    unreadable image is an error.
    """

    def __init__(self, source: Photos, indices: Ints, short: int | None, skip: bool, cache_root: Path) -> None:
        key = cache_key(_VERSION, source.version(indices), short, skip)
        self._folder = cached_folder(cache_root / "images" / key, partial(_build, source, indices, short, skip))
        self._indices, self._shapes = indices, np.load(self._folder / "shapes.npy")
        self._starts, self._handle = run_starts(3 * self._shapes.prod(axis=1)), ProcessHandle()
        for doubt, slot in json.loads((self._folder / "doubts.json").read_bytes()).items():
            source.warn_of(int(indices[slot]), [doubt])
        # A fault such as a denied permission can pass and leave the file as it was, so skipped images are tried again.
        # Those that can now be read get a small cache of their own.
        skipped = indices[self._shapes[:, 0] == 0]
        mended = skipped[np.array([pixels.size > 0 for pixels, _ in _shrunk_all(source, skipped, None, True)], bool)]
        beside = self._folder.with_suffix(".mended")
        self._mended = PhotoCache(source, mended, short, skip, beside) if len(mended) else None

    @property
    def unreadable(self) -> Ints:
        """The images that were skipped."""
        skipped = self._indices[self._shapes[:, 0] == 0]
        if self._mended is None:
            return skipped
        return np.union1d(np.setdiff1d(skipped, self._mended._indices), self._mended.unreadable)

    def open(self, index: int) -> Picture:
        """Return a cached image, without copying it."""
        slot = self._indices.searchsorted(index)
        (height, width), start = self._shapes[slot].tolist(), self._starts[slot]
        if not height and self._mended:
            return self._mended.open(index)
        pixels = self._handle.get(self._map_pixels)
        return Picture(pixels[start : start + 3 * height * width].reshape(height, width, 3))

    def _map_pixels(self) -> NDArray[np.uint8]:
        path, size = self._folder / "pixels.bin", 3 * int(self._shapes.prod(axis=1).sum())
        try:
            return np.asarray(np.memmap(path, np.uint8, "r", shape=size))
        except (OSError, ValueError) as error:
            raise DataError(
                f"Cannot read the cache file {path} ({error}). If it was removed or damaged during this run, the next "
                "run makes it again."
            ) from error


def _build(source: Photos, indices: Ints, short: int | None, skip: bool, folder: Path) -> None:
    if short:
        probed = _shrunk_all(source, indices[:: -(-len(indices) // _PROBED)], short, skip)
        needed = 1.1 * np.mean([image.nbytes for image, _ in probed]) * len(indices)
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise OptionError(
                f"`cache` needs about {needed / 1e9:.2f} GB in {folder.parent}, which has {free / 1e9:.2f} GB free. "
                "Set `cache_dir` to a larger disk, or turn `cache` off."
            )
    shapes = np.zeros((len(indices), 2), np.int64)
    first_with: dict[str, int] = {}
    images, task = _shrunk_all(source, indices, short, skip), "Caching images" if short else "Checking images"
    with (folder / "pixels.bin").open("wb") as file:
        for slot, (image, doubts) in enumerate(tqdm(images, task, len(indices), unit=" images", mininterval=1)):
            shapes[slot] = image.shape[:2]
            for doubt in doubts:
                first_with.setdefault(doubt, slot)
            if short:
                file.write(image.tobytes())
    saved = io.BytesIO()  # Given a path, NumPy can miss that the disk is full.
    np.save(saved, shapes)
    (folder / "shapes.npy").write_bytes(saved.getvalue())
    (folder / "doubts.json").write_text(json.dumps(first_with))


def _shrunk_all(source: Photos, indices: Ints, short: int | None, skip: bool) -> Iterator[_Shrunk]:
    if not len(indices):
        return
    from joblib import cpu_count

    with ThreadPoolExecutor(cpu_count()) as pool:
        for first in range(0, len(indices), _AT_ONCE):
            yield from pool.map(partial(_shrunk, source, short, skip), indices[first : first + _AT_ONCE].tolist())


def _shrunk(source: Photos, short: int | None, skip: bool, index: int) -> _Shrunk:
    try:
        with source.reading(index):
            picture = source.open(index)
            pixels, _ = picture.decode(1 if short else min(picture.height, picture.width) / 16)
    except UnreadableImage:
        if skip:
            return np.empty((0, 0, 3), np.uint8), ()
        raise
    if not short:
        return pixels[:1, :1].copy(), picture.doubts
    if (side := min(pixels.shape[:2])) <= short:
        return pixels, picture.doubts
    # The same resize as in evaluation, so that caching does not change validation results.
    size = int(short * pixels.shape[1] / side), int(short * pixels.shape[0] / side)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)), picture.doubts
