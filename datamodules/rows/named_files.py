"""Find the files that a table's cells name."""

import os
from collections.abc import Iterator
from itertools import chain, compress, repeat
from pathlib import Path
from urllib.parse import unquote

from datamodules.errors import MissingDataError
from datamodules.rows.fields import FileKind, WantedFiles
from datamodules.rows.finder import Finder
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.name_starts import Place, Start, Starts, probed_rows
from datamodules.rows.parts import is_manifest
from datamodules.rows.rows import Request
from datamodules.rows.tables.cells import numbered
from datamodules.rows.tables.opening import Joined
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.some_rows import SomeRows
from datamodules.storage.listing import Suffixes, child, subfolders
from datamodules.storage.path_array import Paths
from datamodules.storage.urls import parse_url, without_secrets
from datamodules.storage.virtual import VirtualPath, can_list, lists

_SHOWN = 20
_SPLITS = "train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing", "evaluation"


def _start(names: list[str], request: Request, split: str, table: Table, kind: FileKind) -> Start:
    """Look in `data_dir` and beside the table, and last in train's folder for val, and in the working folder.

    If none of those has any of the files, return where they were most expected.
    """
    root, folders = request.root, [file.absolute().parent for file in table.files]
    starts, top = Starts(names, kind.suffixes, folders, request, split), root.absolute().parts
    is_metadata = all(file.name.lower().startswith("metadata.") for file in table.files)
    is_apart = (is_metadata or (kind.has_parts and is_manifest(table))) and any(
        folder.name.lower() in _SPLITS or folder.parts[:-1][: len(top)] == top for folder in folders
    )

    def named_after(*splits: str) -> Iterator[Place]:
        for name in splits:
            if folder := lists(root) and child(root, name, f"{name}_{kind.word}s", f"{name}_{kind.word}"):
                yield folder, names

    own = ("val", "valid", "validation") if split == "val" else (split,)
    trains = named_after(*["train"] * (split == "val" and not is_apart))
    usual = ((root / name, names) for name in kind.usual_folders)
    in_root = chain([(root, names)], named_after(*own), trains if starts.is_with_train else (), usual)
    near = [folders, *([folder / name for folder in folders] for name in kind.usual_folders)] if folders else []
    beside = (_beside(each, names, table) for each in near)
    start = starts.first(chain(beside, in_root)) if is_apart else starts.choose(in_root, beside, table.origin)
    if start := start or starts.first(chain(trains, [(Path(), names)])):
        return start
    is_beside = folders and (is_apart or not (request.is_root_given or root.is_dir()))
    expected, names = _beside(folders, names, table) if is_beside else (root, names)
    return Start(Finder(expected, kind.suffixes), names, [])


def _beside(folders: list[Path], names: list[str], table: Table) -> Place:
    """Start each row's name from the folder of its own file."""
    top = folders[0]
    while top != top.parent and any(folder.parts[: len(top.parts)] != top.parts for folder in folders):
        top = top.parent
    whole, marks = (table.whole, table.marks) if isinstance(table, SomeRows) else (table, repeat(True))
    if not isinstance(whole, Joined):
        return top, names
    if not whole.counts:
        with whole.columns(whole.names[:1]):  # That counts the rows of each file.
            pass
    heads = ("".join(f"{part}/" for part in folder.parts[len(top.parts) :]) for folder in folders)
    each = compress(chain.from_iterable(map(repeat, heads, whole.counts)), marks)
    return top, [name if os.path.isabs(name) else head + name for head, name in zip(each, names, strict=True)]


def _hint_of_subfolder(root: Path, names: list[str], suffixes: Suffixes) -> str:
    """An archive often has all its files in one folder, and a published set in one beside its tables."""
    near = subfolders(root)[:_SHOWN] if lists(root) else []
    return next((f" Some are in {root / own}." for own in near if any(Finder(root / own, suffixes).find(names))), "")


def named_files(names: list[str], request: Request, split: str, table: Table, wanted: WantedFiles) -> FolderFiles:
    """Return each row's file. Where bad files are skipped, a missing one is left for the column to find."""
    root = request.root
    if isinstance(root, VirtualPath):  # A whole URL is as good as an absolute path.
        plain = names if can_list(root) else (_unescaped(name, root) for name in names)
        names = [name.removeprefix(f"{root}/") for name in plain]
    finder, names, _ = _start(names, request, split, table, wanted.kind)
    found = finder.find(names)
    if None in found and not (wanted.skips and any(found)):
        missing = [row for row, path in enumerate(found) if path is None]
        lines = "".join(
            f"\n  {table.describe(row, line=False)}: {without_secrets(names[row])!r}" for row in missing[:_SHOWN]
        )
        raise MissingDataError(
            f"{len(missing)} of the {len(names)} rows name {wanted.kind.one} that is not in "
            f"{finder.root.absolute()}. File names start from `data_dir`, beside the table, or in the working folder. "
            "Correct that or the rows"
            + (f", or set `{wanted.kind.skip_option}` to skip." if any(found) and wanted.kind.skip_option else ".")
            + " Ids that were read as numbers have lost any leading zeros." * names[missing[0]].isdigit()
            + _hint_of_subfolder(root, [names[row] for row in probed_rows(names)], wanted.kind.suffixes)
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
