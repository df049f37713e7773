"""The arguments of a command that needs only the data: `--data` and `--config`, as `fit` takes them."""

from pathlib import Path

import yaml
from jsonargparse import Namespace
from lightning.pytorch import LightningDataModule

from datamodules.commands.parser import Parser
from datamodules.core import BaseDataModule
from datamodules.errors import MissingDataError, OptionError

_CONFIG_FLAGS = ("--config", "-c")


class DataParser:
    """Builds a DataModule. A command adds its own arguments to `parser` before it calls `parse`."""

    def __init__(self, command: str, description: str | None) -> None:
        self.parser = Parser(prog=f"datamodules {command}", description=description or "")
        self.parser.add_argument(
            *_CONFIG_FLAGS, action="config", help="A config of `fit`, or one that a run saved. Only `data` is read."
        )
        self.parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True)

    def parse(self, args: list[str]) -> tuple[LightningDataModule, Namespace]:
        """Return the DataModule, and all the arguments."""
        words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--config=") else [arg])]
        words = [
            _data_of(word) if flag in _CONFIG_FLAGS else word for flag, word in zip(["", *words], words, strict=False)
        ]
        config = self.parser.parse_args(words)
        instantiate = getattr(self.parser, "instantiate", None) or self.parser.instantiate_classes
        return instantiate(config).data, config

    def parse_ours(self, args: list[str]) -> tuple[BaseDataModule, Namespace]:
        """The same, for a command that needs more than Lightning's hooks."""
        module, config = self.parse(args)
        if not isinstance(module, BaseDataModule):
            raise OptionError(
                f"`--data` is {type(module).__name__}, and this command needs a subclass of BaseDataModule. Give its "
                "Datasets to DatasetDataModule instead."
            )
        return module, config


def _data_of(config: str) -> str:
    """Return a config with nothing but its data, so that its model need not be importable."""
    try:
        settings = yaml.safe_load(config if config.lstrip().startswith("{") else Path(config).expanduser().read_bytes())
    except OSError as error:
        raise MissingDataError(f"`--config` is {config}, which cannot be read: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise OptionError(f"`--config` is {config}, which is not YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict):
        raise OptionError(f"`--config` is {config}, which does not hold options.")
    return yaml.safe_dump({key: value for key, value in settings.items() if str(key).partition(".")[0] == "data"})
