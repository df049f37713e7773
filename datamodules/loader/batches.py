"""The Dataset behind our loaders: a ticket in, a finished batch out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import Dataset

from datamodules.generators import seeded
from datamodules.index import Indices, Ticket, derive, fixed_ticket, hashes
from datamodules.loader.recipe import Recipe
from datamodules.storage.neighbours import joined
from datamodules.storage.reads import at_hand, fetch_all

Collate = Callable[[list[Any]], Any]


@dataclass(eq=False)
class Batches(Dataset):
    """The batches of one split. Its length is the number of samples, which Lightning's batch-size Tuner relies on."""

    recipe: Recipe
    indices: Indices
    collate_fn: Collate | None = None
    return_indices: bool = False
    seed: int = 0
    """For a sample that is asked for by number. A ticket brings its own."""
    draws_anew: bool = False
    """Whether such a sample is augmented anew each time, from torch's generator, as in any other Dataset."""
    has_window: bool = False
    """Whether `shuffle_window` is set, which asks for few requests even at the cost of more bytes."""

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, item: Ticket | int) -> Any:
        """Return a ticket's batch, or for a number that one sample of the split."""
        if not isinstance(item, Ticket):
            position = range(len(self))[item]
            ticket = fixed_ticket(self.indices, position, position + 1, self.seed)
            if self.draws_anew:
                ticket = ticket._replace(keys=hashes(int(torch.randint(2**62, (), device="cpu")), ticket.positions))
            return self.recipe.samples(ticket)[0]
        if not self.recipe.reads_remotely:
            return self._batch(item)
        with at_hand(fetch_all(joined(self.recipe.remote_reads(item))) if item.fetched is None else item.fetched):
            return self._batch(item)

    def _batch(self, ticket: Ticket) -> Any:
        if self.collate_fn is None:
            batch = self.recipe.batch(ticket)
        else:
            samples = self.recipe.samples(ticket)
            with seeded(derive(int(ticket.keys[0]), "collate")):
                batch = self.collate_fn(samples)
        return with_indices(batch, torch.tensor(ticket.indices)) if self.return_indices else batch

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
