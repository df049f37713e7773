"""What the baselines for classes, tags and numbers share: the loss, metrics and predictions of each task."""

from typing import Any

import torch
from torch import nn

from datamodules.errors import DataError, OptionError
from datamodules.models.baseline import Baseline, Measures, widened
from datamodules.models.data import MeasuresTargets, data_of

NO_LABELS = "The default model needs class labels and tensor inputs. Give your own with `--model`."
UNFIT = "The default model needs one input and a class for it. Give your own with `--model`."


def tag_measures(found: torch.Tensor, true: torch.Tensor) -> Measures:
    """Return the accuracy and the micro F1, which is the share that is right among the found and the true tags."""
    return {"acc": (found == true, 1), "f1": (torch.cat([true[found], found[true]]), 1)}


class Supervised(Baseline):
    """A subclass's `forward` gives `outputs` values for each sample, and passes them through `in_units`."""

    target_mean: torch.Tensor
    target_std: torch.Tensor

    def __init__(self, task: str, outputs: int | None, lr: float, weight_decay: float) -> None:
        super().__init__(lr, weight_decay)
        if task not in ("multiclass", "multilabel", "regression"):
            raise OptionError(f"`task` must be multiclass, multilabel or regression, not {task!r}.")
        if outputs is None:
            raise OptionError(NO_LABELS)
        self.task, self.outputs = task, outputs
        if task == "regression":
            self.register_buffer("target_mean", torch.zeros(outputs))
            self.register_buffer("target_std", torch.ones(outputs))

    def setup(self, stage: str) -> None:
        """Scale a regression's outputs to the train split's targets, so that their units do not matter."""
        if stage == "fit" and self.task == "regression" and isinstance(data := data_of(self), MeasuresTargets):
            for buffer, values in zip((self.target_mean, self.target_std), data.target_statistics(), strict=True):
                buffer.copy_(torch.as_tensor(values))

    def in_units(self, outputs: torch.Tensor) -> torch.Tensor:
        """Return logits as they are, and a regression's values in the targets' own units. Neither has 16 bits."""
        outputs = widened(outputs)
        return outputs * self.target_std + self.target_mean if self.task == "regression" else outputs

    def score(self, inputs: Any, labels: torch.Tensor) -> Measures:
        """Run the model, and measure it against the labels."""
        if labels.ndim == 1 and (self.task == "multiclass" or not labels.is_floating_point()) and (labels == -1).any():
            raise DataError(
                "A sample has the label -1, which stands for no label, so the default model cannot be trained or "
                "scored on it. Give it a class, use `predict`, or give a model that needs no labels with `--model`."
            )
        if self.task == "multiclass":
            return self._measure_classes(inputs, labels)
        if labels.numel() != len(labels) * self.outputs:
            raise OptionError(
                f"With `task` {self.task}, the model needs {self.outputs} targets for each sample, but a batch of "
                f"them has the shape {tuple(labels.shape)}."
            )
        outputs = self(inputs)
        targets = labels.reshape(outputs.shape).to(outputs.dtype)
        if self.task == "regression":
            errors = outputs - targets
            loss = (errors / self.target_std).square().mean()
            return {"loss": (loss, len(labels)), "mae": (errors.abs(), 1), "mse": (errors.square(), 1)}
        loss = nn.functional.binary_cross_entropy_with_logits(outputs, targets)
        return {"loss": (loss, len(labels)), **tag_measures(outputs > 0, targets > 0.5)}

    def _measure_classes(self, inputs: Any, labels: torch.Tensor) -> Measures:
        soft = labels.ndim == 2 and labels.is_floating_point()
        fractions = not soft and labels.is_floating_point() and (labels % 1).any()
        if fractions or (soft and labels.shape[1] != self.outputs):
            raise OptionError(UNFIT)
        logits = self(inputs)
        classes = labels.argmax(1) if soft else labels.long().flatten()
        loss = nn.functional.cross_entropy(logits, labels.to(logits.dtype) if soft else classes)
        # Each sample's 0 or 1, rather than a rounded mean, keeps accuracy exact.
        return {"loss": (loss, len(labels)), "acc": (logits.argmax(1) == classes, 1)}

    def predicted(self, inputs: Any) -> torch.Tensor:
        """Return the probability of each class, or a regression's values."""
        outputs = self(inputs)
        if self.task == "regression":
            return outputs
        return outputs.sigmoid() if self.task == "multilabel" else outputs.softmax(1)
