"""Make batches from a user's Dataset, one sample at a time."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import repeat
from numbers import Integral
from typing import Any

import torch
from torch.utils.data import Subset, TensorDataset, default_collate

from datamodules.errors import DataError, OptionError
from datamodules.generators import seeded
from datamodules.generators.own import own_seeding
from datamodules.generators.reachable import reachable
from datamodules.index import Ints, Ticket, derive
from datamodules.loader import (
    Recipe,
    Source,
    Transform,
    default_floats,
    is_graph,
    is_record,
    join_graphs,
    replaced,
    transform_each,
)
from datamodules.rules import refuse

_LABEL_KEYS = ("label", "labels", "target", "targets", "y")


class DatasetRecipe(Recipe):
    """Reads a batch's samples, replaces their labels if `labels` is given, then transforms and collates them.

    With `expected`, a sample must hold that label, or already the new one. Otherwise it may be something else.
    """

    def __init__(
        self, source: Source, labels: Ints | None, transform: Transform | None, expected: Ints | None, is_old: bool
    ) -> None:
        super().__init__(source, labels)
        self._transform, self._expected, self._is_old = transform, expected, is_old
        self._own_seeded = own_seeding(source) or nullcontext
        self._keys = (*getattr(source, "label_columns", ()), *_LABEL_KEYS)
        self._floats = default_floats()

    def batch(self, ticket: Ticket) -> Any:
        samples = self.samples(ticket)
        try:
            return _joined_graphs(samples, self._floats) if is_graph(samples[0]) else default_collate(samples)
        except (TypeError, RuntimeError) as error:
            raise OptionError(
                f"The batch of {self.source.describe(int(ticket.indices[0]))} cannot be collated: {error}\n"
                "Give `train_transform` and `eval_transform` that make tensors of one shape, or a `collate_fn`."
            ) from error

    def samples(self, ticket: Ticket) -> list[Any]:
        indices = ticket.indices
        key = derive(int(ticket.keys[0]), "dataset")  # Once a batch: seeding costs as much as a cheap sample.
        with seeded(key), self._own_seeded(key):
            samples = self.source.read(indices)
        if self.labels is not None:
            expected = repeat(None) if self._expected is None else self._expected.take(indices).tolist()
            samples = list(map(_relabelled, samples, self.labels.take(indices).tolist(), expected, repeat(self._keys)))
        if self._transform:
            return transform_each(
                samples, ticket.keys, self._transform, lambda slot: self.source.describe(indices[slot]), self._is_old
            )
        return samples


def check_scales(train_transform: Transform | None, trains: Sequence[Any], given: Any, is_old: bool) -> None:
    """Refuse to serve a set with no transform if training normalises. It is `given`, or else cut from `trains`.

    Any other Dataset than train's, or than plain samples, may well normalise by itself.
    """
    if given is not None:
        whole = _whole_of(given)
        if type(whole) not in (TensorDataset, list, tuple) and all(whole is not _whole_of(own) for own in trains):
            return
    for kind in map(type, reachable(train_transform)):
        if kind.__name__ == "Normalize" and kind.__module__.startswith(("torchvision.", "albumentations.")):
            refuse(
                "`train_transform` has a `Normalize`, and there is no `eval_transform`, so the model would be "
                "evaluated on another scale than it is trained on. Give an `eval_transform` with the same `Normalize`, "
                "or `torch.nn.Identity()` if the data to evaluate on is normalised already.",
                lambda: is_old,
            )
            return


def _whole_of(dataset: Any) -> Any:
    return _whole_of(dataset.dataset) if type(dataset) is Subset else dataset


def _joined_graphs(graphs: list[Any], floats: torch.dtype) -> Any:
    """PyTorch Geometric would drop what the first graph lacks, and let narrow indices wrap around."""
    values = [pair for graph in graphs for store in graph.stores for pair in store.items()]
    narrow = any("index" in key and getattr(value, "itemsize", 8) < 4 for key, value in values)
    if narrow or any(set(graph.keys()) != set(graphs[0].keys()) for graph in graphs):
        raise TypeError(
            "its graphs differ in attributes or have narrow indices. GraphDataModule checks and widens them."
        )
    return join_graphs(graphs, floats)


def _relabelled(sample: Any, label: int, expected: int | None, keys: tuple[str, ...]) -> Any:
    if is_record(sample) and len(sample) > 1:
        slot: Any = 1
    elif isinstance(sample, Mapping) or is_graph(sample):
        if (slot := next((key for key in keys if key in sample), None)) is None:
            raise OptionError(
                f"`classes` renumbers each sample's label, but a sample has none of the keys {', '.join(keys)}."
            )
    else:
        return sample
    held = sample[slot].item() if isinstance(sample[slot], torch.Tensor) and sample[slot].numel() == 1 else sample[slot]
    if expected is not None and not (isinstance(held, Integral) and held in (expected, label)):
        raise DataError(
            f"The Datasets number their classes differently, and a sample holds {held!r:.40} where its label "
            f"{expected} should be, so it cannot be renumbered. Give them one list of `classes`, and labels to match."
        )
    if is_graph(sample):
        return sample.clone().update({slot: torch.tensor([label])})
    return {**sample, slot: label} if isinstance(sample, Mapping) else replaced(sample, 1, label)
