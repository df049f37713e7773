"""Validate a user's graphs, and pack them into one array per attribute where that makes batching faster."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from datamodules import limits
from datamodules.errors import DataError
from datamodules.graphs.read.identities import SeparateIdentities
from datamodules.graphs.read.indices import UNSIGNED, misread_names, with_checked_indices
from datamodules.graphs.read.ragged import RaggedField
from datamodules.graphs.read.sources import (
    Convert,
    GraphSource,
    PackedGraphs,
    SeparateGraphs,
    check_float32,
    describe_graph,
    geometric,
    require_same_attributes,
)
from datamodules.index import Ints
from datamodules.loader import default_floats
from datamodules.loader.graphs import measured_keys, named_like_indices
from datamodules.rules import refuse

if TYPE_CHECKING:
    from torch_geometric.data.data import BaseData

_IN_FLOAT64 = " Or keep them in float64: give tensors, or call torch.set_default_dtype(torch.float64)."
_MOST_JUDGED = 1 << 22  # Numbers of one attribute.
_LARGE_GRAPH = 1 << 18  # Bytes. Above this, copying dominates a batch's cost, and packing only doubles the memory.


def held_in_memory(graphs: object) -> bool:
    """Whether the graphs are already in memory, and the same at every read."""
    plain_set = isinstance(graphs, geometric().InMemoryDataset) and graphs.transform is None
    return isinstance(graphs, list | tuple) or plain_set


def open_graphs(given: Any, convert: Convert) -> GraphSource:
    """Return the fastest source that gives PyTorch Geometric's batches of these graphs."""
    source: GraphSource
    floats = default_floats()
    if not held_in_memory(given):
        source = SeparateGraphs(given, floats, convert)
        samples = {index: source.unconverted(index) for index in source.spread()}
        graphs = [convert(sample, describe_graph(index), floats) for index, sample in samples.items()]
        _check_values(samples, graphs, floats)
        source.labels = _classes(map(source.settled, range(len(source))))
        return source
    samples = {index: given[index] for index in range(len(given))}
    graphs = [convert(sample, describe_graph(index), floats) for index, sample in samples.items()]
    require_same_attributes(graphs, range(len(graphs)))
    _check_values(samples, graphs, floats)
    source = _packed(graphs, floats) or SeparateGraphs(graphs, floats)
    source.labels = _classes(graphs)
    source.identities = source.identities or SeparateIdentities(graphs)
    return source


def _check_values(samples: Mapping[int, object], graphs: Sequence["BaseData"], floats: torch.dtype) -> None:
    """Refuse what a batch would change. `samples` are the graphs as the user gave them, by their numbers."""
    if any(named_like_indices(graphs[0])):
        faults = chain.from_iterable(map(misread_names, graphs, map(describe_graph, samples)))
        if fault := next(faults, None):
            refuse(fault)
    if floats != torch.float32:
        return
    if not _cast_floats(next(iter(samples.values())), graphs[0]):
        return
    columns = defaultdict(list)
    for sample, graph in zip(samples.values(), graphs, strict=True):
        for key, value in _cast_floats(sample, graph).items():
            columns[key, np.shape(value)[1:]].append(np.atleast_1d(value))
    for (key, _), arrays in columns.items():
        step = 1 + sum(array.size for array in arrays) // _MOST_JUDGED
        largest = np.array([np.fmax.reduce(np.abs(array), None, initial=0) for array in arrays]) if step > 1 else None
        chosen = arrays if largest is None else [*arrays[::step], arrays[largest.argmax()]]
        check_float32(np.concatenate(chosen), f"`{key}` in `graphs`", _IN_FLOAT64)


def _cast_floats(sample: Any, graph: "BaseData") -> dict[str, Any]:
    """Return the values that are Python's or NumPy's float64 in the sample, and tensors in a batch."""
    if isinstance(sample, geometric().data.BaseData):
        pairs = [(key, value) for store in sample.stores for key, value in store._mapping.items()]
    else:
        pairs = list((sample if isinstance(sample, Mapping) else vars(sample)).items())
    return {
        key: value
        for key, value in pairs
        if isinstance(value, float) or (graph is not sample and isinstance(value, np.ndarray) and value.dtype == float)
    }


def as_graph(sample: object, name: str, floats: torch.dtype) -> "BaseData":
    """Take a `Data`, a `HeteroData` or a mapping of attributes, and check that its edges join its own nodes."""
    data = geometric()
    graph = data.Data(**as_tensors(sample, name, floats)) if isinstance(sample, Mapping) else sample
    if not isinstance(graph, data.data.BaseData):
        raise DataError(f"{name} must be a Data, a HeteroData or a dict of attributes, not {type(sample).__name__}.")
    return with_checked_indices(graph, name)


