"""All that training fixed, and the record of what the opened data took from it."""

import copy
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast

from datamodules.core.upgrade import DEFAULT, VERSION, VERSION_1_DEFAULTS, VERSION_KEY
from datamodules.loader import Split

Value = TypeVar("Value")


@dataclass(frozen=True)
class Trained:
    """What a checkpoint's run fixed, as plain values by name: classes, task, schema, fills, statistics and tokens.

    They are the entries of its data state, which `upgrade` has put in today's form.
    """

    values: Mapping[str, Any] = field(default_factory=dict)
    resumes: bool = False
    """Whether a Trainer goes on training from it."""
    only_evaluates: bool = False
    """Whether it was loaded only to evaluate or predict. Outside a Trainer, neither this nor `resumes` is known."""

    @property
    def class_names(self) -> list[str] | None:
        """The classes to number as its model does. They are empty if it does not name them."""
        return self.get("class_names", on_resume=False)

    def without(self, name: str) -> "Trained":
        """Return the same, less one value."""
        return replace(self, values={key: value for key, value in self.values.items() if key != name})

    def get(self, name: str, on_resume: bool = True) -> Any:
        """Return a value, or None. Unless `on_resume`, a resumed run finds it anew, so that a change is noticed."""
        return self.values.get(name) if on_resume or not self.resumes else None


class _Taken(NamedTuple):
    value: Any
    is_borrowed: bool
    """Whether it is the checkpoint's, so that the data might show another."""
    on_resume: bool


class _Derived(NamedTuple):
    value: Any
    derive: Callable[[Trained], Any]
    option_for: Callable[[Any], str | None] | None


class _Fitted(NamedTuple):
    value: Any
    indices: object
    """Those of the train split that it was fitted on, or None if it is the checkpoint's."""
    differs: Callable[[Any, Any], bool]


