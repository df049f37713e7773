"""Choose the folder that a table's file names start from: `data_dir`, or the table's own."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from datamodules.rows.finder import Finder
from datamodules.rows.rows import Request
from datamodules.rules import refuse
from datamodules.storage.listing import Suffixes
from datamodules.storage.patterns import is_pattern, matches
from datamodules.storage.virtual import VirtualPath, inside, real_name, whole_file

_PROBED = 100

Place = tuple[Path, list[str]]
"""A folder, and the names as seen from there."""


class Start(NamedTuple):
    """A place that has been tried."""

    finder: Finder
    names: list[str]
    probed: list[Any]
    """The file of each row that was tried, or None."""


def probed_rows(names: list[str]) -> list[int]:
    """Return the few rows by which a place is tried. An absolute path would fit any."""
    rows = [row for row, name in enumerate(names) if not name.startswith("/")] or [0]
    return rows[:: -(-len(rows) // _PROBED)]


class Starts:
    """Tries places for the names of a split's table, which lies in `folders`."""

    def __init__(
        self, names: list[str], suffixes: Suffixes, folders: Sequence[Path], request: Request, split: str
    ) -> None:
        self._rows, self._suffixes, self._is_root_given = probed_rows(names), suffixes, request.is_root_given
        self._root, self._own = real_name(request.root), set(map(real_name, folders))
        self._homes = self._own if split == "train" or not folders else _training_folders(request)
        self.is_with_train = self._own <= self._homes

    def first(self, places: Iterable[Place]) -> Start | None:
        """Return the first place that has any of the files."""
        for top, names in places:
            if isinstance(top, VirtualPath) or top.is_dir():  # Else ../a.wav would be found, and could not be opened.
                finder = Finder(top, self._suffixes)
                if any(found := finder.find([names[row] for row in self._rows])):
                    return Start(finder, names, [path and inside(top, path) for path in found])
        return None

    def choose(self, in_root: Iterable[Place], beside: Iterable[Place], origin: str) -> Start | None:
        """Return the place in `data_dir` or that beside the table, and refuse to guess between different files."""
        ours = self.first(in_root)
        is_elsewhere = self._is_root_given and self.is_with_train and self._root not in self._homes
        root_wins = is_elsewhere or self._own <= {self._root}
        if ours and all(ours.probed) and root_wins:
            return ours
        if not ((theirs := self.first(beside)) and ours):
            return ours or theirs
        pairs = dict.fromkeys(zip(ours.probed, theirs.probed, strict=True))
        if not (both := [(a, b) for a, b in pairs if a and b and real_name(a) != real_name(b)]):
            return min(ours, theirs, key=lambda start: start.probed.count(None))
        if self._root in self._homes and not root_wins:
            return theirs
        if not root_wins and (pair := next(((a, b) for a, b in both if whole_file(a) != whole_file(b)), None)):
            refuse(
                f"A name in {origin} fits both {real_name(pair[0])} in `data_dir` and {real_name(pair[1])} beside the "
                "table, which differ. "
                + (
                    "Set `data_dir` to the absolute path of the folder that is meant."
                    if self.is_with_train
                    else "Write absolute paths in the table, or for the first, move the table into `data_dir`."
                )
            )
        return ours


def _training_folders(request: Request) -> set[str]:
    """Go by what `path` says, since its files may be gone. It may start from `data_dir`."""
    paths: list[Path] = []
    for path in request.training_paths:
        if isinstance(path, VirtualPath):
            paths.append(path)
        else:
            paths += matches(path) or [request.root / path]
            if isinstance(paths[-1], Path) and not paths[-1].exists():
                paths += (is_pattern(path) and matches(paths[-1])) or [path]
    return {real_name(path.absolute().parent) for path in paths}
