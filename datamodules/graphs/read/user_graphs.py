"""Validate a user's graphs, and pack them into one array per attribute where that makes batching faster."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import torch

from datamodules.errors import DataError
from datamodules.graphs.read.ragged import Field
from datamodules.graphs.read.sources import (
    Convert,
    PackedGraphs,
    SeparateGraphs,
    describe_graph,
    geometric,
    require_same_attributes,
)
from datamodules.index import Ints, are_class_numbers
from datamodules.loader import Source

_LARGE_GRAPH = 1 << 18  # Bytes. Above this, copying dominates a batch's cost, and packing only doubles the memory.


def held_in_memory(graphs: Any) -> bool:
    """Whether the graphs are already in memory, and the same at every read."""
    plain_set = isinstance(graphs, geometric().InMemoryDataset) and graphs.transform is None
    return isinstance(graphs, list | tuple) or plain_set


def open_graphs(given: Any, convert: Convert) -> Source:
    """Return the fastest source that gives PyTorch Geometric's batches of these graphs."""
    source: Source
    if not held_in_memory(given):
        source = SeparateGraphs(given, convert)
        source.labels = _classes(map(source.settled, range(len(source))))
        return source
    graphs = [convert(given[index], describe_graph(index)) for index in range(len(given))]
    require_same_attributes(graphs, range(len(graphs)))
    source = _packed(graphs) or SeparateGraphs(graphs)
    source.labels = _classes(graphs)
    return source


def as_graph(sample: Any, name: str) -> Any:
    """Take a `Data`, a `HeteroData` or a mapping of attributes, and check that its edges join its own nodes."""
    data = geometric()
    graph = data.Data(**as_tensors(sample)) if isinstance(sample, Mapping) else sample
    if not isinstance(graph, data.data.BaseData):
        raise DataError(f"{name} must be a Data, a HeteroData or a dict of attributes, not {type(sample).__name__}.")
    for store in graph.edge_stores:
        edges = store.get("edge_index")
        if not isinstance(edges, torch.Tensor) or edges.layout != torch.strided or not edges.numel():
            continue
        if edges.ndim != 2 or len(edges) != 2:
            raise DataError(f"The `edge_index` of {name} must have shape (2, edges), not {tuple(edges.shape)}.")
        nodes = graph.__inc__("edge_index", edges, store)
        if isinstance(nodes, torch.Tensor) or nodes:  # A subclass returns 0 for indices into something shared.
            require_indices(edges, nodes, f"The `edge_index` of {name}")
    return graph


def as_tensors(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Turn NumPy's arrays and numbers into torch's, with floats in its default type."""

    def converted(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufc":
            return value
        tensor = torch.from_numpy(np.require(value, requirements=["C", "W"]))
        return tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor

    return {key: converted(value) for key, value in attributes.items() if value is not None}


def require_indices(indices: torch.Tensor, nodes: torch.Tensor | int, what: str) -> None:
    """Raise if an index is not one of the graph's nodes. In a batch, it would point into another graph."""
    if indices.is_floating_point():
        raise DataError(f"{what} must hold integers, not {indices.dtype}.")
    if (outside := (indices < 0) | (indices >= nodes)).any():
        count = torch.as_tensor(nodes).expand_as(indices)[outside][0]
        raise DataError(f"{what} has node {int(indices[outside][0])}, but its {int(count)} nodes are numbered from 0.")


def _classes(graphs: Iterable[Any]) -> Ints | None:
    """Return each graph's `y` if all are class numbers. It stops at the first that is not."""
    labels = []
    for graph in graphs:
        y = getattr(graph, "y", None)
        y = y.item() if isinstance(y, torch.Tensor) and y.numel() == 1 else y
        if not isinstance(y, Integral):
            return None
        labels.append(y)
    array = np.array(labels, np.int64)
    return array if are_class_numbers(array) else None


def _packed(graphs: Sequence[Any]) -> PackedGraphs | None:
    first = graphs[0]
    if not isinstance(first, geometric().Data) or any(type(graph) is not type(first) for graph in graphs):
        return None
    columns = {key: [graph[key] for graph in graphs] for key in first._store if key != "num_nodes"}
    if not columns or {"batch", "ptr"} & columns.keys() or not all(map(_is_packable, chain(*columns.values()))):
        return None
    if sum(getattr(value, "nbytes", 0) for value in chain(*columns.values())) > _LARGE_GRAPH * len(graphs):
        return None
    fields = {}
    for key, values in columns.items():
        if (field := _field(key, values, graphs)) is None:
            return None
        fields[key] = field
    counts = np.array([graph.num_nodes or 0 for graph in graphs]) if first._store.can_infer_num_nodes else None
    return PackedGraphs(fields, counts, "num_nodes" in first._store, type(first))


def _is_packable(value: Any) -> bool:
    if type(value) is torch.Tensor:
        dense = value.layout == torch.strided and not value.is_nested
        return dense and value.is_cpu and not value.requires_grad and value.dtype != torch.bfloat16
    return isinstance(value, int | float | str)


def _field(key: str, values: list[Any], graphs: Sequence[Any]) -> Field | None:
    """Concatenate one attribute by the graphs' `__cat_dim__` and `__inc__`, or return None if it cannot be packed."""
    ones = np.ones(len(values), np.int64)
    if all(isinstance(value, str) for value in values):
        return Field(np.array(values, object), ones)
    if all(isinstance(value, int | float) for value in values):
        joined, lengths, axis = torch.tensor(values), ones, 0
    elif all(isinstance(value, torch.Tensor) for value in values):
        joined, lengths, axis = _joined(key, values, graphs[0].__cat_dim__(key, values[0], graphs[0]._store))
    else:
        raise DataError(f"In `graphs`, `{key}` must be a tensor in every graph or in none.")
    steps = [graph.__inc__(key, value, graph._store) for graph, value in zip(graphs, values, strict=True)]
    if not all(isinstance(step, Integral) for step in steps) or (any(steps) and not joined.dtype.is_signed):
        return None
    return Field(joined.contiguous().numpy(), lengths, axis, np.array(steps, np.int64) if any(steps) else None)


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
