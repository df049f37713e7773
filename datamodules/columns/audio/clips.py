"""The source of sound: a clip for each row, in mono and at one rate."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import DataError, DataModuleError
from datamodules.extras import optional
from datamodules.index import Ints
from datamodules.index.windows import StoredOrder
from datamodules.loader import Source
from datamodules.rows import FileKind, Files
from datamodules.storage.reads import Read

Waveform = NDArray[np.float32]

SOUNDS = FileKind(
    "audio file",
    (".wav", ".flac", ".ogg", ".mp3"),
    usual_columns=("audio", "audio_filepath", "audio_path", "wav"),
    skip_option="on_bad_audio",
)


class Clips(Source):
    """The sounds in a field of files, from any container."""

    file_suffixes = SOUNDS.suffixes

    def __init__(self, files: Files, rate: int) -> None:
        self.files, self.rate = files, rate
        self.reads_remotely, self.block_starts = files.is_remote, files.block_starts
        self.lengths = np.array([self._length(index) for index in range(len(files))], np.int64)
        """The samples in each whole clip, at `rate`."""

    def __len__(self) -> int:
        return len(self.files)

    def waveform(self, index: int, start: int = 0, count: int | None = None) -> Waveform:
        """Return `count` samples of a clip from `start` on, or all that it has. Both are counted at `rate`."""
        with self._reading(index):
            content = io.BytesIO(self.files.content(index))
            channels, rate = optional("soundfile", "audio").read(content, dtype="float32", always_2d=True)
        mono = channels[slice(*self._part(index, len(channels), rate))].mean(axis=1)
        whole = mono if rate == self.rate else optional("soxr", "audio").resample(mono, rate, self.rate)
        return whole[start : None if count is None else start + count]

    def read(self, indices: Ints) -> list[Waveform]:
        return list(map(self.waveform, indices.tolist()))

    def sample_lengths(self) -> Ints:
        return self.lengths

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return self.files.reads(indices) if self.reads_remotely else ()

    def stretch_reads(self, indices: Ints, starts: Ints, counts: Ints | int | None) -> Sequence[Read]:
        """Return what `waveform` will ask a store for, given each of these."""
        return self.remote_reads(indices)

    def stored_order(self) -> StoredOrder | None:
        return self.files.stored_order()

    def fingerprint(self) -> dict[str, str]:
        return self.files.fingerprint()

    def describe(self, index: int) -> str:
        return self.files.describe(index)

    def files_of(self, index: int) -> list[str]:
        return [self.describe(index)]

    def _length(self, index: int) -> int:
        with self._reading(index):
            header = optional("soundfile", "audio").info(io.BytesIO(self.files.content(index)))
        first, stop = self._part(index, header.frames, header.samplerate)
        return int((stop - first) * self.rate / header.samplerate + 0.5)

    def _part(self, index: int, frames: int, rate: int) -> tuple[int, int]:
        if self.files.parts is None:
            return 0, frames
        offset, duration = self.files.parts[index].tolist()
        first = round(offset * rate)
        stop = frames if np.isnan(duration) else first + round(duration * rate)
        if first >= frames or stop > frames + rate / 10:
            raise DataError(f"{self.describe(index)} lasts {frames / rate:g} s, and its part runs past its end.")
        return first, min(stop, frames)

    @contextmanager
    def _reading(self, index: int) -> Iterator[None]:
        try:
            yield
        except DataModuleError:
            raise
        except (OSError, RuntimeError, ValueError) as error:
            raise DataError(f"Cannot read {self.describe(index)}: {error}.{SOUNDS.or_skip()}") from error
