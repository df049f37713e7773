"""Find the class labels of a user's Dataset without loading any sample, and number them alike in all its parts."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from datamodules.errors import DataError, OptionError
from datamodules.generic.digests import dataset_digests
from datamodules.index import Floats, Ints, are_class_numbers
from datamodules.index.texts import sorted_distinct
from datamodules.loader import DatasetSource
from datamodules.loader.tensors import as_labels
from datamodules.rules import is_old_run, refuse


class Labelling(NamedTuple):
    """What a Dataset says of its classes."""

    own: np.ndarray
    """Each sample's label, as the sample itself has it."""
    labels: np.ndarray
    """The same, numbered alike in all parts of a `ConcatDataset`."""
    names: list[str] | None
    columns: tuple[str, ...] = ()
    """The `ClassLabel` columns that the labels were read from, if any."""


def find_labels(dataset: Any, column: str | bool = False) -> Labelling | None:
    """Read `targets` or `labels`, and torchvision's `classes`, through any nesting of `Subset` and `ConcatDataset`.

    `column` names the `ClassLabel` column of a Hugging Face Dataset, or is true for its only one.
    """
    datasets: Any = sys.modules.get("datasets")
    hugging_face: Any = getattr(datasets, "Dataset", ())
    if column and isinstance(dataset, hugging_face):
        found = [name for name, feature in dataset.features.items() if isinstance(feature, datasets.ClassLabel)]
        return _read_column(dataset, found, column)
    inner = None
    if isinstance(dataset, Subset) and (inner := find_labels(dataset.dataset, column)):
        chosen = np.asarray(dataset.indices, np.int64)
        inner = inner._replace(own=inner.own[chosen], labels=inner.labels[chosen])
    if isinstance(dataset, ConcatDataset) and all(parts := [find_labels(part, column) for part in dataset.datasets]):
        known = cast(list[Labelling], parts)
        inner = _joined(known)._replace(columns=tuple(name for part in known for name in part.columns))
    names = getattr(dataset, "classes", None)
    names = [str(name) for name in names] if isinstance(names, list | tuple | np.ndarray) else inner and inner.names
    for name in ("targets", "labels"):
        labels = as_labels(getattr(dataset, name, None))
        if labels is not None and len(labels) == len(dataset):
            fits = names and are_class_numbers(labels) and len(names) > labels.max(initial=0)
            return Labelling(labels, labels, names if fits and names else None)
    return inner


def find_column_labels(dataset: Any, name: str, column: str | bool) -> Labelling | None:
    """Return the labels in a `ClassLabel` column, if every row has one. `name` is the set's option, for messages."""
    found, required = find_labels(dataset, column), name == "train" and isinstance(column, str)
    if required and not (found and found.columns):
        raise OptionError(f"`labels` is {column!r}, but `train` is no Hugging Face Dataset with that column.")
    if found is None or not found.columns or not (unlabelled := np.flatnonzero(found.own == -1)).size:
        return found
    fault = f"{len(unlabelled)} of the {len(found.own)} rows of `{name}` have no label, such as row {unlabelled[0]}"
    way_out = (
        f"Remove them with `dataset.filter(lambda label: label not in (None, -1), input_columns={found.columns[0]!r})`"
    )
    if required:
        raise DataError(f"{fault}. {way_out}.")
    if len(unlabelled) < len(found.own) and not name.startswith(
        "predict"
    ):  # Published test sets often hide all labels.
        refuse(f"{fault}. {way_out}, or set `labels=False` to serve every row as it is.")
    return None


def _read_column(dataset: Any, found: list[str], column: str | bool) -> Labelling | None:
    if isinstance(column, str) and column in dataset.features and column not in found:
        raise OptionError(
            f"`labels` is {column!r}, which is not a ClassLabel column. Make it one with `class_encode_column`."
        )
    if len(found := [name for name in found if column in (True, name)]) > 1:
        warnings.warn(
            f"The Dataset has several ClassLabel columns ({', '.join(found)}), so none is used to split or sample. "
            f"Choose one with `labels={found[0]!r}`, or none with `labels=False`.",
            stacklevel=2,
        )
    if len(found) != 1:
        return None
    # Arrow's own values of that column alone, so that no image is decoded and no transform runs.
    labels = in_row_order(dataset, np.array(dataset.data.column(found[0]).fill_null(-1).to_numpy(), np.int64))
    return Labelling(labels, labels, list(map(str, dataset.features[found[0]].names)), (found[0],))


