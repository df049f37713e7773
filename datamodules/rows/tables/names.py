"""Find a table's columns, or a file's arrays, by name."""

import unicodedata
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np

from datamodules.errors import DataError

_NAMES_LISTED = 100
_FEW_VALUES = 50


class Kind(IntEnum):
    """Which values an array may hold, from the strictest to the most permissive."""

    NUMBERS = 0
    EITHER = 1
    """Numbers, or text such as class names. A mostly numeric column with some bad cells is an error, not text."""
    IDENTIFIERS = 2
    """Numbers or any text, such as the ids of groups."""
    TIMES = 3
    """Numbers or dates. They are read by themselves, and never stand in for another kind."""


class NamedData:
    """Named arrays or columns. `names` is known once it is opened."""

    origin: str
    """How error messages refer to it, such as its path."""
    names: list[str]
    noun = "array"

    def has(self, name: str) -> bool:
        """Whether `find` would find something."""
        return folded(name) in self._spellings

    def is_repeated(self, name: str) -> bool:
        """Whether several have exactly this name."""
        return self._spellings.get(folded(name), []).count(name) > 1

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(folded(name), []).append(name)
        return spellings

    def find(self, name: str, option: str) -> str:
        """Return the data's spelling of `name`: an exact match, else one by `folded`. Errors mention `option`."""
        alike = self._spellings.get(folded(name), [])
        found = [own for own in alike if own == name] or alike
        if len(found) == 1:
            return found[0]
        if found:
            raise DataError(
                f"`{option}` names {name!r}, which could be any of these {self.noun}s of {self.origin}: "
                f"{listed(found)}. Spell it exactly as one of them, and give each a name of its own."
            )
        raise DataError(
            f"`{option}` names {name!r}, but {self.origin} has no such {self.noun}. It has: {listed(self.names)}."
        )


def folded(name: str) -> str:
    """Normalise a name for comparison: ignore letter case, surrounding spaces and the Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def listed(names: Sequence[str]) -> str:
    """Format names for an error message, shortening a long list."""
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return (", ".join(map(repr, names[:_NAMES_LISTED])) or "none") + more


def repeat_as_classes(values: np.ndarray, samples: int | None = None) -> bool:
    """Whether numbers repeat among so many samples, and either are few or count from 0 or 1 without a gap."""
    distinct = np.unique(values)
    counted = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    return 2 * len(distinct) <= (samples or len(values)) and (len(distinct) <= _FEW_VALUES or bool(counted))
