"""Sources of images that differ in size."""

import copy
import struct
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from datamodules.columns.image.doubts import DARK, PLAIN_GAPS, STRAYS, Unsupported
from datamodules.columns.image.jpeg import open_picture
from datamodules.columns.image.pictures import HAS_AVIF, Picture
from datamodules.errors import DataError, DataModuleError, RefusalError
from datamodules.index import Ints
from datamodules.index.windows import StoredOrder
from datamodules.loader import Source
from datamodules.rows import FileKind, Files
from datamodules.storage.archives import FIRST_IMAGES, LATER_IMAGES
from datamodules.storage.reads import Read
from datamodules.storage.snapshot import NO_FILES, Snapshot

_LATER = *[".avif"] * HAS_AVIF, *LATER_IMAGES
_RAW = ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"
_SIGNATURE = (
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]|BM.{4}\0{4}|qoif|\0\0\0\x0cjP  "
    rb"|.{4}ftyp(avi[fs]|hei[cx]|mif1)"
)
_PROBED = 64
_MOST_DARK = 1 / 4

IMAGES = FileKind(
    "image",
    (*FIRST_IMAGES, *_LATER),
    unread_suffixes=(".heic", ".heif", ".hif", ".jxl", ".dcm", ".exr", *_RAW, *[".avif"] * (not HAS_AVIF)),
    later_suffixes=_LATER,
    usual_columns=("image_id", "image_name", "image_path", "img"),
    skip_option="on_bad_image",
    usual_folders=("images", "Images"),
    signature=_SIGNATURE,
    unlabelled_option="views",
)


class Decoding(NamedTuple):
    """How a column has its images read."""

    bit_depth: int | None = None
    only_warns: bool = False
    """Whether a doubt is let pass: in a published data set, or in a run that began before it was refused."""


class Photos(Source):
    """Images that are opened one at a time. Without labels, they can only be predicted on."""

    compared_in_threads = True
    file_suffixes = IMAGES.suffixes
    decoding = Decoding()
    """The column sets it before it reads any image."""

    @abstractmethod
    def open(self, index: int) -> Picture:
        """Open one image. Call it, and decode the result, inside `reading`."""

    def snapshot(self, indices: Ints) -> Snapshot:
        """Return a snapshot of the files that hold these images."""
        return NO_FILES

    @abstractmethod
    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        """Return a digest that changes when any of these images does. `snapshot` is that of their files."""

    def image_reads(self, indices: Ints) -> Sequence[Read]:
        """Return what `open` will ask a store for."""
        return ()

    def in_order(self, indices: Ints) -> "Photos":
        """Return what to open these images from, if every pass takes them in order."""
        return self

    def annotation_reads(self, indices: Ints) -> Sequence[Read]:
        """Return what else a batch will ask a store for, such as masks."""
        return ()

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return [*self.image_reads(indices), *self.annotation_reads(indices)]

    @contextmanager
    def reading(self, index: int) -> Iterator[None]:
        """Name the image in any error."""
        try:
            yield
        except DataModuleError:  # It has named its own cause, which may be the cache.
            raise
        except FileNotFoundError as error:
            raise UnreadableImage(
                f"Cannot read {self.describe(index)}: there is no such file. If it was moved or deleted after `setup`, "
                "put it back or make a new DataModule. To go on without it, set `on_bad_image` to skip."
            ) from error
        except Unsupported as error:
            failure = UnreadableImage if self.decoding.only_warns else RefusalError
            raise failure(f"{self.describe(index)} {error}.") from None
        except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
            reason = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise UnreadableImage(
                f"Cannot read {self.describe(index)}: {reason}. Replace it, or set `on_bad_image` to skip."
            ) from error

    def judge(self, index: int, doubts: Sequence[str]) -> None:
        """Refuse an image that would not be served as it is meant. Call it inside `reading`."""
        for doubt in doubts:
            if self.decoding.only_warns or doubt == PLAIN_GAPS:
                self.warn_of(index, [doubt])
            elif doubt in STRAYS:
                raise UnreadableImage(f"{self.describe(index)} {doubt}, or set `on_bad_image` to skip.")
            else:
                raise Unsupported(doubt)

    def warn_of(self, index: int, doubts: Sequence[str]) -> None:
        """Warn of each of a `Picture`'s doubts once, so that a folder of such images does not flood the log."""
        for doubt in doubts:
            if doubt not in self._warned:
                warnings.warn(f"{self.describe(index)} {doubt}. Other such images are not named.", stacklevel=2)
                self._warned.add(doubt)

    @cached_property
    def _warned(self) -> set[str]:
        return set()

    def read(self, indices: Ints) -> list[NDArray[np.uint8]]:
        return self._read_each(indices, lambda index: self.open(index).decode()[0])

    def _read_each(self, indices: Ints, read_one: Callable[[int], NDArray[np.uint8]]) -> list[NDArray[np.uint8]]:
        images = []
        for index in indices.tolist():
            with self.reading(index):
                images.append(read_one(index))
        return images

    def files_of(self, index: int) -> list[str]:
        return [self.describe(index)]

    def compared_sample(self, index: int) -> Image.Image:
        return Image.fromarray(self.read(np.array([index]))[0])


class UnreadableImage(DataError):
    """One image is missing, damaged or too large."""


class ImageFiles(Photos):
    """The images in a field of files, from any container."""

    def __init__(self, files: Files, labels: ArrayLike | None = None, class_names: Sequence[str] | None = None) -> None:
        self.files, self.class_names = files, class_names
        self.labels = None if labels is None else np.asarray(labels, np.int64)
        self.reads_remotely, self.block_starts = files.is_remote, files.block_starts

    def __len__(self) -> int:
        return len(self.files)

    def describe(self, index: int) -> str:
        return self.files.describe(index)

    def image_reads(self, indices: Ints) -> Sequence[Read]:
        return self.files.reads(indices)

    def stored_order(self) -> StoredOrder | None:
        return self.files.stored_order()

    def open(self, index: int) -> Picture:
        picture = open_picture(self.files.content(index), self.decoding.bit_depth)
        if DARK in picture.doubts and self._uses_16_bits:  # Then it is only a dark image.
            picture.doubts = [doubt for doubt in picture.doubts if doubt != DARK]
        self.judge(index, picture.doubts)
        return picture

    @cached_property
    def _uses_16_bits(self) -> bool:
        """Whether so few of the deep files are dark that they are not from a source of fewer bits."""
        full = dark = 0
        for index in np.unique(np.linspace(0, len(self) - 1, _PROBED).round().astype(int)).tolist():
            with suppress(UnreadableImage, RefusalError), self.reading(index):
                picture = open_picture(self.files.content(index))
                full, dark = full + picture.uses_16_bits, dark + (DARK in picture.doubts)
        return full > 0 and dark <= _MOST_DARK * (full + dark)

    def in_order(self, indices: Ints) -> Photos:
        if (files := self.files.in_order(indices)) is self.files:
            return self
        photos = copy.copy(self)
        photos.files = files
        return photos

    def snapshot(self, indices: Ints) -> Snapshot:
        return self.files.snapshot(indices)

    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        return self.files.version(indices, snapshot)

    def fingerprint(self) -> dict[str, str]:
        return self.files.fingerprint()
