"""Read the columns that Spark, Hive and pandas keep in the names of folders, such as `site=a`."""

from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path
from urllib.parse import unquote

from datamodules.rows.tables.names import folded
from datamodules.rules import is_old_run

Partitions = dict[str, list[str | None]]
"""For each such column, its value in each file."""

FILE = "file"
"""What options call the name of a row's file."""
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(paths: Sequence[Path], stored: Collection[str], expected: Collection[str]) -> Partitions:
    """Return those that differ between the files or that are `expected`, unless the files have them too.

    A folder that all the files share may be any part of their path, such as `lr=0.1`.
    """
    named = list(map(_values_in, paths))
    taken, wanted = {"", *map(folded, stored)}, set(map(folded, expected))
    found: Partitions = {}
    for name in dict.fromkeys(name for own in named for name in own if folded(name) not in taken):
        differs = len({own[name] for own in named if name in own}) > 1
        if folded(name) in wanted or (differs and not is_old_run()):
            found[name] = [None if (value := own.get(name)) == _NULL else value for own in named]
    return found


def file_key(stored: Collection[str]) -> str:
    """Return the name for the files' names, beside these stored ones."""
    key, taken = FILE, set(map(folded, stored))
    while key in taken:
        key += "_"
    return key


def file_names(paths: Sequence[Path], least: int = 1) -> list[str]:
    """Name each file by as few of the last parts of its path as tell them all apart, so not by where they lie.

    The `least` parts are those that the training files needed, so that one of them keeps its name when it comes alone.
    """
    parts = [path.absolute().parts for path in paths]
    depth = next(n for n in count(least) if len({own[-n:] for own in parts}) == len(set(parts)))
    return ["/".join(own[-depth:]) for own in parts]


def _values_in(path: Path) -> dict[str, str]:
    pairs = (part.partition("=") for part in path.parts[:-1])
    return {unquote(name): unquote(value) for name, sign, value in pairs if sign}
