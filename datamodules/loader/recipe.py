"""The Recipe, which turns a ticket into a batch."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch.utils.data import default_convert

from datamodules.errors import DataError
from datamodules.index import Ints, Tags, Ticket
from datamodules.loader.source import Source, own_targets
from datamodules.storage.reads import Read


class Recipe:
    """Makes model-ready batches from a source. This one yields what the source reads, as tensors, and its targets.

    Workers get a copy, so a recipe must not change once it is made, and must not hold the DataModule.

    Args:
        source: What to read from.
        labels: The class of every sample of the source, as `classes` renumbers them: a split's `source_labels`.
    """

    sample_bytes = 0
    """About what a sample takes in a batch, if that is known beforehand. It is held against the limit for a batch."""

    def __init__(self, source: Source, labels: Ints | None) -> None:
        self.source, self.labels = source, labels

    @cached_property
    def targets(self) -> np.ndarray | Tags | None:
        """What follows the inputs in a batch: the source's `targets`, else the labels, which `classes` renumbers."""
        return self.labels if (targets := own_targets(self.source)) is None else targets

    def batch(self, ticket: Ticket) -> Any:
        """Return the ticket's batch. Draw random numbers from `ticket.keys`, and never from a global generator."""
        inputs = apply_to_collection(self.source.read(ticket.indices), (np.ndarray, np.generic), default_convert)
        if isinstance(inputs, torch.Tensor) and len(ticket.indices) not in inputs.shape:
            name = type(self.source).__name__
            raise DataError(f"{name}.read gave the shape {tuple(inputs.shape)} for {len(ticket.indices)} indices.")
        return inputs if self.targets is None else (inputs, torch.from_numpy(self.targets.take(ticket.indices, 0)))

    @cached_property
    def reads_remotely(self) -> bool:
        """Whether the loader should fetch `remote_reads` ahead of time."""
        return getattr(getattr(self, "source", None), "reads_remotely", False)

    def remote_reads(self, ticket: Ticket) -> Sequence[Read]:
        """Return what the ticket's batch will read from a store."""
        return self.source.remote_reads(ticket.indices)

    def samples(self, ticket: Ticket) -> list[Any]:
        """Return the same as a list of samples, for a user's `collate_fn`."""
        return samples_of(self.batch(ticket), len(ticket.indices))

    def on_device(self, batch: Any) -> Any:
        """Finish a batch after it has reached the model's device. Any random draws must travel in the batch."""
        return batch

    @property
    def uses_device(self) -> bool:
        """Whether `on_device` has work to do."""
        return type(self).on_device is not Recipe.on_device


def samples_of(batch: Any, count: int) -> list[Any]:
    """Take a batch of `count` samples apart. Each sample has the batch's tuples and dicts."""
    rows = range(count)

    def column(values: Any) -> Any:
        if isinstance(values, list) and len(values) != len(rows):  # A list of fields, not of samples.
            return list(apply_to_collection(tuple(values), object, column, wrong_dtype=(Mapping, tuple)))
        return map(values.__getitem__, rows)

    columns = apply_to_collection(batch, object, column, wrong_dtype=(Mapping, tuple))
    return [apply_to_collection(columns, map, next) for _ in rows]
