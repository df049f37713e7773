"""Reach the tensors in a batch of any shape."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import is_dataclass
from functools import partial
from inspect import getmembers, ismemberdescriptor
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from datamodules.index.texts import as_values, is_text
from datamodules.loader.graphs import is_graph


def map_tensors(batch: Any, change: Callable[[Any], Any], is_leaf: Callable[[Any], bool] = lambda part: False) -> Any:
    """Return the batch with `change(tensor)` in place of each tensor. The given batch stays as it is.

    It looks into mappings, tuples, lists, graphs, dataclasses, and any object with a `to` or `pin_memory` method, which
    is how a class tells Lightning and torch that it holds tensors. A part for which `is_leaf` holds is changed whole.
    """
    return _walk(change, is_leaf, (), batch)


def _walk(change: Callable[[Any], Any], is_leaf: Callable[[Any], bool], holders: tuple[int, ...], part: Any) -> Any:
    if id(part) in holders:  # An object may refer back to one that holds it.
        return part
    walk = partial(_walk, change, is_leaf, (*holders, id(part)))
    if isinstance(part, PackedSequence):  # Its `batch_sizes` must stay on the CPU.
        return type(part)(walk(part.data), part.batch_sizes, walk(part.sorted_indices), walk(part.unsorted_indices))
    return change(part) if isinstance(part, torch.Tensor) or is_leaf(part) else _rebuilt(part, walk)


def _rebuilt(part: Any, walk: Callable[[Any], Any]) -> Any:
    if is_graph(part):
        return copy.copy(part).apply(walk)
    if isinstance(part, tuple | list):
        items = list(map(walk, part))
        if all(new is old for new, old in zip(items, part, strict=True)):
            return part
        return type(part)(*items) if hasattr(part, "_fields") else type(part)(items)
    if isinstance(part, Mapping):
        if not (changed := _changed(part, walk)):
            return part
        if not isinstance(part, dict) and not (isinstance(part, MutableMapping) and hasattr(part, "__copy__")):
            return type(part)({**part, **changed})  # type: ignore[call-arg]
        twin: Any = copy.copy(part)
        for key, value in changed.items():
            twin[key] = value
        return twin
    holds_tensors = is_dataclass(type(part)) or has_method(part, "to") or has_method(part, "pin_memory")
    if not holds_tensors or not (changed := _changed(_attributes(part), walk)):
        return part
    twin = copy.copy(part)
    for name, value in changed.items():
        object.__setattr__(twin, name, value)  # Even on a frozen dataclass.
    return twin


def _changed(values: Mapping[Any, Any], walk: Callable[[Any], Any]) -> dict[Any, Any]:
    return {key: new for key, old in values.items() if (new := walk(old)) is not old}


def _attributes(part: Any) -> dict[str, Any]:
    slots = [name for name, _ in getmembers(type(part), ismemberdescriptor) if hasattr(part, name)]
    return {**getattr(part, "__dict__", {}), **{name: getattr(part, name) for name in slots}}


def has_method(part: Any, name: str) -> bool:
    """Whether the object's class has this method."""
    return callable(getattr(type(part), name, None))


def default_floats() -> torch.dtype:
    """Return float64 if that is torch's default dtype, else float32. Ask once, when the data is opened.

    Under `bf16-true` and `64-true`, Lightning changes the default during each step, while worker threads make batches.
    """
    return torch.float64 if torch.get_default_dtype() == torch.float64 else torch.float32


def as_numpy(value: Any) -> np.ndarray:
    """Return a tensor, list or array as an array, sharing its memory where possible."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def as_labels(values: Any) -> np.ndarray | None:
    """Return the values as a vector of integers or text, or None if they cannot be classes."""
    try:
        array = as_values(values)
    except (TypeError, ValueError, RuntimeError):
        return None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        return None
    if array.dtype.kind in "iub":
        return array.astype(np.int64, copy=False)
    return array if is_text(array) else None
