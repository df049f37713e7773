"""Read the classes and options that a checkpoint holds, without importing or running anything that it names."""

import copy
import pickle
import zipfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch

from datamodules.columns.arrays.built_in import BuiltIn
from datamodules.commands.class_paths import baselines, class_path, parameters, public_modules
from datamodules.commands.plain_values import is_plain, option_types
from datamodules.core import BaseDataModule
from datamodules.core.kept_options import OPTIONS, TRANSFORMS
from datamodules.core.saved_options import replaced_options
from datamodules.core.upgrade import checkpoint_option_changes, upgraded_state
from datamodules.errors import DataError, OptionError

_DAMAGE = pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, TypeError, ValueError


class Checkpoint:
    """What a checkpoint says of its model and data. It is empty if `path` is no file, such as `last` or a URL."""

    def __init__(self, path: Any) -> None:
        self.path = path
        try:
            is_file = isinstance(path, str | Path) and Path(path).is_file()
            self.content = dict(torch.load(path, "meta", weights_only=True)) if is_file else {}
            self._model, self._data = (
                dict(self.content.get(key, {})) for key in ("hyper_parameters", "datamodule_hyper_parameters")
            )
        except _DAMAGE as error:
            raise DataError(
                f"`--ckpt_path` is {path}, which is not a whole checkpoint of tensors and plain values."
            ) from error

    def data_state(self, kind: type) -> dict[str, Any]:
        """Return what this DataModule saved. Unlike in `content`, its tensors have their values."""
        state = self.content.get(kind.__qualname__, {})
        if _has_tensors(state):
            mapped = torch.load(str(self.path), "cpu", weights_only=True, mmap=zipfile.is_zipfile(self.path))
            state = copy.deepcopy(mapped[kind.__qualname__])  # The weights are not read, and the file is let go.
        return upgraded_state(state, self._data)

    def data_class(self) -> type[BaseDataModule] | None:
        """Return the checkpoint's DataModule, which must be one of ours, or None if it has none."""
        found = next(filter(self.has_data_of, public_modules()), None)
        if not found and self._data:
            raise self._not_ours("data", self._data.get("_class_path", "a class"))
        return found

    def has_data_of(self, kind: type) -> bool:
        """Whether it was saved with this DataModule. One made from Python has only the class's name, as a key."""
        named = self._data.get("_class_path")
        return _names(named, kind) if named else kind.__qualname__ in self.content

    def model_class(self) -> type | None:
        """Return the checkpoint's model, which must be a baseline, or None if it does not name one."""
        if not (named := self._model.get("_class_path")):
            return None
        if not (found := next((kind for kind in baselines() if _names(named, kind)), None)):
            raise self._not_ours("model", named)
        return found

    def data_options(self, kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the saved options that differ from the defaults, less those that the user's own replace."""
        if not (issubclass(kind, BaseDataModule) and self.has_data_of(kind)):
            return {}
        chosen = [name for name, value in given.items() if value not in (None, "null")]
        replaced = {*given, *replaced_options(kind, chosen)}
        defaults = {option.name: option.default for option in fields(kind) if option.init}
        saved = {name: self._data[name] for name in defaults if name in self._data and name not in replaced}
        saved |= checkpoint_option_changes(kind, self.content, replaced, f"The checkpoint {self.path}")
        options = self._plain("data", kind, saved, ())
        kept = self.content.get(kind.__qualname__, {}).get(OPTIONS, {})
        for name in (kept.keys() & TRANSFORMS & defaults.keys()) - replaced:
            options[name] = list(map(_parsable, kept[name]))
        return {name: value for name, value in options.items() if value != defaults[name]}

    def data_option(self, option: str) -> Any:
        """Return the value that its DataModule had for an option, or None."""
        return self._data.get(option)

    def lacked(self, option: str) -> bool:
        """Whether its DataModule had this option, and left it unset."""
        return option in self._data and self._data[option] is None

    def model_options(self, kind: type, given: Collection[str], linked: Collection[str]) -> dict[str, Any]:
        """Return the saved hyperparameters for this model. The weights need them, so they overrule the user's."""
        takes, named = parameters(kind), self._model.get("_class_path")
        options = self._plain("model", kind, {k: v for k, v in self._model.items() if k in takes}, given)
        if named and _names(named, kind) and not kind.__module__.startswith("datamodules."):
            # The rest are for `**kwargs`, but earlier checkpoints also list all that the data offered the model.
            known = {*takes, *linked, "_class_path", "_instantiator"}
            options |= {k: v for k, v in self._model.items() if k not in known and str(k).isidentifier()}
        return options

    def has_model_option(self, name: str) -> bool:
        """Whether it holds this hyperparameter."""
        return name in self._model

    def _plain(self, section: str, kind: type, options: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
        types = option_types(kind)
        plain = {name: value for name, value in options.items() if is_plain(value, types.get(name, Callable))}
        if refused := [name for name in options if name not in plain and name not in given]:
            raise OptionError(
                f"The checkpoint {self.path} sets `{refused[0]}` to {options[refused[0]]!r:.80}, which could run code. "
                f"If you trust it, give that yourself, with `--{section}.{refused[0]}` or `--config`."
            )
        return plain

    def _not_ours(self, section: str, named: Any) -> OptionError:
        return OptionError(
            f"The {section} of the checkpoint {self.path} is {named!s:.200} from outside this package, and a "
            f"checkpoint may not import code. If you trust it, name it yourself, with `--{section}` or `--config`."
        )


def _parsable(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a built-in transform as a config names it. It is made first, so that only its numbers are passed on."""
    transform = BuiltIn.from_state(state)
    return {"class_path": class_path(type(transform)), "init_args": (transform.to_state() or {})["arguments"]}


def _names(path: Any, kind: type) -> bool:
    """Whether this is the class's path, in its own module or in a package above that."""
    module, _, name = str(path).rpartition(".")
    return name == kind.__name__ and class_path(kind).startswith(f"{module}.")


def _has_tensors(value: object) -> bool:
    return any(map(_has_tensors, value.values())) if isinstance(value, dict) else isinstance(value, torch.Tensor)
