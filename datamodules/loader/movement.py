"""Find out whether a user's transform moves pixels, by following a bright dot through it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from datamodules.generators.own import trial_runs
from datamodules.loader.annotations import Path, channels_last, needs_size, part_at, pictures_in, replaced_at, size_of

_TRIALS = 16
_SMALL_TRIALS, _SMALL_SIDE = 128, 24  # Cheap ones, for a step that seldom acts.
_DARK, _GREY, _BRIGHT = 0.3, 0.6, 0.9
_VERDICTS_KEPT = 64
_verdicts: dict[tuple[int, type], tuple[Any, bool]] = {}
_passed_over: dict[int, tuple[Any, Path | None]] = {}


def moves_pixels(transform: Any, image: Any, call: Callable[[Any], Any] | None = None) -> bool:
    """Whether the transform crops, flips or warps, and does not only resize.

    A process tries it once for each type of image. `call` applies it to an image, if it cannot be called with one.
    """
    if (size := size_of(image)) is None:
        return False
    if (known := _verdicts.get((id(transform), type(image)))) is None:
        if len(_verdicts) >= _VERDICTS_KEPT:
            _verdicts.clear()
        small, moves = (min(size[0], _SMALL_SIDE), min(size[1], _SMALL_SIDE)), False
        # Some steps take only whole samples, or one size. The batch itself reports true errors.
        with suppress(Exception), trial_runs(call or transform) as run:
            moves = any(_moves_a_dot(partial(run, key), key, image, size) for key in range(_TRIALS))
            # A crop to the images' own size would pad a small one.
            if not moves and size_of(run(0, _picture(image, small, _DARK))) == small:
                moves = any(_moves_a_dot(partial(run, key), key, image, small) for key in range(_SMALL_TRIALS))
        known = _verdicts[id(transform), type(image)] = transform, moves  # Held, so that its id is not reused.
    return known[1]


def passed_over(step: Any, call: Callable[[Any], Any], sample: Any, parts: Mapping[Path, Any]) -> Path | None:
    """Find a plain tensor or array that a function hands to torchvision's v2, which leaves it where it is.

    Such a part never changes, but does once it is marked as a mask. One that is left on purpose changes in neither
    case. `call` applies the step to a sample. A process tries each step once.
    """
    plain = [path for path, part in parts.items() if type(part) in (torch.Tensor, np.ndarray) and part.ndim > 1]
    if not plain or "torchvision.transforms.v2" not in sys.modules:
        return None
    if (known := _passed_over.get(id(step))) is None:
        if len(_passed_over) >= _VERDICTS_KEPT:
            _passed_over.clear()
        found = (path for path in plain if _is_passed_over(call, sample, path))
        known = _passed_over[id(step)] = step, next(found, None)
    return known[1] if known[1] in plain else None


def _is_passed_over(call: Callable[[Any], Any], sample: Any, path: Path) -> bool:
    part = part_at(sample, path)
    with suppress(Exception), trial_runs(call) as run:
        noise = torch.from_numpy(np.random.default_rng(0).integers(0, 2, part.shape)).to(torch.as_tensor(part).dtype)

        def results(stand_in: Any) -> Iterator[torch.Tensor]:
            for key in range(_TRIALS):
                yield torch.as_tensor(part_at(run(key, deepcopy(replaced_at(sample, {path: stand_in}))), path))

        plain = noise.numpy() if isinstance(part, np.ndarray) else noise
        if all(torch.equal(result.flatten().to(noise.dtype), noise.flatten()) for result in results(plain)):
            size = size_of(part_at(sample, home)) if (home := next(iter(pictures_in(sample)), None)) else None
            return any(
                not torch.equal(result.flatten().to(noise.dtype), noise.flatten())
                and (result.numel() == noise.numel() or needs_size(path, part, size))
                for result in results(tv_tensors.Mask(noise))
            )
    return False


def _moves_a_dot(run: Callable[[Any], Any], key: int, image: Any, size: tuple[int, ...]) -> bool:
    """Transform a plain picture with and without a dot, under one seed, and see where the results differ."""
    dot = size[0] * (1 + key % 2) // 5, size[1] * (1 + key % 4) // 6
    plain = run(_picture(image, size, _DARK))
    if (result := size_of(plain)) is None:
        return False
    change, scale = _change(plain, run(_picture(image, size, _DARK, dot))), np.divide(result, size)
    expected = np.add(dot, 0.5) * scale
    place, strong = tuple(expected.astype(int)), change > change.max() / 2
    if strong[place] or not 0 < strong.mean() <= 1 / 4 or change.max() < np.ptp(np.asarray(plain, float)) / 50:
        return False
    # An edge filter leaves a ring around the dot's place.
    if np.abs(np.argwhere(strong).mean(0) + 0.5 - expected).max() <= (0.4 if result == size else max(*scale, 1)):
        return False
    # What is left of a blurred dot lies beside it, if its place was then erased.
    return bool(_change(plain, run(_picture(image, size, _GREY)))[place])


def _change(first: Any, second: Any) -> np.ndarray:
    change = np.abs(np.asarray(first, float) - np.asarray(second, float))
    return change.sum(2) if channels_last(change) else change.reshape(-1, *change.shape[-2:]).sum(0)


def _picture(image: Any, size: tuple[int, ...], shade: float, dot: tuple[int, int] | None = None) -> Any:
    """Return one of the image's type. A black and a white corner keep the dot from changing its range."""
    plane = np.full(size, shade)
    plane[-1, -1], plane[-1, 0] = 0, 1
    if dot:
        plane[dot] = _BRIGHT
    if isinstance(image, Image.Image):
        return Image.fromarray((255 * plane).astype(np.uint8)).convert(image.mode, dither=Image.Dither.NONE)
    is_tensor = isinstance(image, torch.Tensor)
    is_float = image.is_floating_point() if is_tensor else image.dtype.kind == "f"
    plane *= 255 if image.max() > 1 or image.dtype in (torch.uint8, np.uint8) else 1
    plane = plane if is_float else plane.round()
    if channels_last(image):
        values = np.broadcast_to(plane[..., None], (*size, image.shape[2]))
    else:
        values = np.broadcast_to(plane, (*image.shape[:-2], *size))
    if is_tensor:
        return torch.tensor(values).to(image.dtype).contiguous().as_subclass(type(image))
    return values.astype(image.dtype, "C")
