"""The first step of a batch with masks or boxes: fit each whole image into the batch's size, and pad the rest."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from PIL import Image

from datamodules.columns.image.augment.crops import Size, Window, fitted_window
from datamodules.columns.image.augment.step import Annotations, Fields
from datamodules.columns.image.framing import as_planes
from datamodules.columns.image.photos import Photos
from datamodules.columns.image.pictures import Picture
from datamodules.columns.image.resizing import Interpolation, cut_window
from datamodules.errors import OptionError
from datamodules.index import Keys, Ticket, uniform
from datamodules.loader import BufferPool, Transform, transform_each


class AnnotationBatch(Annotations, Protocol):
    """Annotations that are gathered a sample at a time."""

    def place(self, sample: int, annotation: Any, drawn_on: Size, window: Window) -> None:
        """Add the annotation of an image of this size, as the window shows it."""


class Annotator(Protocol):
    """All that differs between masks and boxes."""

    def read(self, index: int, picture: Picture) -> Any:
        """Return a sample's annotation, on its upright and full-sized picture."""

    def for_transform(self, annotation: Any, drawn_on: Size) -> Any:
        """Return it as torchvision's v2 transforms take it."""

    def from_transform(self, result: Any, drawn_on: Size) -> Any:
        """Turn that back. A `ValueError` says what is wrong with it."""

    def new_batch(self, count: int, size: Size) -> AnnotationBatch:
        """Return an empty batch."""


@dataclass(eq=False)
class Fitted:
    """With `areas`, each image is zoomed and cropped at random. A user's `transform` comes first instead."""

    source: Photos
    open: Callable[[int], Picture]
    annotator: Annotator
    size: Size
    areas: tuple[float, float] | None
    interpolation: Interpolation
    transform: Transform | None
    option: str
    _buffers: BufferPool = field(default_factory=lambda: BufferPool(np.uint8), init=False)

    def __call__(self, ticket: Ticket) -> Fields:
        count, (least, most) = len(ticket.indices), self.areas or (1, 1)
        images, batch = self._buffers.take((count, 3, *self.size)), self.annotator.new_batch(count, self.size)
        all_draws = uniform(ticket.keys, "zoom", 3).T.tolist()
        for sample, (index, (zoom, *place)) in enumerate(zip(ticket.indices.tolist(), all_draws, strict=True)):
            with self.source.reading(index):
                picture = self.open(index)
                annotation = self.annotator.read(index, picture)
            if self.transform is not None:
                picture, annotation = self.transformed(index, ticket.keys[sample : sample + 1], picture, annotation)
            window = fitted_window(*picture.full_size, self.size, least + (most - least) * zoom, place)
            with self.source.reading(index):
                cut_window(picture, window, images[sample], self.interpolation, exact=self.areas is None)
            batch.place(sample, annotation, picture.full_size, window)
        return {"image": images, "annotations": batch}

    def transformed(self, index: int, key: Keys, picture: Picture, annotation: Any) -> tuple[Picture, Any]:
        """Return what the user's transform makes of one sample."""
        assert self.transform is not None
        with self.source.reading(index):
            sample = Image.fromarray(picture.decode()[0]), self.annotator.for_transform(annotation, picture.full_size)
        ((image, result),) = transform_each([sample], key, self.transform, lambda _: self.source.describe(index))
        try:
            planes = as_planes(image, self.option, None)
            if planes.dtype != np.uint8 or planes.shape[:1] != (3,):
                raise ValueError("it must return an RGB Pillow image or uint8, which is then resized and normalised")
            picture = Picture(np.ascontiguousarray(planes.transpose(1, 2, 0)))
            return picture, self.annotator.from_transform(result, picture.full_size)
        except ValueError as error:
            raise OptionError(f"`{self.option}` cannot be used on {self.source.describe(index)}: {error}.") from error
