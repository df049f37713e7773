"""Choose the default model. That must happen before parsing, or `--model.lr` would have no class to belong to."""

import argparse
import pkgutil
from pathlib import Path
from typing import Any

import yaml

import datamodules
from datamodules.models import Classifier

DEFAULT_EPOCHS = 10

LINKED = ("num_classes", "input_shape")
"""What a model gets from the data, if its constructor takes it."""

_BASELINES: dict[type, type] = {datamodules.BaseDataModule: Classifier}


def default_model(data_class: type | None) -> str | None:
    """Return the class path of the baseline for this DataModule. With no class, the parser says what is wrong."""
    bases = (data_class or datamodules.BaseDataModule).__mro__
    model = next((_BASELINES[base] for base in bases if base in _BASELINES), None)
    return model and f"datamodules.models.{model.__name__}"


def chosen_data_class(args: list[str]) -> type | None:
    """Return the DataModule that the arguments name last, directly or in a config, leaving errors to the real parser."""
    scan = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    scan.add_argument("--data", "--data.class_path", dest="found", action="append", nargs="?", type=_in_data)
    scan.add_argument("--config", "-c", dest="found", action="append", nargs="?", type=_in_config)
    paths = [path for path in scan.parse_known_args(args)[0].found or [] if path]
    try:
        found = pkgutil.resolve_name(paths[-1] if "." in paths[-1] else f"datamodules.{paths[-1]}")
    except (IndexError, ImportError, AttributeError, ValueError):
        return None
    return found if isinstance(found, type) else None


def _in_config(argument: str) -> str | None:
    config = _loaded(argument)
    if not isinstance(config, dict):
        return None
    data = next(
        (part["data"] for part in (config, *config.values()) if isinstance(part, dict) and "data" in part), None
    )
    return _in_data(data)


def _in_data(data: Any) -> str | None:
    data = _loaded(data) if isinstance(data, str) else data
    path = data.get("class_path") if isinstance(data, dict) else data
    return path if isinstance(path, str) else None


def _loaded(argument: str) -> Any:
    """Read a YAML file, or YAML given in place of one."""
    try:
        return yaml.safe_load(Path(argument).read_bytes() if Path(argument).is_file() else argument)
    except (OSError, yaml.YAMLError):
        return None
