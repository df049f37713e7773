"""The base of all columns."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from datamodules.checks import Checked
from datamodules.loader import Precision, Recipe, Source, Split
from datamodules.rows import Wanted
from datamodules.storage.locations import Locations
from datamodules.storage.sealed import sealed_urls

Value = TypeVar("Value")
Self = TypeVar("Self", bound="Column")


class Fixing(Protocol):
    """Gives a column what training fixed, or else lets it find that. `core.trained.FixedValues` explains each."""

    def known(self, name: str, on_resume: bool = True) -> Any: ...

    def settle(self, name: str, find: Callable[[], Value], on_resume: bool = True) -> Value: ...

    def default(self, option: str, given: Value | None, find: Callable[[], Value]) -> Value: ...

    def is_old_run(self) -> bool: ...

    def is_old_so_far(self) -> bool: ...

    def derived(self, name: str, derive: Callable[[Any], Value]) -> Value: ...

    def fitted(
        self, name: str, fit: Callable[[Split], Value], differs: Callable[[Any, Any], bool] = operator.ne
    ) -> Value: ...


class Setting(NamedTuple):
    """What a column is told by the DataModule that holds it."""

    owner: str
    """What messages say that the options were given to."""
    locations: Locations
    cache_root: Path
    fixed: Fixing
    num_classes: Callable[[], int | None]
    precision: Callable[[], Precision]
    is_capped: bool
    """Whether `max_samples` or `max_batches` is set, so that most samples may never be read."""
    is_inspected: bool = False
    """Whether `inspect` reads it, which lists the samples that would stop a run."""
    shows_step: bool = False
    """Whether `inspect --step` reads it, which shows a run's own batches."""


class Column(Checked, ABC):
    """Turns one field of the rows into a part of each batch. Its dataclass fields are its options.

    To read a new kind of file, subclass `FileColumn`.
    """

    most_useful_workers: ClassVar[int] = 8
    """A cap on the automatic number of workers."""

    inspected_with: ClassVar[Mapping[str, Any]] = {}
    """Options that the `inspect` command overrules."""

    setting: Setting
    """Only the copy that a DataModule holds has one."""

    def __post_init__(self) -> None:
        self.check_options()

    def __setattr__(self, name: str, value: object) -> None:
        """Seal the secrets in an option's URL, as a DataModule does."""
        super().__setattr__(name, sealed_urls(value) if isinstance(value, str) else value)

    @classmethod
    def taking(cls: type[Self], options: Checked, setting: Setting, **own: Any) -> Self:
        """Return a column with those of a DataModule's options that it has too, which that has checked."""
        column = cls.__new__(cls)
        for option in fields(cls):
            is_shared = option.name in options.__dataclass_fields__
            default = option.default if option.default_factory is MISSING else option.default_factory()
            setattr(column, option.name, options.as_given(option.name) if is_shared else default)
        vars(column).update(own, setting=setting)
        return column

    def placed(self: Self, setting: Setting) -> Self:
        """Return a copy for one DataModule, so that several can be given the same column."""
        column = copy.copy(self)
        column.setting = setting
        return column

    def for_inspection(self: Self) -> Self:
        """Return a copy with the options of `inspected_with`."""
        column = copy.copy(self)
        vars(column).update(self.inspected_with)
        return column

    def for_workers(self: Self) -> Self:
        """Return a copy with the options alone. A recipe may hold that, since it does not lead to the DataModule."""
        column = copy.copy(self)
        for name in "setting", *self.__dict__.keys() & _cached_properties(type(self)):
            delattr(column, name)
        return column

    def owner_name(self) -> str:
        return self.setting.owner if "setting" in vars(self) else super().owner_name()

    @abstractmethod
    def wanted(self) -> Wanted:
        """Say what to find in the rows."""

    @abstractmethod
    def open(self, field: Any, train: Source | None) -> Source:
        """Return a source of one split's field. `train` is what this gave for the training data, if that is another."""

    def open_to_predict(self, field: Any, train: Source | None) -> Source:
        """Do the same for rows to predict on, of which none may be left out."""
        return self.open(field, train)

    @abstractmethod
    def recipe(self, split: Split, training: bool) -> Recipe:
        """Return what makes this column's part of a batch. The split's source is one that `open` gave."""

    def entries(self, key: str, batch: Any) -> dict[str, Any]:
        """Return what the recipe made as entries of a batch that has several columns."""
        return {key: batch}

    def readable(self, split: Split, name: str) -> Split:
        """Leave out the samples that are skipped. It runs after the cut, so mending one moves no other."""
        return split

    def check_split(self, split: Split, name: str, validates: bool) -> None:
        """Try what can be tried before a loader starts, since a worker's warnings are easily lost."""

    def check_beside_others(self) -> None:
        """Refuse the options that would not fit a batch with other columns."""

    def fixed(self) -> dict[str, Any]:
        """Return what a checkpoint keeps for this column, under the names by which it asks `setting.fixed`."""
        return {}

    def check_trained(self, saved: Mapping[str, Any]) -> None:
        """Refuse a checkpoint whose model cannot take this column. `saved` has what `fixed` returned in its run."""

    def runs_user_code(self) -> bool:
        """Whether a user's Python makes part of each batch, which calls for processes."""
        return False

    def shown(self, sample: Any) -> Any:
        """Return what `inspect` draws for this column's part of one sample."""
        return sample


def _cached_properties(kind: type) -> set[str]:
    return {name for base in kind.__mro__ for name, member in vars(base).items() if isinstance(member, cached_property)}
