"""Write options.md from the DataModules' fields. Run `python -m docs.options`."""

import ast
import inspect
from collections import defaultdict
from dataclasses import MISSING, Field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from datamodules.commands.classes import public_modules
from datamodules.vision.images import ImageDataModule

PAGE = Path(__file__).with_suffix(".md")

_INTRODUCTION = """# Options

Each option is a keyword of the constructor, `--data.<option>` on the command line, and a key under `init_args` in YAML.
A wrong value, or an option that cannot apply, fails in the constructor. `python -m docs.options` writes this page from
the fields.

One idea has one name, wherever the data allows:

| Idea | Options |
| --- | --- |
| Where the data is | `data_dir` for a folder in a known layout; `path`, `val_path` and `test_path` for files that you name. A relative one is looked for in the working folder, and then in `data_dir`. Language models mix their files, so they have `corpora`, `val_corpora` and `test_corpora`. |
| One or several | Paths, `corpora`, and the names in `labels`, `inputs`, `exclude`, `categorical`, `series_by` and `text_columns` take one or a list. Detection's `path` is one file. |
| What to learn | `labels` names the columns or fields. Data that has none gives the values: a Dataset's classes, or Collocation's functions. |
| Scaling | `normalize` uses a fixed `mean` and `std`, and `standardize` fits them on the train split. |
| How much to hold out | `val_split` and `test_split`, or `num_folds`. Language models cut documents by `splits`. |
| What must stay in one split | `group_by` names a column. Where there are no columns, `groups` gives them. |
| A column with a role | `*_by` if it arranges the samples, and `*_column` if it holds them. `text_field` may be nested. |
| What cannot be used | `on_bad_image`, `missing` and `on_too_long` stop with an `error` unless you say `drop`. |
| Your own function | `train_transform` in training and `eval_transform` elsewhere. Arrays' `transforms` run on every split. |
"""  # noqa: E501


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
