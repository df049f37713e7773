"""Find a sample's annotations: the masks, boxes and key points that must move when its image's pixels do."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

Path = tuple[Any, ...]
"""The indices and keys that lead from a sample to one of its parts."""

COORDINATES = "bbox", "bboxes", "boxes", "keypoints"
"""The usual keys of coordinates, which nothing else tells from other numbers."""

_SMALLEST_PICTURE = 8


def annotations_of(sample: Any, home: Any, of_any_size: bool = False, within: Path = ()) -> dict[Path, Any]:
    """Return what goes with the image `sample[home]`, at any depth: tv_tensors, pictures of its size, coordinates.

    With `of_any_size`, a larger or smaller picture of its shape counts too, such as the target of super-resolution.
    `within` leads on to the image, if `sample[home]` only holds it.
    """
    size = size_of(part_at(sample[home], within))

    def search(part: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        if path == (home, *within):
            return
        coordinates = path and path[-1] in COORDINATES
        fits = size_of(part) == size or (of_any_size and are_in_proportion(size_of(part), size))
        if isinstance(part, tv_tensors.TVTensor) or (size and (coordinates or fits)):
            yield path, part
        elif isinstance(part, Mapping):
            for key, value in part.items():
                yield from search(value, (*path, key))
        elif isinstance(part, tuple | list) and not (path and _is_numbers(part)):
            for slot, value in enumerate(part):
                yield from search(value, (*path, slot))

    return dict(search(sample, ()))


def pictures_in(item: Any) -> list[Path]:
    """Return the places of the pictures in a pair or a dict, with first the one that torchvision's v2 would take."""
    if not isinstance(item, Mapping | tuple | list) or (not isinstance(item, Mapping) and _is_numbers(item)):
        return []
    keys = [key for key, value in (item.items() if isinstance(item, Mapping) else enumerate(item)) if size_of(value)]
    marked = Image.Image | tv_tensors.Image | tv_tensors.Video
    return [(key,) for key in sorted(keys, key=lambda key: not isinstance(item[key], marked))]


def are_in_proportion(first: tuple[int, ...] | None, second: tuple[int, ...] | None) -> bool:
    """Whether two sizes could be those of one picture, before and after it was shrunk to whole pixels."""
    if first is None or second is None or min(*first, *second) < _SMALLEST_PICTURE:
        return first is not None and first == second
    return abs(first[0] * second[1] - first[1] * second[0]) < max(*first, *second)


def needs_size(path: Path, part: Any, size: tuple[int, ...] | None) -> bool:
    """Whether an annotation fits an image of this size only. Coordinates from 0 to 1 fit any."""
    if not (path[-1] in COORDINATES or hasattr(part, "canvas_size")):
        return size_of(part) == size
    try:
        return bool(np.asarray(part, float).max(initial=0) > 1)
    except (TypeError, ValueError):
        return True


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
