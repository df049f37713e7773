"""A model of classes, tags or numbers: a small one that is sized from the data, or a pretrained one."""

import math
from typing import Any, Literal

import torch
from torch import nn

from datamodules.errors import DataError, OptionError
from datamodules.models.baseline import Baseline, Measures
from datamodules.models.pretrained import Backbone

_UNFIT = "The default model needs one input and a class for it. Give your own with `--model`."


class Classifier(Baseline):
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

    target_mean: torch.Tensor
    target_std: torch.Tensor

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
        super().__init__(lr, weight_decay)
        if task not in ("multiclass", "multilabel", "regression"):
            raise OptionError(f"`task` must be multiclass, multilabel or regression, not {task!r}.")
        outputs = num_outputs if task == "regression" else num_classes
        if outputs is None or input_shape is None:
            raise OptionError("The default model needs class labels and tensor inputs. Give your own with `--model`.")
        self.save_hyperparameters()
        self.task, self._outputs, self._input_axes = task, outputs, len(input_shape)
        self._pretrained_lr_scale = pretrained_lr_scale
        if pretrained is None:
            layers = _convolutions(input_shape, width) if len(input_shape) == 3 else _perceptron(input_shape, 8 * width)
            self.net = nn.Sequential(*layers, nn.Linear(8 * width, outputs))
        else:
            backbone = Backbone(pretrained, input_shape)
            self.net = nn.Sequential(backbone, head := nn.Linear(backbone.features, outputs))
            for parameter in head.parameters():  # A random head would send noise into the pretrained layers.
                nn.init.zeros_(parameter)
        if task == "regression":
            self.register_buffer("target_mean", torch.zeros(outputs))
            self.register_buffer("target_std", torch.ones(outputs))

    def setup(self, stage: str) -> None:
        """Scale a regression's outputs to the train split's targets, so that their units do not matter."""
        statistics = getattr(getattr(self.trainer, "datamodule", None), "target_statistics", None)
        if stage == "fit" and self.task == "regression" and statistics:
            for buffer, values in zip((self.target_mean, self.target_std), statistics(), strict=True):
                buffer.copy_(torch.as_tensor(values))

    def parameter_groups(self) -> Any:
        backbone, head = self.net[0], self.net[-1]
        if not isinstance(backbone, Backbone):
            return super().parameter_groups()
        slow = {"params": backbone.parameters(), "lr": self._lr * self._pretrained_lr_scale}
        return [slow, {"params": head.parameters()}]

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the logits, or a regression's values in the targets' own units."""
        layout = torch.channels_last if inputs.ndim == 4 else torch.preserve_format
        outputs = self.net(inputs.to(self.dtype, memory_format=layout))
        return outputs * self.target_std + self.target_mean if self.task == "regression" else outputs

    def measure(self, batch: Any) -> Measures:
        inputs, labels = batch[:2]
        if not isinstance(inputs, torch.Tensor):
            raise OptionError(_UNFIT)
        if inputs.ndim == 5 and self._input_axes == 3:  # Several views of each image.
            inputs, labels = inputs.flatten(0, 1), labels.repeat_interleave(inputs.shape[1], dim=0)
        if labels.ndim == 1 and (self.task == "multiclass" or not labels.is_floating_point()) and (labels == -1).any():
            raise DataError(
                "A sample has the label -1, which stands for no label, so the default model cannot be trained or "
                "scored on it. Give it a class, use `predict`, or give a model that needs no labels with `--model`."
            )
        if self.task == "multiclass":
            return self._measure_classes(inputs, labels)
        if labels.numel() != len(labels) * self._outputs:
            raise OptionError(
                f"With `task` {self.task}, the model needs {self._outputs} targets for each sample, but a batch of "
                f"them has the shape {tuple(labels.shape)}."
            )
        outputs = self(inputs)
        targets = labels.reshape(outputs.shape).to(torch.promote_types(outputs.dtype, torch.float32))
        if self.task == "regression":
            errors = outputs - targets
            loss = (errors / self.target_std).square().mean()
            return {"loss": (loss, len(labels)), "mae": (errors.abs(), 1), "mse": (errors.square(), 1)}
        loss = nn.functional.binary_cross_entropy_with_logits(outputs, targets)
        found, true = outputs > 0, targets > 0.5
        # Micro F1 is the share that is right among the tags found and the true tags together.
        f1 = torch.cat([true[found], found[true]])
        return {"loss": (loss, len(labels)), "acc": (found == true, 1), "f1": (f1, 1)}

    def _measure_classes(self, inputs: torch.Tensor, labels: torch.Tensor) -> Measures:
        soft = labels.ndim == 2 and labels.is_floating_point()
        fractions = not soft and labels.is_floating_point() and (labels % 1).any()
        if fractions or (soft and labels.shape[1] != self._outputs):
            raise OptionError(_UNFIT)
        logits = self(inputs)
        classes = labels.argmax(1) if soft else labels.long().flatten()
        loss = nn.functional.cross_entropy(logits, labels if soft else classes)
        # Each sample's 0 or 1, rather than a rounded mean, keeps accuracy exact.
        return {"loss": (loss, len(labels)), "acc": (logits.argmax(1) == classes, 1)}

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return the probability of each class, or a regression's values."""
        outputs = self(batch if isinstance(batch, torch.Tensor) else batch[0])
        if self.task == "regression":
            return outputs
        return outputs.sigmoid() if self.task == "multilabel" else outputs.softmax(1)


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
