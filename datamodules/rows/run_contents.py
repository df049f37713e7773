"""Tell copies among samples that are cut from files of runs: those at the same place in files with the same bytes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.index import Indices, Ints, Keys, as_array, derive, hashes
from datamodules.loader import Identities
from datamodules.rows.file_contents import StampedFiles
from datamodules.storage.cache import cache_key
from datamodules.storage.digest import digest
from datamodules.storage.snapshot import Snapshot, content_digest


class _LargeFiles(StampedFiles):
    def digests(self, indices: Ints) -> Keys:
        return self._each(lambda file: int(content_digest(file)[:16], 16), "bytes", indices)


class RunContents(Identities):
    """A run is a file, or a folder's files.

    Args:
        runs: The files of each run, by its name.
        seen: Has their stamps.
        names: The name of each row's run. A window is in that of its first row.
        usable: The samples, if not every row is one.
        part: Names the rows, if they are only some of those in the files.
    """

    def __init__(
        self, runs: Mapping[str, Sequence[Path]], seen: Snapshot, names: np.ndarray, usable: Indices | None, part: str
    ) -> None:
        paths, self._usable, self._part = [path.absolute() for own in runs.values() for path in own], usable, part
        files = _LargeFiles.of(paths, seen) or _LargeFiles.of(list(map(Path, paths)), seen)  # Or their local copies.
        self._files: Any = files
        self._run_of_file = np.repeat(np.arange(len(runs)), list(map(len, runs.values())))
        bounds = np.r_[0, np.flatnonzero(names[1:] != names[:-1]) + 1, len(names)]
        numbers = {name: number for number, name in enumerate(runs)}
        self._starts, self._runs = bounds[:-1], np.array([numbers[name] for name in names[bounds[:-1]].tolist()])
        self._origins, counted = self._starts.copy(), Counter[int]()
        for place, (run, length) in enumerate(zip(self._runs.tolist(), np.diff(bounds).tolist(), strict=True)):
            self._origins[place] -= counted[run]  # With `timestamps`, a run's rows do not lie together.
            counted[run] += length

    def hints(self) -> Sequence[Callable[[Ints], Keys]]:
        return [partial(self._of_samples, hint) for hint in self._files.hints()]

    def digests(self, indices: Ints) -> Keys:
        return self._of_samples(self._files.digests, indices)

    def version(self) -> str:
        rows = [self._starts, self._runs, as_array(range(0) if self._usable is None else self._usable)]
        return cache_key(self._files.version(), self._part, *map(digest, rows))

    def firsts(self, indices: Ints) -> Ints:
        """Return one of these samples for each run that has any."""
        return np.sort(indices[np.unique(self._runs[self._places(indices)], return_index=True)[1]])

    def run_digests(self, indices: Ints) -> Keys:
        """Return the digest of each sample's whole run."""
        return self._of_runs(self._files.digests, self._places(indices))

    def _places(self, indices: Ints) -> Ints:
        return self._starts.searchsorted(indices, "right") - 1

    def _of_runs(self, of_files: Callable[[Ints], Keys], places: Ints) -> Keys:
        files = np.flatnonzero(np.isin(self._run_of_file, self._runs[np.bincount(places).nonzero()]))
        keys = np.full(self._run_of_file[-1] + 1, derive(self._part), np.uint64)
        np.add.at(keys, self._run_of_file[files], of_files(files))
        return keys[self._runs[places]]

    def _of_samples(self, of_files: Callable[[Ints], Keys], indices: Ints) -> Keys:
        places = self._places(indices)
        return self._of_runs(of_files, places) + hashes(0, indices - self._origins[places])
