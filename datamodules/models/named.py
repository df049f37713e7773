"""What the baselines for named inputs and labels share."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from datamodules.errors import DataError, OptionError
from datamodules.models.baseline import Baseline, Measures, widened
from datamodules.models.data import Invertible, Standardizes, data_of

_WIDEST_EMBEDDING = 16


class NamedBaseline(Baseline):
    """Its `forward` takes a dict of inputs, and returns a dict of predictions."""

    _class_label: str | None = None
    _learns_tags = False

    def __init__(
        self, label_shapes: Mapping[str, Any], category_counts: Mapping[str, int] | None, lr: float, weight_decay: float
    ) -> None:
        super().__init__(lr, weight_decay)
        if not label_shapes:
            raise OptionError("The default model needs `labels` to learn. Name some, or give your own with `--model`.")
        counts = category_counts or {}
        self.embedded_widths = {name: min((count + 1) // 2 + 1, _WIDEST_EMBEDDING) for name, count in counts.items()}
        self._embedded = {name: place for place, name in enumerate(counts)}
        # Number 0 stays a vector of zeros, since training may never see the categories that it stands for.
        self.embeddings = nn.ModuleList(
            nn.Embedding(counts[n], w, padding_idx=0) for n, w in self.embedded_widths.items()
        )

    def features(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        """Return an input as floats. A category gains an axis, and NaN becomes 0, the mean of standardised values."""
        if name in self._embedded:
            return self.embeddings[self._embedded[name]](rows.long())
        rows = self._real(name, rows)
        return rows.masked_fill(rows.isnan(), 0)

    def errors(
        self, name: str, output: torch.Tensor, label: torch.Tensor, weight: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the differences from a label, 0 where it is NaN or has no weight, and the number of other values."""
        label = widened(self._real(name, label))
        absent = _absent(label, weight)
        return (output - label).masked_fill(absent, 0), label.numel() - absent.sum()

    def absolute_error(self, outputs: Mapping[str, torch.Tensor], batch: Any) -> Measures:
        """Return `mae` over the values that `errors` counts, in the file's units. Training has no use for it."""
        if not outputs or (self._trainer and self._trainer.training):
            return {}
        _, labels, weights = batch[:3]
        # In double precision, so that the mean cancels exactly.
        wide = torch.float32 if self.device.type == "mps" else torch.float64
        try:
            predicted = self.predicted({name: rows.detach().to(wide) for name, rows in outputs.items()}, batch)
            true = self.in_file_units({name: labels[name].to(wide) for name in outputs}, batch)
        except DataError:  # `batch_transforms` reshaped the labels, so their units are not known.
            return {}
        absent = {name: _absent(labels[name], weights.get(name)) for name in outputs}
        sizes = [(predicted[name] - true[name]).masked_fill(absent[name], 0).abs().sum() for name in outputs]
        count = torch.stack([(~marks).sum() for marks in absent.values()]).sum()
        return {"mae": (torch.stack(sizes).sum() / count.clamp(min=1), count)}

    @property
    def _standardizer(self) -> Invertible | None:
        data = self._trainer and data_of(self)
        return data.standardizer if isinstance(data, Standardizes) else None

    def in_file_units(self, tensors: Mapping[str, torch.Tensor], batch: Any) -> Mapping[str, torch.Tensor]:
        """Undo `standardize` on a batch's outputs or labels, if the Trainer has a DataModule that knows how."""
        return standardizer.invert(tensors, batch) if (standardizer := self._standardizer) else tensors

    def predicted(self, outputs: Mapping[str, torch.Tensor], batch: Any) -> Mapping[str, torch.Tensor]:
        """Return what the outputs for a batch predict, in the file's units."""
        return self.in_file_units(outputs, batch)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return probabilities, or values with `standardize` undone. Several labels are concatenated."""
        outputs = self.predicted(self(batch[0]), batch)
        parts = [rows.softmax(1) if name == self._class_label else rows for name, rows in outputs.items()]
        if self._learns_tags:
            parts = [rows.sigmoid() for rows in parts]
        return parts[0] if len(parts) == 1 else torch.cat([rows.reshape(len(rows), -1) for rows in parts], 1)

    def _real(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        if rows.is_complex():
            raise OptionError(f"The default model takes real numbers, and {name!r} is complex. Give a `--model`.")
        return rows.to(self.dtype)


def _absent(label: torch.Tensor, weight: torch.Tensor | None) -> torch.Tensor:
    return label.isnan() if weight is None else label.isnan() | (weight == 0)
