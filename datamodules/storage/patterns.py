"""Find the files that a path names, when it may be a glob or hold a brace range such as `{000..127}`."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from datamodules.errors import MissingDataError, OptionError

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_NAMES = 1_000_000


def is_paths(given: Any) -> bool:
    """Whether this is a path or a pattern, or a list of one or more."""
    entries = given if isinstance(given, list | tuple) else [given]
    return bool(entries) and all(isinstance(entry, str | Path) for entry in entries)


def find_paths(given: Any, option: str, root: Path | None = None) -> list[Path]:
    """Return what an option names by a path, a pattern or a list of those. `root` is the second place to look."""
    paths: list[Path] = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        spelled = Path(entry).expanduser()
        found = matches(entry)
        if root and not found:
            found = [root / spelled] if (root / spelled).exists() else matches(glob.escape(str(root)) / spelled)
        if not found and root:
            places = dict.fromkeys([spelled, root / spelled])
            raise MissingDataError(f"`{option}` is {entry}, but there is no {' or '.join(map(str, places))}.")
        if not found:
            raise MissingDataError(f"`{option}` names {spelled.absolute()}, and there is no such file.")
        paths += found
    if len({path.resolve() for path in paths}) < len(paths):
        raise OptionError(f"`{option}` names a file twice, so its rows would count twice: {given}.")
    return paths


def matches(pattern: str | Path) -> list[Path]:
    """Return the path itself if it exists, and else what it matches, in order. A range may have no gap."""
    if os.path.lexists(spelled := os.path.expanduser(pattern)):
        return [Path(spelled)]
    found = {name: sorted(map(Path, glob.glob(name, recursive=True))) for name in spelled_out(spelled)}
    if any(found.values()) and (missing := [name for name, paths in found.items() if not paths]):
        raise MissingDataError(f"{pattern} lacks {len(missing):,} of its {len(found):,} files, such as {missing[0]}.")
    return list(dict.fromkeys(path for paths in found.values() for path in paths))


def spelled_out(pattern: str) -> list[str]:
    """Return a name for each number in the pattern's brace ranges. Leading zeros give the numbers' width."""
    names = [""]
    parts = _RANGE.split(pattern)
    for text, first, last in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        if not 0 < len(names) * (int(last) + 1 - int(first)) <= _MOST_NAMES:
            raise OptionError(f"The ranges in {pattern} must count upwards, to at most {_MOST_NAMES:,} names in all.")
        names = [f"{name}{text}{n:0{len(first)}}" for name in names for n in range(int(first), int(last) + 1)]
    return [name + parts[-1] for name in names]
