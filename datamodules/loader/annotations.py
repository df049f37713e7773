"""Find a sample's annotations: the masks, boxes and key points that must move when its image's pixels do."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from datamodules.generators.own import trial_runs

Path = tuple[Any, ...]
"""The indices and keys that lead from a sample to one of its parts."""

COORDINATES = "bbox", "bboxes", "boxes", "keypoints"
"""The usual keys of coordinates, which nothing else tells from other numbers."""

_TRIALS = 16
_VERDICTS_KEPT = 64
_verdicts: dict[tuple[int, type], tuple[Any, bool]] = {}


def annotations_of(sample: Any, home: Any) -> dict[Path, Any]:
    """Return what goes with the image `sample[home]`, at any depth: tv_tensors, pictures of its size, coordinates."""
    size = size_of(sample[home])

    def search(part: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        if path == (home,):
            return
        coordinates = path and path[-1] in COORDINATES
        if isinstance(part, tv_tensors.TVTensor) or (size and (coordinates or size_of(part) == size)):
            yield path, part
        elif isinstance(part, Mapping):
            for key, value in part.items():
                yield from search(value, (*path, key))
        elif isinstance(part, tuple | list) and not (path and _is_numbers(part)):
            for slot, value in enumerate(part):
                yield from search(value, (*path, slot))

    return dict(search(sample, ()))


def _is_numbers(items: Any) -> bool:
    """Long lists of tokens or polygon corners are not worth searching."""
    return len(items) > 8 and isinstance(items[0], int | float) and isinstance(items[-1], int | float)


def named(path: Path) -> str:
    """Name a part of a sample in a message."""
    return "`sample" + "".join(f"[{key!r}]" for key in path) + "`"


def part_at(sample: Any, path: Path) -> Any:
    """Return the part of a sample that a path leads to."""
    return part_at(sample[path[0]], path[1:]) if path else sample


def replaced_at(sample: Any, values: Mapping[Path, Any]) -> Any:
    """Return a sample with these parts replaced. The sample itself stays as it is."""
    for path, value in values.items():
        if not path:
            return value
        items: Any = dict(sample) if isinstance(sample, Mapping) else list(sample)
        items[path[0]] = replaced_at(items[path[0]], {path[1:]: value})
        sample = items if isinstance(sample, Mapping) else getattr(sample, "_make", type(sample))(items)
    return sample


def size_of(picture: Any) -> tuple[int, ...] | None:
    """Return the height and width of a Pillow image, or of an array or tensor that could be one."""
    if isinstance(picture, Image.Image):
        return picture.height, picture.width
    if isinstance(picture, np.ndarray | torch.Tensor) and picture.ndim >= 2:
        return tuple(picture.shape[:2] if channels_last(picture) else picture.shape[-2:])
    return None


def channels_last(picture: np.ndarray | torch.Tensor) -> bool:
    """Whether an array is (height, width, channels), going by which of its sides is the shortest."""
    return picture.ndim == 3 and picture.shape[2] < min(picture.shape[:2])


def moves_pixels(transform: Callable[[Any], Any], image: Any) -> bool:
    """Whether the transform resizes, crops, flips or warps. A process tries it once for each type of image."""
    if (size := size_of(image)) is None:
        return False
    if (known := _verdicts.get((id(transform), type(image)))) is None:
        if len(_verdicts) >= _VERDICTS_KEPT:
            _verdicts.clear()
        moves = False
        # Some steps take only whole samples, or real images. The batch itself reports true errors.
        with suppress(Exception), trial_runs(transform) as run:
            moves = any(_moves_a_dot(run, key, image, size) for key in range(_TRIALS))
        known = _verdicts[id(transform), type(image)] = transform, moves  # Held, so that its id is not reused.
    return known[1]


def _moves_a_dot(run: Callable[[int, Any], Any], key: int, image: Any, size: tuple[int, ...]) -> bool:
    """Transform the image with one pixel dark and then bright, under one seed, and see where the results differ."""
    y, x = size[0] * (1 + key % 2) // 5, size[1] * (1 + key % 4) // 6
    dark, bright = (run(key, _with_dot(image, y, x, lit)) for lit in (False, True))
    if size_of(dark) != size:
        return size_of(dark) is not None
    change = np.abs(np.asarray(dark).astype(float) - np.asarray(bright))
    change = change.sum(2) if channels_last(change) else change.reshape(-1, *size).sum(0)
    return bool(change[y, x] < change.max() / 2)


def _with_dot(image: Any, y: int, x: int, lit: bool) -> Any:
    if isinstance(image, Image.Image):
        image = image.copy()
        image.putpixel((x, y), Image.new("L", (1, 1), 255 * lit).convert(image.mode).getpixel((0, 0)))
        return image
    image = image.clone() if isinstance(image, torch.Tensor) else image.copy()
    image[(y, x) if channels_last(image) else (..., y, x)] = max(image.max().item(), 1) * lit
    return image
