"""A model of classes, tags or numbers: a small one that is sized from the data, or a pretrained one."""

import math
from typing import Any, Literal

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import Measures
from datamodules.models.pretrained import Backbone
from datamodules.models.supervised import NO_LABELS, UNFIT, Supervised


class Classifier(Supervised):
    """Five convolutions for images, or a two-layer perceptron for inputs of any other shape, or a pretrained model.

    Args:
        num_classes: The number of classes. The command line takes it from the data.
        input_shape: The shape of one input. The command line takes it from the data.
        width: The channels of the first layer. Later layers have up to eight times as many.
        lr: The highest learning rate of the cycle.
        weight_decay: AdamW's weight decay.
        task: One class for each input, several, or numbers. The command line takes it from the data.
        num_outputs: How many numbers a regression predicts. The command line takes it from the data.
        pretrained: An image model to fine-tune with a new head: a timm name such as `timm/resnet18.a1_in1k`, or a
            Hugging Face one such as `microsoft/resnet-50`.
        pretrained_lr_scale: The pretrained layers learn at this share of `lr`, and the new head at `lr` itself.
    """

    def __init__(
        self,
        num_classes: int | None,
        input_shape: tuple[int, ...] | None,
        width: int = 24,
        lr: float = 5e-3,
        weight_decay: float = 0.05,
        task: Literal["multiclass", "multilabel", "regression"] = "multiclass",
        num_outputs: int | None = None,
        pretrained: str | None = None,
        pretrained_lr_scale: float = 0.02,
    ) -> None:
        super().__init__(task, num_outputs if task == "regression" else num_classes, lr, weight_decay)
        if input_shape is None:
            raise OptionError(NO_LABELS)
        self.save_hyperparameters()
        self._input_axes, outputs = len(input_shape), self.outputs
        self._pretrained_lr_scale = pretrained_lr_scale
        if pretrained is None:
            layers = _convolutions(input_shape, width) if len(input_shape) == 3 else _perceptron(input_shape, 8 * width)
            self.net = nn.Sequential(*layers, nn.Linear(8 * width, outputs))
        else:
            backbone = Backbone(pretrained, input_shape)
            self.net = nn.Sequential(backbone, head := nn.Linear(backbone.features, outputs))
            for parameter in head.parameters():  # A random head would send noise into the pretrained layers.
                nn.init.zeros_(parameter)

    def parameter_groups(self) -> Any:
        backbone, head = self.net[0], self.net[-1]
        if not isinstance(backbone, Backbone):
            return super().parameter_groups()
        slow = {"params": backbone.parameters(), "lr": self._lr * self._pretrained_lr_scale}
        return [slow, {"params": head.parameters()}]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the logits, or a regression's values in the targets' own units."""
        layout = torch.channels_last if inputs.ndim == 4 else torch.preserve_format
        return self.in_units(self.net(inputs.to(self.dtype, memory_format=layout)))

    def measure(self, batch: Any) -> Measures:
        inputs, labels = batch[:2]
        if not isinstance(inputs, torch.Tensor):
            raise OptionError(UNFIT)
        if inputs.ndim == 5 and self._input_axes == 3:  # Several views of each image.
            inputs, labels = inputs.flatten(0, 1), labels.repeat_interleave(inputs.shape[1], dim=0)
        return self.score(inputs, labels)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return the probability of each class, or a regression's values."""
        return self.predicted(batch if isinstance(batch, torch.Tensor) else batch[0])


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
