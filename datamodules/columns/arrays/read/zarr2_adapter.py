"""A remote folder as a read-only store of version 2 of the zarr library."""

from collections.abc import Iterator
from typing import Any

from zarr import storage

from datamodules.columns.arrays.read.zarr_store import StoredFile, stored_file
from datamodules.storage.reads import side_by_side
from datamodules.storage.virtual import VirtualPath

_Store: Any = vars(storage)["Store"]


class Zarr2Folder(_Store):
    """A mapping from keys to files."""

    _writeable = _erasable = False

    def __init__(self, path: VirtualPath, keeps_chunks: bool) -> None:
        self._path, self._keeps_chunks = path, keeps_chunks

    def __getitem__(self, key: str) -> bytes:
        return self.getitems([key])[key]

    def getitems(self, keys: list[str], **_: Any) -> dict[str, bytes]:
        files = [StoredFile(stored_file(self._path, key), self._keeps_chunks) for key in keys]
        contents = zip(keys, side_by_side(StoredFile.fetch, files), strict=True)
        return {key: content for key, content in contents if content is not False}

    def __contains__(self, key: str) -> bool:
        return stored_file(self._path, key).is_file()

    def __iter__(self) -> Iterator[str]:
        return self._path.store.below(self._path.key)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def listdir(self, path: str = "") -> list[str]:
        return sorted(child.name for child in (self._path / path).iterdir())

    def __setitem__(self, *_: Any) -> None:
        raise PermissionError(f"{self._path} is only read.")

    __delitem__ = __setitem__
