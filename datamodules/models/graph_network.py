"""A small graph network, sized from the data."""

import math
from typing import Any

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import Baseline, Measures, widened


class GraphNetwork(Baseline):
    """A GIN-style message-passing network. It classifies graphs, or regresses a graph's or node's `y`.

    Args:
        num_classes: The number of classes, or None to regress. The command line takes it from the data.
        input_shape: The shape of one node's `x`, or None if there is none. The command line takes it from the data.
        target_shape: The shape of one row of `y`. The command line takes it from the data.
        width: The number of hidden features per node.
        depth: The number of message-passing rounds.
        lr: The peak learning rate of the one-cycle schedule.
        weight_decay: AdamW's weight decay.
    """

    def __init__(
        self,
        num_classes: int | None,
        input_shape: tuple[int, ...] | None,
        target_shape: tuple[int, ...] | None = (),
        width: int = 32,
        depth: int = 3,
        lr: float = 1e-2,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(lr, weight_decay)
        if target_shape is None:
            raise OptionError("The default model needs a `y` in each graph. Give your own with `--model`.")
        self.save_hyperparameters()
        self._classifies = num_classes is not None
        self.embed = nn.Linear(1 + (0 if input_shape is None else math.prod(input_shape)), width)
        self.rounds = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width))
            for _ in range(depth)
        )
        outputs = num_classes or math.prod(target_shape)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))
        self.sized = nn.Linear(1, width, bias=False)

    def forward(self, batch: Any) -> torch.Tensor:
        """Return a row for each graph, or for each node if `y` has one for each."""
        if getattr(batch, "edge_index", None) is None:
            raise OptionError("The default model needs graphs with one `edge_index`. Give your own with `--model`.")
        sources, targets = batch.edge_index
        nodes = len(batch.batch)
        # The degree tells nodes apart where there are no features.
        features = torch.bincount(targets, minlength=nodes).log1p()[:, None]
        if batch.x is not None:
            features = torch.cat([features, batch.x.reshape(nodes, -1)], 1)
        hidden = widened(self.embed(features.to(self.dtype)))  # On CUDA, `index_add` rounds after each row.
        for update in self.rounds:
            hidden = hidden + update(hidden.index_add(0, targets, hidden[sources]).to(self.dtype))
        if batch.y is not None and len(batch.y) == nodes != batch.num_graphs:
            return widened(self.head(hidden.to(self.dtype)))
        sizes = batch.ptr.diff().clamp(min=1)[:, None].to(hidden.dtype)
        means = hidden.new_zeros(len(sizes), hidden.shape[1]).index_add(0, batch.batch, hidden) / sizes
        return widened(self.head((means + self.sized(sizes.log().to(self.dtype))).to(self.dtype)))

    def measure(self, batch: Any) -> Measures:
        outputs, y = self(batch), batch.y
        if self._classifies:
            classes = y.long().flatten()
            loss = nn.functional.cross_entropy(outputs, classes)
            return {"loss": (loss, len(classes)), "acc": (outputs.argmax(1) == classes, 1)}
        if not y.is_floating_point() or y.numel() != outputs.numel():
            raise OptionError(
                "The default model needs `y` to be a class number for each graph, or a row of floats for each graph "
                "or node. Give your own with `--model`."
            )
        return {"loss": (nn.functional.mse_loss(outputs.view_as(y), y.to(outputs.dtype)), y.numel())}

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return the probability of each class, or the targets."""
        return self(batch).softmax(1) if self._classifies else self(batch)
