"""Give the zarr library a folder or a URL to read, once it is known to hold no pickles."""

import json
import os
import threading
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.storage.reads import Read
from datamodules.storage.virtual import VirtualPath, lists

_METADATA = ".zarray", ".zmetadata", "zarr.json", ".zgroup", ".zattrs"
_CODEC_KEYS = "filters", "compressor", "codecs", "storage_transformers"
_listing_locks: dict[int, threading.Lock] = {}
"""One for each process, since the library asks for many chunks at once."""


def zarr_store(path: Path, keeps_chunks: bool) -> Any:
    """Return what `zarr` opens for a folder. A remote one is read through our own retries, checks and cache."""
    zarr = optional("zarr", "cubes")
    if not isinstance(path, VirtualPath):
        for file in (file for pattern in ("*/.zarray", "*/zarr.json", "zarr.json") for file in path.glob(pattern)):
            _refuse_pickles(file, json.loads(file.read_bytes()))
        return path
    if not (lists(path) or (path / ".zmetadata").is_file() or _lists_its_arrays(path / "zarr.json")):
        raise DataError(f"{path} is in a store that will not list it. Run `zarr.consolidate_metadata` on it.")
    if zarr.__version__.startswith("2."):
        from datamodules.columns.arrays.read.zarr2_adapter import Zarr2Folder as Adapter
    else:
        from datamodules.columns.arrays.read.zarr3_adapter import Zarr3Folder as Adapter  # type: ignore[assignment]
    return Adapter(path, keeps_chunks)


def list_chunks(array: Path) -> None:
    """Learn which chunks a remote array has, and pin their versions. The store's other arrays are never listed."""
    if isinstance(array, VirtualPath) and lists(array.parent):
        with _listing_locks.setdefault(os.getpid(), threading.Lock()):
            array.store.below(array.key)


def stored_file(store: VirtualPath, key: str) -> VirtualPath:
    """Return the path of a file that the library asks for."""
    if (file := store / key).name not in _METADATA:
        list_chunks(store / key.partition("/")[0])  # type: ignore[arg-type]
    return file


class StoredFile(Read):
    """A chunk or a file of metadata. It gives False if there is none, as for a chunk of only the fill value."""

    def __init__(self, path: VirtualPath, keeps_chunks: bool, size: int = 0) -> None:
        self._path, self._keeps, self.name, self.size = path, keeps_chunks, (path.store.token, path.key), size

    @property
    def requests(self) -> int:
        return 0 if self._keeps else 1

    def fetch(self) -> Any:
        if not (path := self._path).is_file():
            if path.name not in _METADATA:
                path.store.require_known(path.key)
            return False
        content = path.read_copy() if self._keeps or path.name in _METADATA else path.span().fetch()
        if path.name in _METADATA[:3]:
            _refuse_pickles(path, json.loads(content))
        return content


def _lists_its_arrays(file: VirtualPath) -> bool:
    return file.is_file() and bool(json.loads(file.read_bytes()).get("consolidated_metadata"))


def _refuse_pickles(file: Any, about: Any) -> None:
    """Zarr lets an array name pickle as its codec, which would run code from the file."""
    if isinstance(about, dict):
        if "pickle" in json.dumps([about.get(key) for key in _CODEC_KEYS]).lower():
            raise DataError(f"{file.parent} is stored as pickles, which can run code. Save it as numbers or text.")
        for name, inner in about.items():  # Consolidated metadata holds that of each array.
            if (name != "attributes" or "node_type" not in about) and not name.endswith(".zattrs"):
                _refuse_pickles(file, inner)
