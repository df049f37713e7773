"""The step that turns uint8 images into model input: pad and crop, flip, normalise, cut out."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.augment.buffers import BufferPool
from datamodules.index.arrays import Ints, Keys
from datamodules.index.keys import uniform

DRAWS = 7
"""Columns of a batch's draws: row shift, column shift, flip, then the cutout's top, bottom, left and right."""


@dataclass(eq=False)
class Finish:
    """Draws each sample's parameters, and applies them in one fused kernel or in plain torch.

    Padding is black before it is normalised, and a cutout is zero after. The floats are bit for bit
    those of torchvision's `ToTensor` and `Normalize`.
    """

    mean: NDArray[np.float32]
    std: NDArray[np.float32]
    padding: int = 0
    flip: bool = False
    cutout: int = 0
    _buffers: BufferPool = field(default_factory=BufferPool, init=False, repr=False)

    def draw(self, keys: Keys, height: int, width: int) -> Ints:
        """Return a row of `DRAWS` integers for each key."""
        draws = np.zeros((DRAWS, len(keys)), np.int64)
        if self.padding:
            draws[:2] = uniform(keys, "crop", 2) * (2 * self.padding + 1)
            draws[:2] -= self.padding
        if self.flip:
            draws[2] = uniform(keys, "flip", 1) < 0.5
        if self.cutout:
            sides = np.array([[height], [width]])
            corner = (uniform(keys, "cutout", 2) * sides).astype(np.int64) - self.cutout // 2
            draws[3::2] = np.maximum(corner, 0)
            draws[4::2] = np.minimum(corner + self.cutout, sides)
        return draws.T.copy()

    def fused(self, pixels: NDArray[np.uint8], rows: Ints, draws: Ints) -> torch.Tensor:
        """Gather `pixels[rows]` and finish them, writing each float once and holding no lock on Python."""
        from datamodules.augment.kernels import finish_images

        # The kernel checks no bounds.
        if len(self.mean) != pixels.shape[1] or rows.min() < 0 or rows.max() >= len(pixels):
            raise IndexError(f"Rows {rows.min()} to {rows.max()} in {len(self.mean)} channels of {pixels.shape}.")
        out = self._buffers.take((len(rows), *pixels.shape[1:]))
        finish_images(np.ascontiguousarray(pixels), rows, draws, self.mean, self.std, out)
        return torch.from_numpy(out)

    def on_device(self, images: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
        """Finish uint8 NCHW images where they lie. The result equals `fused`."""
        count, channels, height, width = images.shape
        down, across, flipped, top, bottom, left, right = draws.T[:, :, None, None, None]
        sample, channel, y, x = (
            torch.arange(size, device=images.device).view(-1, *[1] * (3 - axis))
            for axis, size in enumerate((count, channels, height, width))
        )
        padded = torch.nn.functional.pad(images, [self.padding] * 4)
        columns = torch.where(flipped == 1, width - 1 - x, x) + across + self.padding
        cropped = padded[sample, channel, y + down + self.padding, columns]
        # A table, since a GPU multiplies by the reciprocal where it is asked to divide by a number.
        levels = (np.arange(256, dtype=np.float32) / np.float32(255) - self.mean[:, None]) / self.std[:, None]
        floats = torch.from_numpy(levels).to(images.device)[channel, cropped.long()]
        return floats.masked_fill_((top <= y) & (y < bottom) & (left <= x) & (x < right), 0)
