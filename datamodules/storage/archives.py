"""Read a zip or tar file in place, as if it were a folder."""

import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

from datamodules import limits
from datamodules.errors import DataError
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.catalogue import Catalogue
from datamodules.storage.extents import Extent
from datamodules.storage.files import ProcessHandle, reading, save_array
from datamodules.storage.neighbours import LooseFile, joined
from datamodules.storage.path_array import FilesIn
from datamodules.storage.ranged import streamed
from datamodules.storage.reads import Read, Result, fetching, side_by_side
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.tars import ARCHIVES_FOLDER, COMPRESSED_TARS, member_name, members, plain_tar
from datamodules.storage.virtual import SMALL, Status, Store, VirtualPath, is_remote

_VERSION = 1
_SUFFIXES = ".zip", ".tar", *COMPRESSED_TARS
_IN_TAR = -1
_FIRST_BYTE = 1
_FILES_IN_RUN, _RUNS_AT_ONCE = 128, 4
TAR_HEADERS = 2048
"""About the most bytes that a tar adds to a file."""
_ZIP_HEADER = struct.Struct("<4s22xHH")
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1
_INFLATED_AT_ONCE = 1 << 24
FIRST_IMAGES = ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"
LATER_IMAGES = ".jp2", ".j2k", ".jpf", ".jpx", ".apng", ".mpo", ".pbm", ".pnm", ".qoi", ".pcx", ".tga"


def as_folder(path: Path, cache_root: Path) -> Path:
    """Return the path, or if it is an archive or leads into one, a `VirtualPath` that stands in for that folder."""
    inside, outer = "", path
    while not (outer.name.lower().endswith(_SUFFIXES) and outer.is_file()):
        if outer.parent == outer:
            return path
        inside, outer = f"{outer.name}/{inside}", outer.parent
    return cast(Path, VirtualPath(ArchiveStore(outer, cache_root)) / inside)


def is_archive(path: Path) -> bool:
    """Whether `as_folder` gave this for a whole archive."""
    return isinstance(path, VirtualPath) and isinstance(path.store, ArchiveStore) and not path.key


def offsets_of(folder: Path, names: Iterable[str]) -> NDArray[np.int64] | None:
    """Return where each of a folder's files begins in its archive, or None if it is in none."""
    if not (isinstance(folder, VirtualPath) and isinstance(folder.store, ArchiveStore)):
        return None
    return folder.store.offsets(f"{folder.key}/{name}" if folder.key else name for name in names)


def file_reads(paths: Iterable[Any]) -> list[Read]:
    """Return what `whole_file` will ask a store for. It reports any file that is missing or too large."""
    reads = (
        path.store.stored(path.key) if isinstance(path.store, ArchiveStore) else LooseFile(path)
        for path in paths
        if is_remote(path) and path.store.status(path.key)
    )
    return list(filter(None, reads))


def extent_of(path: Any) -> Extent | None:
    """Return what reads ranges of the file that `inside` gave, if anything can."""
    if not isinstance(path, VirtualPath):
        return Extent.on_disk(path)
    size = path.stat().st_size
    if isinstance(path.store, ArchiveStore):
        return path.store.extent(path.key)
    return Extent(size, lambda start, stop: path.span(start, stop).result(), path.span)


def is_in_remote_archive(path: Any) -> bool:
    """Whether `each_packed` is the way to read many files under this path."""
    return is_remote(path) and isinstance(path.store, ArchiveStore)


def each_packed(work: Callable[[int], Result], files: FilesIn) -> Iterator[tuple[int, Result]]:
    """Yield each file's place in `files` with what `work` gives for it, in the order of their remote archive.

    `work` finds the file at hand, since neighbours are fetched together.
    """
    offsets = offsets_of(files.folder, (files.paths[int(number)] for number in files.numbers))
    assert offsets is not None
    order = offsets.argsort(kind="stable")

    def of_run(first: int) -> list[tuple[int, Result]]:
        places = order[first : first + _FILES_IN_RUN].tolist()
        served = fetching(work, joined(file_reads(map(files.__getitem__, places))))
        return [(place, served(place)) for place in places]

    return chain.from_iterable(side_by_side(of_run, range(0, len(order), _FILES_IN_RUN), _RUNS_AT_ONCE))


def packed_limit(name: str) -> limits.Limit:
    """Return the limit for a file of this name in an archive or a shard."""
    return limits.PACKED_IMAGE if name.lower().endswith((*FIRST_IMAGES, *LATER_IMAGES, ".avif")) else limits.MEMBER


