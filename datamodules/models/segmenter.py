"""A small network for semantic segmentation, and its mean IoU."""

from typing import Any

import torch
from torch import nn
from torchmetrics import Metric

from datamodules.errors import DataError, OptionError
from datamodules.models.baseline import Baseline, Measures, widened


class MeanIoU(Metric):
    """The mean over the classes that occur or are predicted, from whole counts of all pixels of all ranks."""

    counts: torch.Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(3, num_classes, dtype=torch.int64), "sum")

    def update(self, predicted: torch.Tensor, labels: torch.Tensor) -> None:
        """Count the pixels that have a label."""
        for row, classes in zip(self.counts, (labels[predicted == labels], predicted, labels), strict=True):
            row += torch.bincount(classes, minlength=len(row))

    def compute(self) -> torch.Tensor:
        both, predicted, labelled = self.counts
        either = predicted + labelled - both
        return (both[either > 0] / either[either > 0]).mean()


class Segmenter(Baseline):
    """torchvision's LR-ASPP on MobileNetV3, from random weights. It logs `miou`, and `acc` for pixels.

    Args:
        num_classes: The number of classes. The command line takes it from the data.
        ignore_index: The label of pixels that do not count. The command line takes it from the data.
        lr: The highest learning rate of the cycle.
        weight_decay: AdamW's weight decay.
    """

    def __init__(
        self, num_classes: int | None, ignore_index: int = 255, lr: float = 1e-2, weight_decay: float = 0.05
    ) -> None:
        from torchvision.models.segmentation import lraspp_mobilenet_v3_large

        super().__init__(lr, weight_decay)
        if num_classes is None:
            raise OptionError("The default model needs masks to learn. Give your own with `--model`.")
        self.save_hyperparameters()
        self._num_classes, self._ignore_index = num_classes, ignore_index
        self.net = lraspp_mobilenet_v3_large(num_classes=num_classes, weights_backbone=None)
        for layer in self.net.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 0.2  # At MobileNet's 0.01, a short run would be evaluated on stale statistics.

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the logits of each pixel."""
        return widened(self.net(images.to(self.dtype))["out"])

    def measure(self, batch: Any) -> Measures:
        images, masks = batch[:2]
        logits, counted = self(images), masks != self._ignore_index
        if not self.training and (masks[counted] >= self._num_classes).any():
            raise DataError(f"A mask has the class {masks[counted].max()}, and the model has {self._num_classes}.")
        losses = nn.functional.cross_entropy(logits, masks, ignore_index=self._ignore_index, reduction="none")
        if self.training:
            return {"loss": (losses.sum() / counted.sum().clamp(min=1), counted.sum())}
        predicted, labels = logits.argmax(1)[counted], masks[counted]
        return {"loss": (losses[counted], 1), "acc": (predicted == labels, 1), "miou": (predicted, labels)}

    def new_metric(self, name: str) -> Metric:
        return MeanIoU(self._num_classes) if name == "miou" else super().new_metric(name)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return each pixel's class, in the batch's pixels."""
        return self(batch[0]).argmax(1).to(torch.uint8 if self._num_classes <= 256 else torch.int32)
