"""Open array files as what `each_file` says they are, or ask what they are."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.array_files import FORMATS, JoinedStore, open_arrays, openings
from datamodules.columns.arrays.read.cube_file import is_cube
from datamodules.columns.arrays.read.cubes import CubeStore
from datamodules.columns.arrays.read.date_arrays import dates_in_file
from datamodules.columns.arrays.read.runs import ArrayRuns, CubeRuns
from datamodules.columns.arrays.read.sample_files import SampleFiles
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.errors import DataError
from datamodules.rows.tables.names import folded
from datamodules.rows.tables.partitions import FILE, file_names
from datamodules.rules import refuse
from datamodules.storage.patterns import by_number
from datamodules.storage.reads import side_by_side
from datamodules.storage.virtual import is_remote

WAYS = (
    "Set `each_file` to sample if a file is one sample, to series if it is one run whose first axis is time, or to "
    "part if its first axis counts samples."
)
BARE = "values"
"""The name of a file's only array, if the file gives it none."""


def files_in(paths: list[Path], plan: Plan, expected: Sequence[str]) -> list[Path]:
    """Replace each folder by its files, unless those are the named arrays of one whole."""
    found = []
    for path in paths:
        inside = sorted(path.iterdir()) if path.is_dir() and not is_cube(path) else []
        files = [file for file in inside if _holds_arrays(file)]
        if not files and (deeper := next(_files_below(inside), None)):
            pattern = path / "*" if deeper.suffix.lower() == ".npy" else path / "*" / f"*{deeper.suffix}"
            raise DataError(f"{path} has arrays only in its folders, such as {deeper}. Give the pattern {pattern}.")
        stems = [file.stem for file in files if file.suffix.lower() == ".npy"]
        if set(map(folded, stems)) & set(map(folded, expected)):
            files = []
        are_numbered = len({re.sub(r"\d+", "0", stem) for stem in stems}) < len(stems)
        if files and (are_numbered or not stems) and not plan.each_file:
            refuse(
                f"{path} has {len(files):,} files such as {files[-1].name}, and nothing says what each is. {WAYS} If "
                "they are different arrays of the same samples, list them in `inputs`."
            )
        are_several = are_numbered or not stems or (len(paths) == 1 and plan.each_file != "part")
        found += by_number(files) if files and plan.each_file and are_several else [path]
    return found


def _holds_arrays(file: Path) -> bool:
    return file.name[0] != "." and (file.suffix.lower() in FORMATS or is_cube(file))


def _files_below(paths: list[Path]) -> Iterator[Path]:
    return (file for path in paths if path.is_dir() for file in sorted(path.iterdir()) if _holds_arrays(file))


def open_files(
    paths: list[Path], plan: Plan, expected: Sequence[str], keeps_nan: Callable[[], bool], keeps_chunks: bool
) -> SampleStore:
    """Return one store for these files."""
    bare = _bare_name(paths, expected) if plan.each_file else None
    if plan.each_file == "sample":
        return SampleFiles(paths, is_cube(paths[0]) or keeps_nan(), bare)
    if any(map(is_cube, paths)):
        return _open_cubes(paths, plan, keeps_chunks)
    parts = [open_arrays(path, keeps_nan, bare, how) for path, how in zip(paths, openings(paths), strict=True)]
    store: SampleStore = parts[0] if len(parts) == 1 else JoinedStore(parts, paths)
    if plan.each_file == "series":
        store = ArrayRuns(dict(zip(file_names(paths, plan.name_parts), parts, strict=True)), plan)
    elif not bare and parts[0].names == [paths[0].stem] and not parts[-1].has(paths[0].stem):
        raise DataError(f"Nothing says what {store.origin} is. {WAYS} For different arrays, give their folder.")
    if plan.time_option is None:
        store.date_names = dates_in_file(paths[0])
    return store


def _open_cubes(paths: list[Path], plan: Plan, keeps_chunks: bool) -> SampleStore:
    time_by = plan.stored(plan.time_option) if isinstance(plan.time_option, str) else None
    if plan.each_file == "series":
        list(side_by_side(os.fspath, [path for path in paths if is_remote(path) and not path.is_dir()], 4))
        cubes = (CubeStore([path], time_by, keeps_chunks, len(paths)) for path in paths)
        return CubeRuns(dict(zip(file_names(paths, plan.name_parts), cubes, strict=True)))
    store = CubeStore(paths, time_by, keeps_chunks)
    if len(members := store.files_by([plan.stored(name) for name in plan.series_by])) > 1:
        joined = {str(own[0]): CubeStore(own, time_by, keeps_chunks, len(members)) for own in members}
        return CubeRuns(joined, names_files=False)
    if store.time_name is None and store.joins_files:
        store.joined_files = paths
    return store


def _bare_name(paths: list[Path], expected: Sequence[str]) -> str:
    """Return the one name that the options ask for, or else one that all the files have."""
    asked, stems = set(expected) - {FILE}, {path.stem for path in paths}
    return asked.pop() if len(asked) == 1 else stems.pop() if len(stems) == 1 < len(paths) else BARE
