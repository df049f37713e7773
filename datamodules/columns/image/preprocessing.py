"""Look up how a pretrained model of timm or transformers wants its images. No weights and no code are fetched."""

import json
from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from PIL import Image

from datamodules.columns.image.augment.crops import Size, as_size
from datamodules.columns.image.resizing import Interpolation
from datamodules.errors import DataModuleError, OptionError
from datamodules.extras import optional

MATCHED_PROCESSORS = (
    *("Beit", "Bit", "Blip", "ChineseCLIP", "CLIP", "ConvNext", "DeiT", "DINOv3ViT", "EfficientNet", "MobileNetV1"),
    *("MobileNetV2", "OwlViT", "Pvt", "RTDetr", "Segformer", "Siglip", "ViT"),
)
"""The image processors of transformers whose pixels we make, as a test shows for each. Others have steps of their own,
which their settings do not tell."""

_COLOUR = 51, 102, 204


class Preprocessing(NamedTuple):
    """A model's defaults for the options of the same names, and its way of cropping. See `Centre`."""

    image_size: Size | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Interpolation
    crop_pct: float | Fraction = 1
    squash: bool = False
    rounds_down: bool = False
    needs: tuple[str, ...] = ()
    """The transforms that the user must give, since ours would not make this model's pixels."""


@cache
def find_preprocessing(name: str) -> Preprocessing:
    """Take a name that timm knows, a model on the Hugging Face Hub, or a folder that holds such a model."""
    try:
        settings = _timm_settings(name)
        return _of_timm(settings) if settings else _of_transformers(name)
    except DataModuleError:
        raise
    except Exception as error:  # The hub's client has errors of its own, which differ by version.
        raise OptionError(
            f"`preprocessing` is {name!r}, which cannot be used: {str(error).strip().splitlines()[0].rstrip('.')}. "
            "Set it to a model such as timm/resnet18.a1_in1k. You can overrule that model's `image_size`, `mean`, "
            "`std`, `interpolation` and `crop_pct`, or give `train_transform` and `eval_transform`."
        ) from error


def _timm_settings(name: str) -> Mapping[str, Any] | None:
    config = Path(name, "config.json")
    if not config.is_file():
        if any(Path(name).glob("*processor_config.json")):  # A processor may be saved without its model.
            return None
        name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
        own, timm = name.removeprefix("timm/"), optional("timm", "pretrained")
        if "/" not in own and timm.is_model(own) and (known := timm.get_pretrained_cfg(own)):
            return dict(known.to_dict())
        if "/" not in name:
            raise ValueError("timm has no such model")
        config = Path(optional("huggingface_hub", "pretrained").hf_hub_download(name, "config.json"))
    return json.loads(config.read_bytes()).get("pretrained_cfg")  # type: ignore[no-any-return]


def _of_timm(settings: Mapping[str, Any]) -> Preprocessing:
    size, mean, std = as_size(settings["input_size"][1:]), tuple(settings["mean"]), tuple(settings["std"])
    if len(mean) != 3 or settings["interpolation"] not in get_args(Interpolation):
        raise ValueError(f"it needs {len(mean)} channels and {settings['interpolation']} interpolation")
    found = Preprocessing(size, mean, std, settings["interpolation"])
    mode, share = settings.get("crop_mode", "center"), settings.get("crop_pct") or 0.875
    if mode not in ("center", "squash") or share > 1:
        return found._replace(needs=("eval_transform",))
    return found._replace(crop_pct=share, squash=mode == "squash")


def _of_transformers(name: str) -> Preprocessing:
    processor = optional("transformers", "pretrained").AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    kind, settings = type(processor).__name__.partition("ImageProcessor")[0], processor.to_dict()
    resample = Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).name.lower()
    interpolation: Any = resample if resample in get_args(Interpolation) else "bilinear"
    if (measured := _measured(processor, interpolation)) is None:
        return Preprocessing(None, (0, 0, 0), (1, 1, 1), interpolation, needs=("train_transform", "eval_transform"))
    stated = (
        _stated(kind, settings, interpolation) if kind in MATCHED_PROCESSORS and interpolation == resample else None
    )
    # A config can turn on a step that the class's usual ones lack, such as padding.
    if stated and stated.image_size == measured.image_size and np.allclose(stated[1:3], measured[1:3], atol=1e-5):
        return stated
    return measured


def _stated(kind: str, settings: Mapping[str, Any], interpolation: Interpolation) -> Preprocessing | None:
    """Read a matched processor's settings. Return None if they ask for a crop that `Centre` cannot make."""
    sides = {key: side for key, side in dict(settings["size"]).items() if side}
    if sides.keys() not in ({"shortest_edge"}, {"height", "width"}) or not settings.get("do_resize"):
        return None
    squash = "height" in sides
    resized = size = as_size((sides["height"], sides["width"]) if squash else sides["shortest_edge"])
    share: float | Fraction = 1
    if settings.get("do_center_crop"):
        size = settings["crop_size"]["height"], settings["crop_size"]["width"]
        share = Fraction(size[0], resized[0])
        if kind == "ConvNext" or share > 1 or share != Fraction(size[1], resized[1]):
            return None
    elif kind == "ConvNext" and not squash:  # Large inputs are not cropped.
        squash = size[0] >= 384
        share = 1 if squash else settings["crop_pct"]
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
    mean, std = np.full(3, mean, float), np.full(3, std, float)
    if kind == "EfficientNet":
        mean += bool(settings.get("do_rescale") and settings.get("rescale_offset"))
        std *= settings["image_std"] if settings.get("include_top") else 1
    scale = 255 * settings["rescale_factor"] if settings.get("do_rescale") else 255
    mean, std = (tuple((values / scale).tolist()) for values in (mean, std))
    return Preprocessing(size, mean, std, interpolation, share, squash, rounds_down=True)


def _measured(processor: Any, interpolation: Interpolation) -> Preprocessing | None:
    """Find the size and the normalisation that training needs, from what a processor makes of plain images.

    Return None unless it gives RGB images of one size.
    """
    plain = (
        Image.new("RGB", (96, 64), "black"),
        Image.new("RGB", (64, 96), "white"),
        Image.new("RGB", (80, 80), _COLOUR),
    )
    images = [processor(image, return_tensors="pt")["pixel_values"][0].numpy() for image in plain]
    shape = images[0].shape
    if len(shape) != 3 or shape[0] != 3 or any(image.shape != shape for image in images):
        return None
    black, white, coloured = (image[:, shape[1] // 2, shape[2] // 2].astype(float) for image in images)
    if (white <= black).any() or not np.allclose(255 * (coloured - black) / (white - black), _COLOUR, atol=0.25):
        return None
    mean, std = (tuple(values.tolist()) for values in (-black / (white - black), 1 / (white - black)))
    return Preprocessing(shape[1:], mean, std, interpolation, needs=("eval_transform",))
