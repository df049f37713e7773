"""Find the class labels of a user's Dataset without loading any sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from datamodules.generic.digests import dataset_digests
from datamodules.index import Ints, are_class_numbers
from datamodules.loader import DatasetSource


def as_labels(values: Any) -> np.ndarray | None:
    """Return the values as a vector of integers or text, or None if they cannot be classes."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        return None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        return None
    if array.dtype.kind == "O" and all(isinstance(value, str) for value in array):
        return array.astype(str)
    if array.dtype.kind in "iub":
        return array.astype(np.int64, copy=False)
    return array if array.dtype.kind == "U" else None


def find_labels(dataset: Any) -> np.ndarray | None:
    """Read `targets` or `labels`, through any nesting of `Subset` and `ConcatDataset`."""
    for name in ("targets", "labels"):
        labels = as_labels(getattr(dataset, name, None))
        if labels is not None and len(labels) == len(dataset):
            return labels
    if isinstance(dataset, Subset) and (labels := find_labels(dataset.dataset)) is not None:
        return labels[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset):
        parts = [labels for part in dataset.datasets if (labels := find_labels(part)) is not None]
        return np.concatenate(parts) if len(parts) == len(dataset.datasets) else None
    return None


def find_class_names(dataset: Any) -> list[str] | None:
    """Read torchvision's `classes`, if every part has the same."""
    if isinstance(dataset, Subset):
        return find_class_names(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        first, *others = map(find_class_names, dataset.datasets)
        return first if all(names == first for names in others) else None
    names = getattr(dataset, "classes", None)
    return [str(name) for name in names] if isinstance(names, list | tuple | np.ndarray) else None


class LabelledDataset(DatasetSource):
    """A user's Dataset, with the class labels that splits and samplers use."""

    _labelled_by_name = False

    def fingerprint(self) -> dict[str, str]:
        return dict(dataset_digests(self.dataset, self.name))

    def label(self, labels: np.ndarray, names: list[str] | None) -> None:
        """Set the labels. If they are not class indices already, number their distinct values in sorted order."""
        self._labelled_by_name = not are_class_numbers(labels)
        if self._labelled_by_name:
            self.class_names = [str(value) for value in np.unique(labels)]
            self.labels = number_by_name(labels, self.class_names)
        else:
            self.labels = labels
            self.class_names = names if names and len(names) > labels.max(initial=0) else None

    def label_like(self, train: "LabelledDataset", labels: np.ndarray) -> None:
        """Number labels as `train` does. If any is negative or a name that `train` lacks, the set is unlabelled."""
        if train._labelled_by_name:
            labels = number_by_name(labels, train.class_names or [])
        self.labels = labels if are_class_numbers(labels) else None


def number_by_name(labels: np.ndarray, names: Sequence[str]) -> Ints:
    """Return each label's index in `names`, or -1."""
    values, inverse = np.unique(labels, return_inverse=True)
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(str(value), -1) for value in values], np.int64)[inverse]
