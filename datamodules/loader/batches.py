"""The Dataset behind our loaders: a ticket in, a finished batch out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from datamodules.generators import borrowed_generators
from datamodules.index.arrays import Indices, Ints, pick
from datamodules.index.keys import derive, hashes
from datamodules.index.schedule import Place, Ticket
from datamodules.loader.source import Source

Collate = Callable[[list[Any]], Any]


class Recipe:
    """Makes model-ready batches from a source. Workers get it, so it must not hold the DataModule.

    This one yields what the source reads, as tensors, with the labels after it if there are any.
    """

    def __init__(self, source: Source, labels: Ints | None) -> None:
        self.source, self.labels = source, labels

    def batch(self, ticket: Ticket) -> Any:
        """Return the ticket's batch."""
        inputs = torch.utils.data.default_convert(self.source.read(ticket.indices))
        return inputs if self.labels is None else (inputs, torch.from_numpy(self.labels.take(ticket.indices)))

    def samples(self, ticket: Ticket) -> list[Any]:
        """Return the same as a list of samples, for a user's `collate_fn`."""
        batch = self.batch(ticket)
        return [_row(batch, row) for row in range(len(ticket.indices))]


@dataclass(eq=False)
class Batches(Dataset):
    """One split. Its length is the number of samples, which Lightning's batch-size Tuner relies on."""

    recipe: Recipe
    indices: Indices
    collate_fn: Collate | None = None
    return_indices: bool = False

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, item: Ticket | int) -> Any:
        """Return a ticket's batch, or for a number that one sample of the split."""
        if not isinstance(item, Ticket):
            position = np.array([range(len(self))[item]])
            return self.recipe.samples(Ticket(pick(self.indices, position), hashes(0, position), Place()))[0]
        if self.collate_fn is None:
            batch = self.recipe.batch(item)
        else:
            samples = self.recipe.samples(item)
            with borrowed_generators() as seed:
                seed(derive(int(item.keys[0]), "collate"))
                batch = self.collate_fn(samples)
        return with_indices(batch, torch.tensor(item.indices)) if self.return_indices else batch

    def describe(self, ticket: Ticket) -> str:
        """Name a batch's samples in a message."""
        first, others = self.recipe.source.describe(int(ticket.indices[0])), ticket.indices[1:].tolist()
        return f"the batch of {first}" + (f" and samples {others}" if others else "")


def with_indices(batch: Any, indices: torch.Tensor) -> Any:
    """Put the indices last in a tuple, or under `sample_index` in a mapping or another object."""
    if isinstance(batch, Mapping):
        return {**batch, "sample_index": indices}
    if hasattr(batch, "with_indices"):  # A named tuple whose fields must keep their names.
        return batch.with_indices(indices)
    if isinstance(batch, tuple | list):
        return (*batch, indices)
    if isinstance(batch, torch.Tensor) or not hasattr(batch, "__dict__"):
        return batch, indices
    batch.sample_index = indices
    return batch


def _row(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {name: _row(value, row) for name, value in batch.items()}
    if isinstance(batch, tuple):
        return getattr(batch, "_make", tuple)(_row(value, row) for value in batch)
    return batch[row]
