"""Check and save options, which are declared as dataclass fields."""

import copy
import math
import sys
import warnings
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from lightning.pytorch import LightningDataModule

from datamodules.core.standalone import admit_pytorch_lightning
from datamodules.errors import OptionError
from datamodules.storage.sealed import SealedUrl, sealed_options, sealed_urls
from datamodules.storage.urls import redacted, without_secrets

_LONGEST_LIST = 1024  # Longer lists are data, such as a label for each sample.
SECRET_OPTION = "storage_options"


@dataclass(kw_only=True, eq=False, repr=False)
class Checked(LightningDataModule):
    """A DataModule whose fields are options, checked in the constructor."""

    inapplicable: ClassVar[Mapping[str, str]] = {}
    """Options that this class cannot honour, each with the reason."""

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        own = vars(type(self))
        if "__dataclass_fields__" not in own and (ignored := [f.name for f in fields(self) if f.name in own]):
            warnings.warn(f"{type(self).__name__} needs `@dataclass`, or its `{ignored[0]}` is ignored.", stacklevel=2)
        self.check_options()
        # Checkpoints load with weights_only=True, and a user's Dataset has no place in one.
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        unsaved = [name for name, value in values.items() if not _is_plain(value) or without_secrets(value) != value]
        self.save_hyperparameters(logger=False, ignore=[*unsaved, SECRET_OPTION])
        self.hparams.update(self.plain_options())

    def __setattr__(self, name: str, value: Any) -> None:
        """Seal an option's secrets, so that nothing which is made from the DataModule can show them."""
        if option := self.__dataclass_fields__.get(name):
            omegaconf = sys.modules.get("omegaconf")
            if omegaconf and omegaconf.OmegaConf.is_config(value):  # Hydra's own containers for lists and dicts.
                value = omegaconf.OmegaConf.to_container(value, resolve=True)
            if name == SECRET_OPTION:
                value = sealed_options(value)
            elif isinstance(value, str) or "Dataset" not in str(option.type):  # A list of samples stays as it is.
                value = sealed_urls(value)
        super().__setattr__(name, value)

    @property
    def trainer(self) -> Any:
        """The Trainer that last used this DataModule, or None."""
        return vars(self).get("trainer")

    @trainer.setter
    def trainer(self, trainer: Any) -> None:
        admit_pytorch_lightning(Checked, trainer)
        vars(self)["trainer"] = trainer

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the Trainer. It leads to the command line and its secrets, and cannot be pickled while it runs."""
        return vars(self) | {"trainer": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Checked":
        """Make an ordinary deep copy, unless it is one of those that Fabric's `save` and `load` make of any dataclass.

        Fabric would load the checkpoint into its copy, and the user's DataModule would start from the beginning. Such a
        copy is known by its memo, which lists the value of every field, None included.
        """
        new = memo[id(self)] = copy.copy(self)
        own_state = {"state_dict": self.state_dict, "load_state_dict": self.load_state_dict}
        vars(new).update(own_state if id(None) in memo else copy.deepcopy(vars(self), memo))
        return new

    def as_given(self, name: str) -> Any:
        """Return an option as the user gave it. Reading the attribute may work out a default from the data."""
        return vars(self)[name] if name in vars(self) else getattr(self, name)

    def with_options(self, **changes: Any) -> Any:
        """Return a new DataModule with these options changed."""
        return replace(self, **{f.name: self.as_given(f.name) for f in fields(self) if f.init} | changes)

    def option_snapshot(self) -> dict[str, Any]:
        """Return something that compares unequal once an option has been changed."""
        given, plain = {f.name: self.as_given(f.name) for f in fields(self)}, self.plain_options()
        # With their secrets, which stay sealed, so that a new signature or login is a change.
        whole = {name: _simplified(given[name]) for name in plain} | {SECRET_OPTION: given.get(SECRET_OPTION)}
        return {name: id(value) for name, value in given.items()} | whole

    def plain_options(self) -> dict[str, Any]:
        """Return the options that are numbers, text, paths, or short lists or dicts of those, less any secrets."""
        values = {f.name: _simplified(self.as_given(f.name)) for f in fields(self) if f.name != SECRET_OPTION}
        return {name: without_secrets(value) for name, value in values.items() if _is_plain(value)}

    def check_options(self) -> None:
        """Raise `OptionError` for a wrong option. A subclass extends this for its own."""
        for name, reason in self.inapplicable.items():
            self.refuse(name, reason)
        for option in fields(self):
            if option.type is bool or (option.type == bool | None and getattr(self, option.name) is not None):
                self.require(option.name, isinstance(getattr(self, option.name), bool), "true or false")

    def require(self, name: str, holds: bool, allowed: str) -> None:
        """Raise unless `holds`, saying what is allowed."""
        if not holds:
            raise OptionError(f"`{name}` must be {allowed}, not {redacted(repr(self.as_given(name)))[:200]}.")

    def require_whole(self, least: int, *names: str) -> None:
        """Require each option to be a whole number from `least` up, or None where that is its default."""
        for name in names:
            value = self.as_given(name)
            unset = value is None and not self.is_given(name)
            self.require(name, unset or (is_whole(value) and value >= least), f"a whole number from {least} up")

    def require_callable(self, *names: str) -> None:
        """Require each option to be a function, or None."""
        for name in names:
            self.require(name, getattr(self, name) is None or callable(getattr(self, name)), "a function")

    def require_url(self, name: str) -> None:
        """Require the option to be a URL, or None."""
        value = getattr(self, name)
        is_url = isinstance(value, str) and value.startswith(("http://", "https://"))
        self.require(name, value is None or is_url, "an http:// or https:// URL")

    def require_weights(self, *names: str) -> None:
        """Require each option to be a list of weights, or None."""
        for name in names:
            if (value := getattr(self, name)) is not None:
                weights = numbers_in(value)
                holds = weights is not None and (weights >= 0).all() and weights.sum() > 0
                self.require(name, bool(holds), "a list of finite numbers, none negative and not all 0")

    def refuse(self, name: str, reason: str) -> None:
        """Raise if the option was given."""
        if self.is_given(name):
            raise OptionError(f"`{name}` cannot apply to {type(self).__name__}: {reason}.")

    def is_given(self, name: str) -> bool:
        """Whether the option differs from this class's default."""
        default, value = self.__dataclass_fields__[name].default, self.as_given(name)
        return default is MISSING or (value is not default and not (_is_plain(value) and value == default))


def as_list(value: Any) -> list[Any]:
    """Return an option that takes one thing or a list of them as a list, which is empty for None."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def is_whole(value: Any) -> bool:
    """Whether the value is an integer, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    """Whether the value is a finite number, and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def numbers_in(value: Any) -> np.ndarray | None:
    """Return a list, array or tensor of finite numbers as a vector, and anything else as None."""
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        return None
    return numbers if numbers.ndim == 1 and np.isfinite(numbers).all() else None


def _simplified(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple) and len(value) <= _LONGEST_LIST:
        return [_simplified(item) for item in value]
    return str(value) if isinstance(value, Path) else value.item() if isinstance(value, np.generic) else value


def _is_plain(value: Any) -> bool:
    if type(value) is dict:  # Such as `aliases` or `bounds`. Longer entries are data.
        return all(_is_plain(pair) and (type(pair[1]) is not list or len(pair[1]) <= 2) for pair in value.items())
    if type(value) in (list, tuple):
        return len(value) <= _LONGEST_LIST and all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str, SealedUrl)
