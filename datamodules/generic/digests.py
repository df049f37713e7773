"""Digest the data that a user's Dataset holds, so that a restart notices another one.

No `__getitem__` of the user's is called, since its samples may be random.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sized
from dataclasses import is_dataclass
from pathlib import PurePath
from types import NoneType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset

from datamodules.index import Permutation
from datamodules.loader import as_numpy
from datamodules.storage.digest import digest

_MOST_SAMPLES, _MOST_BYTES, _AT_ONCE = 1 << 17, 1 << 28, 64
_FOLDERS = re.compile(r'(?<=")/[^"]*/(?=[^"/ ]+")')  # Of an absolute path, so that the data can move.


def dataset_digests(dataset: Any, path: str) -> Iterator[tuple[str, str]]:
    """Yield a name and a digest for a list or table of samples, or for each public attribute with a row a sample."""
    if isinstance(dataset, Subset):
        yield f"{path}.indices", digest(np.asarray(dataset.indices, np.int64))
        yield from dataset_digests(dataset.dataset, f"{path}.dataset")
    elif isinstance(dataset, ConcatDataset):
        yield f"{path} lengths", digest(np.array(dataset.cumulative_sizes, np.int64))
        for number, part in enumerate(dataset.datasets):
            yield from dataset_digests(part, f"{path}[{number}]")
    elif _holds_samples(dataset):
        yield f"{path} samples", _digest_samples(dataset)
    else:
        for name, value in _attributes(dataset):
            if (rows := _rows(value)) is not None:
                yield from [(f"{path}.{name}", digest(rows))] * (rows.shape[:1] == (len(dataset),))
            elif (_holds_samples(value) or isinstance(value, Dataset)) and _is_like(value, dataset):
                are_labels = name in ("targets", "labels") and isinstance(value, list) and isinstance(value[0], int)
                yield from () if are_labels else dataset_digests(value, f"{path}.{name}")  # Those are compared anyway.


def _attributes(dataset: Any) -> Iterator[tuple[str, Any]]:
    for name, value in getattr(dataset, "__dict__", {}).items():
        if name == "tensors" and isinstance(value, tuple):
            yield from ((f"tensors[{number}]", tensor) for number, tensor in enumerate(value))
        elif not name.startswith("_"):
            columns = value.items() if isinstance(value, Mapping) else ()
            yield from [(f"{name}[{key}]", rows) for key, rows in columns if isinstance(key, str)] or [(name, value)]


def _holds_samples(value: Any) -> bool:
    """Whether it is a list, an array, a Hugging Face Dataset or a pandas frame."""
    is_table = hasattr(type(value), "with_format") or hasattr(type(value), "iloc")
    return is_table or type(value) in (list, tuple, range) or isinstance(value, np.ndarray | torch.Tensor)


def _is_like(value: Any, dataset: Any) -> bool:
    """Whether it has an entry for each sample. A list with gaps is taken for a cache that is being filled."""
    sized = isinstance(value, Sized) and getattr(value, "ndim", None) != 0 and len(value) == len(dataset)
    return sized and value is not dataset and not (isinstance(value, list) and NoneType in map(type, value))


def _rows(value: Any) -> np.ndarray | None:
    if isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided:
        return None if value.dtype == torch.bfloat16 else value.numpy(force=True)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if isinstance(value, list) and value and isinstance(value[0], str | PurePath | tuple):
        names = [entry[0] if isinstance(entry, tuple) and entry else entry for entry in value]
        if all(isinstance(name, str | PurePath) for name in names):
            # Only the file's own name counts, so that the folder can move.
            return np.array([str(name).replace("\\", "/").rpartition("/")[2][-64:] for name in names])
    return None


def _digest_samples(samples: Any) -> str:
    """Hash the samples in a fixed shuffled order, up to a limit on their number and on their size."""
    summary, size = hashlib.sha256(), 0

    def plain(value: Any) -> Any:
        nonlocal size
        if isinstance(value, torch.Tensor | np.ndarray | np.generic | Image.Image | bytes):
            array = np.atleast_1d(as_numpy(value.to_dense() if isinstance(value, torch.Tensor) else value))
            size += array.nbytes
            return array.tolist() if array.dtype.hasobject else digest(array)
        if hasattr(value, "to_dict"):  # A graph.
            return value.to_dict()
        if isinstance(value, Mapping) or is_dataclass(value):
            return dict(value) if isinstance(value, Mapping) else vars(value)
        text = str(sorted(map(str, value)) if isinstance(value, set | frozenset) else value)
        return type(value).__name__ if " at 0x" in text else text

    # Arrow's own values: a Hugging Face transform may be random, and its fingerprint changes with the files' place.
    table = samples.with_format("arrow") if hasattr(samples, "with_format") else None
    order = Permutation(len(samples), 0).take(np.arange(min(len(samples), _MOST_SAMPLES))).tolist()
    for first in range(0, len(order), _AT_ONCE):
        chosen = order[first : first + _AT_ONCE]
        if hasattr(samples, "iloc"):
            chunk = samples.iloc[chosen].to_numpy().tolist()
        else:
            chunk = [samples[index] for index in chosen] if table is None else table[chosen].to_pylist()
        text = json.dumps(chunk, default=plain, skipkeys=True)
        summary.update(_FOLDERS.sub("", text).encode())
        if (size := size + len(text)) > _MOST_BYTES:
            break
    return summary.hexdigest()[:16]
