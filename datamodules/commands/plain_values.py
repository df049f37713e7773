"""Tell whether the parser would take a value as plain data.

Where an option's type admits a function or a class, jsonargparse imports what a string or a `class_path` names, and
may read a string as a config or as the path of one. A value from a checkpoint must do none of that.
"""

import inspect
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml

_TEXT = str, Path
_PLAIN = *_TEXT, bool, int, float, NoneType
_LISTS = list, tuple, set, Sequence, Iterable
_DICTS = dict, Mapping


def option_types(kind: type) -> dict[str, Any]:
    """Return the type of each parameter of a class's constructor and of its parents'."""
    types: dict[str, Any] = {}
    for owner in reversed(kind.__mro__):
        if inspect.isfunction(constructor := vars(owner).get("__init__")):
            hints = constructor.__annotations__
            with suppress(NameError, TypeError):
                hints = get_type_hints(constructor)
            for name, parameter in inspect.signature(constructor).parameters.items():
                is_function = parameter.default is not parameter.empty and callable(parameter.default)
                types[name] = hints.get(name, Callable if is_function else Any)
    return types


def is_plain(value: Any, *hints: Any) -> bool:
    """Whether a value of one of these types is numbers and text that stay as they are. In doubt, it is not."""
    branches = [branch for hint in hints for branch in _branches(hint)]
    if isinstance(value, str):
        return _is_text(value, branches)
    if isinstance(value, list | tuple):
        return all(is_plain(item, *_item_types(branches, _LISTS)) for item in value)
    if isinstance(value, dict):
        items = _item_types(branches, _DICTS)
        names_a_class = any("class_path" in str(key) for key in value)
        return bool(items) and not names_a_class and all(is_plain(item, *items) for item in value.values())
    return value is None or isinstance(value, bool | int | float)


def _branches(hint: Any) -> list[Any]:
    if get_origin(hint) in (Union, UnionType):
        return [branch for part in get_args(hint) for branch in _branches(part)]
    return [hint]


def _item_types(branches: list[Any], containers: tuple[type, ...]) -> list[Any]:
    items = [Any] * (Any in branches)
    for branch in branches:
        if (get_origin(branch) or branch) in containers:
            items += [part for part in get_args(branch)[containers is _DICTS :] if part is not ...] or [Any]
    return items


def _holds_only_data(hint: Any) -> bool:
    if get_origin(hint) in (Union, UnionType, *_LISTS, *_DICTS):
        return bool(get_args(hint)) and all(map(_holds_only_data, get_args(hint)))
    return hint in _PLAIN or hint is ... or get_origin(hint) is Literal


def _is_text(value: str, branches: list[Any]) -> bool:
    if branches and all(map(_holds_only_data, branches)):
        return True
    importing = [
        b for b in branches if not (b in (*_PLAIN, Any) or (get_origin(b) or b) in (Literal, *_LISTS, *_DICTS))
    ]
    if _is_config(value) or (importing and os.path.isfile(value) and _is_config(Path(value).read_bytes())):
        return False
    for branch in branches:  # The parser takes the first type that fits.
        if branch in (*_TEXT, Any) or (get_origin(branch) is Literal and value in get_args(branch)):
            return True
        if branch in importing:
            return False
    return False


def _is_config(text: str | bytes) -> bool:
    for load in json.loads, yaml.safe_load:
        with suppress(ValueError, yaml.YAMLError):
            return isinstance(load(text), dict | list)
    return False
