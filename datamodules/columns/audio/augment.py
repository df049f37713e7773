"""The built-in augmentations of sound, and a user's own transform."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.columns.audio.clips import Waveform
from datamodules.errors import OptionError
from datamodules.index import Floats, Keys
from datamodules.index.keys import uniform

_WIDEST = np.array([15 / 80, 15 / 80, 0.1, 0.1])
"""At a strength of 1, the largest share that each mask covers: two of the mel scale, and two of the clip."""


class Amounts(NamedTuple):
    """What an augmentation draws from: the range between two values, or else one of the values."""

    values: tuple[float, ...]

    def draw(self, keys: Keys, operation: str) -> Floats:
        """Return an amount for each key."""
        (draws,) = uniform(keys, operation, 1)
        if len(self.values) == 2:
            return self.values[0] + draws * (self.values[1] - self.values[0])
        return np.take(self.values, (draws * len(self.values)).astype(np.int64))


class Masks(NamedTuple):
    """SpecAugment's masks for one clip. Each is a start and an end, as shares of the mel scale or of the clip."""

    bands: Floats
    times: Floats

    def fill(self, mels: np.ndarray, value: float) -> None:
        """Mask an array of bands by frames in place."""
        for low, high in np.rint(self.bands * mels.shape[0]).astype(int):
            mels[low:high] = value
        for start, end in np.rint(self.times * mels.shape[1]).astype(int):
            mels[:, start:end] = value


def draw_masks(keys: Keys, strength: float) -> list[Masks]:
    """Return the masks of each key."""
    sizes, places = uniform(keys, "spec_augment", 8).reshape(2, 4, -1).transpose(0, 2, 1)
    sizes = sizes * _WIDEST * strength
    starts = places * (1 - sizes)
    return [Masks(spans[:2], spans[2:]) for spans in np.stack([starts, starts + sizes], 2)]


def masked_waveform(waveform: Waveform, masks: Masks | None, rate: int) -> Waveform:
    """Return a clip with the masks' frequencies filtered out, and silence at their times.

    That is what masking its spectrogram comes to, since the bands are the same in every frame.
    """
    if masks is None:
        return waveform
    from scipy.fft import irfft, next_fast_len, rfft

    size = next_fast_len(len(waveform) + rate // 20, real=True)  # With room, lest the end ring into the start.
    spectrum = rfft(waveform, size)
    hertz = 700 * np.expm1(masks.bands * np.log1p(rate / 2 / 700))
    for low, high in np.rint(hertz / rate * size).astype(int):
        spectrum[low:high] = 0
    filtered: Waveform = irfft(spectrum, size)[: len(waveform)]
    for start, end in np.rint(masks.times * len(waveform)).astype(int):
        filtered[start:end] = 0
    return filtered


class OwnTransform:
    """Calls a user's function of a waveform in the way that it expects, and checks what it returns."""

    def __init__(self, function: Callable[..., Any], option: str, rate: int, longest: int | None) -> None:
        self._function, self._option, self._longest = function, option, longest
        self._takes_tensors = isinstance(function, torch.nn.Module)
        self._more: tuple[int, ...] = ()
        self._named: dict[str, int] = {}
        with suppress(ValueError):  # Functions written in C may have no signature.
            parameters = inspect.signature(getattr(function, "forward", function)).parameters
            needed = [p for p in parameters.values() if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
            if len(needed) == 2:
                self._more = (rate,)
            elif "sample_rate" in parameters:
                self._named = {"sample_rate": rate}

    def __call__(self, waveform: Waveform) -> Waveform:
        given = torch.tensor(waveform) if self._takes_tensors else waveform.copy()
        result = self._function(given, *self._more, **self._named)
        made = result.detach().numpy() if isinstance(result, torch.Tensor) else result
        if not isinstance(made, np.ndarray) or made.dtype.kind != "f" or not 0 < made.size == max(made.shape or [0]):
            got = f"{made.dtype} of shape {made.shape}" if isinstance(made, np.ndarray) else type(made).__name__
            raise OptionError(f"`{self._option}` must return a mono waveform of floats, and it gave {got}.")
        made = made.astype(np.float32).ravel()
        if not np.isfinite(made).all():
            raise OptionError(f"`{self._option}` gave NaN or infinite values. Make it return finite ones.")
        if self._longest and len(made) > self._longest:
            raise OptionError(
                f"`{self._option}` gave {len(made):,} samples, and the model of `preprocessing` takes at most "
                f"{self._longest:,}. Make it return fewer."
            )
        return made
