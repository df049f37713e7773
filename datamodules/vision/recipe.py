"""An image batch from start to end: frame, colour, finish, mix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from datamodules.errors import OptionError
from datamodules.index.arrays import Floats, Ints
from datamodules.index.schedule import Ticket
from datamodules.loader.batches import Recipe
from datamodules.loader.source import Source
from datamodules.vision.augment.colour import jitter_steps
from datamodules.vision.augment.mixing import MixDraws, Mixing
from datamodules.vision.augment.normalizing import CropAndNormalize, Draws, blank_boxes
from datamodules.vision.augment.operations import apply_steps
from datamodules.vision.augment.policy import Policy
from datamodules.vision.framing import Framing


@dataclass(eq=False)
class ImageRecipe(Recipe):
    """Images without labels get -1, so that every batch unpacks alike."""

    source: Source
    labels: Ints | None
    framing: Framing | np.ndarray
    """Or all the pixels, if they need no work before the fused kernel gathers them."""
    finish: CropAndNormalize
    policy: Policy | None = None
    jitter: Floats | None = None
    mixing: Mixing | None = None
    on_device: bool = False

    def batch(self, ticket: Ticket) -> Any:
        indices, keys = ticket.indices, ticket.keys
        pixels, rows = (
            (self.framing(ticket), np.arange(len(keys))) if callable(self.framing) else (self.framing, indices)
        )
        labels = torch.from_numpy(np.full(len(keys), -1) if self.labels is None else self.labels.take(indices))
        size = pixels.shape[2:]
        self._check(pixels)
        if self.policy:
            apply_steps(pixels, self.policy.draw(keys, *size))
        if self.jitter is not None:
            apply_steps(pixels, jitter_steps(keys, self.jitter))
        draws, mix = self.finish.draw(keys, *size), self.mixing.draw(keys, *size) if self.mixing else ()
        if self.on_device:
            # Floats travel as their bits: Lightning would round them to the model's precision.
            sent = [
                torch.from_numpy(part.view(np.int32) if part.dtype.kind == "f" else part) for part in (*draws, *mix)
            ]
            return torch.from_numpy(pixels), labels, sent
        if pixels.dtype == np.uint8:
            images = self.finish.fused(pixels, rows, draws)
        else:
            images = blank_boxes(torch.from_numpy(pixels), torch.from_numpy(draws.geometry))
        return (
            self.mixing.apply(images, labels, MixDraws(*map(torch.from_numpy, mix)))
            if self.mixing
            else (images, labels)
        )

    def _check(self, pixels: np.ndarray) -> None:
        if pixels.dtype == np.uint8 and pixels.shape[1] != len(self.finish.mean):
            raise OptionError(
                f"The transform gave {pixels.shape[1]} channels, and `mean` and `std` are for {len(self.finish.mean)}. "
                "Have it return a normalised float tensor."
            )
        if pixels.dtype != np.uint8 and (
            self.policy or self.jitter is not None or self.finish.lighting or self.on_device
        ):
            raise OptionError(
                "`policy`, `color_jitter`, `lighting` and `augment_on_device` need bytes, and the transform returned "
                "floats. Have it return a Pillow image or a uint8 tensor."
            )


def finish_on_device(batch: Any, finish: CropAndNormalize, mixing: Mixing | None) -> Any:
    """Complete a batch that an `on_device` recipe made. Only a training batch has draws for mixing."""
    images, labels, sent, *indices = batch
    parts = [part.view(torch.float32) if part.dtype == torch.int32 else part for part in sent]
    images = finish.on_device(images, Draws(*parts[:2]))
    if mixing and parts[2:]:
        images, labels = mixing.apply(images, labels, MixDraws(*parts[2:]))
    return images, labels, *indices
