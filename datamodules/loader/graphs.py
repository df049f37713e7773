"""Recognise and join the graphs of PyTorch Geometric, which need not be installed."""

import copy
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch


def is_graph(sample: Any) -> bool:
    """Whether it is a graph, or a batch of them."""
    return hasattr(type(sample), "edge_stores")


def join_graphs(graphs: Sequence[Any], floats: torch.dtype) -> Any:
    """Return their `Batch`. Python's floats become `floats`, where PyTorch Geometric takes torch's default dtype."""
    if measured := measured_keys(graphs):
        graphs = [_without_offsets(graph, measured) for graph in graphs]
    batch = import_module("torch_geometric.data").Batch.from_data_list(graphs)
    for first in graphs[0].stores:
        joined = batch if first._key is None else batch[first._key]
        for name, value in first.items():
            if isinstance(value, int | float) and torch.is_tensor(joined[name]) and joined[name].is_floating_point():
                stores = graphs if first._key is None else [graph[first._key] for graph in graphs]
                joined[name] = torch.tensor([store[name] for store in stores], dtype=floats)
    return batch


def measured_keys(graphs: Sequence[Any]) -> set[str]:
    """Name the floats and booleans that PyTorch Geometric would offset as indices, such as `refractive_index`."""
    if not any(named_like_indices(graphs[0])):
        return set()
    return {key for graph in graphs for _, key, value in named_like_indices(graph) if is_measured(value)}


def named_like_indices(graph: Any) -> Iterator[tuple[Any, str, Any]]:
    """Yield the store, key and value of all but edges that has the name of an index, in dicts and lists too."""

    def search(store: Any, values: Mapping[Any, Any]) -> Iterator[tuple[Any, str, Any]]:
        for key, value in values.items():
            if isinstance(value, dict):
                yield from search(store, value)
            elif _is_like_an_index(key := str(key)):
                are_tensors = isinstance(value, list | tuple) and value and torch.is_tensor(value[0])
                yield from ((store, key, item) for item in (value if are_tensors else [value]))

    for store in graph.stores:
        yield from search(store, store._mapping)


def is_measured(value: Any) -> bool:
    """Whether it holds numbers that cannot be indices. An empty tensor is often of floats by chance."""
    if isinstance(value, torch.Tensor):
        is_whole = not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)
        return value.layout == torch.strided and value.numel() > 0 and not is_whole
    return isinstance(value, float | bool)


@cache
def _is_like_an_index(key: str) -> bool:
    return bool(re.search("index|batch|^face$", key)) and not re.fullmatch(r"(.+_)?edge_(label_)?index", key)


def _without_offsets(graph: Any, keys: set[str]) -> Any:
    """Return a copy of the same class, so that the batch can be pickled and taken apart as ever."""
    twin = copy.copy(graph)
    vars(twin)["__inc__"] = partial(_increment, graph.__inc__, keys)
    return twin


def _increment(usual: Callable[..., Any], keys: set[str], key: Any, *args: Any, **kwargs: Any) -> Any:
    return 0 if key in keys else usual(key, *args, **kwargs)
