"""What a DataModule reads from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from datamodules.index.arrays import Ints


class Source(ABC):
    """Samples numbered from 0, read a whole batch at a time.

    Threads may call `read` at once, and spawned workers get a pickled copy, so open files on first use.
    """

    labels: Ints | None = None
    """Each sample's class, numbered from 0, if there are classes."""
    class_names: Sequence[str] | None = None
    """The name of each class. Without them, classes are named by their numbers."""
    groups: Ints | None = None
    """Each sample's group, if splits must keep groups whole."""
    strata: Ints | None = None
    """What to stratify by in place of the classes, such as the quantile of a measurement."""
    overlap: int | None = None
    """For windows in time: how many later windows share a step with each. Splits are then cut by time."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of samples."""

    @abstractmethod
    def read(self, indices: Ints) -> Any:
        """Return these samples, in this order."""

    def fingerprint(self) -> dict[str, str]:
        """Return named digests of the content, by which a restart notices other data.

        The length, labels and groups are compared anyway.
        """
        return {}

    def describe(self, index: int) -> str:
        """Name a sample in a message."""
        return f"sample {index}"
