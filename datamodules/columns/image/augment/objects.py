"""Make the boxes of objects follow their images."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from datamodules.columns.image.augment.crops import Size, Window
from datamodules.columns.image.coco import CocoFiles
from datamodules.columns.image.pictures import Picture
from datamodules.errors import DataError
from datamodules.index import Floats, Ints, Tags
from datamodules.loader import Source, as_numpy

Objects = tuple[Floats, Ints]
"""An image's xyxy boxes, and for each its label and whether it is a crowd."""


@dataclass(eq=False)
class BoxBatch:
    """Boxes are clipped after each step, and those left with no area are dropped."""

    size: Size
    with_crowds: bool
    objects: list[Objects] = field(default_factory=list)

    def place(self, sample: int, annotation: Objects, drawn_on: Size, window: Window) -> None:
        """Scale and shift the boxes. Samples come in order."""
        boxes, kinds = annotation
        scale = [window.columns / drawn_on[1], window.rows / drawn_on[0]] * 2
        self.objects.append(_clipped(boxes * scale - [window.left, window.top] * 2, kinds, window.shown(self.size)))

    def flip(self, flipped: Ints, axis: int) -> None:
        for sample in np.flatnonzero(flipped):
            boxes, _ = self.objects[sample]
            boxes[:, 1 - axis :: 2] = self.size[axis] - boxes[:, [3 - axis, 1 - axis]]

    def warp(self, sample: int, operation: int, magnitude: float) -> None:
        """A box becomes the smallest that holds its four corners."""
        from datamodules.columns.image.augment.operation_kernels import affine_of

        (boxes, kinds), (a, b, c, d, e, f) = self.objects[sample], affine_of(operation, magnitude, *self.size)
        x, y = boxes[:, [0, 2, 0, 2]] - c, boxes[:, [1, 1, 3, 3]] - f
        corners = np.stack([e * x - b * y, a * y - d * x], 1) / (a * e - b * d)
        self.objects[sample] = _clipped(np.hstack([corners.min(2), corners.max(2)]), kinds, self.size)

    def targets(self) -> list[dict[str, torch.Tensor]]:
        targets = []
        for boxes, kinds in self.objects:
            boxes, kinds = _clipped(boxes.astype(np.float32), kinds, self.size)  # Rounding can empty a sliver.
            arrays = {"boxes": boxes, "labels": kinds[:, 0]} | ({"iscrowd": kinds[:, 1]} if self.with_crowds else {})
            targets.append({name: torch.from_numpy(array.copy()) for name, array in arrays.items()})
        return targets


def _clipped(boxes: np.ndarray, kinds: Ints, size: Size) -> Objects:
    boxes = np.minimum(np.maximum(boxes, 0), np.array(size[::-1] * 2, boxes.dtype))
    kept = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    return boxes[kept], kinds[kept]


class BoxAnnotator:
    """Reads boxes, and labels each with its category's place in `class_names`. An unlabelled image has none."""

    def __init__(self, source: Source, class_names: list[str], with_crowds: bool) -> None:
        self._source, self._with_crowds = source, with_crowds
        places, own = {name: place for place, name in enumerate(class_names)}, source.class_names or []
        self._labels = np.array([places.get(name, -1) for name in own], np.int64)
        tags = None if source.tags is None else Tags.of(source.tags)
        if tags is not None and (unknown := self._labels[tags.numbers] < 0).any():
            index, column = int(tags.samples()[unknown][0]), int(tags.numbers[unknown][0])
            raise DataError(
                f"{source.describe(index)} has a box of the category {own[column]!r}, which the training data lacks. "
                "List the same categories in each file."
            )

    def read(self, index: int, picture: Picture) -> Objects:
        """Leave crowds out of training."""
        if not isinstance(self._source, CocoFiles):
            return np.empty((0, 4)), np.empty((0, 2), np.int64)
        boxes, kinds = self._source.boxes(index, picture)
        kept = (kinds[:, 1] == 0) | self._with_crowds
        boxes, kinds = boxes[kept], kinds[kept]
        kinds[:, 0] = self._labels[kinds[:, 0]]
        return boxes, kinds

    def for_transform(self, annotation: Objects, drawn_on: Size) -> Any:
        """A crowd's label is negated, since `SanitizeBoundingBoxes` filters only `labels` along with the boxes."""
        from torchvision import tv_tensors

        boxes, kinds = annotation
        marked = tv_tensors.BoundingBoxes(boxes.astype(np.float32), format="XYXY", canvas_size=drawn_on)
        return {"boxes": marked, "labels": torch.from_numpy(np.where(kinds[:, 1], -kinds[:, 0], kinds[:, 0]))}

    def from_transform(self, result: Any, drawn_on: Size) -> Objects:
        """Check that the boxes still belong to the image."""
        boxes, labels = result["boxes"], as_numpy(result["labels"])
        if getattr(getattr(boxes, "format", None), "name", "XYXY") != "XYXY" or tuple(boxes.shape) != (len(labels), 4):
            raise ValueError("it must return a box in the format XYXY for each label")
        if tuple(getattr(boxes, "canvas_size", drawn_on)) != drawn_on:
            raise ValueError(f"it gave boxes for an image of {boxes.canvas_size}, and an image of {drawn_on}")
        return as_numpy(boxes).astype(np.float64), np.stack([np.abs(labels), labels < 0], 1).astype(np.int64)

    def new_batch(self, count: int, size: Size) -> BoxBatch:
        """Return an empty batch."""
        return BoxBatch(size, self._with_crowds)
