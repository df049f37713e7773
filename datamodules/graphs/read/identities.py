"""Tell identical graphs: those whose attributes are all the same, with the nodes in the same order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from datamodules.graphs.read.ragged import RaggedField
from datamodules.index import Ints, Keys, row_hashes, run_starts
from datamodules.loader import Identities, as_numpy
from datamodules.storage.digest import digest

if TYPE_CHECKING:
    from torch_geometric.data.data import BaseData

_BYTES_AT_ONCE = 1 << 24
_PROBED = 256


class PackedIdentities(Identities):
    """Of graphs that are stored end to end. `node_counts` is as in `PackedGraphs`."""

    def __init__(self, fields: Mapping[str, RaggedField], node_counts: Ints | None) -> None:
        self._fields, self._node_counts = list(fields.values()), node_counts

    def hints(self) -> Sequence[Callable[[Ints], Keys]]:
        return [self._sizes_and_ends]

    def digests(self, indices: Ints) -> Keys:
        keys = self._sizes_and_ends(indices)
        for number, field in enumerate(self._fields):
            rows, lengths = np.moveaxis(field.values, field.axis, 0), field.lengths[indices]
            starts = run_starts(field.lengths)[indices]
            for length in np.unique(lengths[lengths > 0]).tolist():
                alike = np.flatnonzero(lengths == length)
                for part in np.array_split(alike, 1 + len(alike) * rows[:length].nbytes // _BYTES_AT_ONCE):
                    keys[part] += _hashed(number + 1, rows[starts[part, None] + np.arange(length)])
        return keys

    def _sizes_and_ends(self, indices: Ints) -> Keys:
        sizes = [field.lengths for field in self._fields] + ([] if self._node_counts is None else [self._node_counts])
        keys = row_hashes(0, np.column_stack(sizes)[indices])
        for number, field in enumerate(self._fields):
            filled = field.lengths[indices] > 0
            last = np.moveaxis(field.values, field.axis, 0)[field.lengths.cumsum()[indices[filled]] - 1]
            keys[filled] += _hashed(len(self._fields) + number + 1, last)
        return keys


class SeparateIdentities(Identities):
    """Of a list of graphs of any kind."""

    def __init__(self, graphs: Sequence["BaseData"]) -> None:
        self._graphs = graphs

    def hints(self) -> Sequence[Callable[[Ints], Keys]]:
        return [partial(self._digests, _PROBED)]

    def digests(self, indices: Ints) -> Keys:
        return self._digests(None, indices)

    def _digests(self, most: int | None, indices: Ints) -> Keys:
        return _text_hashes(repr(_plain(self._graphs[index].to_dict(), most)) for index in indices.tolist())


def _hashed(key: int, rows: np.ndarray) -> Keys:
    if not rows.size:
        return np.zeros(len(rows), np.uint64)
    if rows.dtype.hasobject:
        rows = _text_hashes(map(str, rows.ravel()))
    return row_hashes(key, rows)


def _text_hashes(texts: Iterable[str]) -> Keys:
    return np.frombuffer(b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts), np.uint64)


def _plain(value: Any, most: int | None) -> Any:
    """Return what stands for a value, going by `most` numbers of an array. An unknown object equals only itself."""
    if isinstance(value, Mapping):
        return sorted((str(key), _plain(item, most)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_plain(item, most) for item in value[:most]]
    if isinstance(value, torch.Tensor) and not value.is_nested and value.layout != torch.strided:
        entries = value.to_sparse_coo().coalesce()
        return value.shape, _plain([entries.indices(), entries.values()], most)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return _plain(value.tolist(), most)
    if isinstance(value, np.ndarray) or (isinstance(value, torch.Tensor) and not value.is_nested):
        return tuple(value.shape), digest(as_numpy(value.reshape(-1)[:most]))
    return value if isinstance(value, int | float | str | np.generic | None) else id(value)
