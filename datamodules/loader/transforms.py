"""Apply a user's transform to each sample, seeding the generators it draws from with that sample's key (its seed)."""

import inspect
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
from datamodules.loader.annotations import (
    Path,
    annotations_of,
    are_in_proportion,
    named,
    needs_size,
    part_at,
    pictures_in,
    replaced_at,
    size_of,
)
from datamodules.loader.movement import moves_pixels, passed_over
from datamodules.rules import refuse

Transform = Callable[[Any], Any]


class RefusedTransform(OptionError, RuntimeError):
    """A transform does not suit a sample, or gave something that cannot be used."""


def transform_each(
    samples: Iterable[Any], keys: Keys, transform: Transform, describe: Callable[[int], str], is_old: bool = False
) -> list[Any]:
    """Transform the first item of each tuple or list, with its masks and boxes if it can, or else the whole sample.

    `describe` turns a position in `samples` into the sample's name, for error messages. A step that leaves a mask or
    boxes behind is refused, unless the run `is_old`.
    """
    done: list[Any] = []
    apply, seeding = of_samples(transform, is_old), own_seeding(transform)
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


def of_samples(transform: Transform, is_old: bool = False) -> Transform:
    """Return a function of a whole sample, which calls the transform in the way that its kind expects."""
    caller = _Caller(transform, is_old)
    return caller.albumented if is_albumentations(transform) else caller.apply


class _Caller:
    """Gives each step of a transform as much of a sample as it takes. It serves one batch."""

    def __init__(self, transform: Transform, is_old: bool) -> None:
        self.transform, self.is_old, self.checked = transform, is_old, False

    @cached_property
    def steps(self) -> list[tuple[Any, int | None]]:
        return [(step, _items_taken(step)) for step in _steps_of(self.transform)]

    def albumented(self, sample: Any) -> Any:
        if not self.checked and is_record(sample):
            self.checked, taken = True, annotations_of(sample, 0)
            left = [path for path in annotations_of(sample, 0, of_any_size=True) if path not in taken]
            if left and moves_pixels(self.transform, sample[0], partial(albumented, self.transform)):
                self._refuse(self.transform, left[0])
        return albumented(self.transform, sample)

    def apply(self, sample: Any) -> Any:
        if not is_record(sample):
            return self._whole(sample, ())
        for item in sample[1:]:
            if type(item) not in (int, float, str) and getattr(item, "ndim", 2) > 1:
                break
        else:  # The usual sample, which has only labels, needs no search.
            return replaced(sample, 0, self._whole(sample[0], (0,)))
        found = _beside_the_first(sample)
        # Wrapped COCO has a dict with no boxes for an empty image, and steps of two arguments must still get it.
        if not found and not (isinstance(sample[-1], Mapping) and any(taken == len(sample) for _, taken in self.steps)):
            return replaced(sample, 0, self._whole(sample[0], (0,)))
        return self._step_by_step(sample, found)

    def _step_by_step(self, sample: Any, found: dict[Path, Any]) -> Any:
        for step, taken in self.steps:
            if taken == len(sample) > 1:
                given, sample = sample, _like(sample, step(*sample))
                parts = _beside_the_first(given) | {(0, *path): part for path, part in _companions(given[0]).items()}
                if path := passed_over(step, partial(_spread, step), given, parts):
                    self._refuse(step, path)
                found = _beside_the_first(sample)
                continue
            image = sample[0]
            plain = {path: value for path, value in found.items() if not isinstance(value, tv_tensors.TVTensor)}
            # v2 passes over an image that is still a NumPy array, and would move the mask alone.
            unconverted = isinstance(image, np.ndarray) and image.ndim > 1
            together = taken is None and len(plain) < len(found) and not unconverted
            sample = _together(step, sample, found) if together else replaced(sample, 0, step(image))
            self._check_inside(step, taken is None, image, sample[0], (0,))
            if left := plain if together else found:
                self._check(step, image, sample[0], {path: part_at(sample, path) for path in left})
        return sample

    def _whole(self, given: Any, place: Path) -> Any:
        result = self.transform(given)
        if not self.checked:
            self.checked = True
            if isinstance(given, Mapping | tuple | list):
                is_v2 = _is_v2(self.transform) and all(taken is None for _, taken in self.steps)
                self._check_inside(self.transform, is_v2, given, result, place)
        return result

    def _check_inside(self, step: Any, is_v2: bool, given: Any, result: Any, place: Path) -> None:
        """Of several plain tensors, v2 transforms only the first, and none if there is a marked image."""
        moved = tv_tensors.TVTensor | Image.Image
        if not (left := {path: part for path, part in _companions(given).items() if not isinstance(part, moved)}):
            return
        if is_v2:
            self._check(step, given, result, {(*place, *path): part for path, part in left.items()})
        elif path := passed_over(step, step, given, left):
            self._refuse(step, (*place, *path))

    def _check(self, step: Any, given: Any, result: Any, left: dict[Path, Any]) -> None:
        """Refuse a step that was not given these annotations, if they no longer fit its result."""
        size = size_of(image := _image_of(given))
        is_resized = size is not None and size_of(_image_of(result)) not in (None, size)
        if is_resized and (unfit := [path for path, part in left.items() if needs_size(path, part, size)]):
            self._refuse(step, unfit[0])
        elif moves_pixels(step, image, None if image is given else partial(_in_place_of, given, step)):
            self._refuse(step, next(iter(left)))

    def _refuse(self, step: Any, path: Path) -> None:
        refuse(
            f"`{getattr(step, '__name__', type(step).__name__)}` in `train_transform` or `eval_transform` moves the "
            f"image's pixels, but not its mask or boxes, or a second image: it is not applied to {named(path)}. "
            "torchvision's `transforms.v2` moves those only as `tv_tensors.Mask`, `BoundingBoxes` or `Image`, so mark "
            "each in the sample, or in a function with an argument for each item, as in `lambda x, y: step(x, "
            "tv_tensors.Mask(y))`. To leave one as it is, give `lambda x, y: (step(x), y)`.",
            lambda: self.is_old,
        )


