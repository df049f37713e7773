"""Graphs of a grid and a mesh, as in GraphCast. This imports PyTorch Geometric, so import it on first use."""

from collections.abc import Mapping
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData

from datamodules.errors import DataError
from datamodules.graphs.read.indices import require_indices
from datamodules.graphs.read.user_graphs import as_graph, as_tensors

_NODE_SETS = "grid", "mesh"
_EDGE_SETS = {"grid2mesh": "grid2mesh", "mesh2mesh": "mesh", "mesh2grid": "mesh2grid"}
"""The prefix of each set's indices, and that of its features and count."""
_NODE_SET_OF = {
    f"{edges}_{end}_index": nodes
    for edges in _EDGE_SETS
    for end, nodes in zip(("src", "dst"), edges.split("2"), strict=True)
}
_REQUIRED = [*(f"{nodes}_node_feat" for nodes in _NODE_SETS), *_NODE_SET_OF]


class GridMeshData(Data):
    """A graph with two sets of nodes. In a batch, each end of an edge is offset by the size of the set it points to."""

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> int:
        return len(self[f"{_NODE_SET_OF[key]}_node_feat"]) if key in _NODE_SET_OF else 0


def as_grid_mesh(sample: object, name: str, floats: torch.dtype) -> BaseData:
    """Take a mapping or an object with the fields, check them, and fill in the counts."""
    if isinstance(sample, HeteroData):  # It names its node sets itself.
        return as_graph(sample, name, floats)
    given = sample.to_dict() if isinstance(sample, Data) else getattr(sample, "__dict__", {})
    fields = as_tensors(sample if isinstance(sample, Mapping) else given, name, floats)
    for key in _REQUIRED:
        if not isinstance(fields.get(key), torch.Tensor) or not fields[key].ndim:
            raise DataError(f"{name} needs an array `{key}`. It has: {', '.join(fields) or 'no fields'}.")
    counts = {f"{nodes}_num_nodes": len(fields[f"{nodes}_node_feat"]) for nodes in _NODE_SETS}
    for key, nodes in _NODE_SET_OF.items():
        if fields[key].ndim != 1:
            raise DataError(f"The `{key}` of {name} must have shape (edges,), not {tuple(fields[key].shape)}.")
        if len(fields[key]):
            require_indices(fields[key], counts[f"{nodes}_num_nodes"], f"The `{key}` of {name}")
        fields[key] = fields[key].long()
    for edges, prefix in _EDGE_SETS.items():
        count = counts[f"{prefix}_num_edges"] = len(fields[f"{edges}_src_index"])
        for key in f"{edges}_dst_index", f"{prefix}_edge_feat":
            if key in fields and len(fields[key]) != count:
                raise DataError(f"The `{key}` of {name} has {len(fields[key])} rows for {count} `{edges}` edges.")
    for key, count in counts.items():
        if int(fields.get(key, count)) != count:
            raise DataError(f"The `{key}` of {name} is {int(fields[key])}, but its arrays hold {count}.")
    return GridMeshData(**fields | counts | {"num_nodes": counts["grid_num_nodes"]})
