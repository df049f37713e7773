"""Find the files that a path names, when it may be a glob or hold a brace range such as `{000..127}`."""

import glob
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

from datamodules import limits
from datamodules.errors import MissingDataError, OptionError
from datamodules.rules import is_old_run, refuse
from datamodules.storage.reads import side_by_side
from datamodules.storage.split_names import held_out_among
from datamodules.storage.urls import without_secrets
from datamodules.storage.virtual import ForbiddenError, Store, VirtualPath, can_list, is_remote

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_WILDCARD = re.compile(r"[*?[]")
_NUMBER = re.compile(r"(?<!\d)(?<!\d\.)\d+")  # But for the decimals of one.
_NAMES_AT_ONCE, _MISSED_BEFORE_GIVING_UP = 256, 1024
_OTHER_LISTS = re.compile(r"\{[^{}]*,[^{}]*\}|::")
_JOB_MARK = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+")
UNFINISHED = "_temporary"
"""The folder that holds the files of a Spark job that has not ended. They may be copies of the others."""


def is_paths(given: Any) -> bool:
    """Whether this is a path or a pattern, or a list of one or more."""
    entries = given if isinstance(given, list | tuple) else [given]
    return bool(entries) and all(isinstance(entry, str | os.PathLike) for entry in entries)


def find_paths(given: Any, option: str, root: Path | None = None) -> list[Path]:
    """Return what an option names by a path, a pattern or a list of those. `root` is the second place to look.

    A pattern's files come in the order of their names, in which numbers count by their values. A pattern in
    `path`, which is trained on, may not match another split's files.
    """
    paths: list[Path] = []
    entries = given if isinstance(given, list | tuple) else [given]
    list(side_by_side(matches, list(filter(is_remote, entries))))  # A store remembers the answers.
    for entry in entries:
        spelled = entry if isinstance(entry, VirtualPath) else Path(entry).expanduser()
        found, elsewhere = matches(entry, by_number), root and isinstance(spelled, Path) and not spelled.is_absolute()
        if root and elsewhere and not found:
            escaped = root if isinstance(root, VirtualPath) else Path(glob.escape(str(root)))
            found = [root / spelled] if (root / spelled).exists() else matches(escaped / spelled, by_number)
        found = _without_job_files(found, spelled, option)  # type: ignore[arg-type]
        if not found and _OTHER_LISTS.search(spelled.name):
            raise MissingDataError(f"`{option}` is {spelled}, which is no file. Give several names as a list.")
        if not found and root and isinstance(spelled, Path):
            places = dict.fromkeys([spelled, root / spelled])
            raise MissingDataError(f"`{option}` is {entry}, but there is no {' or '.join(map(str, places))}.")
        if not found:
            raise MissingDataError(f"`{option}` names {spelled.absolute()}, and there is no such file.")
        if option == "path" and (held_out := held_out_among(found)):
            refuse(
                f"The pattern in `path` matches {held_out[0]}, which by name is for evaluation, and would be trained "
                "on. Narrow it to the training files, and give the others as `val_path` and `test_path`. To pool such "
                "files and cut them anew, give `path` a list, with a name or a pattern for each split."
            )
        paths += found
    if len({path.resolve() for path in paths}) < len(paths):
        raise OptionError(f"`{option}` names a file twice, so its rows would count twice: {without_secrets(given)}.")
    return paths


