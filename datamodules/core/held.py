"""The decorator for the parts that a DataModule holds."""

from functools import cache, cached_property
from typing import TypeVar

Part = TypeVar("Part")


class held(cached_property[Part]):
    """A property that is made on first use, and again after the options or the checkpoint have changed."""


def drop_held(module: object) -> None:
    """Forget all such properties."""
    kind: type = type(module)
    for name in _held_names(kind):
        vars(module).pop(name, None)


@cache
def _held_names(kind: type) -> list[str]:
    return [name for base in kind.__mro__ for name, member in vars(base).items() if isinstance(member, held)]
