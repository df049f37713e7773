"""A forecaster, from windows of inputs to windows of labels."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from datamodules.errors import DataError, OptionError
from datamodules.models.baseline import Measures, widened
from datamodules.models.forecast_layers import Across, Effect, Floor, RunningScale, Total, Unit, zeroed
from datamodules.models.named import NamedBaseline

_GAIN = 24
"""Over the root of the look-back, it scales the map's weights, so that a short map is learned as soon as a long one."""
_RECENCY = 4
"""The logarithm of how much more the last step counts in the moving average than the first."""


class Forecaster(NamedBaseline):
    """One linear map from the steps of the look-back to those of the horizon, shared by all entries of all labels.

    It continues each label's own past, and starts as a moving average. A small network gives the effect of the future
    inputs at each step, which is taken out of the past and added to the forecast. Each other input adds a linear term.
    Both count in units of the window's own ups and downs, so series of any size can share the model. The first epoch
    measures the scale of the inputs. Fields on one grid, which is their last two axes, are mapped point by point, so
    the model fits any resolution. A label that was never negative in the first epoch, nor in the look-back, is not
    predicted below 0.

    The loss is the weighted mean squared error over the labels' values that are not NaN and have a weight other than
    0. It also logs `mae`, their mean absolute error with `standardize` undone.

    Args:
        input_shapes: The shape of each of a sample's inputs. The command line takes them from the data.
        label_shapes: The shape of each of its labels. The command line takes them from the data.
        category_counts: How many numbers each input of categories can have. The command line takes them from the data.
        lr: The peak learning rate of the one-cycle schedule.
        weight_decay: AdamW's weight decay.
        rules_version: With 1, it is the model of 0.2.0, whose terms have one scale for all windows. The command line
            takes it from the data. Weights that are loaded bring their own model.
    """

    def __init__(
        self,
        input_shapes: dict[str, tuple[int, ...]],
        label_shapes: dict[str, tuple[int, ...]],
        category_counts: dict[str, int] | None = None,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
        rules_version: int | None = None,
    ) -> None:
        super().__init__(label_shapes, category_counts, lr, weight_decay)
        self.save_hyperparameters()
        lengths, horizons = (
            {shape[0] if shape else 0 for shape in part.values()} for part in (input_shapes, label_shapes)
        )
        lookback, horizon = min(lengths), min(horizons)
        if not (lookback and horizon) or len(horizons) > 1 or lengths - {lookback, lookback + horizon}:
            raise OptionError(
                f"Forecaster needs time as the first axis of every sample, as `lookback` gives it, not the inputs "
                f"{input_shapes} and the labels {label_shapes}. Give a `--model`, such as datamodules.models.mlp.MLP."
            )
        self._lookback, self._horizon, self._needs_units = lookback, horizon, len(lengths) > 1
        steps = {
            name: (*shape[1:], *filter(None, [self.embedded_widths.get(name)])) for name, shape in input_shapes.items()
        }
        self._future = {name: steps[name] for name, shape in input_shapes.items() if shape[0] > lookback}
        self._labels = {name: tuple(shape[1:]) for name, shape in label_shapes.items()}
        self._continued = [name for name, step in self._labels.items() if steps.get(name) == step]
        if not (self._future or self._continued) and lookback > horizon:  # Shapes cannot tell if all are known ahead.
            self._future = steps
        self.own_past = zeroed(nn.Linear(lookback, horizon)) if self._continued else None
        self._pairs = [
            (name, label)
            for label in self._labels
            for name in steps
            if name not in self._continued or label not in self._continued
        ]
        self._others = list(dict.fromkeys(name for name, _ in self._pairs))
        self.in_time = nn.ModuleList(nn.Linear(input_shapes[name][0], horizon) for name in self._others)
        self.across = nn.ModuleList(Across(steps[name], self._labels[label]) for name, label in self._pairs)
        self._numbers = {name: steps[name] for name in self._others if name not in self.embedded_widths}
        self._build(has_units=rules_version != 1 or self._needs_units)
        self.register_load_state_dict_pre_hook(_match_weights)

    def _build(self, has_units: bool) -> None:
        """Add what the model of 0.2.0 lacks, or take it away."""
        numbers, labels = (self._numbers, self._labels) if has_units else ({}, {})
        self.scales = nn.ModuleList(map(RunningScale, numbers.values()))
        self.units = nn.ModuleList(Unit() if n in self._continued else RunningScale(step) for n, step in labels.items())
        self.floors = nn.ModuleList(map(Floor, labels.values()))
        waved = [name for name in self._future if name in numbers]
        self.effects = nn.ModuleList(Effect(self._future, waved, step) for step in labels.values() if self._future)
        self.to(self.device, self.dtype)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self.current_epoch == 0 and self.units:
            self._observe(batch, partial(self.trainer.strategy.reduce, reduce_op="sum"))

    def _observe(self, batch: Any, total: Total) -> None:
        scale: Any
        unit: Any
        floor: Any
        inputs, labels = batch[:2]
        for name, scale in zip(self._numbers, self.scales, strict=True):
            scale.observe(self._steps(name, inputs), total)
        for name, unit, floor in zip(self._labels, self.units, self.floors, strict=True):
            past = [self._steps(name, inputs)] if name in self._continued else []
            unit.observe(*past, self._steps(name, labels), total)
            floor.observe(self._steps(name, labels) < 0, self._negative(name, labels, batch), total)

    def _negative(self, name: str, part: Mapping[str, torch.Tensor], batch: Any) -> torch.Tensor:
        """Return where values are below 0 in the file's units, by more than scaling a 0 may have rounded it."""
        rows = self._real(name, part[name])
        rounding = 4 * max(torch.finfo(rows.dtype).eps, torch.finfo(torch.float32).eps) * widened(rows).abs()
        try:
            return (self.in_file_units({name: rows + rounding}, batch)[name] < 0).movedim(1, -1)
        except DataError:  # `batch_transforms` reshaped them, so any may be.
            return torch.ones_like(rows, dtype=torch.bool).movedim(1, -1)

    def _steps(self, name: str, part: Mapping[str, torch.Tensor]) -> torch.Tensor:
        return widened(self._real(name, part[name])).movedim(1, -1)

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return each label's forecast."""
        scaled = zip(self._numbers, self.scales, strict=False)
        features = {name: scale(self._steps(name, inputs)).to(self.dtype) for name, scale in scaled}
        features |= {n: self.features(n, inputs[n]).movedim(1, -1) for n in self._others if n not in features}
        ahead = {name: layer(features[name]) for name, layer in zip(self._others, self.in_time, strict=True)}
        terms: dict[str, Any] = dict.fromkeys(self._labels, 0)
        for (name, label), layer in zip(self._pairs, self.across, strict=True):
            terms[label] = terms[label] + widened(layer(ahead[name]))
        for place, label in enumerate(self._labels):
            first = 0 if label in self._continued else -self._horizon
            effect = self.effects[place]({n: features[n][..., first:] for n in self._future}) if self.effects else None
            unit: Any = self.units[place] if self.units else None
            if label in self._continued:
                terms[label] = self._continue(self._steps(label, inputs), unit, effect, terms[label])
            elif unit:
                terms[label] = unit.mean + unit.unit * (terms[label] + (0 if effect is None else effect))
        return {label: rows.movedim(-1, 1) for label, rows in terms.items()}

    def _continue(self, past: torch.Tensor, unit: Unit | None, effect: torch.Tensor | None, terms: Any) -> torch.Tensor:
        """Return the forecast of a label that has this past."""
        assert self.own_past is not None
        if unit is None:
            level = (past := past.masked_fill(past.isnan(), 0)).mean(-1, keepdim=True)
            return self.own_past((past - level).to(self.dtype)) + level + terms
        level, lookback = past.nanmean(-1, keepdim=True).nan_to_num(0), self._lookback
        past = (past - level).div_(size := unit(past, level)).nan_to_num_(0)
        if effect is not None:
            effect = effect - effect[..., :lookback].mean(-1, keepdim=True)
            # What the effect did in the look-back has widened the unit.
            effect = effect * (1 + effect[..., :lookback].square().mean(-1, keepdim=True)) ** (-unit.slope / 2)
            past, terms = past - effect[..., :lookback], terms + effect[..., lookback:]
        average = (past * torch.linspace(0, _RECENCY, lookback, device=past.device).softmax(0)).sum(-1, keepdim=True)
        mapped = widened(self.own_past(past.to(self.dtype))) * (_GAIN / math.sqrt(lookback))
        return level + size * (average + mapped + terms)

    def predicted(self, outputs: Mapping[str, torch.Tensor], batch: Any) -> Mapping[str, torch.Tensor]:
        forecasts = dict(self.in_file_units(outputs, batch))
        for name, floor in zip(self._labels, self.floors, strict=False):
            negative = self._negative(name, batch[0], batch) if name in self._continued else None
            forecasts[name] = floor(forecasts[name].movedim(1, -1), negative, bool(self._standardizer)).movedim(-1, 1)
        return forecasts

    def measure(self, batch: Any) -> Measures:
        inputs, labels, weights = batch[:3]
        squares, counts = [], []
        for name, output in (outputs := self(inputs)).items():
            errors, count = self.errors(name, output, labels[name], weights.get(name))
            squares.append((errors.square() * weights.get(name, 1)).sum())
            counts.append(count)
        count = torch.stack(counts).sum()
        return {"loss": (torch.stack(squares).sum() / count.clamp(min=1), count)} | self.absolute_error(outputs, batch)


def _match_weights(model: Forecaster, weights: Mapping[str, Any], prefix: str, *_: Any) -> None:
    """Make the model the one that these weights are of."""
    own = [name.removeprefix(prefix) for name in weights if name.startswith(prefix)]
    has_units = any(name.startswith("units.") for name in own)
    if own and has_units != bool(model.units) and not model._needs_units:
        model._build(has_units)
