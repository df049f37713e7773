"""Random boxes for cutout, random erasing and CutMix. A box is (top, bottom, left, right), ends excluded."""

import numpy as np
import torch

from datamodules.index import Floats, Ints, Keys, uniform

_TRIES = 10
_ERASED_AREA = 0.02, 0.33
_ERASED_RATIO = 0.3, 3.3


def square_boxes(draws: Floats, side: int | Ints, height: int, width: int) -> Ints:
    """Return (4, N) boxes, each centred on a random pixel and clipped to the image.

    `draws` is uniform numbers of shape (2, N), a row for each axis. `side` is one length, or has that shape too.
    """
    limits = np.array([[height], [width]])
    corner = (draws * limits).astype(np.int64) - side // 2
    boxes = np.empty((4, draws.shape[1]), np.int64)
    boxes[::2], boxes[1::2] = np.maximum(corner, 0), np.minimum(corner + side, limits)
    return boxes


def erasing_boxes(keys: Keys, probability: float, height: int, width: int) -> Ints:
    """Draw boxes as torchvision's `RandomErasing` does; a sample that is not erased gets an empty box."""
    areas = height * width * np.interp(uniform(keys, "erased area", _TRIES), (0, 1), _ERASED_AREA)
    ratios = np.exp(np.interp(uniform(keys, "erased ratio", _TRIES), (0, 1), np.log(_ERASED_RATIO)))
    sides, limits = np.rint(np.sqrt([areas * ratios, areas / ratios])).astype(np.int64), np.array([[height], [width]])
    fits = (sides < limits[:, None]).all(axis=0)
    chance, *place = uniform(keys, "erasing", 3)
    sides = sides[:, fits.argmax(axis=0), np.arange(len(keys))] * (fits.any(axis=0) & (chance < probability))
    top, left = (np.array(place) * (limits - sides + 1)).astype(np.int64)
    return np.array([top, top + sides[0], left, left + sides[1]])


def within(boxes: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
    """Return an (N, 1, H, W) mask of each image's box."""
    top, bottom, left, right = boxes.T[:, :, None, None, None]
    y, x = (torch.arange(size, device=images.device) for size in images.shape[2:])
    return ((top <= y[:, None]) & (y[:, None] < bottom)) & ((left <= x) & (x < right))