def in_row_order(dataset: Any, stored: np.ndarray) -> np.ndarray:
    """Follow the indices that `shuffle` or `select` left in a Hugging Face Dataset. Its own readers take 5 µs a row."""
    return stored if dataset._indices is None else stored[dataset._indices.column(0).to_numpy()]


def _joined(parts: list[Labelling]) -> Labelling:
    """Concatenate the parts' labels. If they give one class different numbers, number all classes again by name."""
    own, labels = (np.concatenate(arrays) for arrays in zip(*(part[:2] for part in parts), strict=True))
    lists = list(dict.fromkeys(tuple(part.names or ()) for part in parts))
    longest, names = max(lists, key=len), sorted(set().union(*lists))
    if not all(lists) or all(listed == longest[: len(listed)] for listed in lists):
        return Labelling(own, labels, list(longest) if all(lists) else None)
    if len(names) == sum(map(len, lists)) and is_old_run():
        return Labelling(own, labels, None)
    numbered = [number_by_name(np.array(part.names, object), names)[part.labels] for part in parts]
    return Labelling(own, np.concatenate(numbered), names)


class LabelledDataset(DatasetSource):
    """A user's Dataset, with the class labels that splits and samplers use."""

    own_labels: np.ndarray | None = None
    """The class numbers that its samples hold, if its classes have names by which they could be numbered again."""
    label_columns: tuple[str, ...] = ()
    """The `ClassLabel` columns that its labels come from, if any."""
    ignores_labels = False
    """Whether it goes without the labels that it may have, as `labels=False` or a checkpoint asks."""
    lengths: Floats | None = None
    _labelled_by_name = False

    def sample_lengths(self) -> Floats | None:
        return self.lengths

    def fingerprint(self) -> dict[str, str]:
        return dict(dataset_digests(self.dataset, self.name))

    def label(self, found: Labelling) -> None:
        """Set the labels. If they are not class indices already, number their distinct values in sorted order."""
        self.label_columns = found.columns
        self._labelled_by_name = not are_class_numbers(found.labels)
        if self._labelled_by_name:
            self.class_names = [str(value) for value in sorted_distinct(found.labels)[0]]
            self.labels = number_by_name(found.labels, self.class_names)
        else:
            self.labels, self.class_names, self.own_labels = (
                found.labels,
                found.names,
                found.own if found.names else None,
            )

    def label_like(self, train: "LabelledDataset", found: Labelling, is_scored: bool, are_chosen: bool) -> None:
        """Set the labels of a set to evaluate on. If none is one of the training classes, it stays unlabelled.

        `are_chosen` is whether the option `classes` leaves out the samples of other classes.
        """
        names = list(train.class_names or ())
        if not train._labelled_by_name and are_class_numbers(found.labels):
            # Classes that follow train's need no new numbers, and may be meant for open-set evaluation.
            self.label(found._replace(names=None) if (found.names or [])[: len(names)] == names else found)
            return
        if train._labelled_by_name:
            labels = number_by_name(found.labels, names)
        elif found.labels.dtype.kind == "i":
            labels = np.where(found.labels > np.max(train.labels), -1, found.labels).clip(-1)  # type: ignore[arg-type]
        else:
            return
        if labels.min(initial=0) >= 0 or (are_chosen and is_scored):
            self.labels = labels
        elif labels.max() >= 0 and is_scored:
            label = np.asarray(found.labels[labels.argmin()]).item()
            refuse(
                f"`{self.name}` has the label {label!r}, which `train` lacks. Correct it, leave such samples out with "
                "a Subset, or list the classes to keep in `classes`."
            )


def number_by_name(labels: np.ndarray, names: Sequence[str]) -> Ints:
    """Return each label's index in `names`, or -1."""
    values, inverse = sorted_distinct(labels)
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(str(value), -1) for value in values], np.int64)[inverse]
