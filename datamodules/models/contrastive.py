"""A small model that learns embeddings, from views of each image or from class labels."""

from collections import defaultdict
from typing import Any

import torch
from torch import nn
from torchmetrics.utilities.distributed import gather_all_tensors

from datamodules.errors import OptionError
from datamodules.models.baseline import Baseline, Measures, widened
from datamodules.models.classifier import _convolutions, _perceptron

PAIRS_AT_ONCE = 1 << 22


class Embedder(Baseline):
    """Evaluates by comparing all samples of a split, whichever batches and ranks they fell in."""

    predicts_without_mean = "embeddings"

    def __init__(self, temperature: float, lr: float, weight_decay: float) -> None:
        super().__init__(lr, weight_decay)
        if not temperature > 0:
            raise OptionError(f"`temperature` must be above 0, not {temperature}.")
        self._temperature = temperature
        self._evaluated: dict[int, list[tuple[torch.Tensor, ...]]] = defaultdict(list)

    def embedded(self, batch: Any) -> tuple[torch.Tensor, ...]:
        """Return what evaluation keeps of a batch: tensors with a row for each sample."""
        raise NotImplementedError

    def compared(self, *embedded: torch.Tensor) -> dict[str, torch.Tensor]:
        """Given those of a whole split, return the values that each metric is the mean of."""
        raise NotImplementedError

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluated[dataloader_idx].append(self.embedded(batch))

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def on_validation_epoch_start(self) -> None:
        self._evaluated.clear()

    def on_test_epoch_start(self) -> None:
        self._evaluated.clear()

    def on_validation_epoch_end(self) -> None:
        self._log_compared("val")

    def on_test_epoch_end(self) -> None:
        self._log_compared("test")

    def _log_compared(self, stage: str) -> None:
        # In float64, the order in which the ranks' samples are joined does not show in the result.
        exact = torch.float32 if self.device.type == "mps" else torch.float64
        for number, batches in self._evaluated.items():
            joined = [self._of_all_ranks(torch.cat(parts)) for parts in zip(*batches, strict=True)]
            if not len(joined[0]):
                continue
            suffix = f"/dataloader_idx_{number}" if len(self._evaluated) > 1 else ""
            found = self.compared(*(rows.to(exact) if rows.is_floating_point() else rows for rows in joined))
            for name, values in found.items():
                if len(values):
                    mean = values.to(exact).mean()  # Every rank has the same, so their maximum is that too.
                    shown = "_to_" not in name  # The bar has no room for each direction.
                    self.log(f"{stage}_{name}{suffix}", mean, prog_bar=shown, sync_dist=True, reduce_fx="max")
        self._evaluated.clear()

    def _of_all_ranks(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat(gather_all_tensors(rows)) if self.trainer.world_size > 1 else rows


class Contrastive(Embedder):
    """Draws each embedding towards its positives and away from the rest of the batch, as SimCLR and SupCon do.

    A sample's positives are its other views. With `use_labels`, or without views, so are the samples of its class.
    Evaluation compares each labelled sample with all the others of its split.

    Args:
        input_shape: The shape of one input. The command line takes it from the data.
        use_labels: Take the samples of a class as positives even when there are views.
        embedding_size: The length of an embedding.
        temperature: Similarities are divided by it. The lower it is, the more the closest negatives count.
        width: The channels of the first layer. Later layers have up to eight times as many.
        lr: The highest learning rate of the cycle.
        weight_decay: AdamW's weight decay.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...] | None,
        use_labels: bool = False,
        embedding_size: int = 64,
        temperature: float = 0.1,
        width: int = 24,
        lr: float = 5e-3,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__(temperature, lr, weight_decay)
        if input_shape is None:
            raise OptionError("Contrastive needs one tensor as each sample's input. Give your own `--model`.")
        self.save_hyperparameters()
        shape = tuple(input_shape[-3:])  # Without the axis of views.
        self._axes, self._use_labels = len(shape), use_labels
        features = _convolutions(shape, width) if len(shape) == 3 else _perceptron(shape, 8 * width)
        self.net = nn.Sequential(*features, nn.Linear(8 * width, embedding_size))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return an embedding of length 1 for each input."""
        layout = torch.channels_last if inputs.ndim == 4 else torch.preserve_format
        return nn.functional.normalize(widened(self.net(inputs.to(self.dtype, memory_format=layout))))

    def measure(self, batch: Any) -> Measures:
        inputs, labels = _unpacked(batch)
        views = inputs.shape[1] if inputs.ndim == self._axes + 2 else 1
        groups = -1 - torch.arange(len(inputs), device=inputs.device)  # Each sample is a group of its own.
        if self._use_labels and not (labels >= 0).any():
            raise OptionError("`use_labels` needs a class number for each sample, which is not mixed or smoothed.")
        if self._use_labels or views == 1:
            groups = torch.where(labels >= 0, labels, groups)
        embeddings = self(inputs.flatten(0, inputs.ndim - self._axes - 1))
        losses, _ = _compare(embeddings, groups.repeat_interleave(views), self._temperature)
        if not len(losses):
            raise OptionError(
                "No two inputs of this batch are views of one sample or have the same class number, so there is "
                "nothing to draw together. Set `--data.views 2`, or `--data.samples_per_class 4` on labels that are "
                "not mixed or smoothed."
            )
        return {"loss": (losses.mean(), len(losses))}

    def embedded(self, batch: Any) -> tuple[torch.Tensor, ...]:
        inputs, labels = _unpacked(batch)
        return self(inputs)[labels >= 0], labels[labels >= 0]

    def compared(self, *embedded: torch.Tensor) -> dict[str, torch.Tensor]:
        embeddings, labels = embedded
        return dict(zip(("loss", "acc"), _compare(embeddings, labels, self._temperature), strict=True))

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return the embeddings."""
        return self(_unpacked(batch)[0])


def _unpacked(batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the inputs, and each one's class or -1. Soft labels and other targets are no classes."""
    inputs, labels = (*batch, None)[:2] if isinstance(batch, tuple | list) else (batch, None)
    if not isinstance(inputs, torch.Tensor):
        raise OptionError("Contrastive needs one tensor as each sample's input. Give your own `--model`.")
    if isinstance(labels, torch.Tensor) and labels.numel() == len(inputs) and not labels.is_floating_point():
        return inputs, labels.long().flatten()
    return inputs, torch.full((len(inputs),), -1, device=inputs.device)


def _compare(embeddings: torch.Tensor, groups: torch.Tensor, temperature: float) -> tuple[torch.Tensor, torch.Tensor]:
    """For each embedding that shares its group, return its loss and whether its nearest neighbour is of that group.

    A tie counts as a miss, so that the order of the embeddings does not matter.
    """
    losses, hits = [], []
    places = torch.arange(len(groups), device=groups.device)
    with torch.autocast(embeddings.device.type, enabled=False):
        for rows in places.split(max(PAIRS_AT_ONCE // len(places), 1)):
            itself = rows[:, None] == places
            positive = (groups[rows, None] == groups) & ~itself
            kept = positive.any(1)
            scores = (embeddings[rows[kept]] @ embeddings.T / temperature).masked_fill(itself[kept], -torch.inf)
            positive = positive[kept]
            losses.append(scores.logsumexp(1) - scores.where(positive, 0).sum(1) / positive.sum(1))
            hits.append(scores.where(positive, -torch.inf).amax(1) > scores.where(~positive, -torch.inf).amax(1))
    return torch.cat(losses), torch.cat(hits)
