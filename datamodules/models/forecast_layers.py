"""The layers of `Forecaster`. Their values have the shape (batch, *step, time)."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import widened

Shape = tuple[int, ...]
Total = Callable[[torch.Tensor], torch.Tensor]
"""Adds up the sums of all ranks."""

_MOST_WEIGHTS = 10_000_000
_FARTHEST = 10
"""In standard deviations."""
_ROUNDING = 1e-6
_FREQUENCIES = 1, 2, 4, 8
_EFFECT_GAIN = 10
"""Lets an effect of several times the noise grow in tens of steps."""


class Across(nn.Module):
    """Maps one step of an input to one step of a label."""

    def __init__(self, given: Shape, wanted: Shape) -> None:
        super().__init__()
        grid = 2 * (len(given) >= 2 and given[-2:] == wanted[-2:])
        self._given, self._wanted = given[: len(given) - grid], wanted[: len(wanted) - grid]
        if (size := math.prod(self._given) * math.prod(self._wanted)) > _MOST_WEIGHTS:
            raise OptionError(
                f"The default model would need {size:,} weights to map steps of shape {given} to {wanted}. Give a "
                "`--model`."
            )
        self.linear = zeroed(nn.Linear(math.prod(self._given), math.prod(self._wanted), bias=False))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        rest = values.shape[1 + len(self._given) :]
        mapped = self.linear(values.reshape(len(values), -1, *rest).movedim(1, -1))
        return mapped.movedim(-1, 1).reshape(len(values), *self._wanted, *rest)


class RunningScale(nn.Module):
    """The mean and standard deviation of each entry in the batches that it was shown. A grid's points share theirs."""

    mean: torch.Tensor
    std: torch.Tensor
    batches: torch.Tensor

    def __init__(self, step: Shape) -> None:
        super().__init__()
        shape = (1, *step, 1) if len(step) < 2 else (1, *step[:-2], 1, 1, 1)
        for name in "mean", "std", "batches":
            self.register_buffer(name, torch.zeros(shape))

    def observe(self, values: torch.Tensor, total: Total) -> None:
        """Take in a batch, less its NaN."""
        values, mean, variance = widened(values), widened(self.mean), widened(self.std).square()
        count, sums = total(torch.stack([self._sums(values.isfinite()), self._sums(values - mean)]))
        shift = sums / count.clamp(min=1)
        own = total(self._sums((values - mean - shift).square())) / count.clamp(min=1)
        self.batches += count > 0
        share = (count > 0) / widened(self.batches).clamp(min=1)
        self.mean.copy_(mean + share * shift)
        self.std.copy_((variance + share * (own - variance + (1 - share) * shift.square())).sqrt())

    @property
    def unit(self) -> torch.Tensor:
        """The standard deviation, or 1 where nothing has varied."""
        return widened(torch.where(self.std > _ROUNDING * self.mean.abs(), self.std, 1))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Standardise them. NaN becomes 0."""
        return ((widened(values) - self.mean) / self.unit).nan_to_num(0).clamp(-_FARTHEST, _FARTHEST)

    def _sums(self, values: torch.Tensor) -> torch.Tensor:
        return widened(values).nan_to_num(0, 0, 0).sum_to_size(self.mean.shape)


class Unit(nn.Module):
    """How far a window's labels can be expected to stray from the level of their past.

    It follows the spread of that past as far as spreads foretold it in training: wholly among series of unlike sizes,
    and hardly in one steady series, where a calm stretch should not shrink the effect of a holiday. A past that is
    flat, as a closed shop's is, has a unit only as far as flat pasts came to an end in training, as nights do.
    """

    def __init__(self) -> None:
        super().__init__()
        self.logs = RunningScale((4,))
        self.awakenings = RunningScale(())

    def observe(self, past: torch.Tensor, label: torch.Tensor, total: Total) -> None:
        """Take in a batch."""
        level = past.nanmean(-1, keepdim=True)
        before, after = (_spread(values, level).log().flatten() for values in (past, label))
        pairs = torch.stack([before, after, before - after])
        self.logs.observe(torch.cat([pairs.where(pairs[2].isfinite(), torch.nan), after[None]])[None], total)
        self.awakenings.observe(
            after.isfinite().float().where(before.isneginf() & ~after.isnan(), torch.nan)[None], total
        )

    @property
    def slope(self) -> torch.Tensor:
        """From 0 to 1: that of the logarithm of the labels' distance, over that of the past's spread."""
        before, after, apart, _ = widened(self.logs.std).flatten().square()
        return torch.where(before > 0, (before + after - apart) / (2 * before), 1).clamp(0, 1)

    def forward(self, past: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
        usual, _, _, distance = widened(self.logs.mean).flatten().exp()
        own = ((spread := _spread(past, level).nan_to_num(0)) / usual).clamp(min=_ROUNDING)
        own = (own**self.slope * torch.where(spread > 0, 1, widened(self.awakenings.mean).flatten())).clamp(
            min=_ROUNDING
        )
        has_spreads = (self.logs.batches.flatten()[0] > 0) | ((self.logs.batches == 0).all() & (past.shape[-1] > 1))
        return torch.where(has_spreads, usual * own, distance)


class Floor(nn.Module):
    """Knows which entries of a label were never negative: as batches had them, and with `standardize` undone."""

    def __init__(self, step: Shape) -> None:
        super().__init__()
        self.served, self.undone = RunningScale(step), RunningScale(step)

    def observe(self, served: torch.Tensor, undone: torch.Tensor, total: Total) -> None:
        """Take in where a batch is negative."""
        self.served.observe(served.float(), total)
        self.undone.observe(undone.float(), total)

    def forward(self, forecast: torch.Tensor, negative: torch.Tensor | None, is_undone: bool) -> torch.Tensor:
        """Raise those entries to 0, but for where the look-back is `negative`."""
        shares = self.undone if is_undone else self.served
        holds = (shares.batches > 0) & (shares.mean == 0)
        return forecast.masked_fill(
            (forecast < 0) & (holds if negative is None else holds & ~negative.any(-1, True)), 0
        )


class Effect(nn.Module):
    """A small network from one step of the future inputs to the same step of a label."""

    def __init__(self, given: Mapping[str, Shape], numbers: list[str], wanted: Shape) -> None:
        super().__init__()
        self._grid = wanted[-2:] if len(wanted) >= 2 else ()
        self._fields = [name for name, step in given.items() if self._grid and step[-2:] == self._grid]
        self._names, self._entries = list(given), wanted[: len(wanted) - len(self._grid)]
        # Waves let it learn a sharp shape, such as that of rush hours, in few steps. A field has no room for them.
        self._waved, width = ([], 8) if self._fields else ([name for name in numbers if len(given[name]) < 2], 64)
        sizes = {name: math.prod(step[:-2] if name in self._fields else step) for name, step in given.items()}
        size = sum(sizes.values()) + 2 * len(_FREQUENCIES) * sum(sizes[name] for name in self._waved)
        self.hidden = nn.Sequential(nn.Linear(size, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.head = zeroed(nn.Linear(width, math.prod(self._entries), bias=False))

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        grid = inputs[self._fields[0]].shape[-3:-1] if self._fields else (1,) * len(self._grid)
        parts = []
        for name in self._names:
            count, *_, steps = (rows := inputs[name]).shape
            rows = rows.reshape(count, -1, math.prod(grid) if name in self._fields else 1, steps).movedim(1, -1)
            parts.append(rows.expand(-1, math.prod(grid), -1, -1))
            if name in self._waved:
                parts += [wave(rows * each) for each in _FREQUENCIES for wave in (torch.sin, torch.cos)]
        effect = widened(self.head(self.hidden(torch.cat(parts, -1)))) * _EFFECT_GAIN
        return effect.movedim(-1, 1).reshape(count, *self._entries, *grid, steps)


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Return the layer, with all its parameters 0."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _spread(values: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
    """Return the distance from the level over time. It is 0 if only rounding parts them."""
    spread = (values - level).square().nanmean(-1, keepdim=True).sqrt()
    return spread * (spread > _ROUNDING * level.abs())
