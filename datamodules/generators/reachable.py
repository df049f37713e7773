"""Find the objects that a user's function or callable object holds, such as its random generators."""

from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

_MOST_OBJECTS = 1000
_LONGEST_CONTAINER = 100  # A longer one holds data, and not steps.
_LIBRARIES = "builtins", "numpy", "PIL", "torch", "torchvision", "albumentations", "datamodules"
_LEAVES = str, bytes, int, float, type(None), type, ModuleType, np.ndarray, torch.Tensor


def reachable(root: Any) -> list[Any]:
    """Return `root` and what it reaches through attributes, containers, closures and global names, nearest first."""
    found, seen = [root], {id(root)}
    for holder in found:
        if len(found) > _MOST_OBJECTS:
            break
        for part in _parts(holder):
            if not issubclass(type(part), _LEAVES) and id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found


def _parts(holder: Any) -> list[Any]:
    kind = type(holder)
    if kind is FunctionType:
        return _used_by(holder) if _is_users(holder) else []
    if kind is MethodType:
        return [holder.__self__, holder.__func__]
    if kind is partial:
        return [holder.func, *holder.args, *holder.keywords.values()]
    if issubclass(kind, list | tuple | dict):
        return [] if len(holder) > _LONGEST_CONTAINER else list(holder.values() if issubclass(kind, dict) else holder)
    shared = [value for base in kind.__mro__ if _is_users(base) for value in vars(base).values()]
    return [*(vars(holder).values() if kind.__dictoffset__ else ()), *shared]


def _used_by(function: FunctionType) -> list[Any]:
    codes = [function.__code__]
    for code in codes:  # Comprehensions and inner functions have code of their own.
        codes += [constant for constant in code.co_consts if type(constant) is type(code)]
    names = [name for code in codes for name in code.co_names]
    used = [function.__globals__.get(name) for name in names]
    used += [vars(module).get(name) for module in used if type(module) is ModuleType for name in names]
    for cell in function.__closure__ or ():
        try:
            used.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            continue
    return [*used, function.__defaults__, function.__kwdefaults__]


def _is_users(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] not in _LIBRARIES
