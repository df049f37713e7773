"""Find the image files that a table's cells name."""

import os
import unicodedata
from functools import cached_property
from pathlib import Path

from datamodules.errors import DataError, MissingDataError
from datamodules.index import Ints
from datamodules.storage.listing import IMAGE_SUFFIXES, child
from datamodules.tables.cells import numbered
from datamodules.tables.reader import Table

_SHOWN = 20
_PROBED = 100


class _Folder:
    """One folder's files. Listing it once is far quicker than asking for each of them."""

    def __init__(self, root: Path, spelled: str) -> None:
        self.real = os.path.realpath(os.path.join(root, spelled))
        self.spelled = "" if (plain := os.path.normpath(spelled)) == "." else os.path.join(plain, "")
        try:
            with os.scandir(self.real) as entries:
                self.files = {entry.name for entry in entries if entry.is_file()}
        except (FileNotFoundError, NotADirectoryError, ValueError):
            self.files = set()
        except OSError as error:
            raise DataError(f"Cannot list {self.real}: {error.strerror}.") from error

    def find(self, name: str) -> str | None:
        """Return the file of this name, or the image that has it before its suffix."""
        if name in self.files:
            return name
        name = unicodedata.normalize("NFC", name)
        if (found := self._by_other_names.get(name)) == "":
            both = sorted(file for file in self.files if name in _other_names(file))
            raise DataError(f"{name!r} could be any of {both} in {self.real}. Give the suffix in the table.")
        return found

    @cached_property
    def _by_other_names(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for file in self.files:
            for name in _other_names(file):
                found[name] = "" if name in found else file
        return found


def _other_names(file: str) -> list[str]:
    names = [] if (plain := unicodedata.normalize("NFC", file)) == file else [plain]  # macOS spells é as two letters.
    return [*names, plain.rpartition(".")[0]] if file.lower().endswith(IMAGE_SUFFIXES) else names


class Finder:
    """Turns names into paths from `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folders: dict[str, _Folder] = {}
        self._spellings: dict[str, str] = {}

    def find(self, name: str) -> str | None:
        """Return a file's path, spelled the same way for every name of it, or None if it is missing."""
        head, slash, file = name.replace("\\", "/").rpartition("/")
        if (folder := self._folders.get(head + slash)) is None:
            folder = self._folders[head + slash] = _Folder(self.root, head + slash)
        found = folder.find(file)
        return found and self._spellings.setdefault(folder.real, folder.spelled) + found


def find_files(names: list[str], root: Path, split: str, table: Table, skip: bool) -> tuple[Path, Ints, list[str]]:
    """Return the folder that the names start from, each row's place among the distinct paths, and those paths.

    That folder is `root`, unless the files are instead in one that is named after the split, as Kaggle's often are.
    """
    rows, distinct = numbered(names)
    splits = ("val", "valid", "train") if split == "val" else (split,)
    below = (child(root, name, f"{name}_images") for name in splits)
    finders = [Finder(folder) for folder in (root, *below) if folder]
    probed = distinct[:: -(-len(distinct) // _PROBED)]
    finder = next((finder for finder in finders if any(map(finder.find, probed))), finders[0])
    found = list(map(finder.find, distinct))
    if None in found and not (skip and any(found)):
        missing = [row for row, place in enumerate(rows.tolist()) if found[place] is None]
        lines = "".join(f"\n  {table.place(row, line=False)}: {names[row]!r}" for row in missing[:_SHOWN])
        raise MissingDataError(
            f"{len(missing)} of the {len(rows)} rows name an image that is not in {finder.root.absolute()}. File names "
            "start from `data_dir`. Correct that or the rows, or set `on_bad_image` to skip."
            + lines
            + f"\n  and {len(missing) - _SHOWN} more" * (len(missing) > _SHOWN)
        )
    places, paths = numbered([path or name for path, name in zip(found, distinct, strict=True)])
    return finder.root, places[rows], paths
