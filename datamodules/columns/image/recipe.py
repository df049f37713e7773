"""Make an image batch: bring the images to one size, then run a list of steps on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from datamodules.columns.image.augment.step import Fields, ImageStep
from datamodules.columns.image.framing import Framing
from datamodules.columns.image.photos import Photos
from datamodules.index import Ints, Keys, Ticket, derive, hashes
from datamodules.loader import Recipe, Source
from datamodules.storage.reads import Read


@dataclass(eq=False)
class ImageRecipe(Recipe):
    """Yields `(images, targets)`. Images without labels get -1, so that every batch unpacks alike."""

    source: Source
    labels: Ints | None
    framing: Framing | np.ndarray
    """Or all the pixels, if they need no work before the fused kernel gathers them. That is the fast path."""
    steps: Sequence[ImageStep]
    device_steps: Sequence[ImageStep] = ()
    """The steps after those, which `on_device` applies. Each draws two arrays, which travel third in the batch."""
    views: int | None = None
    is_cached: bool = False
    """Whether the framing opens the images from a copy in the cache."""

    def remote_reads(self, ticket: Ticket) -> Sequence[Read]:
        if self.is_cached and isinstance(self.source, Photos):
            return self.source.annotation_reads(ticket.indices)
        return super().remote_reads(ticket)

    def batch(self, ticket: Ticket) -> Any:
        if self.views is None:
            return self._one_view_each(ticket)
        # Each view is made as a sample of its own, with a key of its own.
        keys = np.stack([_view_keys(ticket.keys, number) for number in range(self.views)], 1).ravel()
        repeated = {name: getattr(ticket, name).repeat(self.views) for name in ("indices", "positions")}
        images, targets, *sent = self._one_view_each(ticket._replace(keys=keys, **repeated))
        return images.unflatten(0, (-1, self.views)), targets[:: self.views].contiguous(), *sent

    def _one_view_each(self, ticket: Ticket) -> Any:
        indices, keys = ticket.indices, ticket.keys
        targets = torch.from_numpy(np.full(len(keys), -1) if self.targets is None else self.targets.take(indices, 0))
        if not callable(self.framing):
            return self._augmented({"image": self.framing, "rows": indices, "targets": targets}, keys)
        framed = self.framing(ticket)
        if not isinstance(framed, tuple):
            return self._augmented(framed if isinstance(framed, dict) else {"image": framed, "targets": targets}, keys)
        views = [{"image": pixels, "targets": targets} for pixels in framed]
        view_keys = (_view_keys(keys, number) for number in range(len(framed)))
        return tuple(batch[0] for batch in map(self._augmented, views, view_keys)), targets

    def _augmented(self, fields: Fields, keys: Keys) -> tuple[Any, ...]:
        size, steps = fields["image"].shape[2:], (*self.steps, *self.device_steps)
        draws = [step.draw(keys, *size) for step in steps]
        if annotations := fields.pop("annotations", None):
            for step, drawn in zip(steps, draws, strict=True):
                step.move(annotations, drawn)
            fields["targets"] = annotations.targets()
        for step, drawn in zip(self.steps, draws, strict=False):
            step.apply(fields, drawn)
        if not self.device_steps:
            return fields["image"], fields["targets"]
        # Floats travel as their bits: Lightning would round them to the model's precision.
        parts = [part for drawn in draws[len(self.steps) :] for part in drawn]
        sent = [torch.from_numpy(part.view(np.int32) if part.dtype.kind == "f" else part) for part in parts]
        return torch.from_numpy(fields["image"]), fields["targets"], sent

    def on_device(self, batch: Any) -> Any:
        """Training's recipe can finish an evaluation batch too, since a step that has no draws is left out."""
        if not self.device_steps:
            return batch
        images, targets, sent, *indices = batch
        if images.ndim == 5:
            count, views = images.shape[:2]
            images, targets = self.on_device((images.flatten(0, 1), targets.repeat_interleave(views, 0), sent))
            return images.unflatten(0, (count, views)), targets[::views], *indices
        fields = {"image": images, "targets": targets}
        parts = [part.view(torch.float32) if part.dtype == torch.int32 else part for part in sent]
        for step, first in zip(self.device_steps, range(0, len(parts), 2), strict=False):
            step.apply(fields, parts[first : first + 2])
        return fields["image"], fields["targets"], *indices

    @property
    def uses_device(self) -> bool:
        return bool(self.device_steps)


def _view_keys(keys: Keys, number: int) -> Keys:
    return hashes(derive("view", number), keys.view(np.int64))
