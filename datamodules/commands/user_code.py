"""Find the user's own Python modules that a run depends on, and digest them, so that an edit can be noticed."""

import ast
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_FRAMEWORKS = {"datamodules", "lightning", "pytorch_lightning", "lightning_fabric", "torch", "torchvision"}
"""An upgrade of these, or of an installed package that no option names, is no edit."""


class UserCode:
    """Make it before the options are parsed, which imports the modules that they name."""

    def __init__(self) -> None:
        self._imported_before = set(sys.modules)
        folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
        self._installed = [Path(folder) for folder in folders]
        self._digests: dict[str, str] = {}

    def digests(self, named: Iterable[str], also: Iterable[str] = ()) -> dict[str, str]:
        """Return a digest for each of the user's modules, as it was when it was first seen here.

        They are those that are `named`, those that the run has imported so far, and all that the source of any of
        them imports, if only inside a function that a worker calls. The modules in `also` are added if they exist.
        """
        packages = {name.partition(".")[0] for name in named} - _FRAMEWORKS - sys.stdlib_module_names
        todo, seen = [*named, *also, *(set(sys.modules) - self._imported_before)], set(self._digests)
        while todo:
            package = (name := todo.pop()).partition(".")[0]
            if name in seen or package in _FRAMEWORKS:
                continue
            seen.add(name)
            if (file := source_of(name)) is None:
                continue
            installed = any(map(file.is_relative_to, self._installed))
            if installed and package not in packages:
                continue
            source = file.read_bytes()
            with suppress(SyntaxError, ValueError):
                tree = ast.parse(source)
                source = ast.unparse(tree).encode()  # Comments and layout change no result.
                if not installed:
                    todo += _imports(tree, name if file.name == "__init__.py" else name.rpartition(".")[0])
            self._digests[name] = hashlib.sha256(source).hexdigest()[:16]
            todo.append(name.rpartition(".")[0])
        return dict(self._digests)


def modules_named(values: Iterable[str], classes: Iterable[type]) -> set[str]:
    """Return the imported modules that hold what these options' values name, or these classes or their parents."""
    found = {parent.__module__ for kind in classes for parent in kind.__mro__}
    for value in values:
        module, _, name = value.rpartition(".")
        if name in getattr(sys.modules.get(module), "__dict__", ()):
            found.add(module)
    return found


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                yield (module := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{module}.{alias.name}" for alias in node.names)


def source_of(name: str) -> Path | None:
    """Return the Python file of a module, if it has one."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
    else:
        file = getattr(_spec_of(name), "origin", None)
    return Path(file).absolute() if isinstance(file, str) and file.endswith(".py") and Path(file).is_file() else None


def _spec_of(name: str) -> ModuleSpec | None:
    """Find a module without importing the packages above it, as `find_spec` would."""
    parent, _, last = name.rpartition(".")
    with suppress(ImportError, ValueError):
        if not parent:
            return find_spec(name)
        folders = getattr(_spec_of(parent), "submodule_search_locations", None)
        return PathFinder.find_spec(last, list(folders)) if folders else None
    return None
