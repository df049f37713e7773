"""Read a UTF-8 file as text, whether it is plain or compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.storage.files import reading

COMPRESSED = ".gz", ".zst", ".zstd"

_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1"


def format_of(path: Path) -> str:
    """Return the suffix in lower case, or the one before it if the file is compressed."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def refuse_pointer(path: Path) -> None:
    """Refuse what Git leaves in place of a large file."""
    with reading(path), path.open("rb") as stored:
        if stored.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise DataError(f"{path} is a Git LFS pointer, and not the text itself. Fetch it with `git lfs pull`.")


@contextmanager
def open_text(path: Path, advice: str = "Save the file as UTF-8.") -> Iterator[tuple[TextIO, Callable[[], int]]]:
    """Yield the text, and a function that says how many of the file's bytes have been read."""
    with reading(path), path.open("rb") as stored:
        try:
            with io.TextIOWrapper(decompressed(path, stored), "utf-8-sig") as text:
                yield text, stored.tell
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise DataError(f"{path} is not text in UTF-8, where it has {near!r}. {advice}") from error


def decompressed(path: Path, stored: BinaryIO) -> BinaryIO:
    """Return the bytes that an open file stands for. Its suffix says how it is compressed."""
    opener = _OPENERS.get(path.suffix.lower())
    return opener(stored) if opener else stored


def _open_zstd(stored: BinaryIO) -> BinaryIO:
    return optional("pyarrow", "tables").CompressedInputStream(stored, "zstd")


def _open_zip(stored: BinaryIO) -> IO[bytes]:
    archive = zipfile.ZipFile(stored)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files, and not one table. Unpack it, and name the files")
    return archive.open(names[0])


_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
    ".zip": _open_zip,
}
