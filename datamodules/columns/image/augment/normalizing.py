"""The step that turns uint8 images into model input: pad and crop, flip, light, normalise, cut out, erase."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.columns.image.augment.boxes import erasing_boxes, square_boxes, within
from datamodules.columns.image.augment.colour import lighting_offsets
from datamodules.columns.image.augment.step import Annotations, Fields
from datamodules.index import Ints, Keys, salts, uniform
from datamodules.loader import BufferPool


@cache
def _kernels() -> Any:
    from datamodules.columns.image.augment import kernels

    return kernels


class Draws(NamedTuple):
    """A row for each sample, as arrays or as tensors."""

    geometry: Any
    """Row shift, column shift and flips, then the top, bottom, left and right of the cutout and of the erased box.
    The flips are a sum: 1 for the horizontal one, and 2 for the vertical."""
    mean: Any
    """What to subtract from each channel: the mean, less the sample's lighting."""


@dataclass(eq=False)
class CropAndNormalize:
    """Draws each sample's parameters, and applies them in one fused kernel or in plain torch.

    Padding is black before it is normalised, and a box is zero after. The floats are bit for bit
    those of torchvision's `ToTensor` and `Normalize`.
    """

    mean: NDArray[np.float32]
    std: NDArray[np.float32]
    padding: int = 0
    flip: bool = False
    cutout: int = 0
    erasing: float = 0
    lighting: float = 0
    flip_vertically: bool = False
    _buffers: BufferPool = field(default_factory=BufferPool, init=False, repr=False)

    def draw(self, keys: Keys, height: int, width: int) -> Draws:
        """Return the parameters for each key."""
        geometry, mean = _kernels().draw_crops(keys, salts("crop and flip", 3), self.padding, self.flip, self.mean)
        if self.flip_vertically:
            geometry[:, 2] += 2 * (uniform(keys, "vertical flip", 1)[0] < 0.5)
        if self.cutout:
            geometry.T[3:7] = square_boxes(uniform(keys, "cutout", 2), self.cutout, height, width)
        if self.erasing:
            geometry.T[7:] = erasing_boxes(keys, self.erasing, height, width)
        if self.lighting:
            mean -= lighting_offsets(keys, self.lighting)
        return Draws(geometry, mean)

    def apply(self, fields: Fields, draws: Sequence[Any]) -> None:
        """Replace the images by floats. Those that a user's transform made floats already only get their boxes."""
        images, rows, draws = fields["image"], fields.pop("rows", None), Draws(*draws)
        if isinstance(images, torch.Tensor):
            fields["image"] = self.on_device(images, draws)
        elif images.dtype == np.uint8:
            fields["image"] = self.fused(images, np.arange(len(images)) if rows is None else rows, draws)
        else:
            fields["image"] = blank_boxes(torch.from_numpy(images), torch.from_numpy(draws.geometry))

    def move(self, annotations: Annotations, draws: Draws) -> None:
        """Flip masks or boxes with their images. Those get no padded crop."""
        assert not self.padding
        annotations.flip(draws.geometry[:, 2] & 1, axis=1)
        annotations.flip(draws.geometry[:, 2] & 2, axis=0)

    def fused(self, pixels: NDArray[np.uint8], rows: Ints, draws: Draws) -> torch.Tensor:
        """Gather `pixels[rows]` and do the work in one kernel, which writes each float once and releases the GIL."""
        out = self._buffers.take((len(rows), *pixels.shape[1:]))
        _kernels().finish_images(np.ascontiguousarray(pixels), rows, draws.geometry, draws.mean, self.std, out)
        return torch.from_numpy(out)

    def on_device(self, images: torch.Tensor, draws: Draws) -> torch.Tensor:
        """Do the same in torch, on the device of the uint8 NCHW images. The result equals `fused`."""
        floats = self._cropped(images, draws.geometry).float()
        # The divisors are tensors, since a GPU multiplies by the reciprocal where it is asked to divide by a number.
        # They are filled in there, since a copy from the host would wait for all that the GPU has queued.
        divisors = torch.stack([floats.new_full((1, 1), value) for value in (255, *self.std.tolist())])
        floats.div_(divisors[:1]).sub_(draws.mean[:, :, None, None]).div_(divisors[1:])
        return blank_boxes(floats, draws.geometry) if self.cutout or self.erasing else floats

    def _cropped(self, images: torch.Tensor, geometry: torch.Tensor) -> torch.Tensor:
        # `gather` reads an expanded index where it lies. Indexing on a GPU would store an int64 a pixel for each axis.
        shape, height, width = images.shape, *images.shape[2:]
        down, across, flipped = geometry.T[:3, :, None, None, None]
        y, x = (torch.arange(size, device=images.device) for size in (height, width))
        if self.padding:
            images = torch.nn.functional.pad(images, [self.padding] * 4)
        if self.padding or self.flip_vertically:
            rows = torch.where(flipped >= 2, height - 1 - y[:, None], y[:, None]) + down + self.padding
            images = images.gather(2, rows.expand(*shape[:3], images.shape[3]))
        if self.padding or self.flip:
            columns = torch.where(flipped % 2 == 1, width - 1 - x, x) + across + self.padding
            images = images.gather(3, columns.expand(shape))
        return images


def blank_boxes(images: torch.Tensor, geometry: torch.Tensor) -> torch.Tensor:
    """Zero the cutout and the erased box, in place."""
    return images.masked_fill_(within(geometry[:, 3:7], images).logical_or_(within(geometry[:, 7:], images)), 0)
