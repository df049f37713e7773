"""Apply a user's transform to each sample, seeding the generators it draws from with that sample's key (its seed)."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from datamodules.errors import OptionError
from datamodules.generators import borrowed_generators
from datamodules.generators.own import is_albumentations, own_seeding
from datamodules.index import Keys
from datamodules.loader.albumented import albumented
from datamodules.loader.annotations import Path, annotations_of, moves_pixels, named, part_at, replaced_at, size_of

Transform = Callable[[Any], Any]


class RefusedTransform(OptionError, RuntimeError):
    """A transform does not suit a sample, or gave something that cannot be used."""


def transform_each(
    samples: Iterable[Any], keys: Keys, transform: Transform, describe: Callable[[int], str]
) -> list[Any]:
    """Transform the first item of each tuple or list, with its masks and boxes if it can, or else the whole sample.

    `describe` turns a position in `samples` into the sample's name, for error messages.
    """
    done: list[Any] = []
    apply, seeding = of_samples(transform), own_seeding(transform)
    with borrowed_generators() as seed:
        for sample, key in zip(samples, keys.tolist(), strict=True):
            seed(key)
            try:
                if seeding is None:
                    done.append(apply(sample))
                else:
                    with seeding(key):
                        done.append(apply(sample))
            except OptionError as error:
                raise RefusedTransform(f"Cannot transform {describe(len(done))}: {error}") from error
            except Exception as error:
                raise RuntimeError(
                    f"Transforming {describe(len(done))} raised {type(error).__name__}: {error}"
                ) from error
    return done


def of_samples(transform: Transform) -> Transform:
    """Return a function of a whole sample, which calls the transform in the way that its kind expects."""
    return partial(albumented, transform) if is_albumentations(transform) else _Caller(transform).apply


class _Caller:
    """Gives each step of a transform as much of a sample as it takes. It serves one batch."""

    def __init__(self, transform: Transform) -> None:
        self.transform, self.checked = transform, False

    @cached_property
    def steps(self) -> list[tuple[Any, int | None]]:
        return [(step, _items_taken(step)) for step in _steps_of(self.transform)]

    def apply(self, sample: Any) -> Any:
        if not is_record(sample):
            if not self.checked and isinstance(sample, Mapping) and _is_v2(self.transform):
                self._check_mapping(sample)
            return self.transform(sample)
        for item in sample[1:]:
            if type(item) not in (int, float, str) and getattr(item, "ndim", 2) > 1:
                break
        else:  # The usual sample, which has only labels, needs no search.
            return replaced(sample, 0, self.transform(sample[0]))
        found = annotations_of(sample, 0)
        # Wrapped COCO has a dict with no boxes for an empty image, and steps of two arguments must still get it.
        if not found and not (isinstance(sample[-1], Mapping) and any(taken == len(sample) for _, taken in self.steps)):
            return replaced(sample, 0, self.transform(sample[0]))
        return self._step_by_step(sample, found)

    def _step_by_step(self, sample: Any, found: dict[Path, Any]) -> Any:
        check, self.checked = not self.checked, self.checked or bool(found)
        for step, taken in self.steps:
            if taken == len(sample) > 1:
                sample = _like(sample, step(*sample))
                found = annotations_of(sample, 0)
                continue
            plain = [path for path, value in found.items() if not isinstance(value, tv_tensors.TVTensor)]
            # v2 passes over an image that is still a NumPy array, and would move the mask alone.
            unconverted = isinstance(sample[0], np.ndarray) and sample[0].ndim > 1
            together = taken is None and len(plain) < len(found) and not unconverted
            if check:
                _warn_if_left(step, sample[0], plain if together else list(found))
            sample = _together(step, sample, found) if together else replaced(sample, 0, step(sample[0]))
        return sample

    def _check_mapping(self, sample: Mapping[Any, Any]) -> None:
        """Of plain tensors, torchvision transforms only the first, and none if there is a marked image."""
        self.checked = True
        pictures = [key for key, value in sample.items() if size_of(value)]
        marked = [key for key in pictures if isinstance(sample[key], Image.Image | tv_tensors.Image | tv_tensors.Video)]
        if not pictures:
            return
        home = (marked or pictures)[0]
        found = annotations_of(sample, home)
        plain = [path for path, value in found.items() if not isinstance(value, tv_tensors.TVTensor | Image.Image)]
        if plain and all(taken is None for _, taken in self.steps):
            _warn_if_left(self.transform, sample[home], plain)


def _together(step: Any, sample: Any, found: dict[Path, Any]) -> Any:
    """Give a v2 transform the whole sample."""
    parts = {path: part_at(sample, path) for path in found}
    # It would take a Pillow or NumPy mask for a photograph, and blur or recolour it.
    hidden = {path: part for path, part in parts.items() if isinstance(part, Image.Image | np.ndarray)}
    # It passes over plain tensors in a sample that has a marked image.
    marked = (part for part in parts.values() if isinstance(part, tv_tensors.Image))
    if type(sample[0]) is torch.Tensor and size_of(sample[0]) in map(size_of, marked):
        sample = replaced(sample, 0, tv_tensors.Image(sample[0]))
    # Putting the parts back turns any mapping that holds one into a dict. v2 would not look into a class of the user's.
    return replaced_at(step(replaced_at(sample, parts | dict.fromkeys(hidden))), hidden)


class AnnotationLeft(UserWarning):
    """A step of a user's transform moves an image's pixels, and not the part of the sample that `path` leads to."""

    def __init__(self, step: str, path: Path) -> None:
        super().__init__(step, path)
        self.step, self.path = step, path

    def __str__(self) -> str:
        return (
            f"`{self.step}` in `train_transform` or `eval_transform` moves the image's pixels, but is not applied to "
            f"{named(self.path)}, so a mask or boxes there no longer fit the image. Wrap them in torchvision's "
            "`tv_tensors.Mask` or `BoundingBoxes` and use `transforms.v2`, or give a function with an argument for "
            "each item of the sample."
        )


def _warn_if_left(step: Any, image: Any, left: list[Path]) -> None:
    if left and moves_pixels(step, image):
        warnings.warn(AnnotationLeft(getattr(step, "__name__", type(step).__name__), left[0]), stacklevel=2)


def _steps_of(transform: Any) -> list[Any]:
    kind = type(transform)
    if kind is torch.nn.Sequential:
        return [step for part in transform for step in _steps_of(part)]
    if kind.__name__ == "Compose" and kind.__module__.startswith("torchvision."):
        return [step for part in transform.transforms for step in _steps_of(part)]
    return [transform]


def _items_taken(step: Any) -> int | None:
    """Return how many arguments a step needs, or None for a v2 transform, which takes a sample of any form."""
    try:
        parameters = inspect.signature(step.forward if isinstance(step, torch.nn.Module) else step).parameters.values()
    except ValueError:  # Functions written in C may have no signature.
        return 1
    if _is_v2(step) and any(p.kind is p.VAR_POSITIONAL for p in parameters):
        # A Lambda that names no types was written for the image, and would be run on masks and labels too.
        for_image = getattr(step, "types", None) == (object,)
        return 1 if for_image or any(map(_items_taken, getattr(step, "transforms", ()))) else None
    return sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters) or 1


def _is_v2(transform: Any) -> bool:
    # By name, since importing v2 would slow every start.
    return any(str(kind.__module__).startswith("torchvision.transforms.v2.") for kind in type(transform).__mro__)


def is_record(sample: Any) -> bool:
    """Whether the sample is an input followed by other things, such as a label."""
    return isinstance(sample, tuple | list)


def replaced(record: Any, slot: int, value: Any) -> Any:
    """Return a tuple, named tuple or list with one item replaced."""
    items = [*record[:slot], value, *record[slot + 1 :]]
    return getattr(record, "_make", type(record))(items)


def _like(record: Any, items: Any) -> Any:
    if not is_record(items) or len(items) != len(record):
        raise OptionError(f"a transform that takes the {len(record)} items of a sample must return as many.")
    return getattr(record, "_make", type(record))(items)
