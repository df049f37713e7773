"""Bring predicted masks and boxes from a batch's pixels back to those of the upright photograph."""

import io
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from datamodules.columns.image.annotated import AnnotatedColumn
from datamodules.columns.image.augment.crops import Size, fitted_window
from datamodules.columns.image.column import ImageColumn
from datamodules.columns.image.photos import ImageFiles
from datamodules.core import Predictions, PredictionTable, Split
from datamodules.errors import DataError
from datamodules.index import as_array
from datamodules.rows import FolderFiles
from datamodules.rules import refuse
from datamodules.storage.outputs import writing

_PROBE = np.array([0.2, 0.3, 0.6, 0.9])
"""An xyxy box, in shares of an image's sides, that any flip, turn or crop moves."""


def mask_columns(
    split: Split, predictions: Predictions, column: ImageColumn, values: Sequence[int], folder: Path
) -> PredictionTable:
    """Save each mask as a PNG in `folder`, with the `values` of the training masks, and return the files' paths."""
    assert isinstance(split.source, ImageFiles)
    assert isinstance(split.source.files, FolderFiles)
    paths, size = split.source.files.paths, _size_predicted_at(split, column, _mask_of, _box_around)
    lookup, files = np.array(values, np.uint8 if max(values) < 256 else np.uint16), []
    stems = Counter(os.path.splitext(path)[0] for path in paths)
    for index, predicted, (height, width), (rows, columns) in _each(split, predictions, size):
        down = (2 * np.arange(height) + 1) * rows // (2 * height)
        across = (2 * np.arange(width) + 1) * columns // (2 * width)
        mask, png = lookup[_classes(predicted, size, len(values))].take(down, 0).take(across, 1), io.BytesIO()
        Image.fromarray(mask).save(png, "PNG")
        stem = os.path.splitext(path := paths[index])[0]
        files.append(folder.absolute() / f"{stem if stems[stem] == 1 else path}.png")
        with writing(files[-1], "--output") as unfinished:
            unfinished.write_bytes(png.getvalue())
    return {"mask": list(map(str, files))}


def box_columns(split: Split, predictions: Predictions, column: ImageColumn, classes: Sequence[str]) -> PredictionTable:
    """Return a row for each box, and an empty one for an image that has none."""
    table: list[tuple[Any, ...]] = []
    size = _size_predicted_at(split, column, _object_of, lambda objects: objects[0])
    for index, found, (height, width), (rows, columns) in _each(split, predictions, size):
        if not (isinstance(found, Mapping) and {"boxes", "labels", "scores"} <= found.keys()):
            raise DataError("A table needs `predict_step` to give each image a dict of `boxes`, `labels` and `scores`.")
        labels, scores = found["labels"].tolist(), found["scores"].float().numpy()
        if unknown := [label for label in labels if not 0 <= label < len(classes)]:
            raise DataError(f"The model predicts the label {unknown[0]}, but there are {len(classes)} classes.")
        boxes = found["boxes"].double().numpy().reshape(-1, 4) * ([width / columns, height / rows] * 2)
        boxes = boxes.clip(0, [width, height] * 2).astype(np.float32)
        # A box that lies in the padding has no area left.
        each = zip(labels, scores, boxes, strict=True)
        own = [(index, classes[label], score, *box) for label, score, box in each if (box[2:] > box[:2]).all()]
        table += own or [(index, *[None] * 6)]
    headings = "index", "class", "score", "x1", "y1", "x2", "y2"
    return dict(zip(headings, map(list, zip(*table, strict=True)), strict=True))


def _size_predicted_at(
    split: Split, column: ImageColumn, marked: Callable[[np.ndarray, Size], Any], box_of: Callable[[Any], np.ndarray]
) -> Size:
    """Refuse an `eval_transform` that moves a `marked` box in an image of any of the sizes, as it cannot be undone."""
    assert isinstance(column, AnnotatedColumn)
    fitted, seen = column.first_step(split, False, True, True), set()
    for index in as_array(split.indices).tolist() if fitted.transform is not None else ():
        with fitted.source.reading(index):
            picture = fitted.open(index)
        if (size := picture.full_size) in seen:
            continue
        seen.add(size)
        box = np.rint(_PROBE * (size[::-1] * 2))
        after, annotation = fitted.transformed(index, np.zeros(1, np.uint64), picture, marked(box, size))
        found, scale = box_of(annotation).ravel(), max(after.full_size) / max(size)
        expected = np.append(box, size) * scale
        if len(found) != 4 or np.abs(np.append(found, after.full_size) - expected).max() > 1.5 * max(scale, 1):
            refuse(
                f"`eval_transform` crops, pads, flips or stretches {split.source.describe(index)}, so the predictions "
                "would not fit the file. Leave resizing to `image_size`, or leave out `--output`.",
                column.setting.fixed.is_old_so_far,
            )
            break
    return column.shape[1:]


def _mask_of(box: np.ndarray, size: Size) -> np.ndarray:
    mask, (left, top, right, bottom) = np.zeros(size, np.uint8), box.astype(int)
    mask[top:bottom, left:right] = 1
    return mask


def _box_around(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask != mask[0, 0])
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else [])


def _object_of(box: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
    return box[None], np.array([[1, 0]])


def _each(split: Split, predictions: Predictions, size: Size) -> Iterator[tuple[int, Any, Size, Size]]:
    """Yield each sample's index and prediction, its own size, and the size that it has in a batch."""
    assert isinstance(split.source, ImageFiles)
    if len(predictions) != len(split):
        raise DataError(f"There are {len(predictions)} predictions for {len(split)} images, and not one for each.")
    for index, predicted in zip(as_array(split.indices).tolist(), predictions, strict=True):
        with split.source.reading(index):
            full_size = split.source.open(index).full_size
        yield index, predicted, full_size, fitted_window(*full_size, size).shown(size)


def _classes(predicted: Any, size: Size, count: int) -> np.ndarray:
    if isinstance(predicted, Mapping):  # As torchvision's and transformers' models return it.
        predicted = predicted.get("out", predicted.get("logits"))
    given = type(predicted).__name__
    if isinstance(predicted, torch.Tensor):
        given = f"{predicted.dtype} of the shape {tuple(predicted.shape)}"
        if predicted.ndim == 3 and len(predicted) == count and predicted.is_floating_point():
            scores = torch.nn.functional.interpolate(predicted[None].float(), size, mode="bilinear")
            return scores[0].argmax(0).numpy()
        if predicted.shape in (size, (1, *size)) and not predicted.is_floating_point():
            classes = predicted.long().reshape(size).numpy()
            if classes.min() >= 0 and classes.max() < count:
                return classes
    raise DataError(
        f"For a table, `predict_step` must give each image whole class numbers below {count} in the shape {size}, such "
        f"as `logits > 0`, or a plane of scores for each class. It gave {given}."
    )
