"""Write options.md from the fields of the DataModules and the columns. Run `python -m docs.options`."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import MISSING, Field, fields, is_dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import datamodules
from datamodules.columns import Column
from datamodules.columns.arrays.options import CellOptions, TransformOptions, ValueOptions
from datamodules.columns.audio.options import AudioOptions
from datamodules.columns.image.options import ImageOptions
from datamodules.columns.tokens.options import TokenizerOptions
from datamodules.commands.class_paths import public_modules
from datamodules.core import LabelOptions, Options, RowOptions, RowsDataModule
from datamodules.rows import PathOptions
from datamodules.science.options import SampleOptions
from datamodules.text.options import TextOptions
from datamodules.vision.images import ImageDataModule
from datamodules.vision.photos import OwnPhotoOptions

PAGE = Path(__file__).with_suffix(".md")

_TOPICS = {
    Options: "Every DataModule",
    PathOptions: "Paths",
    RowOptions: "Groups and ids",
    LabelOptions: "Labels",
    RowsDataModule: "Rows from any container",
    AudioOptions: "Sound",
    ImageOptions: "Images",
    ImageDataModule: "Downloads of images",
    TokenizerOptions: "Tokenizers",
    TransformOptions: "Transforms of arrays",
    ValueOptions: "Names and scales of arrays",
    CellOptions: "Cells of tables",
    SampleOptions: "Samples of arrays and tables",
    TextOptions: "Corpora",
    OwnPhotoOptions: "Your own photographs",
}
"""The headings of the options that many classes share. Any other table is headed by the classes that have it."""
_WORDED: dict[type, str] = {
    ImageOptions: "every DataModule of images, and ImageColumn",
    ImageDataModule: "the published data sets of images",
}
"""Who has those options, where the list would be long."""

_INTRODUCTION = """# Options

Each option is a keyword of the constructor, `--data.<option>` on the command line, and a key under `init_args` in YAML.
A wrong value, or an option that cannot apply, fails in the constructor. A class has the options of every table that
names it; where two tables have the same option, the later one holds. `python -m docs.options` writes this page.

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


def owners() -> list[type]:
    """Return the public DataModules, and then the public columns."""
    public = (getattr(datamodules, name) for name in datamodules.__all__)
    columns = [kind for kind in public if isinstance(kind, type) and issubclass(kind, Column) and is_dataclass(kind)]
    return [*sorted(public_modules(), key=lambda kind: kind.__name__), *columns]


def declarers(kind: type) -> list[type]:
    """Return the classes whose options this one has, the most general first."""
    return [base for base in reversed(kind.__mro__) if "__dataclass_fields__" in vars(base)]


def rows_of(declarer: type) -> list[str]:
    """Return a row for each option that the class itself declares."""
    texts = help_texts(declarer)
    return [f"| `{o.name}` | {default_of(o)} | {texts[o.name]} |" for o in fields(declarer) if o.name in texts]


def short_names(kinds: Iterable[type]) -> str:
    """List classes as the headings do."""
    return ", ".join(kind.__name__.removesuffix("DataModule") for kind in kinds)


def page() -> str:
    """Return a table for each topic, then for each set of classes that share options, and then for each class."""
    users: dict[type, list[type]] = defaultdict(list)
    for kind in owners():
        for declarer in declarers(kind):
            users[declarer].append(kind)
    rows: dict[str, list[str]] = {title: [] for title in _TOPICS.values()}
    notes: dict[str, str] = {}
    for declarer in sorted(users, key=lambda declarer: len(users[declarer]) == 1):
        if not (own := rows_of(declarer)):
            continue
        title = _TOPICS.get(declarer) or short_names(users[declarer])
        rows.setdefault(title, []).extend(own)
        if declarer in _TOPICS and declarer is not Options:
            notes[title] = f"For {_WORDED.get(declarer) or short_names(users[declarer])}.\n\n"
    header = "| Option | Default | Meaning |\n| --- | --- | --- |"
    tables = ("\n".join([f"## {title}\n\n{notes.get(title, '')}{header}", *own, ""]) for title, own in rows.items())
    return "\n".join([_INTRODUCTION, *tables])


if __name__ == "__main__":
    PAGE.write_text(page())
