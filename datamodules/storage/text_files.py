"""Read a UTF-8 file as text, whether it is plain or compressed."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.storage.files import reading

COMPRESSED = ".gz", ".zst", ".zstd"

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1"
_UNREADABLE = re.compile("[\0\ud800-\udfff]")  # Bytes that are not UTF-8 are read as lone surrogates.


def format_of(path: Path) -> str:
    """Return the suffix in lower case, or the one before it if the file is compressed."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def refuse_pointer(path: Path) -> None:
    """Refuse what Git leaves in place of a large file."""
    with reading(path), path.open("rb") as stored:
        if stored.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise DataError(f"{path} is a Git LFS pointer, and not the text itself. Fetch it with `git lfs pull`.")


@contextmanager
def open_text(path: Path) -> Iterator[tuple[TextIO, Callable[[], int]]]:
    """Yield the text, and a function that says how many of the file's bytes have been read."""
    refuse_pointer(path)
    with (
        reading(path),
        path.open("rb") as stored,
        io.TextIOWrapper(decompressed(path, stored), "utf-8-sig", "surrogateescape") as text,
    ):
        yield text, stored.tell


def decompressed(path: Path, stored: BinaryIO) -> Any:
    """Return the bytes that an open file stands for. Its suffix says how it is compressed."""
    suffix = path.suffix.lower()
    if suffix in (".zst", ".zstd"):
        return optional("pyarrow", "tables").CompressedInputStream(stored, "zstd")
    if suffix == ".zip":
        archive = zipfile.ZipFile(stored)
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise DataError(f"{path} holds {len(names)} files, and not one table. Unpack it, and name the files.")
        return archive.open(names[0])
    return _OPENERS[suffix](stored) if suffix in _OPENERS else stored


def check_encoding(line: str, path: Path, number: int) -> None:
    """Refuse a line from `open_text` that was not UTF-8."""
    if "\0" in line or (not line.isascii() and _UNREADABLE.search(line)):
        raise DataError(f"{path}, line {number}, is not UTF-8 text, or holds a NUL. Save the file as UTF-8.")
