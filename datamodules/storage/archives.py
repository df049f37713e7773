"""Unpack an archive safely, without touching files that are already there."""

import subprocess
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from datamodules.errors import DataError


@contextmanager
def unpacked(archive: Path, beside: Path) -> Iterator[Path]:
    """Unpack the archive into a temporary folder inside `beside`, and yield that folder."""
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=beside) as scratch:
        try:
            _extract(archive, scratch)
        except (tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, zlib.error) as error:
            raise DataError(f"cannot be unpacked ({str(error).splitlines()[0].rstrip(':')})") from error
        yield Path(scratch)


def _extract(archive: Path, folder: str) -> None:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder)  # It drops absolute roots and "..", and makes no links.
    elif archive.suffix == ".rar":
        # bsdtar refuses paths that lead outside the folder, through links too.
        done = subprocess.run(
            ["bsdtar", "-xf", archive, "--no-same-owner", "-C", folder], capture_output=True, text=True
        )
        if done.returncode:
            raise OSError(done.stderr or "bsdtar failed")
    else:
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")


def move_missing(origin: Path, target: Path) -> None:
    """Move into `target` the files of `origin` that it lacks. Each is renamed, so it appears whole or not at all."""
    for entry in origin.iterdir():
        destination = target / entry.name
        if not destination.exists():
            entry.rename(destination)
        elif entry.is_dir():
            move_missing(entry, destination)
