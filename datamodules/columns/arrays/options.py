"""The options that the DataModules of arrays and tables share with `TableColumns`, and their checks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from datamodules.checks import Checked, as_list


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
    standardize_over: Literal["entry", "name"] = "entry"
    """Keep a mean and a deviation for each `entry` of a sample, or one for each `name`. The second passes over NaN,
    and fits data of another resolution too."""
    train_transform: list[Callable[..., Any]] | Callable[..., Any] | None = None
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
    median, or with category 0. A label is never filled."""


def check_transforms(options: Checked) -> None:
    """Refuse wrong `TransformOptions`."""
    for name in "transforms", "batch_transforms":
        given = options.as_given(name)
        holds = given is None or (isinstance(given, list | tuple) and all(map(_is_function, given)))
        options.require(name, holds, "a list of functions or of transform objects")


def check_values(options: Checked) -> None:
    """Refuse what is wrong among the options that `ValueOptions` adds."""
    aliases, standardize = options.as_given("aliases"), options.as_given("standardize")
    holds = isinstance(standardize, bool) or are_names(standardize)
    options.require("standardize", holds, "true, false or a list of distinct names")
    if aliases is not None:
        paired = isinstance(aliases, Mapping) and all(isinstance(n, str) for pair in aliases.items() for n in pair)
        options.require("aliases", paired, "a dict from names in the batch to names in the data")
    options.require("standardize_over", options.as_given("standardize_over") in ("entry", "name"), "entry or name")
    if not standardize:
        options.refuse("standardize_over", "`standardize` is off")
    functions = all(map(_is_function, as_list(options.as_given("train_transform"))))
    options.require("train_transform", functions, "a function or a transform object, or a list of them")


def check_cells(options: Checked) -> None:
    """Refuse wrong `CellOptions`."""
    require_names(options, "categorical", may_be_empty=True)
    options.require("missing", options.as_given("missing") in ("error", "drop", "impute"), "error, drop or impute")


def require_names(options: Checked, *names: str, may_be_empty: bool = False) -> None:
    """Require each option to be one name, a list of distinct ones, or None."""
    for name in names:
        listed = as_list(given := options.as_given(name))
        holds = given is None or are_names(listed) or (may_be_empty and not listed)
        options.require(name, holds, "a list of distinct names, or one name")


def are_names(names: object) -> bool:
    """Whether this is a list of one or more distinct strings."""
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return False
    return 0 < len(names) == len(set(names))


def _is_function(given: object) -> bool:
    return callable(given) and not isinstance(given, type)
