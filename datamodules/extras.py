"""Import an optional dependency on first use."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from datamodules.errors import MissingExtraError


def optional(module: str, extra: str) -> Any:
    """Return the module, or say which extra installs it."""
    try:
        if extra == "tables":
            _spare_data_limit()
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which comes with the `{extra}` extra. Install datamodules again with "
            f'[{extra}] after its name, wheel or folder. In a checkout: pip install ".[{extra}]". '
            "Some data needs two extras, and `all` has every one.",
            name=error.name,
        ) from error


@cache
def _spare_data_limit() -> None:
    """Keep Arrow from reserving 1 GiB of what `ulimit -d` allows. It does so at its first use, if there is room."""
    if sys.platform != "linux":
        return
    import resource

    import psutil

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft != resource.RLIM_INFINITY and soft - psutil.Process().memory_info().data > 1 << 30:
        pyarrow = import_module("pyarrow")
        resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (1 << 29), hard))
        try:
            pyarrow.allocate_buffer(1)
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
        pyarrow.set_memory_pool(pyarrow.system_memory_pool())
