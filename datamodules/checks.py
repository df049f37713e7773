"""Check options, which are declared as dataclass fields: those of a DataModule, and those of a column."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from datamodules.errors import OptionError
from datamodules.storage.sealed import SealedUrl
from datamodules.storage.urls import redacted

LONGEST_LIST = 1024  # Longer lists are data, such as a label for each sample.


class Checked:
    """The base of a dataclass whose fields are options. It has the ways to refuse a wrong one."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    inapplicable: ClassVar[Mapping[str, str]] = {}
    """Options that this class cannot honour, each with the reason."""

    def owner_name(self) -> str:
        """Name what the options were given to, for messages."""
        return type(self).__name__

    def as_given(self, name: str) -> Any:
        """Return an option as the user gave it. Reading the attribute may work out a default from the data."""
        return vars(self)[name] if name in vars(self) else getattr(self, name)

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
            raise OptionError(f"`{name}` cannot apply to {self.owner_name()}: {reason}.")

    def is_given(self, name: str) -> bool:
        """Whether the option differs from this class's default."""
        default, value = self.__dataclass_fields__[name].default, self.as_given(name)
        return default is MISSING or (value is not default and not (is_plain(value) and value == default))


class Found:
    """An option that, when it is not given, reads as what the data shows, so that a model can be linked to it.

    Its owner has a method `found_<option>`.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type) -> Any:
        if module is None:
            return None
        given = vars(module)[self._name]
        # The constructor checks and saves the options before it has `locations`, and must open no file.
        return (
            given if given is not None or "locations" not in vars(module) else getattr(module, f"found_{self._name}")()
        )

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self._name] = value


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


def is_plain(value: Any) -> bool:
    """Whether a checkpoint can hold the value: a number, text, or a short list or dict of those."""
    if type(value) is dict:  # Such as `aliases` or `bounds`. Longer entries are data.
        return all(is_plain(pair) and (type(pair[1]) is not list or len(pair[1]) <= 2) for pair in value.items())
    if type(value) in (list, tuple):
        return len(value) <= LONGEST_LIST and all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str, SealedUrl)
