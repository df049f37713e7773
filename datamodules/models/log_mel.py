"""What the baselines for sound hear of a batch of waveforms."""

import torch
from lightning.pytorch import LightningModule
from torch import nn

from datamodules.errors import OptionError
from datamodules.loader.mels import mel_filters
from datamodules.models.data import data_of

_WINDOW, _HOP = 0.025, 0.01
"""In seconds."""
_DECADES = 6
"""How far under a clip's peak its power is still told apart."""


class LogMel(nn.Module):
    """Gives a frame for each 10 ms, and at least one. A clip's frames depend neither on padding nor on other clips.

    A frame has `channels` values: each band's log power, measured from the clip's peak, and then that peak. So a
    louder recording differs in the last one alone.
    """

    def __init__(self, sample_rate: int, bands: int = 40) -> None:
        super().__init__()
        self.channels, self.hop = bands + 1, max(round(_HOP * sample_rate), 1)
        width = max(round(_WINDOW * sample_rate), 16)
        self._size = max(1 << (width - 1).bit_length(), 256)
        # They are no buffers, which a Trainer would round to 16 bits.
        self._window = torch.hann_window(width, dtype=torch.float32, device="cpu")
        self._filters = torch.tensor(mel_filters(sample_rate, self._size, bands), dtype=torch.float32, device="cpu")

    def forward(self, values: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return float32 `(B, channels, frames)` that is 0 in the padding, and a `(B, frames)` of which are real."""
        device = values.device
        with torch.autocast(device.type, enabled=False):
            window = self._window.to(device)
            spectra = torch.stft(
                values.float() * mask,
                self._size,
                self.hop,
                len(window),
                window,
                pad_mode="constant",
                return_complex=True,
            )
            power = self._filters.to(device) @ (spectra.real.square() + spectra.imag.square())
        is_real = torch.arange(power.shape[2], device=device) <= mask.sum(1, keepdim=True) // self.hop
        logs = (power * is_real[:, None]).clamp(min=1e-12).log10()
        peaks = logs.amax((1, 2), keepdim=True)
        bands = 1 + (logs - peaks).clamp(min=-_DECADES) * (2 / _DECADES)
        frames = torch.cat([bands, (peaks / _DECADES).expand(-1, 1, bands.shape[2])], 1)
        return frames * is_real[:, None], is_real


def check_rate(model: LightningModule) -> None:
    """Refuse a Trainer's data at another rate than the model's `sample_rate`, which would shift each pitch."""
    own = model.hparams["sample_rate"]
    if model._trainer and (rate := getattr(data_of(model), "sample_rate", own)) != own:
        raise OptionError(
            f"The data's `sample_rate` is {rate}, but the model's is {own}. Make them equal: files of any rate are "
            "resampled to the data's."
        )


def reach(flags: torch.Tensor) -> torch.Tensor:
    """Return the length of each row up to its last true flag."""
    return (flags * torch.arange(1, flags.shape[1] + 1, device=flags.device)).amax(1)
