"""Give every split, and a checkpoint's model, the same number for the same class."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from datamodules.errors import DataError, OptionError
from datamodules.index import Ints
from datamodules.loader import Source


class Classes:
    """Numbers the classes as the training data does, less those that the `classes` option leaves out.

    Args:
        option: The `classes` option.
        declared: The names, if the data set fixes them.
        sources: Opens the sources of a split's name.
    """

    def __init__(
        self, option: Sequence[int | str] | None, declared: Sequence[str] | None, sources: Callable[[str], list[Source]]
    ) -> None:
        self._option, self._declared, self._sources = option, declared, sources
        self.saved: list[str] | None = None
        """The classes of the checkpoint that is being evaluated. An empty list if it does not name them."""

    def follow(self, saved: list[str] | None) -> None:
        """Number the classes as a checkpoint does from now on, or with None as the data does."""
        self.saved = saved
        vars(self).pop("names", None)

    @cached_property
    def names(self) -> list[str] | None:
        """The name of each class number in the batches."""
        own = self.kept
        if own is None or self.saved is None:
            return own
        if not (unknown := sorted(set(map(str, own)) - set(self.saved))):
            return self.saved
        if self.saved:
            warnings.warn(
                f"The checkpoint's model has no class {unknown[0]!r}: it was trained on {_some(self.saved)}. The "
                f"labels count {_some(own)} instead, and may not match its outputs. To evaluate on its classes alone, "
                "set `classes`.",
                stacklevel=2,
            )
        elif self.are_named and not self._sources("train"):
            warnings.warn(
                f"The checkpoint holds no class names and there is no train data, so the labels count {_some(own)}. "
                "They match the model's outputs only if it was trained on exactly these.",
                stacklevel=2,
            )
        return own

    @property
    def are_named(self) -> bool:
        """Whether only the data can tell what a class number means, so that a checkpoint must save the names."""
        return self._declared is None and self._first is not None and self._first.class_names is not None

    def labels_of(self, source: Source, name: str) -> Ints | None:
        """Return a source's labels in the training data's numbering, with -1 for a class that is left out."""
        if source.labels is None:
            if self._option is not None and name != "predict":
                raise OptionError(f"`classes` needs labels, and the {name} data has none.")
            return None
        labels = self._aligned(source, source.labels, name)
        if self._option is None:
            return labels
        if (labels := _renumbered(labels, range(len(self._all or ())), self._kept_numbers())).max() < 0:
            raise DataError(f"The {name} data has no sample of the `classes` {list(self._option)}.")
        return labels

    def as_saved(self, labels: Ints | None) -> Ints | None:
        """Turn the result of `labels_of` into the checkpoint's numbering, if that is another."""
        if labels is None or self.saved is None or self.names is not self.saved:
            return labels
        own = list(map(str, self.kept or ()))
        return labels if own == self.saved[: len(own)] else _renumbered(labels, own, self.saved)

    @cached_property
    def _first(self) -> Source | None:
        """The source that the classes come from. Only data that is never trained on has them from another split."""
        return next((source for name in ("train", "val", "test", "predict") for source in self._sources(name)), None)

    @cached_property
    def _all(self) -> list[str] | None:
        if self._declared is not None:
            return list(self._declared)
        if self._first is None or (self._first.labels is None and self._first.tags is None):
            return None
        if self._first.class_names is not None:
            return list(self._first.class_names)
        if self._first.labels is None:
            return list(map(str, range(np.shape(self._first.tags)[1])))  # type: ignore[arg-type]
        return [str(number) for number in range(int(self._first.labels.max(initial=-1)) + 1)]

    @property
    def kept(self) -> list[str] | None:
        """The data's own names of the classes that are kept, whatever a checkpoint says."""
        names = self._all
        return names if self._option is None else [(names or [])[number] for number in self._kept_numbers()]

    def _kept_numbers(self) -> list[int]:
        names, option = self._all, [] if self._option is None else self._option
        if names is None:
            raise OptionError("`classes` needs labels, and this data has none.")
        if self.saved and len(self.saved) == len(option) and self.are_named and not self._sources("train"):
            option = [name for name in self.saved if name in names]  # Its numbers count classes that are absent here.
        return kept_classes(option, names)

    def _aligned(self, source: Source, labels: Ints, name: str) -> Ints:
        if self._declared is None and source is self._first and source.class_names is None:
            return labels
        own, names = [] if source.class_names is None else list(source.class_names), self._all or []
        if names and own and own != names[: len(own)] and not set(own).isdisjoint(names):
            aligned = _renumbered(labels, own, names)
            if self._option is None and (unknown := labels[(aligned < 0) & (labels >= 0) & (labels < len(own))]).size:
                raise DataError(
                    f"The {name} data has the class {own[unknown[0]]!r}, which the training data lacks. It has: "
                    f"{_some(names)}. Correct the labels, or keep only those with `classes`."
                )
            return aligned
        if names and own and set(own).isdisjoint(names) and self.are_named:
            warnings.warn(
                f"The {name} data has the classes {_some(own)}, and the training data has {_some(names)}. As they "
                "share no name, each keeps its own numbers.",
                stacklevel=2,
            )
        elif names and self._option is None and (largest := int(labels.max())) >= len(names):
            warnings.warn(f"The {name} data has the label {largest}, but there are {len(names)} classes.", stacklevel=2)
        return labels


def kept_classes(classes: Sequence[int | str], names: Sequence[str]) -> list[int]:
    """Return the numbers of the classes that the option lists."""
    numbers = {name: number for number, name in enumerate(names)}
    kept = [numbers.get(entry, -1) if isinstance(entry, str) else int(entry) for entry in classes]
    for entry, number in zip(classes, kept, strict=True):
        if not 0 <= number < len(names):
            raise OptionError(
                f"`classes` has {entry!r}, which is neither from 0 to {len(names) - 1} nor one of: {_some(names)}."
            )
    if len(set(kept)) < len(kept):
        raise OptionError(f"`classes` names a class twice: {list(classes)}.")
    return kept


def _renumbered(labels: Ints, old: Sequence[object], new: Iterable[object]) -> Ints:
    """Turn positions in `old` into positions in `new`. A label that is not in both becomes -1."""
    numbers = {name: number for number, name in enumerate(new)}
    return np.array([*(numbers.get(name, -1) for name in old), -1])[np.clip(labels, -1, len(old), dtype=np.int64)]


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(str, names[:20])) + (", ..." if len(names) > 20 else "")