def matches(pattern: str | Path, in_order: Callable[[list[Path]], list[Path]] = list) -> list[Path]:
    """Return the path itself if it exists, and else what it matches, in order. A range may have no gap."""
    look_for: Callable[[list[str]], dict[str, list[Path]]]
    if isinstance(pattern, VirtualPath):
        whole = cast(Path, pattern)
        with suppress(ForbiddenError):  # It is asked again below, unless it is a pattern.
            if (can_list(whole) or not is_pattern(whole)) and whole.exists():
                return [whole]
        spelled, look_for = pattern.key, partial(_in_store, pattern.store)
    elif os.path.lexists(spelled := os.path.expanduser(pattern)):
        return [Path(spelled)]
    else:
        look_for = _on_disk
    count, names = _spelled_out(spelled, pattern)
    found: list[Path] = []
    missing: list[str] = []
    asked = 0
    while len(missing) < (1 if found else _MISSED_BEFORE_GIVING_UP) and (run := list(islice(names, _NAMES_AT_ONCE))):
        asked += len(run)
        for name, paths in look_for(run).items():
            found += in_order(paths)
            missing += [name] * (not paths)
    if found and missing:
        among = f"the first {asked:,} of " * (asked < count)
        raise MissingDataError(f"{pattern} lacks {len(missing):,} of {among}its {count:,} files, such as {missing[0]}.")
    return list(dict.fromkeys(found))


def by_number(paths: list[Path]) -> list[Path]:
    """Put `part2` before `part10`, in files that are sorted by name. An old run keeps that order."""
    numbered = sorted(paths, key=lambda path: [_NUMBER.sub(lambda n: n[0].zfill(40), part) for part in path.parts])
    return paths if numbered == paths or is_old_run() else numbered


def is_pattern(path: Path) -> bool:
    """Whether a path has a wildcard or a range."""
    return bool(_RANGE.search(str(path))) or _has_wildcard(path)


def _has_wildcard(path: Path) -> bool:
    """Nothing can be matched on a web server, so there only a star is taken for an attempt."""
    spelled = "/".join(path.parts[1:]) or path.name
    return bool(_WILDCARD.search(spelled)) if can_list(path) else "*" in spelled


def _without_job_files(found: list[Path], pattern: Path, option: str) -> list[Path]:
    """Leave out what Spark or Hadoop keeps beside the data, unless the pattern names it."""
    unfinished = [path for path in found if UNFINISHED in path.parts and UNFINISHED not in pattern.parts]
    if unfinished:
        message = f"`{option}` leaves out {unfinished[-1]} and all else in {UNFINISHED}, from a job that has not ended."
        warnings.warn(message, stacklevel=2)
    left_out = set(unfinished).union(p for p in found if _JOB_MARK.fullmatch(p.name) and p.name != pattern.name)
    return [path for path in found if path not in left_out]


def _on_disk(names: list[str]) -> dict[str, list[Path]]:
    return {name: sorted(map(Path, glob.glob(name, recursive=True))) for name in names}


def _in_store(store: Store, keys: list[str]) -> dict[str, list[Path]]:
    paths = [VirtualPath(store, key) for key in keys]
    if store.can_list and len(folders := {path.parent for path in paths}) < len(paths) / 2:
        for folder in folders:  # One listing tells of a thousand files.
            store.lists(folder.key)

    def found(path: Any) -> list[Path]:
        if _has_wildcard(path):
            return sorted(VirtualPath(store).glob(path.key))  # type: ignore[arg-type]
        return [path] if path.exists() else []

    return dict(zip(map(str, paths), side_by_side(found, paths), strict=True))


def _spelled_out(spelled: str, pattern: object) -> tuple[int, Iterator[str]]:
    """Count and yield a name for each number in the brace ranges. Leading zeros give the numbers' width."""
    parts = _RANGE.split(spelled)
    sizes = [int(last) + 1 - int(first) for first, last in zip(parts[1::3], parts[2::3], strict=True)]
    if min(sizes, default=1) < 1:
        raise OptionError(f"The ranges in {pattern} must count upwards.")
    limits.RANGE.check(count := math.prod(sizes), f"The range in {pattern}", "Name only the files that exist.")

    def name(number: int) -> str:
        text = parts[-1]
        for before, first, size in reversed(list(zip(parts[::3], parts[1::3], sizes, strict=False))):
            number, step = divmod(number, size)
            text = f"{before}{int(first) + step:0{len(first)}}{text}"
        return text

    return count, map(name, range(count))
