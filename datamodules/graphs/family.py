"""What all graph DataModules share."""

import copy
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from datamodules.checks import declared
from datamodules.core import BaseDataModule, Predictions, PredictionTable, Split
from datamodules.errors import OptionError
from datamodules.generators import seeded
from datamodules.graphs.read.sources import SeparateGraphs
from datamodules.index import Ticket, as_array, derive, renumber
from datamodules.loader import Batches, Recipe, Source
from datamodules.loader.tensors import as_labels

if TYPE_CHECKING:
    from torch_geometric.data import Batch
    from torch_geometric.data.data import BaseData


@dataclass(kw_only=True, eq=False, repr=False)
class GraphFamily(BaseDataModule):
    """The base of the DataModules whose batches are PyTorch Geometric's `Batch`."""

    groups: list[int] | list[str] | None = declared(None, own_check=True, missed="in training")
    """A group for each graph, such as a molecule's scaffold. No group is parted between splits."""

    baseline: ClassVar[str | None] = "datamodules.models.graph_network.GraphNetwork"
    linked_to_model = ("num_classes", "input_shape", "target_shape")
    most_useful_workers = 0  # Handing a gathered batch to another thread costs more than making it.

    def check_options(self) -> None:
        super().check_options()
        self.require("groups", self.groups is None or as_labels(self.groups) is not None, "a list of integers or text")

    def open_graphs(self) -> Source:
        """Return all the graphs, from which every split is cut."""
        raise NotImplementedError

    def open_source(self, name: str) -> Source | None:
        if name != "train":
            return None
        source = self.open_graphs()
        if (groups := as_labels(self.groups)) is not None:
            if len(groups) != len(source):
                raise OptionError(f"`groups` has {len(groups)} entries for the {len(source)} graphs.")
            source.groups = renumber(groups)
        return source

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of one node's `x`, or None if there is none."""
        return self._row_shape("x")

    @property
    def target_shape(self) -> tuple[int, ...] | None:
        """The shape of one row of a batch's `y`, or None if there is none."""
        return self._row_shape("y")

    def recipe(self, split: Split, training: bool) -> Recipe:
        return _GraphRecipe(split.source, None if split.source_labels is split.source.labels else split.source_labels)

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """Give each node a row, if the model predicts for nodes."""
        columns = super().prediction_columns(split, predictions, output)
        if len(predictions) == len(split):
            return columns
        indices = as_array(split.indices)
        batches = (split.source.read(part) for part in np.array_split(indices, -(-len(indices) // self.batch_size)))
        sizes = [graph.num_nodes for batch in batches for graph in batch.to_data_list()]
        if sum(sizes) != len(predictions):
            return columns
        return {"index": np.repeat(indices, sizes), "node": np.concatenate(list(map(np.arange, sizes))), **columns}

    def _row_shape(self, name: str) -> tuple[int, ...] | None:
        (split,) = self.splits_named("train")
        value = getattr(Batches(self.recipe(split, training=False), split.indices)[0], name, None)
        return None if value is None else tuple(torch.as_tensor(value).shape[1:])


class _GraphRecipe(Recipe):
    """Yields a `Batch`. If `classes` has renumbered the labels, they replace its `y`."""

    def batch(self, ticket: Ticket) -> "Batch":
        with self._seeded(ticket):
            batch = self.source.read(ticket.indices)
        if self.labels is not None:
            batch.y = _shaped_like(batch.y, self.labels.take(ticket.indices))
        return batch

    def samples(self, ticket: Ticket) -> list["BaseData"]:
        if not isinstance(self.source, SeparateGraphs):
            return self.batch(ticket).to_data_list()
        with self._seeded(ticket):
            graphs = list(map(copy.copy, self.source.graphs(ticket.indices)))
        if self.labels is not None:
            for graph, label in zip(graphs, self.labels.take(ticket.indices), strict=True):
                graph.y = _shaped_like(graph.y, label)
        return graphs

    def _seeded(self, ticket: Ticket) -> AbstractContextManager[object]:
        """Seed the global generators for a user's data set, whose transform may draw from them."""
        if isinstance(self.source, SeparateGraphs):
            return seeded(derive(int(ticket.keys[0]), "dataset"))
        return nullcontext()


def _shaped_like(y: torch.Tensor | int, labels: ArrayLike) -> torch.Tensor:
    return torch.as_tensor(labels).reshape(torch.as_tensor(y).shape)
