"""Look up how a pretrained model of timm or transformers wants its images. No weights and no code are fetched."""

import json
from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

from PIL import Image

from datamodules.errors import DataModuleError, OptionError
from datamodules.extras import optional
from datamodules.vision.augment.crops import Size, as_size
from datamodules.vision.resizing import Interpolation


class Preprocessing(NamedTuple):
    """A model's defaults for the options of the same names, and its way of cropping. See `Centre`."""

    image_size: Size
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Interpolation
    crop_pct: float | Fraction
    squash: bool = False
    rounds_down: bool = False


@cache
def find_preprocessing(name: str) -> Preprocessing:
    """Take a name that timm knows, a model on the Hugging Face Hub, or a folder that holds such a model."""
    try:
        settings = _timm_settings(name)
        found = _of_timm(settings) if settings else _of_transformers(name)
        if len(found.mean) != 3 or found.interpolation not in get_args(Interpolation) or found.crop_pct > 1:
            raise ValueError(
                f"it needs {len(found.mean)} channels, {found.interpolation} and a crop of {found.crop_pct}"
            )
    except DataModuleError:
        raise
    except Exception as error:  # The hub's client has errors of its own, which differ by version.
        raise OptionError(
            f"`preprocessing` is {name!r}, which cannot be used: {str(error).strip().splitlines()[0].rstrip('.')}. "
            "Give a model such as timm/resnet18.a1_in1k, or set `image_size`, `mean`, `std`, `interpolation` and "
            "`crop_pct` yourself."
        ) from error
    return found


def _timm_settings(name: str) -> Mapping[str, Any] | None:
    config = Path(name, "config.json")
    if not config.is_file():
        name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
        own, timm = name.removeprefix("timm/"), optional("timm", "pretrained")
        if "/" not in own and timm.is_model(own) and (known := timm.get_pretrained_cfg(own)):
            return dict(known.to_dict())
        if "/" not in name:
            raise ValueError("timm has no such model")
        config = Path(optional("huggingface_hub", "pretrained").hf_hub_download(name, "config.json"))
    return json.loads(config.read_bytes()).get("pretrained_cfg")  # type: ignore[no-any-return]


def _of_timm(settings: Mapping[str, Any]) -> Preprocessing:
    if (mode := settings.get("crop_mode", "center")) not in ("center", "squash"):
        raise ValueError(f"its crop mode is {mode}")
    size, mean, std = as_size(settings["input_size"][1:]), tuple(settings["mean"]), tuple(settings["std"])
    return Preprocessing(
        size, mean, std, settings["interpolation"], settings.get("crop_pct") or 0.875, mode == "squash"
    )


def _of_transformers(name: str) -> Preprocessing:
    processors = optional("transformers", "pretrained").AutoImageProcessor
    settings = processors.from_pretrained(name, trust_remote_code=False).to_dict()
    sides = {key: side for key, side in dict(settings["size"]).items() if side}
    if sides.keys() not in ({"shortest_edge"}, {"height", "width"}) or settings.get("do_flip_channel_order"):
        raise ValueError("it does not bring RGB images to one size")
    squash = "height" in sides
    resized = size = as_size((sides["height"], sides["width"]) if squash else sides["shortest_edge"])
    share: float | Fraction = 1
    if settings.get("do_center_crop"):
        size = settings["crop_size"]["height"], settings["crop_size"]["width"]
        share = Fraction(size[0], resized[0])
    elif settings.get("crop_pct") and not squash:  # ConvNeXt's way, in which large inputs are not cropped.
        squash = size[0] >= 384
        share = 1 if squash else settings["crop_pct"]
    scale = 255 * settings["rescale_factor"] if settings.get("do_rescale") else 255
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else ([0] * 3, [1] * 3)
    mean, std = (tuple(value / scale for value in values) for values in (mean, std))
    interpolation: Any = Image.Resampling(settings["resample"]).name.lower()
    return Preprocessing(size, mean, std, interpolation, share, squash, rounds_down=True)
