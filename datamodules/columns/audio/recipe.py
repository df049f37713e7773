"""Make a batch of sound: choose each clip's stretch, read and augment it, and lay out the batch."""

import numpy as np
import torch

from datamodules.columns.audio.clips import Clips, Waveform
from datamodules.index import Ticket, derive, hashes
from datamodules.index.keys import to_unit
from datamodules.loader import Recipe


class AudioRecipe(Recipe):
    """Yields `input_values` and `attention_mask`. `width` is the samples that `duration` stands for."""

    def __init__(self, clips: Clips, width: int | None, training: bool) -> None:
        super().__init__(clips, None)
        self._clips, self._width, self._training = clips, width, training

    def waveforms(self, ticket: Ticket) -> list[Waveform]:
        """Return the ticket's clips, before they are padded."""
        lengths = self._clips.lengths[ticket.indices]
        spare = np.maximum(lengths - self._width, 0) if self._width else 0 * lengths
        draws = to_unit(hashes(derive("stretch"), ticket.keys.view(np.int64)))
        starts = (draws * (spare + 1)).astype(np.int64) if self._training else spare // 2
        stretches = zip(ticket.indices.tolist(), starts.tolist(), strict=True)
        return [self._clips.waveform(index, start, self._width) for index, start in stretches]

    def batch(self, ticket: Ticket) -> dict[str, torch.Tensor]:
        waveforms = self.waveforms(ticket)
        lengths = np.array(list(map(len, waveforms)))
        mask = np.arange(self._width or lengths.max()) < lengths[:, None]
        values = np.zeros(mask.shape, np.float32)
        values[mask] = np.concatenate(waveforms)
        return {"input_values": torch.from_numpy(values), "attention_mask": torch.from_numpy(mask).long()}
