"""Check the attributes that name nodes, such as `edge_index`. A batch adds to them the nodes of earlier graphs."""

import copy
import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from datamodules import limits
from datamodules.errors import DataError
from datamodules.loader.graphs import is_measured, named_like_indices

if TYPE_CHECKING:
    from torch_geometric.data.data import BaseData
    from torch_geometric.data.storage import BaseStorage

UNSIGNED = frozenset({torch.uint16, torch.uint32, torch.uint64})
"""The types that torch can store, but neither compare nor add."""
_NARROW = UNSIGNED | {torch.uint8, torch.int8, torch.int16}


def with_checked_indices(graph: "BaseData", name: str) -> "BaseData":
    """Raise if an edge or a face names a node that the graph lacks. Return the graph, with no unsigned indices."""
    for store in graph.stores:
        for key, value in store._mapping.items():
            if key == "num_nodes" and value is not None:
                _require_few(graph, int(value), name)
            elif _names_nodes(key) and isinstance(value, torch.Tensor) and value.layout == torch.strided:
                if value.dtype in UNSIGNED:
                    return with_checked_indices(with_wide_indices(graph), name)
                if value.numel():
                    _require_own_nodes(graph, store, key, name)
    return graph


@cache
def _names_nodes(key: str) -> bool:
    return re.fullmatch(r"face|(.+_)?edge_(label_)?index", key) is not None


def _require_own_nodes(graph: "BaseData", store: "BaseStorage", key: str, name: str) -> None:
    indices, what = store[key], f"The `{key}` of {name}"
    if key == "edge_index" and (indices.ndim != 2 or len(indices) != 2):
        raise DataError(f"{what} must have shape (2, edges), not {tuple(indices.shape)}.")
    if key != "edge_index" and (indices.ndim != 2 or indices.is_floating_point()):
        return
    try:
        nodes = graph.__inc__(key, indices, store)
    except (RuntimeError, TypeError) as error:
        raise DataError(f"{what} names nodes that the graph does not have. Give them `x` or `num_nodes`.") from error
    # A subclass returns 0 for indices into something shared.
    if isinstance(nodes, torch.Tensor) or nodes or (store is getattr(graph, "_store", None) and graph.num_nodes == 0):
        require_indices(indices, nodes, what)
        _require_few(graph, int(nodes.max()) if isinstance(nodes, torch.Tensor) else nodes, name)


def require_indices(indices: torch.Tensor, nodes: torch.Tensor | int, what: str) -> None:
    """Raise if an index is not one of the graph's nodes. In a batch, it would point into another graph."""
    if indices.is_floating_point():
        raise DataError(f"{what} must hold integers, not {indices.dtype}.")
    indices = indices if indices.dtype == torch.int64 else indices.long()  # The count may not fit their type.
    if (outside := (indices < 0) | (indices >= nodes)).any():
        count = torch.as_tensor(nodes).expand_as(indices)[outside][0]
        raise DataError(f"{what} has node {int(indices[outside][0])}, but its {int(count)} nodes are numbered from 0.")


def _require_few(graph: "BaseData", nodes: int, name: str) -> None:
    """Refuse millions of nodes that have no data, which one stray id can cause. A batch has an entry for each node."""
    if nodes <= (most := limits.BARE_NODES.most):
        return
    held = sum(value.numel() for store in graph.stores for value in store.values() if isinstance(value, torch.Tensor))
    if nodes - held > most:
        raise DataError(
            f"By its `num_nodes` or its largest node id, {name} has {nodes:,} nodes. The limit is "
            f"{most:,} with neither features nor edges. Number each graph's nodes from 0, without gaps."
        )


def with_wide_indices(graph: "BaseData") -> "BaseData":
    """Return the graph, or a copy with int64 in place of indices whose type would wrap around in a batch."""
    result = graph
    for place, store in enumerate(graph.stores):
        for key, value in store._mapping.items():
            if (wide := _as_int64(graph, store, key, value)) is not value:
                result = copy.copy(graph) if result is graph else result
                result.stores[place][key] = wide
    return result


def _as_int64(graph: "BaseData", store: "BaseStorage", key: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        narrow = value.dtype in _NARROW and value.layout == torch.strided
        return value.long() if narrow and (_names_nodes(key) or _is_offset(graph, store, key, value)) else value
    # PyTorch Geometric joins the tensors in a dict or a list as it joins attributes.
    if isinstance(value, dict):
        entries = {inner: _as_int64(graph, store, str(inner), item) for inner, item in value.items()}
        return value if all(entries[inner] is item for inner, item in value.items()) else entries
    if isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
        items = [_as_int64(graph, store, key, item) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return value


def _is_offset(graph: "BaseData", store: "BaseStorage", key: str, value: torch.Tensor) -> bool:
    return bool(torch.as_tensor(graph.__inc__(key, value, store)).any())


def misread_names(graph: "BaseData", name: str) -> Iterator[str]:
    """Yield a message for each attribute that holds no indices, and for its name would be joined as if it did."""
    for store, key, value in named_like_indices(graph):
        is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided and value.numel() > 0
        if is_measured(value):
            fault = is_dense and value.ndim > 1 and graph.__cat_dim__(key, value, store) == -1
            cause = "be joined along its last axis, as indices are"
        else:
            fault = (is_dense or isinstance(value, int)) and _is_offset_in_error(graph, store, key, value)
            cause = "get an offset in a batch, though it does not number the graph's own nodes or parts from 0"
        if fault:
            yield (
                f"For its name, the `{key}` of {name} would {cause}. Give it a name other than 'face', without 'index' "
                "or 'batch'. Or say how to join it, in the `__inc__` and `__cat_dim__` of a subclass."
            )


def _is_offset_in_error(graph: "BaseData", store: "BaseStorage", key: str, value: torch.Tensor | int) -> bool:
    """A subclass that gives its own offset is followed."""
    value = value.long() if isinstance(value, torch.Tensor) else value
    usual: list[Any] = [base for base in type(graph).__mro__ if base.__name__ in ("Data", "HeteroData")]
    if not usual or (graph.num_nodes is None and type(graph).__inc__ is not usual[-1].__inc__):
        return False
    step, own = (torch.as_tensor(kind.__inc__(graph, key, value, store)) for kind in (usual[-1], type(graph)))
    if not step.any() or step.tolist() != own.tolist():
        return False
    if "batch" in key and isinstance(value, torch.Tensor):
        return bool(value.min() != 0)
    values = torch.as_tensor(value)
    return (step.ndim > 0 and (values.ndim, values.shape[:1]) != (2, (2,))) or bool(
        ((values < 0) | (values >= step)).any()
    )
