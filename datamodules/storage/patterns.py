"""Find the files that a path names, when it may be a glob or hold a brace range such as `{000..127}`."""

import glob
import os
import re
from pathlib import Path

from datamodules.errors import MissingDataError, OptionError

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_MOST_NAMES = 1_000_000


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
