"""Read a UTF-8 file as text, whether it is plain or compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO, cast

from datamodules import limits
from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.storage.files import reading

_CHUNK = 1 << 16
_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1"


def format_of(path: Path) -> str:
    """Return the suffix in lower case, or the one before it if the file is compressed."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def refuse_pointer(path: Path) -> None:
    """Refuse what Git leaves in place of a large file."""
    with reading(path), path.open("rb") as stored:
        if stored.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise DataError(f"{path} is a Git LFS pointer, and not the data itself. Fetch it with `git lfs pull`.")


@contextmanager
def open_text(
    path: Path, advice: str = "Save the file as UTF-8.", long_lines: bool = False
) -> Iterator[tuple[TextIO, Callable[[], int]]]:
    """Yield the text, and a function that says how many of the file's bytes have been read.

    A line over the limit is refused, unless `long_lines` promises that no line is read whole.
    """
    with reading(path), path.open("rb") as stored:
        try:
            plain = decompressed(path, stored)
            if not long_lines and (plain is not stored or path.stat().st_size > limits.LINE.most):
                plain = cast(BinaryIO, _ShortLines(plain, path))
            with io.TextIOWrapper(plain, "utf-8-sig") as text:
                yield text, stored.tell
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise DataError(f"{path} is not text in UTF-8, where it has {near!r}. {advice}") from error


class _ShortLines(io.BufferedIOBase):
    """Passes bytes on, and stops in a line that is over the limit."""

    def __init__(self, plain: BinaryIO, path: Path) -> None:
        self._plain, self._path = plain, path
        self._line, self._length = 1, 0

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return b"".join(iter(self.read1, b"")) if size is None or size < 0 else self.read1(size)

    def read1(self, size: int = -1) -> bytes:
        chunk = self._plain.read(min(size, _CHUNK) if size >= 0 else _CHUNK)
        end = b"\n" if b"\n" in chunk else b"\r"
        first, last = chunk.find(end), chunk.rfind(end)
        length = self._length + (len(chunk) if first < 0 else first)
        if self._length <= limits.LINE.most < length:
            limits.LINE.check(length, f"Line {self._line} of {self._path}", "Give each record a line, or shorten it.")
        self._line, self._length = self._line + chunk.count(end), length if last < 0 else len(chunk) - last - 1
        return chunk

    def close(self) -> None:
        self._plain.close()
        super().close()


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
