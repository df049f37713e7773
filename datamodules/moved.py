"""Old import paths that still work, because a subclass had to import from them to override a hook."""

import sys
from importlib import import_module

_MOVED = {
    "base": "core.base",
    "checkpoint": "core.fingerprint",
    "splitting": "core.splitting",
    "sources": "storage",
    "sources.download": "storage.download",
    "sources.images": "vision.read.image_array",
    "sources.source": "loader.source",
}


def keep_old_paths() -> None:
    """Make each old path import the module that has taken its place."""
    for old, new in _MOVED.items():
        sys.modules[f"datamodules.{old}"] = import_module(f"datamodules.{new}")
