"""Sources whose batches are PyTorch Geometric's `Batch`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.utils.data import Dataset

from datamodules.columns.arrays.precision import overflow_in
from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.generators import seeded
from datamodules.graphs.read.identities import PackedIdentities
from datamodules.graphs.read.indices import with_wide_indices
from datamodules.graphs.read.ragged import Ragged, RaggedField
from datamodules.index import Ints, run_starts
from datamodules.loader import DatasetSource, Sizes, Source, as_numpy, join_graphs
from datamodules.rows.tables.rounding import noticeable_rounding
from datamodules.rules import refuse
from datamodules.storage.digest import digest

if TYPE_CHECKING:
    from torch_geometric.data import Batch
    from torch_geometric.data.data import BaseData

Convert = Callable[[object, str, torch.dtype], "BaseData"]
"""Turns a user's sample into a checked graph, given its name for messages and the dtype for NumPy's floats."""
Graphs = Dataset | Sequence[object]
"""What a user gives."""

_FINGERPRINTED = 8


def geometric() -> ModuleType:
    """Return `torch_geometric.data`."""
    return optional("torch_geometric.data", "graphs")


def describe_graph(index: int) -> str:
    """Name one of a user's graphs in a message."""
    return f"graph {index} of `graphs`"


def check_float32(rows: np.ndarray, what: str, way_out: str = "") -> None:
    """Refuse numbers that float32 makes infinite, or rounds by a noticeable share of their spread."""
    if rows.size and (loss := overflow_in(rows) or noticeable_rounding(rows, np.float32)):
        refuse(
            f"{what} does not fit float32, which {loss}. Subtract an offset from the values, or scale them.{way_out}"
        )


class GraphSource(Source):
    """Reads a `Batch`, and tells `crossval` and `inspect` about its graphs."""

    def true_values(self, indices: Ints) -> dict[str, np.ndarray | None]:
        if self.labels is not None:
            return {"": None}
        y = getattr(self.read(np.unique(indices)), "y", None)  # A user's graphs may have none.
        return {"": as_numpy(y)} if y is not None and len(y) == len(indices) else {}

    def shown_sample(self, sample: "BaseData") -> Sizes:
        edges = {str(key): len(value) for key, value in sample.to_dict().items() if str(key).endswith("_src_index")}
        if not edges:
            return Sizes(nodes=sample.num_nodes or 0, edges=sample.num_edges)
        nodes = {f"{part} nodes": len(sample[f"{part}_node_feat"]) for part in ("grid", "mesh")}
        return Sizes(nodes | {key.replace("_src_index", " edges"): count for key, count in edges.items()})


class PackedGraphs(GraphSource):
    """Graphs stored end to end, in one array for each attribute. A batch equals that of `Batch.from_data_list`.

    Args:
        fields: The graphs' attributes. One that is not a tensor or a number is an array of objects.
        node_counts: Each graph's nodes, or None if the graphs do not say.
        states_num_nodes: Whether `num_nodes` is an attribute of the graphs, and so of their batch.
        graph_class: `Data`, which is the default, or a subclass of it.
    """

    def __init__(
        self,
        fields: Mapping[str, RaggedField],
        node_counts: Ints | None,
        states_num_nodes: bool,
        graph_class: type | None = None,
    ) -> None:
        self._ragged, self._node_counts, self._states_num_nodes = Ragged(fields), node_counts, states_num_nodes
        self.identities = PackedIdentities(fields, node_counts)
        self._node_starts = None if node_counts is None else run_starts(node_counts)
        self._length = len(next(iter(fields.values())).lengths)
        # Constructing a Batch makes a new class each time, which takes longer than the gather. A copy does not.
        self._empty = geometric().Batch(_base_cls=graph_class or geometric().Data)

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Ints) -> "Batch":
        from datamodules.graphs.read.ragged_kernels import join_runs

        batch = copy.copy(self._empty)
        # Filled directly: assigning through the Batch costs as much as gathering a small field.
        fields, private, slices = batch._store._mapping, vars(batch._store), {}
        increments: dict[str, torch.Tensor | None] = {}
        unmoved = torch.from_numpy(np.zeros(len(indices), np.int64))
        for name, values, bounds, offsets in self._ragged.gather(indices):
            slices[name] = torch.from_numpy(bounds)
            if values.dtype.hasobject:
                fields[name], increments[name] = values.tolist(), None
            else:
                fields[name] = torch.from_numpy(values)
                increments[name] = unmoved if offsets is None else torch.from_numpy(offsets)
        if self._node_counts is not None:
            bounds, _, slots = join_runs(self._node_starts, self._node_counts, indices)
            if self._states_num_nodes:
                counts = self._node_counts.take(indices)
                private["_num_nodes"], fields["num_nodes"] = counts.tolist(), int(counts.sum())
            fields["batch"], fields["ptr"] = torch.from_numpy(slots), torch.from_numpy(bounds)
        # What `to_data_list` and indexing need to take the batch apart again.
        private.update(_num_graphs=len(indices), _slice_dict=slices, _inc_dict=increments)
        return batch

    def fingerprint(self) -> dict[str, str]:
        return {
            name: digest(field.values.swapaxes(0, field.axis)) + digest(field.lengths)
            for name, field in self._ragged.fields.items()
            if not field.values.dtype.hasobject
        }

    def describe(self, index: int) -> str:
        return f"graph {index}"


