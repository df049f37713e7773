"""A small classifier, sized from the data."""

import math
from typing import Any

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import Baseline, Measures


class Classifier(Baseline):
    """Five convolutions for images, or a two-layer perceptron for inputs of any other shape.

    Args:
        num_classes: The number of classes. The command line takes it from the data.
        input_shape: The shape of one input. The command line takes it from the data.
        width: The channels of the first layer. Later layers have up to eight times as many.
        lr: The highest learning rate of the cycle.
        weight_decay: AdamW's weight decay.
    """

    def __init__(
        self,
        num_classes: int | None,
        input_shape: tuple[int, ...] | None,
        width: int = 24,
        lr: float = 5e-3,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__(lr, weight_decay)
        if num_classes is None or input_shape is None:
            raise OptionError("The default model needs class labels and tensor inputs. Give your own with `--model`.")
        self.save_hyperparameters()
        self._num_classes = num_classes
        features = _convolutions(input_shape, width) if len(input_shape) == 3 else _perceptron(input_shape, 8 * width)
        self.net = nn.Sequential(*features, nn.Linear(8 * width, num_classes))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the logits."""
        layout = torch.channels_last if inputs.ndim == 4 else torch.preserve_format
        return self.net(inputs.to(self.dtype, memory_format=layout))

    def measure(self, batch: Any) -> Measures:
        inputs, labels = batch[:2]
        soft = labels.ndim == 2 and labels.is_floating_point()
        fractions = not soft and labels.is_floating_point() and (labels % 1).any()
        if fractions or (soft and labels.shape[1] != self._num_classes) or not isinstance(inputs, torch.Tensor):
            raise OptionError("The default model needs one input and a class for it. Give your own with `--model`.")
        logits = self(inputs)
        classes = labels.argmax(1) if soft else labels.long().flatten()
        loss = nn.functional.cross_entropy(logits, labels if soft else classes)
        # Each sample's 0 or 1, rather than a rounded mean, keeps accuracy exact.
        return {"loss": (loss, len(labels)), "acc": (logits.argmax(1) == classes, 1)}

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return the probability of each class."""
        return self(batch if isinstance(batch, torch.Tensor) else batch[0]).softmax(1)


class _GlobalMaxPool(nn.Module):
    """Equals `AdaptiveMaxPool2d(1)`, whose gradient has no deterministic version on CUDA."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return nn.functional.max_pool2d(inputs, inputs.shape[2:])


def _convolutions(shape: tuple[int, ...], width: int) -> list[nn.Module]:
    channels, side = shape[0], min(shape[1:])
    layers: list[nn.Module] = []

    def add(outputs: int, kernel: int = 3, stride: int = 1, pool: bool = False) -> None:
        nonlocal channels, side
        layers.append(nn.Conv2d(channels, outputs, kernel, stride, kernel // 2, bias=False))
        channels, side = outputs, -(-side // stride)
        if pool and side > 4:
            layers.append(nn.MaxPool2d(2))
            side //= 2
        layers.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])

    # A strided stem brings a large image down to the size that the five layers suit.
    if (stride := side // 48) > 1:
        add(width, 2 * stride - 1, stride)
    for factor, pool in (1, True), (2, True), (4, False), (4, True), (8, False):
        add(factor * width, pool=pool)
    return [*layers, _GlobalMaxPool(), nn.Flatten()]


def _perceptron(shape: tuple[int, ...], hidden: int) -> list[nn.Module]:
    flatten = nn.Flatten() if shape else nn.Unflatten(0, (-1, 1))
    return [flatten, nn.Linear(math.prod(shape), hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()]
