"""Recognise and join the graphs of PyTorch Geometric, which need not be installed."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch


def is_graph(sample: Any) -> bool:
    """Whether it is a graph, or a batch of them."""
    return hasattr(type(sample), "edge_stores")


def join_graphs(graphs: Sequence[Any], floats: torch.dtype) -> Any:
    """Return their `Batch`. Python's floats become `floats`, where PyTorch Geometric takes torch's default dtype."""
    batch = import_module("torch_geometric.data").Batch.from_data_list(graphs)
    for first in graphs[0].stores:
        joined = batch if first._key is None else batch[first._key]
        for name, value in first.items():
            if isinstance(value, int | float) and torch.is_tensor(joined[name]) and joined[name].is_floating_point():
                stores = graphs if first._key is None else [graph[first._key] for graph in graphs]
                joined[name] = torch.tensor([store[name] for store in stores], dtype=floats)
    return batch
