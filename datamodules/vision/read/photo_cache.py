"""Decode every image once, and cache on disk which ones are readable and, optionally, their resized pixels."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from datamodules.errors import OptionError
from datamodules.index import Ints, run_starts
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.files import ProcessHandle
from datamodules.vision.read.photos import Photos, UnreadableImage
from datamodules.vision.read.pictures import Picture

_VERSION = 1
_PROBED = 64
_AT_ONCE = 256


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

    @property
    def unreadable(self) -> Ints:
        """The images that were skipped."""
        return self._indices[self._shapes[:, 0] == 0]

    def open(self, index: int) -> Picture:
        """Return a cached image, without copying it."""
        slot = self._indices.searchsorted(index)
        (height, width), start = self._shapes[slot].tolist(), self._starts[slot]
        pixels = self._handle.get(lambda: np.asarray(np.memmap(self._folder / "pixels.bin", np.uint8, "r")))
        return Picture(pixels[start : start + 3 * height * width].reshape(height, width, 3))


def _build(source: Photos, indices: Ints, short: int | None, skip: bool, folder: Path) -> None:
    if short:
        probed = _shrunk_all(source, indices[:: -(-len(indices) // _PROBED)], short, skip)
        needed, free = 1.1 * np.mean([image.nbytes for image in probed]) * len(indices), shutil.disk_usage(folder).free
        if needed > free:
            raise OptionError(
                f"`cache` needs about {needed / 1e9:.2f} GB in {folder.parent}, which has {free / 1e9:.2f} GB free. "
                "Set `cache_dir` to a larger disk, or turn `cache` off."
            )
    shapes = np.zeros((len(indices), 2), np.int64)
    images, task = _shrunk_all(source, indices, short, skip), "Caching images" if short else "Checking images"
    with (folder / "pixels.bin").open("wb") as file:
        for slot, image in enumerate(tqdm(images, task, len(indices), unit=" images", mininterval=1)):
            shapes[slot] = image.shape[:2]
            if short:
                file.write(image.tobytes())
    np.save(folder / "shapes.npy", shapes)


def _shrunk_all(source: Photos, indices: Ints, short: int | None, skip: bool) -> Iterator[NDArray[np.uint8]]:
    from joblib import cpu_count

    with ThreadPoolExecutor(cpu_count()) as pool:
        for first in range(0, len(indices), _AT_ONCE):
            yield from pool.map(partial(_shrunk, source, short, skip), indices[first : first + _AT_ONCE].tolist())


def _shrunk(source: Photos, short: int | None, skip: bool, index: int) -> NDArray[np.uint8]:
    try:
        with source.reading(index):
            picture = source.open(index)
            pixels, _ = picture.decode(1 if short else min(picture.height, picture.width) / 16)
    except UnreadableImage:
        if skip:
            return np.empty((0, 0, 3), np.uint8)
        raise
    if not short:
        return pixels[:1, :1].copy()
    if (side := min(pixels.shape[:2])) <= short:
        return pixels
    # The same resize as in evaluation, so that caching does not change validation results.
    size = int(short * pixels.shape[1] / side), int(short * pixels.shape[0] / side)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