class ArchiveStore(Store):
    """Its index is cached and mapped. Each row has a file's size, its range in the archive, its method and its CRC."""

    def __init__(self, path: Path, cache_root: Path) -> None:
        super().__init__(str(path.absolute()), cache_root)
        seen = Snapshot.of(path)
        key = cache_key(_VERSION, seen.key())
        self._version, self._handle = int(key[:14], 16), ProcessHandle()
        with seen:
            self._file = plain_tar(path, cache_root)
        self.is_remote = self._file.is_remote
        self._folder = cached_folder(cache_root / ARCHIVES_FOLDER / f"index-{key}", self._index, made_from=seen)

    def status(self, key: str) -> Status | None:
        return Status(row[0], self._version) if (row := self._catalogue.find(key)) else None

    def children(self, key: str) -> tuple[list[str], list[str]]:
        return self._catalogue.children(key)

    def below(self, key: str) -> Iterator[str]:
        return self._catalogue.below(key)

    def is_folder(self, key: str) -> bool:
        return not key or self._catalogue.has_folder(key)

    def offsets(self, keys: Iterable[str]) -> NDArray[np.int64]:
        """Return where each file begins, or -1."""
        return self._catalogue.column(keys, _FIRST_BYTE)

    def stored(self, key: str) -> Read | None:
        """Describe the range that `read` needs for a whole file. A zip's is still packed, so workers unpack it."""
        size, first, end, method, _ = cast(list[int], self._catalogue.find(key))
        room = end - first + TAR_HEADERS * (method == _IN_TAR)
        return self._file.member(first, end, room) if max(size, end - first) <= packed_limit(key).most else None

    def extent(self, key: str) -> Extent | None:
        """A compressed file cannot be read by range, so a large one is unpacked into the cache at its first read."""
        size, first, _, method, _ = cast(list[int], self._catalogue.find(key))
        if method == _IN_TAR:
            return self._file.extent(first, size)
        if method:
            return Extent(size, VirtualPath(self, key).read_copy, is_packed=True) if size > SMALL else None

        @cache
        def stored() -> Extent:
            mark, *lengths = _ZIP_HEADER.unpack(self._file.read(first, first + _ZIP_HEADER.size))
            if mark != b"PK\3\4":
                raise ValueError("its archive is damaged there")
            return self._file.extent(first + _ZIP_HEADER.size + sum(lengths), size)

        return Extent(size, lambda start, stop: stored().read(start, stop), is_packed=True)

    def read(self, key: str, start: int, stop: int) -> bytes:
        row = self._catalogue.find(key)
        assert row
        size, first, end, method, crc = row
        packed_limit(key).require(stop - start if method == _IN_TAR else size)
        if method == _IN_TAR:
            return self._file.read(first + start, first + stop)
        stored, kept, done, found_crc = self._file.read(first, end), [], 0, 0
        try:
            mark, *lengths = _ZIP_HEADER.unpack_from(stored)
            content = memoryview(stored)[_ZIP_HEADER.size + sum(lengths) :]
            for piece in _inflated(content, size) if method else [content[:size]]:
                kept.append(piece[max(start - done, 0) : max(stop - done, 0)])
                done, found_crc = done + len(piece), zlib.crc32(piece, found_crc)
        except (struct.error, zlib.error) as error:
            raise ValueError(f"its archive is damaged there ({error})") from None
        if (mark, done, found_crc) != (b"PK\3\4", size, crc):
            raise ValueError("it fails its archive's checksum")
        return b"".join(kept)

    @property
    def _catalogue(self) -> Catalogue:
        def mapped() -> Catalogue:
            with reading(self._folder):
                return Catalogue(*(np.asarray(np.load(self._folder / f"{n}.npy", "r")) for n in ("keys", "rows")))

        return self._handle.get(mapped)

    def _index(self, folder: Path) -> None:
        with reading(self.name), streamed(self._file.path) as file:
            in_tar = ((name, size, start, start + size, _IN_TAR, 0) for name, start, size in members(file))
            found = Catalogue.of(_zip_members(file) if self.name.lower().endswith(".zip") else in_tar, 5)
        if not len(found.keys):
            raise DataError(f"{self.name} holds no file.")
        if (twice := found.keys[1:][found.keys[1:] == found.keys[:-1]]).size:
            raise DataError(f"{self.name} holds {twice[0].decode(errors='replace')} twice. Make it again, with one.")
        for name, array in vars(found).items():
            save_array(folder / f"{name}.npy", array)


def _inflated(content: memoryview, size: int) -> Iterator[bytes]:
    """Yield up to `size` bytes in pieces, so that a look at the start of a large file takes little memory."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for start in range(0, len(content), _INFLATED_AT_ONCE):
        rest: Any = content[start : start + _INFLATED_AT_ONCE]
        while size and (piece := inflater.decompress(rest, min(size, _INFLATED_AT_ONCE))):
            size, rest = size - len(piece), inflater.unconsumed_tail
            yield piece


def _zip_members(file: BinaryIO) -> Iterator[tuple[Any, ...]]:
    """A member's own header is of unknown length, so its range runs to the start of the next."""
    with zipfile.ZipFile(file) as archive:
        listed = sorted(archive.infolist(), key=lambda info: info.header_offset)
        ends = [*(info.header_offset for info in listed[1:]), archive.start_dir]
    for info, end in zip(listed, ends, strict=False):
        name = info.filename
        if not 0 <= info.header_offset <= end <= ends[-1]:
            raise ValueError(f"its list of files is damaged at {name}")
        if not info.flag_bits & _UTF8_NAME:  # macOS and Linux write UTF-8 without saying so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if (name := name.replace("\\", "/")).endswith("/"):
            continue
        if info.flag_bits & _ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"its {name} is encrypted, or is compressed by another method than deflate. Unpack it")
        yield member_name(name), info.file_size, info.header_offset, end, info.compress_type, info.CRC
