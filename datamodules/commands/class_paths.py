"""Find the classes that the command line can name."""

import pkgutil
from contextlib import suppress

from jsonargparse import ArgumentParser
from lightning.pytorch import LightningModule

import datamodules
from datamodules.core import BaseDataModule


def public_modules() -> list[type[BaseDataModule]]:
    """Return the DataModules that `--data` takes by name, with the published data sets first."""
    kinds = [getattr(datamodules, name) for name in datamodules.DATAMODULE_NAMES]
    return sorted(kinds, key=lambda kind: not kind.published_sizes)


def takes_option(kind: type | None, name: str) -> bool:
    """Whether this is a BaseDataModule that has the option, and does not refuse it."""
    if kind is None or not issubclass(kind, BaseDataModule):
        return False
    return name in kind.__dataclass_fields__ and name not in kind.inapplicable


def baselines() -> list[type]:
    """Import our models, and return them."""
    for baseline in filter(None, {kind.baseline for kind in public_modules() if isinstance(kind.baseline, str)}):
        find_class(baseline, LightningModule)
    return list(filter(is_baseline, subclasses(LightningModule)))


def is_baseline(model: type) -> bool:
    """Whether this is one of our models, and not a user's subclass of one."""
    return model.__module__.startswith("datamodules.models.")


def subclasses(base: type) -> list[type]:
    """Return the subclasses that have been imported, at any depth."""
    children: list[type] = base.__subclasses__()
    return [kind for child in children for kind in (child, *subclasses(child))]


def class_path(kind: type) -> str:
    """Return the path by which a class is imported."""
    return f"{kind.__module__}.{kind.__qualname__}"


def find_class(path: object, base: type) -> type | None:
    """Return the subclass of `base` that has this class path or, among those imported so far, this name."""
    if "." not in str(path):
        return next((kind for kind in subclasses(base) if kind.__name__ == path), None)
    with suppress(ImportError, AttributeError, ValueError, TypeError):
        named = pkgutil.resolve_name(str(path))
        return named if issubclass(named, base) else None
    return None


def parameters(kind: type) -> set[str]:
    """Name what a class's constructor takes, through `**kwargs` too."""
    return {name.partition(".")[0] for name in ArgumentParser().add_class_arguments(kind, fail_untyped=False)}
