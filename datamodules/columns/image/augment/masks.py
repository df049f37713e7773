"""Make segmentation masks follow their images."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from datamodules.columns.image.augment.crops import Size, Window
from datamodules.columns.image.mask_files import MaskedFiles
from datamodules.columns.image.pictures import Picture
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.loader import BufferPool, Source, as_numpy


@dataclass(eq=False)
class MaskBatch:
    """Class numbers of shape (samples, height, width), with `ignore_index` wherever the image is padded."""

    masks: Ints
    ignore_index: int

    def place(self, sample: int, annotation: np.ndarray, drawn_on: Size, window: Window) -> None:
        """Resize by the neighbour that is nearest to each pixel's centre, as Pillow does."""
        out = self.masks[sample]
        rows, columns = window.shown(out.shape)
        down = (2 * np.arange(window.top, window.top + rows) + 1) * drawn_on[0] // (2 * window.rows)
        across = (2 * np.arange(window.left, window.left + columns) + 1) * drawn_on[1] // (2 * window.columns)
        out[:rows, :columns] = annotation.take(down, 0).take(across, 1)
        out[rows:] = out[:rows, columns:] = self.ignore_index

    def flip(self, flipped: Ints, axis: int) -> None:
        for sample in np.flatnonzero(flipped):
            self.masks[sample] = np.flip(self.masks[sample], axis).copy()

    def warp(self, sample: int, operation: int, magnitude: float) -> None:
        from datamodules.columns.image.augment.operation_kernels import warp

        mask = self.masks[sample : sample + 1]
        warp(mask, np.empty_like(mask), operation, magnitude, self.ignore_index)

    def targets(self) -> torch.Tensor:
        return torch.from_numpy(self.masks)


@dataclass(eq=False)
class MaskAnnotator:
    """Reads masks whose classes have these `values`. An image with no mask is all ignored."""

    source: Source
    values: list[int]
    ignore_index: int
    _buffers: BufferPool = field(default_factory=lambda: BufferPool(np.int64), init=False)

    def __post_init__(self) -> None:
        if isinstance(self.source, MaskedFiles):
            census = self.source.census
            if len(strays := census[~np.isin(census[:, 1], [*self.values, self.ignore_index])]):
                raise DataError(
                    f"{self.source.mask_file(strays[0, 0])} has the value {strays[0, 1]}, but the classes end at "
                    f"{self.values[-1]}, or lack it. Correct the mask, or set `ignore_index` to that value."
                )

    def read(self, index: int, picture: Picture) -> np.ndarray:
        if not isinstance(self.source, MaskedFiles):
            return np.full(picture.full_size, self.ignore_index, np.int32)
        mask = self.source.mask(index, picture)
        return (mask > 0).view(np.uint8) if self.values[-1] >= len(self.values) else mask

    def for_transform(self, annotation: np.ndarray, drawn_on: Size) -> Any:
        from torchvision import tv_tensors

        fits_bytes = annotation.dtype == np.uint8 and 0 <= self.ignore_index <= 255
        return tv_tensors.Mask(torch.from_numpy(annotation.astype(np.uint8 if fits_bytes else np.int32)))

    def from_transform(self, result: Any, drawn_on: Size) -> np.ndarray:
        mask = as_numpy(result)
        if mask.shape not in (drawn_on, (1, *drawn_on)) or mask.dtype.kind not in "biu":
            raise ValueError(f"it gave a mask of {mask.dtype} {mask.shape} for an image of {drawn_on}")
        return mask.reshape(drawn_on)

    def new_batch(self, count: int, size: Size) -> MaskBatch:
        return MaskBatch(self._buffers.take((count, *size)), self.ignore_index)
