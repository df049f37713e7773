"""Choose the default model. That must happen before parsing, or `--model.lr` would have no class to belong to."""

import pkgutil
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from datamodules.core import BaseDataModule

DEFAULT_EPOCHS = 10


class Choices(NamedTuple):
    """What the arguments say, directly or in configs. Whatever is wrong with them is left to the real parser."""

    data_class: type | None
    model_options: set[str]

    @property
    def default_model(self) -> str | None:
        """The class path of the data's baseline. With no data class, any will do: the parser says what is wrong."""
        return getattr(self.data_class or BaseDataModule, "baseline", None)

    @property
    def links(self) -> list[str]:
        """What the model gets from the data. A link would overrule the user's own value in silence."""
        offered = getattr(self.data_class, "linked_to_model", BaseDataModule.linked_to_model)
        return [name for name in offered if name not in self.model_options]

    @classmethod
    def scan(cls, args: list[str]) -> "Choices":
        """Read the arguments in order, so that the last word wins."""
        data_path, model_options = None, set()
        for key, value in _settings(args):
            group, _, option = key.replace(".init_args", "").partition(".")
            if group == "data" and option in ("", "class_path") and isinstance(value, str):
                data_path = value if "." in value else f"datamodules.{value}"
            elif group == "model" and value is not None:
                model_options.add(option)
        try:
            found = pkgutil.resolve_name(data_path or "")
        except (ImportError, AttributeError, ValueError):
            found = None
        return cls(found if isinstance(found, type) else None, model_options)


def _settings(args: list[str]) -> Iterator[tuple[str, Any]]:
    words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("-") else [arg])]
    for flag, value in pairwise(words):
        if flag in ("--config", "-c"):
            for key, setting in _flattened("", _loaded(value)):
                yield re.sub(r"^\.((fit|validate|test|predict)\.)?", "", key), setting
        elif flag.startswith(("--data", "--model")):
            yield from _flattened(flag[2:], _loaded(value) if flag in ("--data", "--model") else value)


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}", inner)
    else:
        yield key, value


def _loaded(argument: str) -> Any:
    """Read a YAML file, or YAML given in place of one."""
    try:
        return yaml.safe_load(Path(argument).read_bytes() if Path(argument).is_file() else argument)
    except (OSError, yaml.YAMLError):
        return None
