"""DataModules for graphs that a user brings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils.data import Dataset, IterableDataset

from datamodules.checks import declared
from datamodules.graphs.family import GraphFamily
from datamodules.graphs.read.sources import geometric
from datamodules.graphs.read.user_graphs import as_graph, held_in_memory, open_graphs
from datamodules.loader import Source


@dataclass(kw_only=True, eq=False, repr=False)
class GraphDataModule(GraphFamily):
    """A user's graphs. They have classes if each one's `y` is a single whole number from 0 up."""

    graphs: Dataset | list[Any] | None = declared(None, own_check=True, missed="never")
    """A PyTorch Geometric data set, or a list or Dataset of `Data`, `HeteroData` or dicts of their attributes."""

    def check_options(self) -> None:
        super().check_options()
        graphs, not_a_set = self.graphs, str | Mapping | IterableDataset | geometric().data.BaseData
        indexed = hasattr(graphs, "__getitem__") and hasattr(graphs, "__len__") and not isinstance(graphs, not_a_set)
        self.require("graphs", indexed and len(graphs) > 0, "a list or a map-style data set of one or more graphs")  # type: ignore[arg-type]

    def runs_user_code(self) -> bool:
        return super().runs_user_code() or not held_in_memory(self.graphs)

    def open_graphs(self) -> Source:
        return open_graphs(self.graphs, as_graph)


@dataclass(kw_only=True, eq=False, repr=False)
class GridMeshDataModule(GraphDataModule):
    """Graphs with grid and mesh nodes, and edges from grid to mesh, mesh to mesh and mesh to grid, as in GraphCast."""

    graphs: Dataset | list[Any] | None = None
    """A list or Dataset of dicts or objects with `grid_node_feat`, `mesh_node_feat`, and a `_src_index` and a
    `_dst_index` for each of `grid2mesh`, `mesh2mesh` and `mesh2grid`."""

    baseline = None

    def open_graphs(self) -> Source:
        from datamodules.graphs.read.gridmesh import as_grid_mesh

        return open_graphs(self.graphs, as_grid_mesh)
