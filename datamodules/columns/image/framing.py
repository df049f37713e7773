"""The first step of an image batch: from a source to uint8 images of one size."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision.transforms import functional

from datamodules.columns.image.augment.crops import CROP_DRAWS, Centre, Size, as_size, random_crop, scaled_crop
from datamodules.columns.image.augment.step import Fields
from datamodules.columns.image.photos import Photos
from datamodules.columns.image.pictures import Picture
from datamodules.columns.image.resizing import Interpolation, cut_crops, cut_window
from datamodules.errors import OptionError
from datamodules.index import Ints, Ticket, uniform
from datamodules.loader import BufferPool, Source, Transform, of_samples, transform_each

Framing = Callable[[Ticket], np.ndarray | tuple[np.ndarray, ...] | Fields]
"""Returns a new NCHW array, one for each of a transform's views, or one with its masks or boxes. It is uint8, or floats
if a user's transform has normalised it."""


@dataclass(eq=False)
class Resized:
    """Reads images that all have one shape, and resizes them if `size` is given."""

    read: Callable[[Ints], NDArray[np.uint8]]
    size: int | Size | None

    def __call__(self, ticket: Ticket) -> NDArray[np.uint8]:
        images = self.read(ticket.indices)
        if self.size is None or images.shape[2:] == as_size(self.size):
            return images
        resized = torch.nn.functional.interpolate(torch.from_numpy(images), self.size, mode="bilinear", antialias=True)
        return resized.contiguous().numpy()

    def whole(self, index: int) -> NDArray[np.uint8]:
        """Return one image as it is stored, channels last."""
        return self.read(np.array([index]))[0].transpose(1, 2, 0)

    def picture(self, index: int) -> Picture:
        """Return one image as a photograph, which has three channels."""
        pixels = self.whole(index)
        return Picture(np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))))


@dataclass(eq=False)
class Cropped:
    """A random resized crop of each photograph, or without `least_area` what evaluation sees of it."""

    source: Source
    open: Callable[[int], Picture]
    size: int | Size
    least_area: float | None
    most_area: float = 1
    centre: Centre | None = None
    """Evaluation's crop. Without one, it squashes the whole image, and the random crops are squashed alike."""
    interpolation: Interpolation = "bilinear"
    views: int = 1
    """How many times in a row a ticket names each image, which is decoded once for them all."""
    channels: int = 3
    _buffers: BufferPool = field(default_factory=lambda: BufferPool(np.uint8), init=False)

    def __call__(self, ticket: Ticket) -> NDArray[np.uint8]:
        size, views, least = as_size(self.size), self.views, self.least_area
        centre = self.centre or Centre(size, size, squash=True)
        crop = partial(random_crop, aspect=size[1] / size[0]) if self.centre else scaled_crop
        out = self._buffers.take((len(ticket.indices), 3, *size))
        all_draws = uniform(ticket.keys, "resized crop", CROP_DRAWS).T.reshape(-1, views, CROP_DRAWS).tolist()
        each = ticket.indices[::views].tolist(), all_draws, out.reshape(-1, views, 3, *size)
        for index, draws, images in zip(*each, strict=True):
            with reading(self.source, index):
                picture = self.open(index)
                height, width = picture.height, picture.width
                if least is None:
                    cut_window(picture, centre.window(height, width), images[0], self.interpolation, exact=True)
                    images[1:] = images[0]
                else:
                    boxes = [crop(height, width, least, drawn, self.most_area) for drawn in draws]
                    cut_crops(picture, boxes, images, self.interpolation)
        return out if self.channels == 3 else out[:, :1].copy()

    def whole(self, index: int) -> NDArray[np.uint8]:
        """Return one photograph uncropped, channels last."""
        with reading(self.source, index):
            return self.open(index).decode()[0][:, :, : self.channels]


def reading(source: Source, index: int) -> AbstractContextManager[None]:
    """Name a photograph in any error. Images in memory have none."""
    return source.reading(index) if isinstance(source, Photos) else nullcontext()


