"""Find the files that a command reads, so that it writes over none of them."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from datamodules.checks import as_list
from datamodules.commands.defaults import settings_in, words_of
from datamodules.core import BaseDataModule
from datamodules.errors import DataModuleError, OptionError
from datamodules.loader.inspected import columns_of
from datamodules.loader.reported import ReadsFiles
from datamodules.storage.patterns import matches


class Inputs:
    """The files that the arguments and their configs name, by a path or a pattern, and the samples of some splits.

    Nothing is looked for until there is a file to replace.
    """

    def __init__(self, args: list[str], config: Namespace, modules: Iterable[object], splits: Sequence[str]) -> None:
        # The parsed config no longer has the names of the files that it was read from.
        given = [(flag, value) for flag, value in pairwise(words_of(args)) if flag.startswith("-")]
        settings = [(flag, value) for flag, value in given if not "--output".startswith(flag)]
        settings += [(name, value) for name, value in settings_in(config) if name != "output"]
        self._names = {value.removeprefix("file://") for _, value in settings}
        self._roots = {os.path.expanduser(value) for name, value in settings if name == "data_dir"}
        self._modules = [module for module in modules if isinstance(module, BaseDataModule)]
        self._splits = splits
        self._files: dict[int, set[Path]] = {}

    def __contains__(self, path: object) -> bool:
        return path in self._named or self._is_a_sample(Path(str(path)))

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
    def _sources(self) -> dict[int, ReadsFiles]:
        found: dict[int, ReadsFiles] = {}
        for module, name in product(self._modules, self._splits):
            with suppress(DataModuleError):  # The command reports data that it cannot open, when it needs that.
                for split in [] if name in module.streams() else module.splits_named(name):
                    found |= {id(own): own for own in columns_of(split.source).values() if isinstance(own, ReadsFiles)}
        return found

    def _is_a_sample(self, path: Path) -> bool:
        for key, source in self._sources.items():
            if path.name.lower().endswith(tuple(source.file_suffixes)):  # Resolving millions of paths is slow.
                if key not in self._files:
                    self._files[key] = _resolved(
                        file for index in range(len(source)) for file in source.files_of(index)
                    )
                if path in self._files[key]:
                    return True
        return False


def check_loggers(loggers: Any, inputs: Inputs) -> None:
    """Refuse a logger that would start afresh over an input. Only one with a fixed `version` has no new folder."""
    for logger in as_list(loggers):
        options = logger.get("init_args", {}) if isinstance(logger, Namespace) else {}
        if (version := options.get("version")) is not None and options.get("save_dir") is not None:
            version = version if isinstance(version, str) else f"version_{version}"
            folder = Path(options["save_dir"], options.get("name") or "", version)
            for path in _resolved([folder / "metrics.csv", folder / "hparams.yaml"]):
                if path.exists() and path in inputs:
                    raise OptionError(f"`--trainer.logger` would write over the input {path}. Change its `version`.")


def _resolved(paths: Iterable[Any]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths}
