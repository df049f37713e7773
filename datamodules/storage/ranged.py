"""Read parts of a file that lies on a disk or in a store."""

from pathlib import Path
from typing import BinaryIO, cast

from datamodules.errors import StoreError
from datamodules.storage.extents import Extent
from datamodules.storage.neighbours import PackedFile
from datamodules.storage.snapshot import Snapshot, changed, stamp
from datamodules.storage.virtual import VirtualPath, is_remote


class RangedFile:
    """Refuses to read once the file has changed. It keeps no handle, so there can be thousands."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_remote = path.absolute(), is_remote(path)
        self._stamp = Snapshot([self.path]).stamp_of(0)[:2]

    def member(self, start: int, stop: int, room: int) -> PackedFile:
        """Describe a range of a remote file."""
        return PackedFile(cast(VirtualPath, self.path), start, stop, room)

    def extent(self, first: int, size: int) -> Extent:
        """Describe a file that lies in this one."""

        def request(start: int, stop: int) -> PackedFile:
            return self.member(first + start, first + stop, size)

        def read(start: int, stop: int) -> bytes:
            return self.read(first + start, first + stop)

        return Extent(size, read, request if self.is_remote else None, is_packed=True)

    def read(self, start: int, stop: int) -> bytes:
        """Return a range."""
        if not isinstance(self.path, Path):
            return self.path.span(start, stop).result()
        try:
            with open(self.path, "rb", buffering=0) as file:
                file.seek(start)
                content, now = file.read(stop - start), stamp(file.fileno())
        except OSError as error:
            raise StoreError(f"Cannot read {self.path}: {error.strerror}.") from error
        if now[:2] != self._stamp:
            raise changed(self.path)
        return content


def streamed(path: Path) -> BinaryIO:
    """Open a file to read it through once. A remote one is not copied to the cache."""
    return path.stream() if isinstance(path, VirtualPath) else path.open("rb")
