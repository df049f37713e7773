"""Call a transform of albumentations, which takes and returns named NumPy arrays, on a sample of any form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from datamodules.errors import OptionError
from datamodules.loader.annotations import (
    COORDINATES,
    Path,
    annotations_of,
    channels_last,
    named,
    part_at,
    replaced_at,
    size_of,
)

_AS_DICT = (
    "Make each sample a dict with albumentations' keys, such as `image`, `mask` and `bboxes`, and declare them in the "
    "Compose's `bbox_params`, `keypoint_params` or `additional_targets`."
)


def albumented(transform: Any, sample: Any) -> Any:
    """Transform a dict by its keys, or else the first item as the image. A picture of the image's size is its mask."""
    paths = _paths(transform, sample)
    given = {name: part_at(sample, path) for name, path in paths.items()}
    roles = {name: getattr(transform, "additional_targets", {}).get(name, name) for name in given}
    results = transform(**{name: _as_array(value, roles[name]) for name, value in given.items()})
    return replaced_at(sample, {paths[name]: _as_given(results[name], given[name], roles[name]) for name in given})


def _paths(transform: Any, sample: Any) -> dict[str, Path]:
    """Return where each of albumentations' arguments lies in the sample."""
    paths: dict[str, Path]
    declared = transform.processors
    if isinstance(sample, Mapping):
        known = {"image", "mask", "masks", *transform.available_keys} - {*COORDINATES} | {*declared}
        paths = {key: (key,) for key in sample if key in known}
        if not paths.keys() & {"image", "images", "volume", "volumes"}:
            raise OptionError(f"albumentations needs an `image`, and the sample has the keys {list(sample)}.")
        others = annotations_of(sample, "image") if "image" in sample else {}
        others = {path: value for path, value in others.items() if path[0] not in paths}
    elif isinstance(sample, tuple | list):
        paths, others = {"image": (0,)}, annotations_of(sample, 0)
    else:
        paths, others = {"image": ()}, {}
    for path, value in others.items():
        is_mask = isinstance(value, tv_tensors.Mask) or not isinstance(value, tv_tensors.TVTensor)
        stacked = getattr(value, "ndim", 2) == 3 and not channels_last(value)
        name = "masks" if stacked else "mask"
        if not is_mask or path[-1] in COORDINATES or name in paths:
            raise OptionError(f"albumentations would move the image and leave {named(path)} behind. {_AS_DICT}")
        paths[name] = path
    if missing := declared.keys() - paths.keys():
        raise OptionError(f"the transform expects `{min(missing)}`, which the sample does not name. {_AS_DICT}")
    return paths


def _is_planar(value: Any, role: str) -> bool:
    """Whether this is a (channels, height, width) tensor, whose channels albumentations needs last."""
    return (
        role in ("image", "mask") and isinstance(value, torch.Tensor) and value.ndim == 3 and not channels_last(value)
    )


def _as_array(value: Any, role: str) -> Any:
    if isinstance(value, Image.Image):
        value = np.array(value.convert("RGB") if role == "image" and value.mode == "P" else value)
    elif isinstance(value, torch.Tensor):
        value = (value.permute(1, 2, 0) if _is_planar(value, role) else value).numpy(force=True).copy()
    # OpenCV takes no booleans.
    return value.astype(np.uint8) if size_of(value) and value.dtype == bool else value


def _as_given(result: Any, given: Any, role: str) -> Any:
    """Give a tensor back as a tensor with its channels first, and a mask in the type that it had."""
    if isinstance(given, torch.Tensor):
        # ToTensorV2 has turned an image already, but not a mask.
        turned = isinstance(result, torch.Tensor) and role == "image"
        result = torch.as_tensor(result)
        if _is_planar(given, role) and not turned:
            result = result[None] if result.ndim == 2 else result.permute(2, 0, 1)
    if role in ("mask", "masks") and isinstance(given, np.ndarray | torch.Tensor):
        dtype = np.asarray(given).dtype
        return torch.from_numpy(result.numpy().astype(dtype)) if torch.is_tensor(result) else result.astype(dtype)
    return result
