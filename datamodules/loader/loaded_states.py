"""Tell which accelerators have loaded a state. Accelerate keeps no record, and restores only prepared loaders."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any
from weakref import WeakSet

_loaded: WeakSet[Any] = WeakSet()


def watch_load_state() -> None:
    """Note each `Accelerator.load_state` from now on, if the program has imported Accelerate."""
    if kind := getattr(sys.modules.get("accelerate.accelerator"), "Accelerator", None):
        _watch(kind)


def has_loaded_state(accelerator: Any) -> bool:
    """Whether `load_state` was called on this accelerator."""
    return accelerator in _loaded


@cache
def _watch(kind: Any) -> None:
    original: Callable[..., Any] = kind.load_state

    @wraps(original)
    def load_state(accelerator: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(accelerator, *args, **kwargs)
        _loaded.add(accelerator)
        return result

    kind.load_state = load_state


watch_load_state()  # For a DataModule that is made after the state is loaded.
