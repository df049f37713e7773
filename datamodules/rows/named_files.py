"""Find the files that a table's cells name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from datamodules.errors import DataError, MissingDataError
from datamodules.rows.fields import WantedFiles
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.parts import is_manifest
from datamodules.rows.tables.cells import numbered
from datamodules.rows.tables.opening import Joined
from datamodules.rows.tables.reader import Table
from datamodules.storage.listing import Suffixes, child, subfolders
from datamodules.storage.path_array import Paths
from datamodules.storage.urls import parse_url, without_secrets
from datamodules.storage.virtual import VirtualPath, can_list, inside, lists, look_up, real_name

_SHOWN = 20
_PROBED = 100
_SPLITS = "train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing", "evaluation"

_Start = tuple[Path, list[str]]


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


def _starts(root: Path, split: str, names: list[str], table: Table, wanted: WantedFiles) -> Iterator[_Start]:
    """Yield each folder that the names may start from, with the names as seen from there."""
    folders, top = [file.absolute().parent for file in table.files], root.absolute().parts
    is_metadata = all(file.name.lower().startswith("metadata.") for file in table.files)
    is_apart = (is_metadata or (wanted.kind.has_parts and is_manifest(table))) and any(
        folder.name.lower() in _SPLITS or folder.parts[:-1][: len(top)] == top for folder in folders
    )
    if is_apart:
        yield _beside(folders, names, table)
    yield root, names
    if folders and wanted.kind.has_parts:  # Before train's folder, since val may share recordings and not be refused.
        yield _beside(folders, names, table)
    for name in ("val", "valid", "validation", *["train"] * (not is_apart)) if split == "val" else (split,):
        if folder := lists(root) and child(root, name, f"{name}_{wanted.kind.word}s", f"{name}_{wanted.kind.word}"):
            yield folder, names
    if folders and not is_apart:
        yield _beside(folders, names, table)
    for usual in wanted.kind.usual_folders:
        if folders:
            yield _beside([folder / usual for folder in folders], names, table)
        yield root / usual, names


def _beside(folders: list[Path], names: list[str], table: Table) -> _Start:
    """Start each row's name from the folder of its own file."""
    top = folders[0]
    while top != top.parent and any(folder.parts[: len(top.parts)] != top.parts for folder in folders):
        top = top.parent
    if not isinstance(table, Joined):
        return top, names
    if not table.counts:
        with table.columns(table.names[:1]):  # That counts the rows of each file.
            pass
    heads = ("".join(f"{part}/" for part in folder.parts[len(top.parts) :]) for folder in folders)
    each = chain.from_iterable(map(repeat, heads, table.counts))
    return top, [name if os.path.isabs(name) else head + name for head, name in zip(each, names, strict=True)]


def _hint_of_subfolder(root: Path, names: list[str], suffixes: Suffixes) -> str:
    """An archive often has all its files in one folder, and a published set in one beside its tables."""
    near = subfolders(root)[:_SHOWN] if lists(root) else []
    return next((f" Some are in {root / own}." for own in near if any(Finder(root / own, suffixes).find(names))), "")


def named_files(names: list[str], root: Path, split: str, table: Table, wanted: WantedFiles) -> FolderFiles:
    """Return each row's file. Where bad files are skipped, a missing one is left for the column to find.

    The names start from `root`, or from a folder in it that is named after the split, as Kaggle's often do, or else
    beside the table. Those in a `metadata` file or a manifest that has a folder of its own start from there first.
    """
    if isinstance(root, VirtualPath):  # A whole URL is as good as an absolute path.
        plain = names if can_list(root) else (_unescaped(name, root) for name in names)
        names = [name.removeprefix(f"{root}/") for name in plain]
    probed = [row for row, name in enumerate(names) if not name.startswith("/")] or [0]  # Others fit any start.
    probed = probed[:: -(-len(probed) // _PROBED)]
    tried = ((Finder(top, wanted.kind.suffixes), own) for top, own in _starts(root, split, names, table, wanted))
    first = next(tried)
    fitting = ((finder, own) for finder, own in chain([first], tried) if any(finder.find([own[n] for n in probed])))
    finder, names = next(fitting, first)
    found = finder.find(names)
    if None in found and not (wanted.skips and any(found)):
        missing = [row for row, path in enumerate(found) if path is None]
        lines = "".join(
            f"\n  {table.describe(row, line=False)}: {without_secrets(names[row])!r}" for row in missing[:_SHOWN]
        )
        raise MissingDataError(
            f"{len(missing)} of the {len(names)} rows name {wanted.kind.one} that is not in "
            f"{finder.root.absolute()}. File names start from `data_dir`, or beside the table. Correct that or "
            "the rows"
            + (f", or set `{wanted.kind.skip_option}` to skip." if any(found) and wanted.kind.skip_option else ".")
            + " Ids that were read as numbers have lost any leading zeros." * names[missing[0]].isdigit()
            + _hint_of_subfolder(root, [names[row] for row in probed], wanted.kind.suffixes)
            + " For URLs, set `data_dir` to what all of them start with." * bool(parse_url(names[missing[0]]))
            + " A web server lists no files, so names must be exact, with their suffixes." * (not can_list(root))
            + lines
            + f"\n  and {len(missing) - _SHOWN} more" * (len(missing) > _SHOWN)
        )
    paths = [path or name for path, name in zip(found, names, strict=True)]
    return FolderFiles(finder.root, Paths.of(paths), wanted.kind, numbered(paths)[0])


def _unescaped(name: str, root: VirtualPath) -> str:
    """Undo the escapes of a web address. The server is still asked for it as it was written."""
    if not (url := parse_url(name)):
        return name
    root.store.note_spelling(url.key)
    return unquote(name)
