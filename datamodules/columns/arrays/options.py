"""The options that the DataModules of arrays and tables share with `TableColumns`, and their checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from datamodules.checks import Checked, as_list, declared


@dataclass(kw_only=True, eq=False, repr=False)
class TransformOptions:
    """The functions that run on every split."""

    transforms: list[Callable[..., Any]] | None = None
    """Functions from one sample's `(inputs, labels, weights)` to the same three, such as those in
    `datamodules.science.transforms`. They run in order, on every split."""
    batch_transforms: list[Callable[..., Any]] | None = None
    """The same for a whole batch. They run last."""


@dataclass(kw_only=True, eq=False, repr=False)
class ValueOptions(TransformOptions):
    """How stored values are named, augmented and scaled."""

    aliases: dict[str, str] | None = None
    """For a name in the batch, the name that it has in the data."""
    standardize: bool | list[str] = False
    """Bring inputs and labels to mean 0 and deviation 1, by the train split's statistics: all that are floats, or
    those named. `standardizer.invert` undoes it."""
    standardize_over: Literal["entry", "name", "series"] = "entry"
    """Keep a mean and a deviation for each `entry` of a sample, one for each `name`, or those of each `series` in
    time. The last two pass over NaN, and fit data of another resolution too."""
    train_transform: list[Callable[..., Any]] | Callable[..., Any] | None = declared(None, missed="in training")
    """A function like those in `transforms`, or a list of them, to augment the train split alone. It runs after
    `transforms` and before `standardize`, whose statistics it does not change."""


@dataclass(kw_only=True, eq=False, repr=False)
class CellOptions:
    """How a table's cells are read."""

    categorical: list[str] | str | None = None
    """Columns of numbers or mixed cells to take as categories, as columns of text are anyway. A label becomes
    classes."""
    missing: Literal["error", "drop", "impute"] = "error"
    """What a cell without a value does. `drop` leaves its row out. `impute` fills an input with the train split's
    median, or with 0 for a category or a flag of 1 and empty cells. A label is never filled. A row to predict on is
    filled under `drop` too."""


def check_transforms(options: Checked) -> None:
    """Refuse a class that stands in place of its object."""
    for name in "transforms", "batch_transforms":
        holds = not any(isinstance(step, type) for step in as_list(options.as_given(name)))
        options.require(name, holds, "a list of functions or of transform objects")


def check_values(options: Checked) -> None:
    """Refuse what is wrong among the options that `ValueOptions` adds."""
    standardize = options.as_given("standardize")
    holds = isinstance(standardize, bool) or are_names(standardize)
    options.require("standardize", holds, "true, false or a list of distinct names")
    if not standardize:
        options.refuse("standardize_over", "`standardize` is off")
    functions = not any(isinstance(step, type) for step in as_list(options.as_given("train_transform")))
    options.require("train_transform", functions, "a function or a transform object, or a list of them")


def check_cells(options: Checked) -> None:
    """Refuse wrong `CellOptions`."""
    require_names(options, "categorical", may_be_empty=True)


def require_names(options: Checked, *names: str, may_be_empty: bool = False) -> None:
    """Require each option to be one name, a list of distinct ones, or None."""
    for name in names:
        listed = as_list(given := options.as_given(name))
        holds = given is None or are_names(listed) or (may_be_empty and not listed)
        options.require(name, holds, "a list of distinct names, or one name")


def are_names(names: Sequence[str]) -> bool:
    """Whether there are one or more, and all differ."""
    return 0 < len(names) == len(set(names))