class FixedValues:
    """Answers from `Trained` if there is one, and else from the data. It notes each answer, so that the base can tell
    whether a checkpoint that arrives later changes anything.

    Args:
        trained: That of the loaded checkpoint, or an empty one.
        train_split: Returns the split to fit on.
        rules_version: The option of that name.
    """

    def __init__(self, trained: Trained, train_split: Callable[[], Split], rules_version: int | None = None) -> None:
        self.rules_version = rules_version
        self._defaults: dict[str, Any] = {}
        self._trained, self._train_split, self._prefix = [trained], train_split, ""
        self._taken: dict[str, _Taken] = {}
        self._derived: dict[str, _Derived] = {}
        self._fitted: dict[str, _Fitted] = {}

    @property
    def trained(self) -> Trained:
        """That of the loaded checkpoint. Whatever opens data asks `known` or `settle` instead."""
        return self._trained[0]

    def has_checkpoint(self) -> bool:
        """Whether a checkpoint is loaded. Data that relies on the answer is opened again when a new run begins."""
        return self._known(VERSION_KEY, False) is not None

    def known(self, name: str, on_resume: bool = True) -> Any:
        """Return the checkpoint's value for something that decides how data is opened, or None.

        None is not noted, so follow it with `settle`, or a checkpoint that arrives later changes nothing.
        """
        return self._known(self._prefix + name, on_resume)

    def settle(self, name: str, find: Callable[[], Value], on_resume: bool = True) -> Value:
        """Return the same, or else what `find` gives. A later checkpoint with another has the data opened again."""
        if (value := self.known(name, on_resume)) is not None:
            return value
        if (name := self._prefix + name) not in self._taken:
            self._taken[name] = _Taken(find(), False, on_resume)
        return self._taken[name].value

    def default(self, option: str, given: Value | None, find: Callable[[], Value]) -> Value:
        """Return an option as given, else as the checkpoint's run had it, else what `find` gives.

        Checkpoints keep the answer, so it must be a plain value, and not None.
        """
        if given is None:
            is_old = self.rules_version == 1 and option in VERSION_1_DEFAULTS
            old: Any = VERSION_1_DEFAULTS.get(option)
            given = self.settle(DEFAULT + option, (lambda: old) if is_old else find)
        self._defaults[self._prefix + DEFAULT + option] = given
        return cast(Value, given)

    def defaults(self) -> dict[str, Any]:
        """Return those answers, and the checkpoint's other ones, as entries of a data state."""
        kept = {name: value for name, value in self.trained.values.items() if DEFAULT in name}
        return kept | self._defaults | ({DEFAULT + "rules_version": 1} if self.rules_version == 1 else {})

    def is_old_run(self) -> bool:
        """Whether the run has `rules_version` 1. Ask only where that changes something."""
        return self.under("", self._train_split).default("rules_version", self.rules_version, lambda: VERSION) == 1

    def is_old_so_far(self) -> bool:
        """Return the same without noting it, for what only decides between an error and a warning."""
        return 1 in (self.rules_version, self.trained.get(DEFAULT + "rules_version"))

    def derived(
        self, name: str, derive: Callable[[Trained], Value], option_for: Callable[[Value], str | None] | None = None
    ) -> Value:
        """Return something that decides how data is opened, and that depends on the checkpoint and the data together.

        `derive` is asked again for each later checkpoint. `option_for` names the option, such as `labels=False`, that
        gives a result without the checkpoint.
        """
        value = derive(self.trained)
        self._derived[self._prefix + name] = _Derived(value, derive, option_for)
        return value

    def fitted(
        self, name: str, fit: Callable[[Split], Value], differs: Callable[[Any, Any], bool] = operator.ne
    ) -> Value:
        """Return the checkpoint's value for something that only shapes batches, or else fit it on the train split."""
        if (value := self.trained.get(name := self._prefix + name)) is not None:
            self._fitted[name] = _Fitted(value, None, differs)
            return value
        train = self._train_split()
        if name not in self._fitted or self._fitted[name].indices is not train.indices:
            self._fitted[name] = _Fitted(fit(train), train.indices, differs)
        return self._fitted[name].value

    def under(self, prefix: str, train_split: Callable[[], Split]) -> "FixedValues":
        """Return a view for one of several columns, whose names start with `prefix`."""
        view = copy.copy(self)
        view._prefix, view._train_split = prefix, train_split
        return view

    def changed_by(self, trained: Trained) -> list[str]:
        """Name what the opened data took, and would take otherwise from this checkpoint."""
        return [
            name
            for name, taken in self._taken.items()
            if (taken.is_borrowed if (value := trained.get(name, taken.on_resume)) is None else value != taken.value)
        ] + [name for name, known in self._derived.items() if known.derive(trained) != known.value]

    def options_to_match(self, trained: Trained) -> list[str]:
        """Name the options that would undo those changes, as far as there are any."""
        changed = [(own, value) for own in self._derived.values() if (value := own.derive(trained)) != own.value]
        options = [option for own, value in changed if own.option_for and (option := own.option_for(value))]
        defaults = (name for name in self.changed_by(trained) if name.startswith(DEFAULT))
        return options + [f"`{name.removeprefix(DEFAULT)}={trained.get(name)!r}`" for name in defaults]

    def refitted_by(self, trained: Trained) -> list[str]:
        """Name what was fitted, and has another value in this checkpoint."""
        known = {name: value for name in self._fitted if (value := trained.get(name)) is not None}
        return [name for name, value in known.items() if self._fitted[name].differs(self._fitted[name].value, value)]

    def follow(self, trained: Trained) -> None:
        """Answer from another checkpoint from now on."""
        self._trained[0] = trained  # In place, since the views share it.

    def _known(self, name: str, on_resume: bool) -> Any:
        if (value := self.trained.get(name, on_resume)) is not None:
            self._taken.setdefault(name, _Taken(value, True, on_resume))
        return value
