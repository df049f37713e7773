"""An argument parser whose errors are a few plain lines."""

import re
import sys
from typing import NoReturn

from lightning.pytorch.cli import LightningArgumentParser

import datamodules
from datamodules.core import BaseDataModule
from datamodules.vision.images import ImageDataModule

# jsonargparse reports how a value failed as each type of a union, where one line holds the cause.
_NOISE = re.compile(r"Does not validate|Subtypes:|Errors:|Given value|.*'NoneType'>$|Expected a path but")


def public_modules() -> list[type[BaseDataModule]]:
    """Return the DataModules that `--data` takes by name, by family."""
    kinds = [getattr(datamodules, name) for name in datamodules.__all__ if name.endswith("DataModule")]
    usable = [kind for kind in kinds if kind not in (BaseDataModule, ImageDataModule)]
    return sorted(
        usable,
        key=lambda k: (
            not issubclass(k, ImageDataModule),
            not k.published_sizes,
            k.__module__.split(".")[1],
            k.__name__,
        ),
    )


def _plain(message: str) -> str:
    lines = (line.strip().removeprefix("- ") for line in message.splitlines())
    text = "\n  ".join([line for line in lines if line and not _NOISE.match(line)][:8])
    text = re.sub(
        r'Parser key "(.*?)":\s*', r"\1: ", re.sub(r"Problem with given class_path '(.*?)':\s*", r"\1: ", text)
    )
    if text.startswith("data: Expected a dot import path string"):
        known = ", ".join(kind.__name__ for kind in public_modules())
        return f"there is no DataModule {text.rpartition(' ')[2]}. Give a class path, or one of: {known}."
    return text


class Parser(LightningArgumentParser):
    """The parser of every command."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Leave out the usage, which runs to pages."""
        if not self.exit_on_error:
            super().error(message, ex)
        print(f"error: {_plain(message)}", file=sys.stderr)
        print("`fit --help` lists the options, and `fit --data.help CLASS` those of a DataModule.", file=sys.stderr)
        sys.exit(2)