class SeparateGraphs(GraphSource):
    """Graphs that are fetched one by one and joined by PyTorch Geometric, which takes every kind."""

    def __init__(self, graphs: Graphs, floats: torch.dtype, convert: Convert | None = None) -> None:
        self._samples, self._floats, self._convert = DatasetSource(graphs, "graphs"), floats, convert

    def __len__(self) -> int:
        return len(self._samples)

    def graphs(self, indices: Ints) -> list["BaseData"]:
        """Return these graphs unjoined, with narrow indices made int64 so that they cannot overflow in a batch."""
        return list(map(with_wide_indices, self._as_given(indices)))

    def _as_given(self, indices: Ints) -> list["BaseData"]:
        samples = self._samples.read(indices)
        if self._convert is None:
            return samples
        return list(map(self._convert, samples, map(describe_graph, indices), repeat(self._floats)))

    def settled(self, index: int) -> "BaseData":
        """Read a graph under a fixed seed, so that a data set's random transform gives the same at every call."""
        with seeded(index):
            return self._as_given(np.array([index]))[0]

    def spread(self) -> list[int]:
        """Return a few evenly spaced graphs, to stand for all."""
        return np.unique(np.linspace(0, len(self) - 1, _FINGERPRINTED).astype(np.int64)).tolist()

    def unconverted(self, index: int) -> object:
        """Return the user's own sample, read as `settled` reads it."""
        with seeded(index):
            return self._samples.read(np.array([index]))[0]

    def read(self, indices: Ints) -> "Batch":
        graphs = self.graphs(indices)
        require_same_attributes(graphs, indices.tolist())
        try:
            return join_graphs(graphs, self._floats)
        except (RuntimeError, TypeError) as error:
            raise DataError(f"Graphs {indices.tolist()} of `graphs` cannot be joined: {error}") from error

    def fingerprint(self) -> dict[str, str]:
        return {f"graph {index}": _digest_graph(self.settled(index)) for index in self.spread()}

    def describe(self, index: int) -> str:
        return describe_graph(index)


def require_same_attributes(graphs: Sequence["BaseData"], numbers: Sequence[int]) -> None:
    """Refuse graphs that differ, since PyTorch Geometric would drop whatever a batch's first graph lacks."""
    expected = set(graphs[0].keys())
    for number, graph in zip(numbers, graphs, strict=True):
        if odd := sorted(expected.symmetric_difference(graph.keys())):
            has, lacks = (numbers[0], number) if odd[0] in expected else (number, numbers[0])
            raise DataError(
                f"In `graphs`, graph {has} has `{odd[0]}` and graph {lacks} does not. All need the same attributes; "
                "a graph with no edges takes empty ones, such as an `edge_index` of shape (2, 0)."
            )


def _digest_graph(graph: "BaseData") -> str:
    values = [store[key] for store in graph.stores for key in sorted(store.keys())]
    dense = [value for value in values if type(value) is torch.Tensor and value.layout == torch.strided]
    return digest(np.array([digest(np.atleast_1d(as_numpy(value))) for value in dense], str))