@dataclass(eq=False)
class Transformed:
    """A user's transform of each whole Pillow image. With a `size`, an image that it returns is fitted to that."""

    source: Source
    whole: Callable[[int], NDArray[np.uint8]]
    """Returns an image as (height, width, channels)."""
    transform: Transform
    option: str
    size: int | Size | None
    channels: int
    needs_bytes: bool
    """Whether a later step works on uint8 images only."""
    needs_one_view: bool
    squash: bool = False

    @property
    def planes(self) -> Transform:
        """A function from a Pillow image to a (channels, height, width) array, or to a tuple of them for views."""
        return partial(_transformed, of_samples(self.transform), self.option, self.size, self.squash)

    def __call__(self, ticket: Ticket) -> np.ndarray | tuple[np.ndarray, ...]:
        indices = ticket.indices.tolist()
        # Lazily, so that one full-sized photograph is in memory at a time. Its `views` share one decoding.
        wholes = map(_as_pillow, map(lru_cache(1)(self.whole), indices))
        results = transform_each(wholes, ticket.keys, self.planes, lambda slot: self.source.describe(indices[slot]))
        if not any(isinstance(result, tuple) for result in results):
            return self._stacked(results, indices)
        if self.needs_one_view or not all(isinstance(r, tuple) and len(r) == len(results[0]) for r in results):
            raise OptionError(
                f"`{self.option}` gave several views of an image. It must then give as many of every image, and "
                "`views`, `mixup_alpha`, `cutmix_alpha`, `mixup_fn`, `label_smoothing` and `augment_on_device` must "
                "be off."
            )
        return tuple(self._stacked(view, indices) for view in zip(*results, strict=True))

    def _stacked(self, images: Sequence[np.ndarray], indices: list[int]) -> np.ndarray:
        first = images[0]
        for index, image in zip(indices, images, strict=True):
            if image.ndim != 3 or image.shape != first.shape:
                raise OptionError(
                    f"`{self.option}` must give images or (channels, height, width) tensors of one size, but gave "
                    f"{image.dtype} {image.shape} for {self.source.describe(index)} and {first.shape} for the "
                    "batch's first. End it with a crop, or set `image_size`."
                )
        if first.dtype == np.uint8 and len(first) != self.channels:
            raise OptionError(
                f"The transform gave {len(first)} channels, and `mean` and `std` are for {self.channels}. "
                "Have it return a normalised float tensor."
            )
        if first.dtype != np.uint8 and self.needs_bytes:
            raise OptionError(
                "`policy`, `color_jitter`, `lighting` and `augment_on_device` need bytes, and the transform returned "
                "floats. Have it return a Pillow image or a uint8 tensor."
            )
        return np.ascontiguousarray(images)

    def pillow_image(self, index: int) -> Image.Image:
        """Return what the transform is given for a sample."""
        return _as_pillow(self.whole(index))


def _as_pillow(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _transformed(transform: Transform, option: str, size: int | Size | None, squash: bool, image: Image.Image) -> Any:
    result = transform(image)
    if isinstance(result, tuple | list) and result:
        return tuple(as_planes(view, option, size, squash) for view in result)
    return as_planes(result, option, size, squash)


def as_planes(result: Any, option: str, size: int | Size | None, squash: bool = False) -> np.ndarray:
    """Return a transform's image as (channels, height, width). With a `size`, uint8 is cropped or squashed to it."""
    if isinstance(result, torch.Tensor):
        planes = result.numpy(force=True)
        channels_last = planes.ndim == 3 and planes.shape[2] in (1, 3) and min(planes.shape[:2]) > 4
    elif np.ndim(result) in (2, 3):
        planes = np.atleast_3d(np.asarray(result))
        channels_last = not (isinstance(result, np.ndarray) and len(planes) in (1, 3) and min(planes.shape[1:]) > 4)
    else:
        raise OptionError(f"`{option}` must give an image or a tuple of them, not {repr(result)[:60]}.")
    if channels_last:
        planes = planes.transpose(2, 0, 1)
    if planes.dtype.kind == "f":
        planes = planes.astype(np.float32, copy=False)
        if not np.isfinite(planes).all():
            raise OptionError(f"`{option}` gave NaN or infinite values. Look in it for a division by 0, or a log of 0.")
        return planes
    if planes.dtype != np.uint8:
        raise OptionError(
            f"`{option}` gave {planes.dtype} values, whose scale is unknown. Have it return a Pillow image, uint8 "
            "from 0 to 255, or normalised floats."
        )
    if size and planes.ndim == 3 and planes.shape[1:] != (sides := as_size(size)):
        rows, columns, *_ = Centre(sides, sides, squash).window(*planes.shape[1:])
        resized = functional.resize(torch.tensor(planes), [rows, columns], antialias=True)
        return functional.center_crop(resized, list(sides)).numpy()
    return planes
