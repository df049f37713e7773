"""Import an optional dependency on first use."""

from importlib import import_module
from typing import Any

from datamodules.errors import MissingExtraError


def optional(module: str, extra: str) -> Any:
    """Return the module, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which comes with the `{extra}` extra. In a checkout of datamodules, run: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from error
