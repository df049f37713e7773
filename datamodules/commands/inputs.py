"""Find the files that a command reads, so that it writes over none of them."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from datamodules.checks import as_list
from datamodules.columns.image.mask_files import MaskedFiles
from datamodules.columns.image.photos import ImageFiles
from datamodules.commands.defaults import settings_in, words_of
from datamodules.core import BaseDataModule
from datamodules.errors import DataModuleError, OptionError
from datamodules.storage.patterns import matches


class Inputs:
    """The files that the arguments and their configs name, by a path or a pattern, and the images of some splits.

    Nothing is looked for until there is a file to replace.
    """

    def __init__(self, args: list[str], config: Namespace, module: Any = None, splits: Sequence[str] = ()) -> None:
        # The parsed config no longer has the names of the files that it was read from.
        given = [(flag, value) for flag, value in pairwise(words_of(args)) if flag.startswith("-")]
        settings = [(flag, value) for flag, value in given if not "--output".startswith(flag)]
        settings += [(name, value) for name, value in settings_in(config) if name != "output"]
        self._names = {value.removeprefix("file://") for _, value in settings}
        self._roots = {os.path.expanduser(value) for name, value in settings if name == "data_dir"}
        self._module, self._splits = module, splits if isinstance(module, BaseDataModule) else ()

    def __contains__(self, path: object) -> bool:
        return path in self._named or (str(path).endswith(".png") and path in self._images)

    @cached_property
    def _named(self) -> set[Path]:
        found: list[Any] = []
        for name in filter(re.compile(r"[\w/]").search, self._names):  # A bare `.*` or `*` is for columns or groups.
            found += [os.path.join(root, name) for root in self._roots]
            for pattern in name, *(os.path.join(glob.escape(root), name) for root in self._roots):
                with suppress(DataModuleError, OSError, ValueError):  # Most options are no paths.
                    found += matches(pattern)
        return _resolved(filter(os.path.isfile, found))

    @cached_property
    def _images(self) -> set[Path]:
        names = [name for name in self._splits if name not in self._module.streams()]
        sources = {id(split.source): split.source for name in names for split in self._module.splits_named(name)}
        return _resolved(file for source in sources.values() for file in _image_files(source))


def check_loggers(loggers: Any, inputs: Inputs) -> None:
    """Refuse a logger that would start afresh over an input. Only one with a fixed `version` has no new folder."""
    for logger in as_list(loggers):
        options = logger.get("init_args", {}) if isinstance(logger, Namespace) else {}
        if (version := options.get("version")) is not None and options.get("save_dir") is not None:
            version = version if isinstance(version, str) else f"version_{version}"
            folder = Path(options["save_dir"], options.get("name") or "", version)
            for path in _resolved([folder / "metrics.csv", folder / "hparams.yaml"]):
                if path in inputs:
                    raise OptionError(f"`--trainer.logger` would write over the input {path}. Change its `version`.")


def _image_files(source: Any) -> Iterator[str]:
    if isinstance(source, ImageFiles):
        yield from map(source.describe, range(len(source)))
    if isinstance(source, MaskedFiles):
        yield from (str(source.mask_file(index)) for index in range(len(source)))


def _resolved(paths: Iterable[Any]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths}
