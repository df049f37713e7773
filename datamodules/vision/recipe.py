"""Make an image batch: bring the images to one size, then run a list of steps on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from datamodules.index import Ints, Keys, Ticket, derive, hashes
from datamodules.loader import Recipe, Source
from datamodules.vision.augment.step import Fields, ImageStep
from datamodules.vision.framing import Framing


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

    def batch(self, ticket: Ticket) -> Any:
        indices, keys = ticket.indices, ticket.keys
        targets = torch.from_numpy(np.full(len(keys), -1) if self.targets is None else self.targets.take(indices, 0))
        if not callable(self.framing):
            return self._augmented({"image": self.framing, "rows": indices, "targets": targets}, keys)
        framed = self.framing(ticket)
        if isinstance(framed, np.ndarray):
            return self._augmented({"image": framed, "targets": targets}, keys)
        view_keys = (hashes(derive("view", number), keys.view(np.int64)) for number in range(len(framed)))
        views = [{"image": pixels, "targets": targets} for pixels in framed]
        return tuple(batch[0] for batch in map(self._augmented, views, view_keys)), targets

    def _augmented(self, fields: Fields, keys: Keys) -> tuple[Any, ...]:
        size = fields["image"].shape[2:]
        for step in self.steps:
            step.apply(fields, step.draw(keys, *size))
        if not self.device_steps:
            return fields["image"], fields["targets"]
        # Floats travel as their bits: Lightning would round them to the model's precision.
        draws = [part for step in self.device_steps for part in step.draw(keys, *size)]
        sent = [torch.from_numpy(part.view(np.int32) if part.dtype.kind == "f" else part) for part in draws]
        return torch.from_numpy(fields["image"]), fields["targets"], sent

    def on_device(self, batch: Any) -> Any:
        """Training's recipe can finish an evaluation batch too, since a step that has no draws is left out."""
        if not self.device_steps:
            return batch
        images, targets, sent, *indices = batch
        fields = {"image": images, "targets": targets}
        parts = [part.view(torch.float32) if part.dtype == torch.int32 else part for part in sent]
        for step, first in zip(self.device_steps, range(0, len(parts), 2), strict=False):
            step.apply(fields, parts[first : first + 2])
        return fields["image"], fields["targets"], *indices

    @property
    def uses_device(self) -> bool:
        return bool(self.device_steps)
