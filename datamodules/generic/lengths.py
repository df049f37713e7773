"""Turn the `lengths` of a user's Dataset into numbers, without loading any sample."""

import sys
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from datamodules.checks import numbers_in
from datamodules.errors import OptionError
from datamodules.generic.labels import in_row_order
from datamodules.index import Floats

_WAY_OUT = "Give a list, array or tensor with a number for each sample of `train`, or one such for each of its sets"


def read_lengths(given: Any, train: Any, name: str = "train") -> Floats:
    """Return the option as a length for each sample of `train`."""
    sets = train.datasets if isinstance(train, ConcatDataset) else ()
    if isinstance(given, list | tuple) and len(given) == len(sets) > 1 and np.ndim(given[0]):
        return np.concatenate(
            [read_lengths(own, part, f"{name}[{n}]") for n, (own, part) in enumerate(zip(given, sets, strict=True))]
        )
    lengths = numbers_in(_in_column(train, given) if isinstance(given, str) else given)
    if lengths is None or lengths.min(initial=0) < 0:
        raise OptionError(f"`lengths` must be numbers, none of them missing or negative. {_WAY_OUT}.")
    if len(lengths) != len(train):
        raise OptionError(f"`lengths` has {len(lengths)} entries for the {len(train)} samples of `{name}`.")
    return lengths


def _in_column(dataset: Any, name: str) -> np.ndarray:
    """Return the values in a Hugging Face Dataset's column, or the sizes of its lists or texts."""
    if isinstance(dataset, Subset):
        return _in_column(dataset.dataset, name)[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([_in_column(part, name) for part in dataset.datasets])
    hugging_face: Any = getattr(sys.modules.get("datasets"), "Dataset", ())
    if not isinstance(dataset, hugging_face) or name not in dataset.features:
        raise OptionError(
            f"`lengths` is {name!r}, but `train` is no Hugging Face Dataset with that column. {_WAY_OUT}."
        )
    import pyarrow.compute as pc
    from pyarrow import types

    column = dataset.data.column(name)
    if types.is_list(column.type) or types.is_large_list(column.type):
        column = pc.list_value_length(column)
    elif types.is_string(column.type) or types.is_large_string(column.type):
        column = pc.utf8_length(column)
    return in_row_order(dataset, column.to_numpy())
