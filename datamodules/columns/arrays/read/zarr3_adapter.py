"""A remote folder as a read-only store of version 3 of the zarr library."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from zarr.abc.store import Store

from datamodules.columns.arrays.read.zarr_store import StoredFile, stored_file
from datamodules.storage.virtual import VirtualPath


class Zarr3Folder(Store):
    """The library asks for a range only of a shard, which is a file of many chunks."""

    supports_writes = supports_deletes = False
    supports_partial_writes: Any = False
    supports_listing = True

    def __init__(self, path: VirtualPath, keeps_chunks: bool) -> None:
        super().__init__(read_only=True)
        self._path, self._keeps_chunks = path, keeps_chunks

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Zarr3Folder) and other._path == self._path

    def __str__(self) -> str:
        return str(self._path)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await asyncio.to_thread(self._read, key, byte_range)
        return None if content is False else prototype.buffer.from_bytes(content)

    def _read(self, key: str, part: Any) -> Any:
        file = stored_file(self._path, key)
        if part is None or not file.is_file():
            return StoredFile(file, self._keeps_chunks).fetch()
        size = file.stat().st_size
        start = max(size - part.suffix, 0) if hasattr(part, "suffix") else getattr(part, "offset", None)
        return file.span(part.start if start is None else start, min(getattr(part, "end", size), size)).fetch()

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self._path / key).is_file)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._path.store.below((self._path / prefix).key):
            yield f"{prefix.strip('/')}/{key}".lstrip("/")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for child in (self._path / prefix).iterdir():
            yield child.name

    async def set(self, *_: Any) -> None:  # type: ignore[override]
        raise PermissionError(f"{self._path} is only read.")

    delete = set_partial_values = set  # type: ignore[assignment]
