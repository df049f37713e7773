"""Make a batch of sound: choose each clip's stretch, read and augment it, and lay out the batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datamodules.columns.audio.augment import Amounts, OwnTransform, draw_masks
from datamodules.columns.audio.clips import Clips, Waveform
from datamodules.columns.audio.extractors import Batch, ClipError, Extractor
from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.index import Floats, Ints, Ticket
from datamodules.index.keys import uniform
from datamodules.loader import Recipe
from datamodules.loader.transforms import transform_each
from datamodules.storage.reads import Read


@dataclass(eq=False)
class AudioRecipe(Recipe):
    """Yields what the extractor makes. The steps come in the order of the fields."""

    source: Clips
    extractor: Extractor
    training: bool
    width: int | None
    """The samples that `duration` stands for."""
    speeds: Amounts | None = None
    gains: Amounts | None = None
    transform: OwnTransform | None = None
    mask_strength: float = 0

    labels = None

    def remote_reads(self, ticket: Ticket) -> Sequence[Read]:
        starts, counts, _ = self._stretches(ticket)
        return self.source.stretch_reads(ticket.indices, starts, counts)

    def batch(self, ticket: Ticket) -> Batch:
        waveforms = self.waveforms(ticket)
        masks = draw_masks(ticket.keys, self.mask_strength) if self.mask_strength else [None] * len(waveforms)
        try:
            return self.extractor.batch(waveforms, self.width, masks, ticket.keys)
        except ClipError as error:
            (slot,) = error.args
            raise DataError(
                f"The model of `preprocessing` cannot take {self.source.describe(int(ticket.indices[slot]))}, which "
                f"lasts {len(waveforms[slot]) / self.source.rate:g} s: {error.__cause__}. Mend or remove it."
            ) from error.__cause__

    def waveforms(self, ticket: Ticket) -> list[Waveform]:
        """Return the ticket's clips, before they are masked and padded."""
        indices = ticket.indices.tolist()
        waveforms = list(map(self._played, indices, *(part.tolist() for part in self._stretches(ticket))))
        if self.gains:
            factors = 10 ** (self.gains.draw(ticket.keys, "gain") / 20)
            waveforms = [waveform * factor for waveform, factor in zip(waveforms, factors.tolist(), strict=True)]
        if self.transform:
            made = transform_each(waveforms, ticket.keys, self.transform, lambda at: self.source.describe(indices[at]))
            waveforms = [own[max(len(own) - self.width, 0) // 2 :][: self.width] if self.width else own for own in made]
        return waveforms

    def _stretches(self, ticket: Ticket) -> tuple[Ints, Ints, Floats]:
        """Return where to start in each clip, how many samples to read, and how fast to play them."""
        lengths = self.source.lengths[ticket.indices]
        speeds = self.speeds.draw(ticket.keys, "speed") if self.speeds else np.ones(len(lengths))
        if self.width is None:
            return 0 * lengths, lengths, np.maximum(speeds, lengths / (self.extractor.longest or np.inf))
        counts = np.minimum(np.ceil(self.width * speeds).astype(np.int64), lengths)
        spare, (draws,) = lengths - counts, uniform(ticket.keys, "stretch", 1)
        return (draws * (spare + 1)).astype(np.int64) if self.training else spare // 2, counts, speeds

    def _played(self, index: int, start: int, count: int, speed: float) -> Waveform:
        waveform, rate = self.source.waveform(index, start, count), self.source.rate
        if speed == 1 or count < speed:
            return waveform
        return optional("soxr", "audio").resample(waveform, rate * speed, rate)[: self.width or self.extractor.longest]
