"""Find what a split's samples are really labelled, to put beside their predictions."""

import numpy as np

from datamodules.columns.arrays.read.source import ArraySource
from datamodules.core import BaseDataModule, PredictionTable, Split, named_columns, value_columns
from datamodules.graphs.family import GraphFamily
from datamodules.index import Ints
from datamodules.loader import own_targets


def true_columns(module: BaseDataModule, split: Split, indices: Ints) -> PredictionTable:
    """Return `label`, or several `label_` columns, with a row for each of these samples. Unknown labels give none."""
    source, names = split.source, list(map(str, module.class_names or ()))
    classes = None if split.source_labels is None else [names[number] for number in split.source_labels[indices]]
    if isinstance(source, ArraySource):
        columns: PredictionTable = {}
        for name, array in source.outputs.items():
            is_class = name == source.class_label
            columns |= {"label": classes} if is_class else value_columns(f"label_{name}", array.take(indices, 0))
        return _named(columns)
    if source.tags is not None:
        own, separator = source.class_names or names, getattr(module, "label_separator", None) or ";"
        return {
            "label": [separator.join(str(own[n]) for n in np.flatnonzero(row).tolist()) for row in source.tags[indices]]
        }
    if (targets := own_targets(source)) is not None:
        targets = targets[indices]
        own = [f"label_{name}" for name in getattr(module, "label_names", None) or ()]
        return _named(named_columns(own, targets) if own else value_columns("label", targets))
    if classes is not None:
        return {"label": classes}
    if isinstance(module, GraphFamily):
        y = getattr(source.read(np.unique(indices)), "y", None)
        if y is not None and len(y) == len(indices):
            return _named(value_columns("label", y))
    return {}


def _named(columns: PredictionTable) -> PredictionTable:
    return {"label": next(iter(columns.values()))} if len(columns) == 1 else columns