def _home_in(item: Any) -> Path:
    return next(iter(pictures_in(item)), ())


def _image_of(item: Any) -> Any:
    """Return an image, or the first one of a pair or a dict."""
    return part_at(item, _home_in(item))


def _in_place_of(item: Any, step: Any, picture: Any) -> Any:
    """Apply a step of a pair or a dict to one picture."""
    return _image_of(step(replaced_at(item, dict.fromkeys(pictures_in(item), picture))))


def _spread(step: Any, sample: Any) -> Any:
    return step(*sample)


def _beside_the_first(sample: Any) -> dict[Path, Any]:
    """Return the annotations among a sample's later items."""
    found = annotations_of(sample, 0, of_any_size=True, within=_home_in(sample[0]))
    return {path: part for path, part in found.items() if path[0]}


def _companions(item: Any) -> dict[Path, Any]:
    """Return those that a pair or a dict holds beside its image."""
    return annotations_of(item, home[0], of_any_size=True) if (home := _home_in(item)) else {}


def _together(step: Any, sample: Any, found: dict[Path, Any]) -> Any:
    """Give a v2 transform the whole sample."""
    parts = {path: part_at(sample, path) for path in found}
    # It would take a Pillow or NumPy mask for a photograph, and blur or recolour it.
    hidden = {path: part for path, part in parts.items() if isinstance(part, Image.Image | np.ndarray)}
    # It passes over plain tensors in a sample that has a marked image.
    marked, image = (part for part in parts.values() if isinstance(part, tv_tensors.Image)), _image_of(sample[0])
    if type(image) is torch.Tensor and any(are_in_proportion(size_of(image), size_of(part)) for part in marked):
        parts[(0, *_home_in(sample[0]))] = tv_tensors.Image(image)
    # Putting the parts back turns any mapping that holds one into a dict. v2 would not look into a class of the user's.
    return replaced_at(step(replaced_at(sample, parts | dict.fromkeys(hidden))), hidden)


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
