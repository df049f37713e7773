"""Tell from a path whether it is a table, class folders or tar shards, for a DataModule that takes all three."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path

from datamodules.errors import OptionError
from datamodules.rows.coco_captions import coco_rows
from datamodules.rows.fields import ANY_SUFFIX, Files, WantedFiles, are_several
from datamodules.rows.folder_rows import folder_rows
from datamodules.rows.metadata_files import metadata_rows
from datamodules.rows.paths import Given, PathOptions, given_path
from datamodules.rows.rows import Request, Rows
from datamodules.rows.shard_rows import shard_jobs, shard_rows
from datamodules.rows.split_folders import given_folder, has_classes, unwrapped
from datamodules.rows.table_rows import table_jobs, table_rows
from datamodules.rows.tables.opening import saved_files
from datamodules.rows.tables.reader import PARQUET_SUFFIXES
from datamodules.storage.listing import Suffixes, list_files
from datamodules.storage.locations import Locations
from datamodules.storage.patterns import find_paths, is_paths, is_pattern
from datamodules.storage.split_names import held_out_among
from datamodules.storage.tars import COMPRESSED_TARS
from datamodules.storage.virtual import can_list, joined

_TARS = ".tar", *COMPRESSED_TARS
_TABLES = ".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx"
_NUMBER = re.compile(r"\d+(-of-[^.]*)?(?=\.[a-z])")


def given_anywhere(
    options: PathOptions, locations: Locations, root: Path, is_root_given: bool, suffixes: Suffixes, split: str
) -> Given | None:
    """Return a split's data: what its own option gives, or else its subfolder of `path`.

    Relative paths may start from `root`. With no `path`, that may itself hold class folders, unless a table's names
    start from it.
    """
    own = given_path(options, locations, split)
    if own and split != "train":
        folder = _folder(own.value, locations, root)
        return own if folder is None else own._replace(value=unwrapped(folder, suffixes), is_folder=True)
    others = options.val_path, options.test_path, getattr(options, "predict_dir", None)
    also_read = (_folder(other, locations, root) for other in others if other is not None)
    if options.path is None:
        folders = list(also_read)
        is_alone = not folders or (is_root_given and options.val_path is None and options.test_path is None)
        if is_alone or (all(folders) and has_classes(root, suffixes, filter(None, folders))):
            return given_folder(root, "data_dir", suffixes, split, folders)
        return None
    folder = _folder(locations.of(options.path), locations, root)
    return own if folder is None else given_folder(folder, "path", suffixes, split, also_read)


def any_rows(given: Given, request: Request, train: Rows | None) -> Rows:
    """Open what `given_anywhere` found."""
    if (given := _only_shards(given, request)).is_folder:
        return metadata_rows(given, request, train) or folder_rows(given, request, train)
    if not _are_shards(given, request):
        has_captions = any(map(are_several, request.fields.values()))
        return (has_captions and coco_rows(given, request, train)) or table_rows(given, request, train)
    rows = shard_rows(given, request, train)
    files = next(own for own in rows.fields.values() if isinstance(own, Files))
    folders = {os.path.dirname(files.name(row)) for row in (0, len(files) - 1)}
    lacks_labels = given.split == "train" and rows.targets is None and request.labels_are != "absent"
    if lacks_labels and len(rows.shards) == 1 and len(folders) > 1:
        warnings.warn(
            f"{rows.origin} is read as a shard, and has no labels. If its folders, such as {min(folders)!r}, are "
            "classes, give it as `data_dir`, with no `path`.",
            stacklevel=2,
        )
    return rows


def any_jobs(given: Given, request: Request) -> list[Callable[[], object]]:
    """Return the jobs that index it."""
    given = _only_shards(given, request)
    return [] if given.is_folder else (shard_jobs if _are_shards(given, request) else table_jobs)(given, request)


def _folder(value: object, locations: Locations, root: Path) -> Path | None:
    """Return the folder or the zip file that a value names, in the working folder or in `root`."""
    if not isinstance(value, str | os.PathLike):
        return None
    path = locations.path(value)  # type: ignore[arg-type]
    if path.name.lower().endswith(_TARS) or (is_pattern(path) and not path.exists()):
        return None
    places = (locations.folder(place) for place in (path, joined(root, path)))
    found = next((place for place in places if place.exists()), None)
    return found if found and found.is_dir() and not saved_files(found) else None


def _only_shards(given: Given, request: Request) -> Given:
    """Name the shards of a folder that has no loose samples, or of a pattern that also matches img2dataset's notes."""
    files = [wanted.kind for wanted in request.fields.values() if isinstance(wanted, WantedFiles)]
    if given.is_folder and files and given.value.is_dir() and can_list(given.value):
        kind = files[0]
        if len(list_files(given.value, kind.suffixes, kind.unread_suffixes, request.cache_root, kind.signature).paths):
            return given
        shards = _shards_in(given)
        return given._replace(value=shards, is_folder=False) if shards else given
    if isinstance(given.value, str | os.PathLike) and str(given.value).endswith("*"):
        paths = find_paths(given.value, given.option, request.root)
        tars = [path for path in paths if path.suffix == ".tar"]
        notes = {path.with_name(path.stem + end) for path in tars for end in (".parquet", "_stats.json")}
        return given._replace(value=[path for path in paths if path not in notes])
    return given


def _shards_in(given: Given) -> list[Path]:
    """Return a folder's tars, or else its Parquet files. They must be of one split."""
    paths = [path for path in given.value.glob("[!.]*") if path.name != "metadata.parquet"]
    paths.sort(key=lambda path: (len(path.name), path.name))
    tars, tables = ([path for path in paths if path.name.lower().endswith(ends)] for ends in (_TARS, PARQUET_SUFFIXES))
    if (held_out := held_out_among(shards := tars or tables)) and given.split != "predict":
        own = next((path for path in shards if path not in held_out), held_out[-1])
        first, other = (path.parent / _NUMBER.sub("*", path.name, 1) for path in (own, held_out[0]))
        raise OptionError(
            f"The names of the files in {given.value} show several splits. Give each its own pattern, such as {first} "
            f"as `path`, and {other} as `val_path` or `test_path`."
        )
    return shards


def _are_shards(given: Given, request: Request) -> bool:
    if not is_paths(given.value):
        return False
    name = find_paths(given.value, given.option, request.root)[0].name.lower()
    if name.endswith(_TABLES):  # A medium's files may be small tables too.
        return False
    for wanted in request.fields.values():
        if (
            isinstance(wanted, WantedFiles)
            and wanted.kind.suffixes != ANY_SUFFIX
            and name.endswith(wanted.kind.suffixes)
        ):
            raise OptionError(f"`{given.option}` names {wanted.kind.noun}s, such as {name}. Give their folder instead.")
    return name.endswith(_TARS)
