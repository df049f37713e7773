"""Options that hold secrets. They read as usual, but cannot be printed or saved.

A secret goes only to the processes that `multiprocessing` starts or talks to. Any other pickle holds a random number in
its place. A process that has the secret finds it again by that number. Another gets a stand-in, which is marked as
withheld, so that no store is read with other credentials.
"""

import os
from collections.abc import Iterator, Mapping
from multiprocessing.reduction import ForkingPickler
from numbers import Number
from pathlib import PurePath
from typing import Any

from datamodules.errors import OptionError
from datamodules.storage.urls import Url, as_text, parse_url, without_secrets

_WITHHELD = "withheld"
_known: dict[str, Any] = {}
"""This process's secrets, by number. They stay, or the garbage collector would decide what a pickle finds."""


class SealedOptions(Mapping[str, Any]):
    """`storage_options`. It is no dict, because `dataclasses.asdict` and loggers take those apart."""

    def __init__(self, options: Mapping[str, Any], number: str = "") -> None:
        self._options, self._number = dict(options), _remember(self, number)

    def __getitem__(self, name: str) -> Any:
        return self._options[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, ...))

    def __reduce__(self) -> tuple[Any, ...]:
        return _recall, (self._number, {_WITHHELD: True} if self else {})


class SealedUrl(str):
    """A URL with a login or a query. Its text is whole, for the code of a subclass to use."""

    __slots__ = ("_number",)
    _number: str

    def __new__(cls, url: str, number: str = "") -> "SealedUrl":
        new = super().__new__(cls, url)
        new._number = _remember(new, number)
        return new

    def __repr__(self) -> str:
        return repr(without_secrets(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _recall, (self._number, self._stand_in())

    def __deepcopy__(self, memo: dict[int, Any]) -> str:
        """Stay whole in a copy of what holds it. `dataclasses.asdict` copies it alone, and loggers write that text."""
        return self if memo else self._stand_in()

    def _stand_in(self) -> str:
        """No library knows this scheme, so none can ask for the URL without its query."""
        return f"{_WITHHELD}+{without_secrets(self)}"


ForkingPickler.register(SealedOptions, lambda options: (SealedOptions, (dict(options), options._number)))
ForkingPickler.register(SealedUrl, lambda url: (SealedUrl, (str(url), url._number)))


def sealed_options(options: Any) -> Any:
    """Return `storage_options` sealed, or as it is if it is no mapping."""
    return SealedOptions(options) if isinstance(options, Mapping) and type(options) is not SealedOptions else options


def sealed_urls(value: Any) -> Any:
    """Seal each URL that has a login or a query, through lists and dicts. With none, return the value itself."""
    if isinstance(value, str | PurePath):
        is_secret = not isinstance(value, SealedUrl) and (url := parse_url(value)) and (url.login or url.query)
        return SealedUrl(as_text(value)) if is_secret else value
    if type(value) is dict:
        values = list(value.values())
        return value if (sealed := sealed_urls(values)) is values else dict(zip(value, sealed, strict=True))
    if type(value) in (list, tuple) and value and not isinstance(value[0], Number):
        items = list(map(sealed_urls, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else type(value)(items)
    return value


def require_secrets(url: Url, options: Mapping[str, Any]) -> None:
    """Raise if the URL or the options are stand-ins."""
    root = url.root.removeprefix(f"{_WITHHELD}+")
    if root != url.root or _WITHHELD in options:
        lost = "`storage_options`" if root == url.root else "the URL's login or query"
        raise OptionError(
            f"Cannot read {root}: this is a saved copy of a DataModule or its data, which does not hold {lost}. Make "
            "the DataModule in this process, or set that option again and call `setup()`."
        )


def _remember(secret: Any, number: str) -> str:
    number = number or os.urandom(16).hex()
    _known[number] = secret
    return number


def _recall(number: str, stand_in: Any) -> Any:
    """Checkpoints name this function, so it must stay where it is."""
    return _known.get(number, stand_in)
