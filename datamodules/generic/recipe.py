"""Make batches from a user's Dataset, one sample at a time."""

from collections.abc import Mapping
from typing import Any

from torch.utils.data import default_collate

from datamodules.errors import OptionError
from datamodules.generators import seeded
from datamodules.index import Ints, Ticket, derive
from datamodules.loader import Recipe, Source, Transform, is_record, replaced, transform_each

_LABEL_KEYS = ("label", "labels", "target", "targets", "y")


class DatasetRecipe(Recipe):
    """Reads a batch's samples, replaces their labels if `labels` is given, then transforms and collates them."""

    def __init__(self, source: Source, labels: Ints | None, transform: Transform | None) -> None:
        super().__init__(source, labels)
        self._transform = transform

    def batch(self, ticket: Ticket) -> Any:
        samples = self.samples(ticket)
        try:
            return default_collate(samples)
        except (TypeError, RuntimeError) as error:
            raise OptionError(
                f"The batch of {self.source.describe(int(ticket.indices[0]))} cannot be collated: {error}\n"
                "Give `train_transform` and `eval_transform` that make tensors of one shape, or a `collate_fn`."
            ) from error

    def samples(self, ticket: Ticket) -> list[Any]:
        indices = ticket.indices
        with seeded(derive(int(ticket.keys[0]), "dataset")):  # Once a batch: seeding costs as much as a cheap sample.
            samples = self.source.read(indices)
        if self.labels is not None:
            samples = list(map(_relabelled, samples, self.labels.take(indices).tolist()))
        if self._transform:
            return transform_each(
                samples, ticket.keys, self._transform, lambda slot: self.source.describe(indices[slot])
            )
        return samples


def _relabelled(sample: Any, label: int) -> Any:
    if is_record(sample) and len(sample) > 1:
        return replaced(sample, 1, label)
    if isinstance(sample, Mapping):
        if keys := [key for key in _LABEL_KEYS if key in sample]:
            return {**sample, keys[0]: label}
        raise OptionError(
            f"`classes` renumbers each sample's label, but a sample has none of the keys {', '.join(_LABEL_KEYS)}."
        )
    return sample
