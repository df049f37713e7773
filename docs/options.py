"""Write options.md from the DataModules' fields. Run `python -m docs.options`."""

import ast
import inspect
from collections import defaultdict
from dataclasses import MISSING, Field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from datamodules.commands.parser import public_modules
from datamodules.vision.images import ImageDataModule

PAGE = Path(__file__).with_suffix(".md")

_INTRODUCTION = """# Options

Each option is a keyword of the constructor, `--data.<option>` on the command line, and a key under `init_args` in YAML.
A wrong value, or an option that cannot apply, fails in the constructor. `python -m docs.options` writes this page from
the fields.
"""


def help_texts(kind: type) -> dict[str, str]:
    """Return the docstring under each field that the class itself declares."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(node.target): " ".join(str(ast.literal_eval(after.value)).split())
        for node, after in pairwise(definition.body)
        if isinstance(node, ast.AnnAssign)
        and isinstance(after, ast.Expr)
        and "ClassVar" not in ast.unparse(node.annotation)
    }


def default_of(option: Field[Any]) -> str:
    """Write a default as YAML would."""
    value = option.default if option.default_factory is MISSING else option.default_factory()
    if isinstance(value, list) and len(value) > 4:
        return f"`[{value[0]}, ..., {value[-1]}]`"
    return "" if value is None or value is MISSING else f"`{str(value).lower() if isinstance(value, bool) else value}`"


def page() -> str:
    """Return a table for each set of DataModules that share options."""
    modules, users = public_modules(), defaultdict(list)
    for module in modules:
        for declarer in reversed(module.__mro__):
            if declarer.__module__.startswith("datamodules."):
                users[declarer].append(module)
    sections: dict[str, list[str]] = defaultdict(list)
    for declarer, sharing in users.items():
        title = ", ".join(module.__name__.removesuffix("DataModule") for module in sharing)
        if sharing == modules:
            title = "Every DataModule"
        elif sharing == [module for module in modules if issubclass(module, ImageDataModule)]:
            title = "Images"
        texts = help_texts(declarer)
        for option in fields(declarer):
            if option.name in texts:
                sections[title].append(f"| `{option.name}` | {default_of(option)} | {texts[option.name]} |")
    header = ["", "| Option | Default | Meaning |", "| --- | --- | --- |"]
    return "\n".join(
        [_INTRODUCTION, *("\n".join([f"## {title}", *header, *rows, ""]) for title, rows in sections.items())]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
