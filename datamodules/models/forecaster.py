"""A linear forecaster, from windows of inputs to windows of labels."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import Measures, widened
from datamodules.models.named import NamedBaseline

_MOST_WEIGHTS = 10_000_000


class Forecaster(NamedBaseline):
    """One linear map from the steps of the look-back to those of the horizon, shared by all entries of all labels.

    It continues each label's own past, less that window's mean. Each other input adds a linear term of its own. Fields
    on one grid, which is their last two axes, are mapped point by point, so the model fits any resolution.

    The loss is the weighted mean squared error over all the labels' values that are not NaN. It also logs `mae`.

    Args:
        input_shapes: The shape of each of a sample's inputs. The command line takes them from the data.
        label_shapes: The shape of each of its labels. The command line takes them from the data.
        category_counts: How many numbers each input of categories can have. The command line takes them from the data.
        lr: The peak learning rate of the one-cycle schedule.
        weight_decay: AdamW's weight decay.
    """

    def __init__(
        self,
        input_shapes: dict[str, tuple[int, ...]],
        label_shapes: dict[str, tuple[int, ...]],
        category_counts: dict[str, int] | None = None,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__(label_shapes, category_counts, lr, weight_decay)
        self.save_hyperparameters()
        lookbacks, horizons = (
            {shape[:1] for shape in map(tuple, part.values())} for part in (input_shapes, label_shapes)
        )
        if len(lookbacks) != 1 or len(horizons) != 1 or () in lookbacks | horizons:
            raise OptionError(
                f"Forecaster needs time as the first axis of every sample, as `lookback` gives it, not the inputs "
                f"{input_shapes} and the labels {label_shapes}. Give a `--model`, such as datamodules.models.mlp.MLP."
            )
        ((lookback,),), ((horizon,),) = lookbacks, horizons
        steps = {
            name: (*shape[1:], *filter(None, [self.embedded_widths.get(name)])) for name, shape in input_shapes.items()
        }
        self._labels = {name: tuple(shape[1:]) for name, shape in label_shapes.items()}
        self._continued = [name for name, step in self._labels.items() if steps.get(name) == step]
        self.own_past = _zeroed(nn.Linear(lookback, horizon)) if self._continued else None
        self._pairs = [
            (name, label)
            for label in self._labels
            for name in steps
            if name not in self._continued or label not in self._continued
        ]
        self._others = list(dict.fromkeys(name for name, _ in self._pairs))
        self.in_time = nn.ModuleList(nn.Linear(lookback, horizon) for _ in self._others)
        self.across = nn.ModuleList(_Across(steps[name], self._labels[label]) for name, label in self._pairs)

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return each label's forecast."""
        features = {name: self.features(name, rows).movedim(1, -1) for name, rows in inputs.items()}
        terms: dict[str, list[torch.Tensor]] = {label: [] for label in self._labels}
        for name in self._continued:
            assert self.own_past is not None
            level = widened(features[name]).mean(-1, keepdim=True)
            terms[name].append(self.own_past((features[name] - level).to(self.dtype)) + level)
        ahead = {name: layer(features[name]) for name, layer in zip(self._others, self.in_time, strict=True)}
        for (name, label), layer in zip(self._pairs, self.across, strict=True):
            terms[label].append(widened(layer(ahead[name])))
        return {label: sum(own[1:], own[0]).movedim(-1, 1) for label, own in terms.items()}

    def measure(self, batch: Any) -> Measures:
        inputs, labels, weights = batch[:3]
        squares, sizes, counts = [], [], []
        for name, output in self(inputs).items():
            errors, count = self.errors(name, output, labels[name])
            squares.append((errors.square() * weights.get(name, 1)).sum())
            sizes.append(errors.detach().abs().sum())
            counts.append(count)
        count = torch.stack(counts).sum()
        loss, mae = (torch.stack(sums).sum() / count.clamp(min=1) for sums in (squares, sizes))
        return {"loss": (loss, count), "mae": (mae, count)}


class _Across(nn.Module):
    """Maps one step of an input to one step of a label. Time is the last axis."""

    def __init__(self, given: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        super().__init__()
        grid = 2 * (len(given) >= 2 and given[-2:] == wanted[-2:])
        self._given, self._wanted = given[: len(given) - grid], wanted[: len(wanted) - grid]
        if (size := math.prod(self._given) * math.prod(self._wanted)) > _MOST_WEIGHTS:
            raise OptionError(
                f"The default model would need {size:,} weights to map steps of shape {given} to {wanted}. Give a "
                "`--model`."
            )
        self.linear = _zeroed(nn.Linear(math.prod(self._given), math.prod(self._wanted), bias=False))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        rest = values.shape[1 + len(self._given) :]
        mapped = self.linear(values.reshape(len(values), -1, *rest).movedim(1, -1))
        return mapped.movedim(-1, 1).reshape(len(values), *self._wanted, *rest)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
