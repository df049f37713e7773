"""List the files under a folder in torchvision's order, and cache the listing until a folder changes."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import DataError
from datamodules.storage.cache import cache_key
from datamodules.storage.inventory import cache_folder
from datamodules.storage.path_array import Paths
from datamodules.storage.signatures import starting_with
from datamodules.storage.snapshot import ABSENT, Stamp, stamp, wait_out_tick
from datamodules.storage.stamped import Found, while_unchanged
from datamodules.storage.virtual import VirtualPath

_FOLDER = cache_folder("listings", "listings of folders")

Suffixes = tuple[str, ...]

_VERSION = 7
_CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


@dataclass(frozen=True, eq=False)
class Listing:
    """The files under a folder: first those directly in it, then those under each subfolder, in sorted order."""

    paths: Paths
    subfolders: list[str]
    counts: NDArray[np.int64]
    """The number of files directly in the folder, then the number under each subfolder."""
    unread: list[str]
    """The files that have one of the `unread_suffixes`, and no listed file of their name beside them, and those
    with any other name that start with the `signature`."""
    with_files: list[str]
    """The folders at any depth below it that have files directly in them."""


def subfolders(folder: Path) -> list[str]:
    """Return the sorted subfolder names, without hidden and system folders. A missing folder has none."""
    if isinstance(folder, VirtualPath):
        return sorted(name for name in folder.store.children(folder.key)[0] if not name.startswith(_CLUTTER))
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(_CLUTTER))


def is_clutter(key: str) -> bool:
    """Whether a file, or a folder on its path, is hidden or the system's."""
    return any(part.startswith(_CLUTTER) for part in key.split("/"))


def child(folder: Path, *names: str) -> Path | None:
    """Return the first of these subfolders that exists, in any letter case."""
    return child_among(folder, subfolders(folder), names)


def child_among(folder: Path, listed: Iterable[str], names: Iterable[str]) -> Path | None:
    """Do the same where the subfolders are `listed` already."""
    found = {name.lower(): name for name in listed}
    return next((folder / found[name.lower()] for name in names if name.lower() in found), None)


def list_files(
    folder: Path, suffixes: Suffixes, unread_suffixes: Suffixes, cache_root: Path, signature: bytes = b""
) -> Listing:
    """List the files that have these suffixes, in any letter case. The listing is cached until a folder changes."""
    kinds = suffixes, unread_suffixes, signature
    if isinstance(folder, VirtualPath):  # Only a new listing could show that a bucket's has changed.
        return _of_store(folder, *kinds)
    root = folder.resolve()

    def walk() -> tuple[Found, dict[str, Stamp]]:
        done = _Walk(folder, *kinds)
        own = {name: value for name, value in vars(done.listing).items() if name != "paths"}
        own["counts"] = done.listing.counts.tolist()
        stamps = {os.path.join(root, name): was for name, was in done.stamps.items()}
        return own | vars(done.listing.paths) | {"version": cache_key(stamps, kinds)}, stamps

    entry = cache_root / _FOLDER / cache_key(_VERSION, str(root), repr(kinds)) / "listing.bin"
    saved = while_unchanged(entry, walk, f"The listing of {folder}")
    paths = Paths(saved["text"], saved["bounds"], saved["version"])
    return Listing(paths, saved["subfolders"], np.array(saved["counts"]), saved["unread"], saved["with_files"])


def _of_store(root: Any, suffixes: Suffixes, unread_suffixes: Suffixes, signature: bytes) -> Listing:
    folders: dict[str, list[str]] = {"": []}
    others: dict[str, list[str]] = {}
    for key in root.store.below(root.key):
        if not is_clutter(key):
            folder, _, name = key.rpartition("/")
            files = folders.setdefault(folder, [])
            if name.lower().endswith(suffixes):
                files.append(name)
            elif signature or name.lower().endswith(unread_suffixes):
                others.setdefault(folder, []).append(name)
    order = sorted(folders, key=lambda folder: (folder.partition("/")[0], folder))
    counts = Counter[str]()
    for folder in order:
        counts[folder.partition("/")[0]] += len(folders[folder])
    paths = Paths.of(f"{folder}/{name}".lstrip("/") for folder in order for name in sorted(folders[folder]))
    with_files = [folder for folder in order[1:] if folders[folder]]
    alone = [path for folder, names in others.items() for path in _unmatched(folder, names, folders[folder])]
    unread = _of_the_kind(root, alone, unread_suffixes, signature)
    return Listing(paths, list(counts)[1:], np.array(list(counts.values())), unread, with_files)


def _unmatched(folder: str, unread: list[str], files: list[str]) -> list[str]:
    """A camera's `1.CR2` is matched by `1.JPG`, and a converted `1.heic` by `1.heic.jpg` too."""
    stems = {os.path.splitext(name)[0] for name in files} if unread else set()
    alone = (name for name in unread if "." not in name or stems.isdisjoint((name, os.path.splitext(name)[0])))
    return [f"{folder}/{name}".lstrip("/") for name in alone]


def _of_the_kind(root: Path, paths: list[str], unread_suffixes: Suffixes, signature: bytes) -> list[str]:
    known = [path for path in paths if path.lower().endswith(unread_suffixes)]
    return known + starting_with(signature, root, sorted(set(paths).difference(known)))


class _Walk:
    """Scans a folder tree for files, and records each folder's size and times in `stamps`."""

    def __init__(self, root: Path, suffixes: Suffixes, unread_suffixes: Suffixes, signature: bytes) -> None:
        self._root, self._suffixes = root, suffixes
        self._unread_suffixes = ("",) if signature else unread_suffixes
        self._unread: list[str] = []
        self.stamps: dict[str, tuple[int, int, int]] = {}
        self._with_files: list[str] = []
        loose, names = self._scan("")
        counts = [len(loose)]

        def paths() -> Iterator[str]:
            yield from loose
            for name in names:
                below = [f"{folder}/{file}" for folder, files in sorted(self._below(name, ())) for file in files]
                counts.append(len(below))
                yield from below

        listed = Paths.of(paths())
        unread = _of_the_kind(root, self._unread, unread_suffixes, signature)
        self.listing = Listing(listed, names, np.array(counts), unread, self._with_files)

    def _below(self, folder: str, ancestors: tuple[Path, ...]) -> Iterator[tuple[str, list[str]]]:
        real = (self._root / folder).resolve()
        if real in (self._root.resolve(), *ancestors):
            raise DataError(f"{self._root / folder} links back to a folder above it. Remove the link.")
        files, names = self._scan(folder)
        if files:
            self._with_files.append(folder)
        yield folder, files
        for name in names:
            yield from self._below(f"{folder}/{name}", (*ancestors, real))

    def _scan(self, folder: str) -> tuple[list[str], list[str]]:
        path, files, folders, unread = self._root / folder, [], [], []
        try:
            self.stamps[folder] = stamp(path)
            wait_out_tick(*self.stamps[folder][1:])
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.name.startswith(_CLUTTER):
                        continue
                    if entry.is_dir():
                        folders.append(entry.name)
                    elif entry.name.lower().endswith(self._suffixes):
                        files.append(entry.name)
                    elif entry.is_symlink() and not os.path.exists(entry):  # It may yet lead to a folder.
                        self.stamps[os.path.join(folder, entry.name)] = ABSENT
                    elif entry.name.lower().endswith(self._unread_suffixes):
                        unread.append(entry.name)
        except OSError as error:
            raise DataError(f"Cannot list {path}: {error.strerror}.") from error
        self._unread += _unmatched(folder, unread, files)
        return sorted(files), sorted(folders)
