"""What `inspect` reads and draws of sound."""

from collections.abc import Iterator, Mapping
from typing import Any

from datamodules.columns.audio.clips import Clips, Waveform
from datamodules.columns.audio.extractors import Extractor, Waveforms, WhisperFeatures
from datamodules.columns.audio.read.header import Header
from datamodules.columns.audio.recipe import AudioRecipe
from datamodules.index import Ints, Ticket
from datamodules.loader.durations import Durations
from datamodules.loader.inspected import Sound

SECONDS_DRAWN = 30
_READ_AT_ONCE = 1 << 22  # Samples.


class Stretches(Clips):
    """Clips of which a batch takes `width` samples, if that is set, for a model that may have a `longest`."""

    compared_in_threads = True
    width: int | None = None
    longest: int | None = None

    def sample_lengths(self) -> Ints | None:  # type: ignore[override]
        return None if self.width else self.lengths

    def durations(self, indices: Ints) -> Durations:
        self._measure(indices)
        headers = dict(zip(Header._fields, self._headers[self._numbers[indices]].T, strict=True))
        taken, longest = (samples and samples / self.rate for samples in (self.width, self.longest))
        return Durations(self.lengths[indices] / self.rate, headers["rate"], headers["channels"], taken, longest)

    def compared_sample(self, index: int) -> Iterator[Waveform]:
        """A recording of hours comes in pieces."""
        starts = range(0, max(self.lengths[index], 1), _READ_AT_ONCE)
        return (self.waveform(index, start, _READ_AT_ONCE) for start in starts)


class ShownAudio(AudioRecipe):
    """Adds each clip's waveform to the batch, since not every model has a mask that tells where the padding starts."""

    def batch(self, ticket: Ticket) -> dict[str, Any]:
        seconds = self.source.lengths[ticket.indices] / self.source.rate
        return super().batch(ticket) | {"waveform": self.waveforms(ticket), "seconds": seconds}


def shown_sound(sample: Mapping[str, Any], extractor: Extractor) -> Sound:
    """Return the real part of one of its samples. For features whose axes are unknown, that is the waveform."""
    waveform, mels = sample["waveform"], None
    if isinstance(extractor, Waveforms):
        waveform = sample["input_values"][: len(waveform)].numpy().copy()
    elif isinstance(extractor, WhisperFeatures):
        features = sample["input_features"].numpy()
        mels = features[:, : -(-len(waveform) * features.shape[1] // extractor.longest)].copy()
    return Sound(waveform, extractor.rate, mels, float(sample["seconds"]))
