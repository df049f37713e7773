"""Keep the splits of a DataModule to one version of its files, though each split is opened only when it is needed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.snapshot import ABSENT, Snapshot, on_snapshot, stamp_or_absent
from datamodules.storage.virtual import VirtualPath

_PROBED_ON_DISK, _PROBED_IN_STORES = 1024, 4


class OneVersion:
    """Refuses to read more files once one that was read earlier has changed. One that is gone is no other version."""

    def __init__(self, cache_root: Path) -> None:
        self._cache = os.path.join(cache_root.absolute(), "")
        self._read: dict[Any, tuple[int, ...]] = {}

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Open a split in the block. Its files are those of which a `Snapshot` is taken."""
        taken: list[Snapshot] = []

        def note(snapshot: Snapshot) -> None:
            if not taken:
                self._require_unchanged()
            taken.append(snapshot)

        token = on_snapshot.set(note)
        try:
            yield
        finally:
            on_snapshot.reset(token)
        for snapshot in taken:
            for number in _spread(range(len(snapshot.paths)), _PROBED_ON_DISK):
                path, stamp = snapshot.paths[number], snapshot.stamp_of(number)
                if stamp != ABSENT and not str(path).startswith(self._cache):
                    self._read.setdefault(path, stamp[:2])

    def _require_unchanged(self) -> None:
        local = [path for path in self._read if not isinstance(path, VirtualPath)]
        remote = [path for path in self._read if isinstance(path, VirtualPath)]
        changed = [path for path in local if stamp_or_absent(path)[:2] not in (self._read[path], ABSENT[:2])]
        changed += [path for path in _spread(remote, _PROBED_IN_STORES) if path.store.has_changed(path.key)]
        if changed:
            raise DataError(
                f"{changed[0]} has changed since it was opened, so a split that is opened now could be of another "
                "version of the data. Make a new DataModule to read the files as they are now."
            )


def _spread(items: Sequence[Any], most: int) -> Sequence[Any]:
    return items[:: len(items) // most + 1]
