"""Save, copy and compare a DataModule's options, and keep their secrets out of all that is made from it."""

import copy
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from io import IOBase
from pathlib import Path
from typing import Any

import numpy as np
from lightning.fabric.utilities.cloud_io import _load as read_checkpoint
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import _restricted_classmethod

from datamodules.checks import LONGEST_LIST, Checked, is_plain
from datamodules.core.kept_options import unsaved_options
from datamodules.core.split_dates import SPLIT_OPTIONS, date_as_text
from datamodules.core.standalone import admit_pytorch_lightning
from datamodules.core.upgrade import checkpoint_option_changes, options_at_hand
from datamodules.errors import OptionError
from datamodules.storage.sealed import sealed_options, sealed_urls
from datamodules.storage.urls import without_secrets

SECRET_OPTION = "storage_options"
_BARE = {type(None), bool, int, float}  # Most options are these, and need no second look.


@dataclass(kw_only=True, eq=False, repr=False)
class SavedOptions(Checked, LightningDataModule):
    """A DataModule whose fields are options, checked in the constructor."""

    def __new__(cls, *args: Any, **options: Any) -> Any:
        """Note which options are named. A checkpoint does not overrule those, even if they have their defaults."""
        module = super().__new__(cls)
        vars(module)["named_options"] = frozenset(options)
        return module

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        own = vars(type(self))
        if "__dataclass_fields__" not in own and (ignored := [f.name for f in fields(self) if f.name in own]):
            raise OptionError(f"{type(self).__name__} needs `@dataclass`, or its `{ignored[0]}` is ignored.")
        self.check_options()
        # Checkpoints load with weights_only=True, and a user's Dataset has no place in one.
        values = {f.name: value for f in fields(self) if type(value := getattr(self, f.name)) not in _BARE}
        unsaved = [name for name, value in values.items() if not is_plain(value) or without_secrets(value) != value]
        self.save_hyperparameters(logger=False, ignore=[*unsaved, SECRET_OPTION])
        self.hparams.update(self.plain_options())

    def __setattr__(self, name: str, value: Any) -> None:
        """Seal an option's secrets, so that nothing which is made from the DataModule can show them."""
        if (option := self.__dataclass_fields__.get(name)) and "_hparams" in vars(self):
            self.named_options: frozenset[str] = self.named_options | {name}
        if option and value is not option.default:
            omegaconf = sys.modules.get("omegaconf")
            if omegaconf and omegaconf.OmegaConf.is_config(value):  # Hydra's own containers for lists and dicts.
                value = omegaconf.OmegaConf.to_container(value, resolve=True)
            if name == SECRET_OPTION:
                value = sealed_options(value)
            elif name in SPLIT_OPTIONS:
                value = date_as_text(value)
            elif isinstance(value, str) or "Dataset" not in str(option.type):  # A list of samples stays as it is.
                value = sealed_urls(value)
        super().__setattr__(name, value)

    @property
    def trainer(self) -> Any:
        """The Trainer that last used this DataModule, or None."""
        return vars(self).get("trainer")

    @trainer.setter
    def trainer(self, trainer: Any) -> None:
        admit_pytorch_lightning(SavedOptions, trainer)
        vars(self)["trainer"] = trainer

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the Trainer. It leads to the command line and its secrets, and cannot be pickled while it runs."""
        return vars(self) | {"trainer": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> "SavedOptions":
        """Make an ordinary deep copy, unless it is one of those that Fabric's `save` and `load` make of any dataclass.

        Fabric would load the checkpoint into its copy, and the user's DataModule would start from the beginning. Such a
        copy is known by its memo, which lists the value of every field, None included.
        """
        new = memo[id(self)] = copy.copy(self)
        own_state = {"state_dict": self.state_dict, "load_state_dict": self.load_state_dict}
        vars(new).update(own_state if id(None) in memo else copy.deepcopy(vars(self), memo))
        return new

    @_restricted_classmethod
    def load_from_checkpoint(cls: Any, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Make the DataModule that a checkpoint was trained with. Keywords replace its options, and any that clash."""
        how = {name: kwargs[name] for name in kwargs.keys() & {"weights_only"}}
        start = checkpoint_path.tell() if isinstance(checkpoint_path, IOBase) else None
        checkpoint = read_checkpoint(checkpoint_path, map_location="meta", **how)
        if start is not None:
            checkpoint_path.seek(start)
        saved = checkpoint.get("datamodule_hyper_parameters", {})
        dropped = replaced_options(cls, [name for name, value in kwargs.items() if value is not None])
        changes = {name: cls.__dataclass_fields__[name].default for name in dropped & saved.keys()}
        changes |= checkpoint_option_changes(cls, checkpoint, {*kwargs, *dropped}, "The checkpoint")
        with options_at_hand(saved):
            module: Any = super().load_from_checkpoint(checkpoint_path, *args, **changes | kwargs)
        module.checkpoint_keeper.keep_options()
        module.checkpoint_keeper.take_counts(checkpoint)
        return module

    def with_options(self, **changes: Any) -> Any:
        """Return a new DataModule with these options changed."""
        new = replace(self, **{f.name: self.as_given(f.name) for f in fields(self) if f.init} | changes)
        new.named_options = self.named_options.union(changes)
        return new

    def option_snapshot(self) -> dict[str, Any]:
        """Return something that compares unequal once an option has been changed."""
        given, plain = {f.name: self.as_given(f.name) for f in fields(self)}, self.plain_options()
        # With their secrets, which stay sealed, so that a new signature or login is a change.
        whole = {name: _simplified(given[name]) for name in plain} | {SECRET_OPTION: given.get(SECRET_OPTION)}
        return {name: id(value) for name, value in given.items()} | whole

    def plain_options(self) -> dict[str, Any]:
        """Return the options that are numbers, text, paths, or short lists or dicts of those, less any secrets."""
        return plain_options(self)

    def unsaved_options(self) -> list[str]:
        """Name the given options that shape the batches but that a checkpoint cannot hold, such as functions."""
        return unsaved_options(self, self.plain_options())


def replaced_options(kind: type[Checked], chosen: Collection[str]) -> set[str]:
    """Name a checkpoint's options that would clash with those that the user sets, or overrule them."""
    facts = kind.option_facts()
    clashing = {name for name in facts if any(other in chosen for other in facts[name].replaced_by)}
    return clashing.union(*(facts[name].replaces for name in facts if name in chosen))


def plain_options(options: Checked) -> dict[str, Any]:
    """Return the options that a checkpoint can hold."""
    values = {f.name: options.as_given(f.name) for f in fields(options) if f.name != SECRET_OPTION}
    for name in [name for name, value in values.items() if type(value) not in _BARE]:
        if is_plain(value := _simplified(values[name])):
            values[name] = without_secrets(value)
        else:
            del values[name]
    return values


def _simplified(value: Any) -> Any:
    if type(value) in _BARE:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple) and len(value) <= LONGEST_LIST:
        return [_simplified(item) for item in value]
    return str(value) if isinstance(value, Path) else value.item() if isinstance(value, np.generic) else value
