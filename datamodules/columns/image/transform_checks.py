"""Try a user's image transforms, and say where they differ from each other or from the options."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from datamodules.columns.image.framing import Transformed
from datamodules.columns.image.options import ImageOptions, given_size
from datamodules.errors import OptionError
from datamodules.generators.own import trial_runs

Normalisation = tuple[np.ndarray, np.ndarray]
_TRIALS = 8
_WHITE_TOLERANCE = 0.35  # As a share of the way from black to white. It is wide, since colour jitter dims white.


class Output(NamedTuple):
    """What the model gets in training, or in evaluation."""

    option: str
    shapes: list[tuple[int, ...]]
    """One for each view."""
    levels: np.ndarray
    """What black and white become: (trials, 2, channels). There are no trials if that cannot be found."""
    floats: bool = False
    """Whether a transform returns floats, which are then neither normalised nor resized."""
    sized: bool = False
    """Whether a transform chose the size."""


class Complaint(NamedTuple):
    """Something that the user is unlikely to have meant."""

    text: str
    is_wrong: bool = True
    """Whether the model would get wrong values."""


def own_output(option: str, shape: tuple[int, ...], normalisation: Normalisation) -> Output:
    """Describe the built-in steps, which serve where `option` is not given."""
    return Output(option, [shape], _own_levels(normalisation))


def transformed_output(transformed: Transformed, index: int, normalisation: Normalisation) -> Output | None:
    """Run a transform on one sample, and on a black and a white image of its size. No generator moves."""
    with trial_runs(transformed.planes) as run:
        try:
            image = transformed.pillow_image(index)
            views = _views(run(0, image.copy()))
        except OptionError as error:
            raise OptionError(f"Cannot transform {transformed.source.describe(index)}: {error}") from error
        except Exception:  # It may work only in a worker. If not, its first batch raises the error.
            return None
        floats = [number for number, view in enumerate(views) if view.dtype != np.uint8]
        levels = _own_levels(normalisation)
        if floats:
            levels = levels[:0]
            blanks = [Image.new(image.mode, image.size, colour) for colour in ("black", "white")]
            with suppress(Exception):  # A transform that scales each image by its own spread has no fixed levels.
                levels = np.array(
                    [[_level(_views(run(key, b.copy()))[floats[0]]) for b in blanks] for key in range(_TRIALS)]
                )
    shapes = [view.shape for view in views]
    return Output(transformed.option, shapes, levels, bool(floats), shapes[0][1:] != image.size[::-1])


def complaints(outputs: list[Output], options: ImageOptions, normalisation: Normalisation) -> Iterator[Complaint]:
    """Compare what training and evaluation give with each other, and with the options."""
    for output in outputs:
        if output.floats:
            yield from map(Complaint, _about_floats(output, options, normalisation))
    if len(outputs) < 2:
        return
    train, evaluation = outputs
    both = "`train_transform` and `eval_transform`"
    if not set(train.shapes) & set(evaluation.shapes):
        on_purpose = train.sized and evaluation.sized and train.shapes[0][0] == evaluation.shapes[0][0]
        if not on_purpose:
            yield Complaint(
                f"Training images have the shape {train.shapes[0]}, and evaluation images {evaluation.shapes[0]}. "
                f"Give both {both} and have each set its size, or set `image_size` to the size that you want.",
                is_wrong=False,
            )
    if _differ(train.levels, evaluation.levels):
        yield Complaint(
            f"Pixels run {_span(train.levels)} in training, and {_span(evaluation.levels)} in evaluation: floats "
            f"from a transform are taken as normalised, and `mean` and `std` are ignored for them. Normalise alike "
            f"in {both}, or return a Pillow image or uint8. If two transforms differ on purpose, turn `normalize` off.",
            is_wrong=options.normalize or not (train.floats and evaluation.floats),
        )


def _about_floats(output: Output, options: ImageOptions, normalisation: Normalisation) -> Iterator[str]:
    start = f"`{output.option}` returns floats, which are used as they are"
    way_out = "or have it return a Pillow image or uint8"
    if (size := options.image_size) and all(shape[1:] != given_size(options) for shape in output.shapes):
        yield f"{start}, so `image_size` of {size} is ignored: they are {output.shapes[0]}. Resize in it, {way_out}."
    given = [f"`{name}`" for name in ("mean", "std") if getattr(options, name) is not None]
    if given and not _same(output.levels, _own_levels(normalisation), 0.01):
        verb = "are" if len(given) > 1 else "is"
        yield f"{start}, so {' and '.join(given)} {verb} ignored. Normalise in it, {way_out}."
    if options.normalize and output.levels.size and output.levels.min() > -10 and output.levels.max() > 100:
        yield (
            f"{start}, but they run {_span(output.levels)} and so are not normalised. Divide by 255 in it, "
            f"{way_out}. If you mean them so, turn `normalize` off."
        )


def _views(result: np.ndarray | tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return result if isinstance(result, tuple) else (result,)


def _level(planes: np.ndarray) -> np.ndarray:
    """The median of the middle is safe from padding, noise and erased boxes."""
    top, left = planes.shape[1] // 4, planes.shape[2] // 4
    return np.median(planes[:, top : -top or None, left : -left or None], axis=(1, 2))


def _own_levels(normalisation: Normalisation) -> np.ndarray:
    mean, std = normalisation
    return (np.array([[[0], [1]]]) - mean) / std


def _same(first: np.ndarray, second: np.ndarray, black_tolerance: float) -> bool:
    """Whether black agrees in some pair of trials, and white too. Augmentation changes them in the others."""
    if not first.size or not second.size or first.shape[2] != second.shape[2]:
        return False
    tolerance = np.array([[black_tolerance], [_WHITE_TOLERANCE]]) * min(np.ptp(first), np.ptp(second))
    return bool((np.abs(first[:, None] - second) <= tolerance).all(axis=3).any(axis=(0, 1)).all())


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    comparable = first.size and second.size and first.shape[2] == second.shape[2]
    return bool(comparable) and not _same(first, second, 0.05)


def _span(levels: np.ndarray) -> str:
    return f"from {levels.min():.4g} to {levels.max():.4g}"
