"""What an image column does where its options are unset: the data set's usual recipe, or one that keeps any label."""

from typing import NamedTuple

from datamodules.columns.column import Fixing
from datamodules.columns.image.augment.crops import Centre, Size, short_side
from datamodules.columns.image.options import Flip, ImageOptions, crop_areas, given_centre, of_model

IMAGENET_AREA, _IMAGENET_SHARE, _OWN_AREA = 0.08, 0.875, 0.75


class ImageFacts(NamedTuple):
    """The defaults that a data set gives the options. These are for a user's own photographs."""

    shape: tuple[int, int, int] = (3, 224, 224)
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    flips: bool | None = None
    """Whether a mirrored image keeps its class, or None if that is not known."""
    padding: int = 0
    """The black border from which the standard crop is taken."""
    least_area: float | None = 0
    """The smallest share of a photograph that the usual random crop keeps, or 0 if there is no usual one. None if the
    images all have one size."""
    is_published: bool = False


def flip_of(options: ImageOptions, facts: ImageFacts, fixed: Fixing) -> Flip:
    """Return how training mirrors images."""
    if not options.augment or options.train_transform is not None:
        return "none"
    if facts.flips is not None:
        return options.flip or ("horizontal" if facts.flips else "none")
    default: Flip = "horizontal" if options.views else "none"
    return fixed.default("flip", options.flip, lambda: default)


def photo_areas(options: ImageOptions, facts: ImageFacts, fixed: Fixing) -> tuple[float, float] | None:
    """Return the least and the most of a photograph that training keeps, or None if it sees what evaluation does."""
    if not options.augment or options.train_transform is not None:
        return None
    given = crop_areas(options.crop_scale)
    if facts.least_area:
        return given or (facts.least_area, 1)
    plain = None if given is None else float(given[0]) if given[1] == 1 else list(given)
    return crop_areas(fixed.default("crop_scale", plain, lambda: IMAGENET_AREA if options.views else _OWN_AREA))


def photo_centre(options: ImageOptions, facts: ImageFacts, fixed: Fixing, size: Size) -> Centre | None:
    """Return evaluation's crop of a photograph, or None if the whole of it is squashed."""
    usual, given = usual_centre(size), given_centre(options, size)
    is_unused = options.train_transform is not None and options.eval_transform is not None and not options.image_size
    if facts.least_area or of_model(options) or is_unused:
        return given or usual
    default = _IMAGENET_SHARE if options.views else False
    if not (share := fixed.default("crop_pct", options.crop_pct and float(options.crop_pct), lambda: default)):
        return None
    if share != _IMAGENET_SHARE:
        return Centre.keeping(share, size)
    # At some sizes the two differ by a pixel. A run that gave this share before it stood for `usual` keeps its own.
    return given if given not in (None, usual) and fixed.default("crop_rounds_down", None, bool) else usual


def usual_centre(size: Size) -> Centre:
    """Return ImageNet's crop for evaluation: 224 of 256."""
    return Centre(size, (short_side(size[0]), short_side(size[1])))
