"""Find where each file of a tar archive lies."""

import os
import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from datamodules import limits
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.eviction import require_room
from datamodules.storage.files import reading
from datamodules.storage.in_use import keep_with
from datamodules.storage.inventory import cache_folder
from datamodules.storage.ranged import RangedFile, streamed
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.text_files import decompressed

ARCHIVES_FOLDER = cache_folder("archives", "indexes of archives, and tars that were compressed")
BLOCK = tarfile.BLOCKSIZE
COMPRESSED_TARS = ".tgz", *(f".tar.{ending}" for ending in ("gz", "bz2", "xz", "zst", "zstd"))
_COPIED_AT_ONCE = 1 << 24
_LONG_HEADERS = b"L", b"K", b"x", b"X", b"g"


class Member(NamedTuple):
    """A file in an archive."""

    name: str
    start: int
    size: int


class _Header(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, whatever size it states."""

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        if self.size < 0:
            raise tarfile.ReadError("a size is negative")
        if self.type in _LONG_HEADERS:
            limits.TAR_HEADER.require(self.size)
        return super()._proc_member(tar)  # type: ignore[misc]


def plain_tar(path: Path, cache_root: Path) -> RangedFile:
    """Return a tar that can be read by range. A compressed one cannot, so it is decompressed into the cache."""
    if not path.name.lower().endswith(COMPRESSED_TARS):
        return RangedFile(path)
    seen = Snapshot.of(path)
    entry = cache_root / ARCHIVES_FOLDER / f"plain-{cache_key(seen.key())}"

    def build(folder: Path) -> None:
        with streamed(path) as stored, (folder / "plain.tar").open("wb") as plain:
            packed = decompressed(Path(path.name.lower().replace(".tgz", ".gz")), stored)
            while True:
                with reading(path):
                    if not (block := packed.read(_COPIED_AT_ONCE)):
                        return
                require_room(entry, plain.tell() + len(block), f"{path}, which can only be read unpacked,")
                plain.write(block)

    held = cached_folder(entry, build, (seen.size, f"{path}, which can only be read unpacked,"), made_from=seen)
    keep_with(file := RangedFile(entry / "plain.tar"), held)
    return file


def members(file: BinaryIO) -> Iterator[Member]:
    """Yield the files of an open tar, and raise a `ValueError` if it is not whole. The caller may read in between.

    A link to another member gives that one's content. Archives that were joined end to end count as one.
    """
    found: dict[str, Member] = {}
    links: list[tuple[str, str]] = []
    start: int | None = 0
    length = file.seek(0, os.SEEK_END)
    while start is not None:
        try:
            file.seek(start)
            with tarfile.open(fileobj=file, mode="r:", tarinfo=_Header) as tar:
                while info := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]
                    name = member_name(info.name)
                    if info.issparse():
                        raise ValueError(f"its {name} is stored as a sparse file. Make the tar without --sparse")
                    if info.isfile():
                        if not 0 <= info.size <= length - info.offset_data:
                            raise ValueError(f"it is cut short or damaged in its {name}, of {info.size:,} bytes")
                        found[name] = Member(name, info.offset_data, info.size)
                        yield found[name]
                    elif info.islnk() or info.issym():
                        beside = posixpath.dirname(name) if info.issym() else ""
                        links.append((name, member_name(posixpath.join(beside, info.linkname))))
                end = tar.offset
        except tarfile.TarError as error:
            hint = "A compressed one must be named so, as in .tar.gz"
            raise ValueError(f"it is cut short, damaged or not a plain tar file ({error}). {hint}") from None
        start = _next_archive(file, end)
    for name, target in links:
        if target not in found:
            raise ValueError(f"its {name} is a link to {target}, which is not a file in it. Make the tar with -h")
        yield found[target]._replace(name=name)


def member_name(spelled: str) -> str:
    """Return a member's path from the archive's top. It is only ever a name, and nothing is written to it."""
    limits.MEMBER_NAME.require(len(spelled))
    return posixpath.normpath("/" + spelled).lstrip("/")


def _next_archive(file: BinaryIO, end: int) -> int | None:
    """Python's tarfile takes a damaged header, or the lack of one, for the end. The real end is a block of zeros."""
    file.seek(end)
    if file.read(BLOCK) != bytes(BLOCK):
        raise ValueError(f"it is cut short or damaged at byte {end:,}")
    while block := file.read(BLOCK):
        if block.strip(b"\0"):
            return file.tell() - len(block)
    return None
