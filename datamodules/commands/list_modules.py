"""The `list` command."""

import tempfile

from datamodules.commands.class_paths import public_modules, takes_option
from datamodules.commands.data_parser import DataParser
from datamodules.core import BaseDataModule
from datamodules.inspection.printing import table

HEADER = "DataModule", "train", "val", "test", "classes", "downloads"


def list_modules(args: list[str]) -> None:
    """List every DataModule with its official sizes, or with `--data` the splits of that one."""
    if args:
        rows = [_measured(DataParser("list", list_modules.__doc__).parse_ours(args)[0])]
    else:
        rows = [published(kind) for kind in public_modules()]
    print(table([HEADER, *rows]))


def published(kind: type[BaseDataModule]) -> tuple[str, ...]:
    """Return a row from what a class states, reading no file."""
    if not kind.published_sizes:
        return kind.__name__, "by name" if _downloads(kind) == "yes" else "your data", "", "", "", _downloads(kind)
    with tempfile.TemporaryDirectory() as empty:
        classes = kind(data_dir=empty, download=False).num_classes  # type: ignore[call-arg]
    sizes = [f"{size:,}" if size else "-" for size in kind.published_sizes]
    return kind.__name__, *sizes, f"{classes:,}", _downloads(kind)


def _measured(module: BaseDataModule) -> tuple[str, ...]:
    sizes = [
        "a stream" if name in module.streams() else f"{sum(map(len, module.splits_named(name))):,}"
        for name in ("train", "val", "test")
    ]
    classes = f"{module.num_classes:,}" if module.num_classes else "-"
    return type(module).__name__, *sizes, classes, _downloads(type(module))


def _downloads(kind: type[BaseDataModule]) -> str:
    return "yes" if takes_option(kind, "mirror") else "no"
