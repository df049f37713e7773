"""Something that holds arrays by name: a dict, a file of arrays or a table."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

from datamodules.errors import DataError

_NAMES_LISTED = 100


class Kind(IntEnum):
    """What an array may hold, from the strictest."""

    NUMBERS = 0
    EITHER = 1
    """Numbers, or text that is not numbers with mistakes."""
    IDENTIFIERS = 2


class Store(ABC):
    """Knows its names at once, and reads only those asked for."""

    origin: str
    """How messages name it."""
    names: list[str]
    noun = "array"

    @abstractmethod
    def load(self, kinds: Mapping[str, Kind]) -> dict[str, Any]:
        """Return the named arrays in their own precision."""

    def find(self, name: str, option: str) -> str:
        """Return the store's spelling of a name that the option gives."""
        found = [own for own in self.names if own == name] or [own for own in self.names if folded(own) == folded(name)]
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
    """Return what is left of a name without its letter case, outer spaces and choice of Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def listed(names: Sequence[str]) -> str:
    """List names in a message."""
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return (", ".join(map(repr, names[:_NAMES_LISTED])) or "none") + more
