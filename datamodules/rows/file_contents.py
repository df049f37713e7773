"""Tell which loose files have the same bytes: by their sizes, then by a piece from the middle, and only then whole."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from datamodules.errors import DataModuleError
from datamodules.index import Ints, Keys
from datamodules.loader import Identities
from datamodules.storage.archives import each_packed, is_in_remote_archive
from datamodules.storage.cache import cache_key
from datamodules.storage.digest import content_key
from datamodules.storage.path_array import FilesIn, Paths
from datamodules.storage.reads import IN_FLIGHT, side_by_side
from datamodules.storage.snapshot import Snapshot, stamp
from datamodules.storage.virtual import VirtualPath, inside, is_remote, real_name, whole_file

_MIDDLE = 4096
_WATCHED = 256
_RUN, _THREADS = 256, 8


class FileContents(Identities):
    """The files at these paths from `root`. One that cannot be read has no copy, and is left for its column to name."""

    def __init__(self, root: Path, paths: Paths) -> None:
        self._root, self._paths = root, paths

    def hints(self) -> Sequence[Callable[[Ints], Keys]]:
        return partial(self._each, _size, "sizes"), partial(self._each, _middle, "middles")

    def digests(self, indices: Ints) -> Keys:
        return self._each(lambda file: content_key(whole_file(file)), "bytes", indices)

    def version(self) -> str:
        # A store has listed every file's version, and all files of an archive have the archive's.
        names = self._paths if is_remote(self._root) else self._spread() if isinstance(self._root, VirtualPath) else ()
        stamps = Snapshot([self._root / name for name in names], tells=False).key() if names else ""
        listed = self._paths.version or zlib.crc32(self._paths.text.data)
        return cache_key(real_name(self._root), len(self._paths), listed, stamps)

    def watched(self) -> Sequence[str]:
        """Asking after each of a million files would take longer than the rest of a start."""
        if isinstance(self._root, VirtualPath):
            return ()
        folders = () if self._paths.version else dict.fromkeys(path.rpartition("/")[0] for path in self._paths)
        return [inside(self._root, name) for name in (*folders, *self._spread())]

    def _spread(self) -> list[str]:
        return [self._paths[index] for index in range(0, len(self._paths), -(-len(self._paths) // _WATCHED))]

    def _each(self, digest: Callable[[Any], int], what: str, indices: Ints) -> Keys:
        def of_run(run: Ints) -> list[int]:
            return [_or_zero(digest, inside(self._root, self._paths[index])) for index in run.tolist()]

        # A store has listed the sizes. A disk gets a few requests at a time, since it may be slow or far away too.
        size, at_once = (1, IN_FLIGHT) if is_remote(self._root) and digest is not _size else (_RUN, _THREADS)
        runs = [indices[start : start + size] for start in range(0, len(indices), size)]
        found: Iterator[tuple[int, int]] = enumerate(chain.from_iterable(side_by_side(of_run, runs, at_once)))
        if is_in_remote_archive(self._root) and digest is not _size:
            files = FilesIn(self._root, self._paths, indices)
            found = each_packed(lambda place: _or_zero(digest, files[place]), files)
        digests, task = np.zeros(len(indices), np.uint64), f"Looking for copies, by {what}"
        for place, key in tqdm(found, task, len(indices), delay=2, mininterval=1, unit=" files"):
            digests[place] = key
        return digests


class StampedFiles(FileContents):
    """Files whose stamps are all known."""

    def __init__(self, root: Path, paths: Paths, seen: Snapshot) -> None:
        super().__init__(root, paths)
        self._seen = seen

    @classmethod
    def of(cls, paths: Sequence[Any], seen: Snapshot) -> "StampedFiles | None":
        """Take absolute paths. Return None unless they lie all on a disk, or all in one store."""
        roots = {VirtualPath(path.store) if isinstance(path, VirtualPath) else Path(path.anchor) for path in paths}
        root: Any = roots.pop()
        return None if roots else cls(root, Paths.of("/".join(path.parts[1:]) for path in paths), seen)

    def version(self) -> str:
        return self._seen.key()

    def watched(self) -> Sequence[str]:
        return ()


def _or_zero(digest: Callable[[Any], int], file: Any) -> int:
    try:
        return digest(file)
    except DataModuleError:
        raise
    except (OSError, ValueError):
        return 0


def _size(file: Any) -> int:
    return stamp(file)[0]


def _middle(file: Any) -> int:
    if isinstance(file, VirtualPath):
        start = max((size := _size(file)) - _MIDDLE, 0) // 2
        if is_in_remote_archive(file):  # It has been fetched whole, with its neighbours.
            return content_key(whole_file(file)[start : start + _MIDDLE])
        return content_key(file.span(start, min(start + _MIDDLE, size)).fetch())
    with open(file, "rb", buffering=0) as opened:
        opened.seek(max(opened.seek(0, 2) - _MIDDLE, 0) // 2)
        return content_key(opened.read(_MIDDLE))
