"""The decorator for the parts that a DataModule holds."""

from functools import cached_property
from typing import TypeVar

Part = TypeVar("Part")


class held(cached_property[Part]):
    """A property that is made on first use, and again after the options or the checkpoint have changed."""


def drop_held(module: object) -> None:
    """Forget all such properties."""
    for kind in type(module).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, held):
                vars(module).pop(name, None)
