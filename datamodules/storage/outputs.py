"""The rule for every file that is written outside the cache: it replaces only our own, unchanged output.

A file that we write is marked with a signature of its content. The mark is an extended attribute, which adds nothing to
the user's folder, or else a hidden file beside it. An edit or a lost mark makes the file the user's.
"""

import filecmp
import os
import sys
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from datamodules.errors import OptionError
from datamodules.storage.files import replacing
from datamodules.storage.scratch import scratch_folder
from datamodules.storage.snapshot import content_digest
from datamodules.storage.urls import written_path

_ATTRIBUTE = "user.datamodules.written"
_HASHED = 1 << 25
"""Bytes. A larger file is known by its size and its time of change."""
_inputs: ContextVar[Container[Path]] = ContextVar("inputs", default=())


@contextmanager
def protecting(inputs: Container[Path]) -> Iterator[None]:
    """Replace none of these files in the block, even if we wrote them. They are looked up with links resolved."""
    token = _inputs.set(inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


def objection_to(path: Path) -> str | None:
    """Say why this file may not be written, or return None if it may."""
    if not os.path.exists(path := _real(path)):
        return None
    if path in _inputs.get():
        return "which the data is read from, or another option names"
    if path.is_file() and (not path.stat().st_size or _signature(path) in _marks(path)):
        return None
    return "which is not as this package wrote it, and would be lost"


def require_writable(path: Path, option: str) -> None:
    """Raise if this file may not be written. `option` is what chooses its place."""
    if objection := objection_to(path):
        raise OptionError(f"Cannot write over {path}, {objection}. Choose another `{option}`, or move the file.")


def writing(path: Path, option: str) -> AbstractContextManager[Path]:
    """Do `replacing`, if the file may be replaced."""
    return replacing(_real(path), lambda unfinished, _: _put_in_place({unfinished: path}, option))


@contextmanager
def writing_into(folder: str | Path, option: str) -> Iterator[Path]:
    """Yield an empty folder for another library to write in. Then all its files move into `folder`, or none do."""
    (folder := written_path(folder, option)).mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder) as unfinished:
        yield unfinished
        files = sorted(path for path in unfinished.rglob("*") if path.is_file())
        _put_in_place({file: folder / file.relative_to(unfinished) for file in files}, option)


def mark_written(path: Path) -> None:
    """Note that we wrote this file as it is now."""
    signature = _signature(path := _real(path))
    if sys.platform == "linux":
        with suppress(OSError):  # Some network file systems have no such attributes.
            os.setxattr(path, _ATTRIBUTE, signature)
            return
    _mark_file(path).write_bytes(signature)


def _put_in_place(places: dict[Path, Path], option: str) -> None:
    """A file that already has the new content stays as it is, whoever wrote it."""
    changed = {new: old for new, old in places.items() if not (old.is_file() and filecmp.cmp(new, old, shallow=False))}
    for old in changed.values():
        require_writable(old, option)
    for new, old in changed.items():
        _real(old).parent.mkdir(parents=True, exist_ok=True)
        mark_written(new.replace(_real(old)))


def _signature(path: Path) -> bytes:
    status = path.stat()
    return f"{status.st_size} {content_digest(path) if status.st_size <= _HASHED else status.st_mtime_ns}".encode()


def _marks(path: Path) -> Iterator[bytes]:
    if sys.platform == "linux":
        with suppress(OSError):
            yield os.getxattr(path, _ATTRIBUTE)
    with suppress(OSError):
        yield _mark_file(path).read_bytes()


def _mark_file(path: Path) -> Path:
    return path.with_name(f".{path.name[-200:]}.written")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