def as_tensors(attributes: Mapping[str, Any], name: str, floats: torch.dtype) -> dict[str, Any]:
    """Turn NumPy's arrays and numbers into torch's, with floats in the given dtype."""

    def converted(key: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufc":
            return value
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise DataError(f"The `{key}` of {name} has masked values. Fill them in, or remove that graph.")
        tensor = torch.from_numpy(np.require(value, requirements=["C", "W"]))
        return tensor.to(floats) if tensor.is_floating_point() else tensor

    return {key: converted(key, value) for key, value in attributes.items() if value is not None}


def _classes(graphs: Iterable["BaseData"]) -> Ints | None:
    """Return each graph's `y` as its class, or None as soon as one is not a class number."""
    labels = []
    for graph in graphs:
        y = getattr(graph, "y", None)
        y = y.item() if isinstance(y, torch.Tensor) and y.numel() == 1 else y
        if not isinstance(y, Integral):
            return None
        labels.append(int(y))
    if max(labels) <= (most := limits.CLASSES.most):
        return np.array(labels, np.int64) if min(labels) >= 0 else None
    # Large whole numbers are targets to regress on, unless the rest are plainly classes: 0, 1, 2, each many times.
    rest = [label for label in labels if label <= most]
    classes = set(rest)
    if 2 * len(rest) > len(labels) and 2 * len(classes) <= len(rest) and classes <= set(range(len(classes) + 1)):
        raise DataError(
            f"The `y` of {describe_graph(labels.index(max(labels)))} is {max(labels)}, over the limit of "
            f"{most:,} for a class. Number the classes from 0, or make `y` a float to regress on it."
        )
    return None


def _packed(graphs: Sequence["BaseData"], floats: torch.dtype) -> PackedGraphs | None:
    """Concatenate each attribute of all graphs, or return None if they cannot be packed, or are too large to gain."""
    first = graphs[0]
    if not isinstance(first, geometric().Data) or any(type(graph) is not type(first) for graph in graphs):
        return None
    columns = {key: [graph[key] for graph in graphs] for key in first._store if key != "num_nodes"}
    if not columns or {"batch", "ptr"} & columns.keys() or not all(map(_is_packable, chain(*columns.values()))):
        return None
    if sum(getattr(value, "nbytes", 0) for value in chain(*columns.values())) > _LARGE_GRAPH * len(graphs):
        return None
    fields, measured = {}, measured_keys(graphs)
    for key, values in columns.items():
        if (field := _field(key, values, graphs, floats, key in measured)) is None:
            return None
        fields[key] = field
    counts = np.array([graph.num_nodes or 0 for graph in graphs]) if first._store.can_infer_num_nodes else None
    return PackedGraphs(fields, counts, "num_nodes" in first._store, type(first))


def _is_packable(value: object) -> bool:
    if type(value) is torch.Tensor:
        dense = value.layout == torch.strided and not value.is_nested
        return dense and value.is_cpu and not value.requires_grad and value.dtype != torch.bfloat16
    return isinstance(value, int | float | str)


def _field(
    key: str, values: list[Any], graphs: Sequence["BaseData"], floats: torch.dtype, is_measured: bool
) -> RaggedField | None:
    """Concatenate one attribute by the graphs' `__cat_dim__` and `__inc__`, or return None if it cannot be packed."""
    ones = np.ones(len(values), np.int64)
    if all(isinstance(value, str) for value in values):
        return RaggedField(np.array(values, object), ones)
    if all(isinstance(value, int | float) for value in values):
        dtype = floats if any(isinstance(value, float) for value in values) else None
        joined, lengths, axis = torch.tensor(values, dtype=dtype), ones, 0
    elif all(isinstance(value, torch.Tensor) for value in values):
        if len(dtypes := {value.dtype for value in values}) > 1 and dtypes & UNSIGNED:  # torch cannot promote these.
            return None
        joined, lengths, axis = _joined(key, values, graphs[0].__cat_dim__(key, values[0], graphs[0]._store))
    else:
        raise DataError(f"In `graphs`, `{key}` must be a tensor in every graph or in none.")
    if is_measured:
        return RaggedField(joined.contiguous().numpy(), lengths, axis)
    steps = [graph.__inc__(key, value, graph._store) for graph, value in zip(graphs, values, strict=True)]
    if not all(isinstance(step, Integral) for step in steps) or (any(steps) and not joined.dtype.is_signed):
        return None
    return RaggedField(joined.contiguous().numpy(), lengths, axis, np.array(steps, np.int64) if any(steps) else None)


def _joined(key: str, tensors: list[torch.Tensor], axis: int | None) -> tuple[torch.Tensor, Ints, int]:
    if axis is None or all(tensor.ndim == 0 for tensor in tensors):
        tensors, axis = [tensor[None] for tensor in tensors], 0
    # Empty tensors do not decide the shape or dtype: a graph with no edges often has a plain `torch.tensor([])`.
    lengths = np.array([0 if t.shape == (0,) else t.shape[axis] if t.ndim else 1 for t in tensors], np.int64)
    filled = np.flatnonzero(lengths).tolist() or [0]
    model = tensors[filled[0]]
    axis %= max(model.ndim, 1)
    for number in filled:
        shape = tensors[number].shape
        if len(shape) != model.ndim or any(n != model.shape[dim] for dim, n in enumerate(shape) if dim != axis):
            raise DataError(
                f"In `graphs`, `{key}` has shape {tuple(model.shape)} in graph {filled[0]} and {tuple(shape)} in "
                f"graph {number}, which cannot be joined along axis {axis}."
            )
    return torch.cat([tensors[number] for number in filled], axis), lengths, axis
