"""The mel filter bank, which batches, baselines and pictures of sound share."""

from functools import cache

import numpy as np

from datamodules.index import Floats

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic from there.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


@cache
def mel_filters(rate: int, fft_size: int, bands: int) -> Floats:
    """Return triangles of equal area from 0 Hz to half the rate, as `(bands, fft_size // 2 + 1)`. Do not write to it.

    These are librosa's defaults, and at 16 kHz with 400 points, Whisper's filters.
    """
    top = rate / 2 / _KNEE_HERTZ
    mels = np.linspace(0, _KNEE_MELS * top if top < 1 else _KNEE_MELS + np.log(top) / _LOG_STEP, bands + 2)
    corners = _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)))
    low, peak, high = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    hertz = np.fft.rfftfreq(fft_size, 1 / rate)
    return np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0) * 2 / (high - low)
