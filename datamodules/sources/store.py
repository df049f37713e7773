"""Something that holds arrays by name: a dict, a file of arrays or a table."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import torch

from datamodules.errors import DataError
from datamodules.sources.arrays import Array, Arrays, LazyArray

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
    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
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


class ArrayStore(Store):
    """A mapping from names to anything that NumPy can take as an array."""

    def __init__(self, arrays: Mapping[str, Any], origin: str) -> None:
        self._arrays, self.origin, self.names = arrays, origin, list(arrays)

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        return {
            name: as_samples(self._arrays[name], f"{name!r} in {self.origin}", text=kind is not Kind.NUMBERS)
            for name, kind in kinds.items()
        }


def as_samples(value: Any, what: str, text: bool = False) -> Array:
    """Return the value as an array of numbers, or of text if that is allowed, with an axis of samples."""
    try:
        array = value if isinstance(value, LazyArray) else as_numpy(value)
        if isinstance(array, np.ndarray) and array.dtype.kind in "OST":
            items = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
            if all(isinstance(item, str) for item in items):
                array = np.array(items, str).reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} is not an array: {error}") from error
    if array.dtype.kind not in ("biufcU" if text else "biufc"):
        held = "text" if array.dtype.kind == "U" else f"values of type {array.dtype}"
        raise DataError(f"{what} holds {held}, where numbers are needed.")
    if not array.shape:
        raise DataError(f"{what} is a single value, where one for each sample is needed.")
    return array


def as_numpy(value: Any) -> np.ndarray:
    """Return a tensor, list or array as an array, sharing its memory where possible."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def folded(name: str) -> str:
    """Return what is left of a name without its letter case, outer spaces and choice of Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def listed(names: Sequence[str]) -> str:
    """List names in a message."""
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return (", ".join(map(repr, names[:_NAMES_LISTED])) or "none") + more
