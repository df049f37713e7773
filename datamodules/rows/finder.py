"""Find files by name, with or without their suffixes and in any letter case."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np

from datamodules.errors import DataError
from datamodules.storage.listing import Suffixes
from datamodules.storage.virtual import VirtualPath, inside, lists, look_up, real_name


class _Folder:
    """One folder's files. Listing it once is far quicker than asking for each of them."""

    def __init__(self, root: Path, spelled: str, names: list[str], suffixes: Suffixes) -> None:
        self._suffixes = suffixes
        self.real = real_name(folder := inside(root, spelled))
        self.spelled = "" if (plain := os.path.normpath(spelled)) == "." else os.path.join(plain, "")
        self._listed = _stored_files(folder, names) if isinstance(folder, VirtualPath) else _local_files(self.real)
        self.files = set(self._listed)

    def find(self, names: list[str]) -> list[str | None]:
        """Return the file of each name, or the file that has it before its suffix."""
        return [name if name in self.files else self._by_stem.get(name) or self._search(name) for name in names]

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        """The quick way, for a folder in which no two files share a stem."""
        files = [file for file in self._listed if file.isascii() and file.lower().endswith(self._suffixes)]
        found = {file.rpartition(".")[0]: file for file in files}
        return found if len(found) == len(files) else {}

    def _search(self, name: str) -> str | None:
        plain = unicodedata.normalize("NFC", name)
        found = plain if plain in self.files else self._by_other_names.get(plain)
        if found is None:
            found = self._by_other_names.get(plain := plain.casefold() + "/")
        if found == "":
            both = sorted(file for file in self.files if plain in _other_names(file, self._suffixes))
            raise DataError(f"{name!r} could be any of {both} in {self.real}. Spell it exactly in the table.")
        return found

    @cached_property
    def _by_other_names(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for file in self._listed:
            for name in _other_names(file, self._suffixes):
                found[name] = "" if name in found else file
        return found


def _local_files(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_file()]
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return []
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error


def _stored_files(folder: VirtualPath, names: list[str]) -> list[str]:
    """Where nothing can be listed, as on a web server, the names must be exact."""
    if lists(folder):
        return folder.store.children(folder.key)[1]
    folder.store.look_up(folder.key, names)
    return [name for name in dict.fromkeys(names) if (folder / name).is_file()]


def _other_names(file: str, suffixes: Suffixes) -> list[str]:
    """Those in any letter case come second, and end in a slash to keep them apart."""
    plain = unicodedata.normalize("NFC", file)  # macOS spells é as two letters.
    fitting = (suffix for suffix in suffixes if plain.lower().endswith(suffix))
    names = dict.fromkeys(
        [
            plain,
            *(
                plain[: -len(suffix)] if suffix else os.path.splitext(plain.removesuffix(".gz"))[0]
                for suffix in fitting
            ),
        ]
    )
    return [*names, *(name.casefold() + "/" for name in names)]


class Finder:
    """Turns names into paths from `root`."""

    def __init__(self, root: Path, suffixes: Suffixes) -> None:
        self.root, self._suffixes = root, suffixes
        self._folders: dict[str, _Folder] = {}
        self._spellings: dict[str, str] = {}

    def find(self, names: list[str]) -> list[str | None]:
        """Return each file's path, spelled the same way for every name of it, or None if it is missing."""
        if not any("/" in name or "\\" in name for name in names):
            return self._find_in("", names)
        wanted: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
        for row, name in enumerate(names):
            head, slash, file = name.replace("\\", "/").rpartition("/")
            rows, files = wanted[head + slash]
            rows.append(row)
            files.append(file)
        found = np.empty(len(names), object)
        look_up(self.root, (head + file for head, (_, files) in wanted.items() for file in files))
        for head, (rows, files) in wanted.items():
            found[rows] = self._find_in(head, files)
        return found.tolist()

    def _find_in(self, head: str, files: list[str]) -> list[str | None]:
        if (folder := self._folders.get(head)) is None or not lists(inside(self.root, head)):
            folder = self._folders[head] = _Folder(self.root, head, files, self._suffixes)
        spelled = self._spellings.setdefault(folder.real, folder.spelled)
        return [file and spelled + file for file in folder.find(files)]
