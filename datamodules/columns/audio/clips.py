"""The source of sound: a clip for each row, in mono and at one rate."""

import copy
import math
import os
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules import limits
from datamodules.columns.audio.header_cache import cached_headers, cached_packet_starts, header_of
from datamodules.columns.audio.read import wav
from datamodules.columns.audio.read.formats import SOUNDS, Waveform, read_mono
from datamodules.columns.audio.read.header import FIRST_PLAIN, MP3, UNREAD, Header
from datamodules.columns.audio.read.mp3 import packet_starts
from datamodules.errors import DataError, DataModuleError
from datamodules.extras import optional
from datamodules.index import Ints, as_array
from datamodules.index.windows import StoredOrder
from datamodules.loader import Source, Split
from datamodules.rows import Files
from datamodules.rows.fields import ROUNDED
from datamodules.storage.extents import Extent
from datamodules.storage.reads import Read
from datamodules.storage.snapshot import changed

__all__ = ["SOUNDS", "Clips", "UnreadableAudio", "Waveform"]

_MARGIN = 128
"""Samples, at the lower of two rates. soxr's filter reaches no further."""
_SPARED_PLAIN, _SPARED_BY_SEEK, _SPARED_MP3 = 1 << 13, 1 << 17, 1 << 19
"""A file is read whole unless a stretch spares so many bytes."""
_FEW_PACKETS = 12_000
"""Those of a song. Finding them on a disk takes less time than decoding a few seconds, so they are not cached."""
_RATE, _FRAMES = map(Header._fields.index, ("rate", "frames"))


class UnreadableAudio(DataError):
    """One clip is missing, damaged, empty or too large."""


class _Stretch(NamedTuple):
    """The frames of a file that some samples of a row's clip are made from."""

    row: int
    header: Header
    first: int
    stop: int
    kept: slice
    """What is wanted of those, once they are resampled."""


class Clips(Source):
    """The sounds in a field of files, from any container.

    With `skips`, each file is decoded once, and `readable` leaves out the bad ones. With `is_capped`, a row is only
    looked at when `readable` is asked about it, and has no length until then.
    """

    file_suffixes = SOUNDS.suffixes

    def __init__(self, files: Files, rate: int, cache_root: Path, skips: bool = False, is_capped: bool = False) -> None:
        self.files, self.rate, self._cache_root, self._skips = files, rate, cache_root, skips
        self.reads_remotely, self.block_starts = files.is_remote, files.block_starts
        self._token, self._parts = os.urandom(8).hex(), files.parts
        self._numbers, self._first_rows = _distinct(files)
        self._entries: list[Path] = []
        self._headers = np.zeros((len(self._first_rows), len(Header._fields)), np.int64)
        self._entry_of = np.full(len(self._first_rows), -1, np.int16)
        self.lengths = np.zeros(len(files), np.int64)
        """The samples in each whole clip, at `rate`, or 0 for one that cannot be read."""
        if not is_capped:
            self._measure(slice(None))

    def __len__(self) -> int:
        return len(self.files)

    def waveform(self, index: int, start: int = 0, count: int | None = None) -> Waveform:
        """Return `count` samples of a clip from `start` on, or all that it has. Both are counted at `rate`."""
        try:
            stretch = self._stretch(index, start, count)
            mono = _Decoded(self, stretch).result() if self.reads_remotely else self._mono(stretch)
        except DataModuleError:  # It has named its own cause, which may be the cache.
            raise
        except (OSError, ValueError) as error:
            raise self._unreadable(index, error) from error
        if (rate := stretch.header.rate) != self.rate:
            mono = optional("soxr", "audio").resample(mono, rate, self.rate)
        return mono[stretch.kept]

    def stretch_reads(self, indices: Ints, starts: Ints, counts: Ints) -> Sequence[Read]:
        """Return what `waveform` will ask a store for, given each of these."""
        reads, whole = list[Read](), []
        for row, start, count in zip(indices.tolist(), starts.tolist(), counts.tolist(), strict=True):
            if not (self.reads_remotely and self.lengths[row]):
                continue
            _, header, first, stop, _ = stretch = self._stretch(row, start, count)
            if _is_read_whole(stretch) or (extent := self.files.extent(row)) is None:
                whole.append(row)
            elif header.codec >= FIRST_PLAIN and extent.request:
                reads.append(extent.request(*wav.byte_range(header, first, stop)))
            else:
                reads.append(_Decoded(self, stretch))
        return [*reads, *self.files.reads(np.array(whole, np.int64))] if whole else reads

    def readable(self, split: Split, name: str, skipped: set[str]) -> Split:
        """Refuse a split's first clip that is known to be bad. With `skips`, move all such from it to `skipped`."""
        self._measure(indices := as_array(split.indices))
        if not (bad := self.lengths[indices] == 0).any():
            return split
        first = int(indices[bad.argmax()])
        if not self._skips or bad.all():
            cause = self._fault(first)
            others = f" {bad.sum() - 1:,} more of the {len(bad):,} {name} clips are bad too." * int(bad.sum() > 1)
            raise UnreadableAudio(f"{self._unreadable(first, cause)}{others}") from cause
        skipped.update(map(self.describe, indices[bad].tolist()))
        warnings.warn(
            f"Skipped {bad.sum()} of the {len(split)} {name} clips as unreadable, such as {self.describe(first)}. "
            "`skipped_audio` lists them.",
            stacklevel=2,
        )
        return split.where(~bad)

    def in_order(self, indices: Ints) -> "Clips":
        """Return what to read these clips from, if every pass takes them in order."""
        if (files := self.files.in_order(indices)) is self.files:
            return self
        clips = copy.copy(self)
        clips.files, clips.reads_remotely = files, files.is_remote
        return clips

    def read(self, indices: Ints) -> list[Waveform]:
        return list(map(self.waveform, indices.tolist()))

    def sample_lengths(self) -> Ints:
        return self.lengths

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return self.stretch_reads(indices, 0 * indices, self.lengths[indices])

    def stored_order(self) -> StoredOrder | None:
        return self.files.stored_order()

    def fingerprint(self) -> dict[str, str]:
        return self.files.fingerprint()

    def describe(self, index: int) -> str:
        file = self.files.describe(index)
        offset, duration = (0, math.nan) if self._parts is None else self._parts[index].tolist()
        if math.isnan(duration):
            return f"{file} from {offset:.10g} s" if offset else file
        return f"{file} from {offset:.10g} to {offset + duration:.10g} s"

    def files_of(self, index: int) -> list[str]:
        return [self.files.describe(index)]

    def _measure(self, rows: Ints | slice) -> None:
        """Find these rows' lengths, from the headers of their files."""
        numbers, is_new = self._numbers[rows], np.zeros(len(self._headers), bool)
        is_new[numbers] = True
        if not len(new := np.flatnonzero(is_new & (self._entry_of < 0))):
            return
        headers, entry = cached_headers(self.files, self._first_rows[new], self._skips, self._cache_root)
        if len(new) == len(self._headers):
            self._headers = headers
        else:
            self._headers[new] = headers
        self._entry_of[new] = len(self._entries)
        self._entries.append(entry)
        rates, frames = (self._headers[:, field][self._numbers] for field in (_RATE, _FRAMES))
        self._parts = self.files.parts_in(frames / np.where(rates, rates, np.nan))
        if self._parts is not None:
            offsets, durations = self._parts.T
            rest, counts = frames - np.rint(offsets * rates), np.rint(durations * rates)
            frames = np.where(counts > rest + ROUNDED * rates, 0, np.fmin(rest, counts).clip(0))
        self.lengths = (frames / (rates.clip(1) / self.rate) + 0.5).astype(np.int64)  # As soxr rounds.

    def _stretch(self, row: int, start: int, count: int | None) -> _Stretch:
        """Add a margin for the resampler, from a frame at which its phase is that of the clip's start."""
        if not self.lengths[row]:
            self._measure(np.array([row]))
        if not (length := int(self.lengths[row])):
            raise self._fault(row)
        header = Header._make(self._headers[self._numbers[row]].tolist())
        first, stop, rate = 0, header.frames, header.rate
        if self._parts is not None:
            offset, duration = self._parts[row].tolist()
            first = round(offset * rate)
            stop = stop if math.isnan(duration) else min(first + round(duration * rate), stop)
        end = length if count is None else min(start + count, length)
        limits.CLIP.require(4 * (end - start))
        common, margin = math.gcd(rate, self.rate), 0 if rate == self.rate else _MARGIN * -(-self.rate // rate)
        taken, given = rate // common, self.rate // common
        periods = max(min(start, length - 1) - margin, 0) // given
        stop = min(first + -(-max(end + margin, start + 1) * taken // given), stop)
        kept = slice(start - periods * given, end - periods * given)
        return _Stretch(row, header, first + periods * taken, stop, kept)

    def _mono(self, stretch: _Stretch) -> Waveform:
        row, header, first, stop, _ = stretch
        file = self.files.extent(row)
        if file is None or (_is_read_whole(stretch) and not file.path):
            file = Extent.of(self.files.content(row))
        if file.size != header.size or (file.path and file.changed_at != header.changed_at):
            raise changed(self.files.describe(row))
        starts = partial(packet_starts, file, header.start, header.packets)
        is_quick = file.held is not None or (file.path and header.packets < _FEW_PACKETS)
        if header.codec == MP3 and not (is_quick or _is_read_whole(stretch)):
            number = int(self._numbers[row])
            starts = partial(cached_packet_starts, starts, self._entries[self._entry_of[number]], number)
        return read_mono(file, header, first, stop, starts)

    def _fault(self, row: int) -> Exception:
        """Say why a row has no length."""
        header = Header._make(self._headers[self._numbers[row]].tolist())
        if header.codec == UNREAD:
            try:
                header_of(self.files, row, self._skips)
            except DataModuleError:
                raise
            except (OSError, ValueError) as error:
                return error
            return changed(self.files.describe(row))
        seconds = header.frames / header.rate
        offset, duration = (0, 0) if self._parts is None else self._parts[row].tolist()
        if round(offset * header.rate) < header.frames and not offset + duration > seconds:
            return ValueError(f"it is shorter than one sample at {self.rate} Hz")
        return UnreadableAudio(
            f"Row {row + 1} takes {self.describe(row)}, but the file ends at {seconds:.7g} s. Correct the row's "
            f"`offset` and `duration`, which are in seconds, or replace the file if it is cut off.{SOUNDS.or_skip()}"
        )

    def _unreadable(self, row: int, cause: Exception) -> Exception:
        if isinstance(cause, DataModuleError):
            return cause
        reason = str(getattr(cause, "strerror", None) or cause).rstrip(".")
        way_out = "Replace it." if self._skips else "Replace it, or set `on_bad_audio` to skip."
        return UnreadableAudio(f"Cannot read {self.describe(row)}: {reason}. {way_out}")


class _Decoded(Read):
    """A stretch of a remote file in which the decoder must seek, so that its bytes are not known beforehand."""

    def __init__(self, clips: Clips, stretch: _Stretch) -> None:
        self._clips, self._stretch = clips, stretch
        self.name = clips._token, stretch.row, stretch.first, stretch.stop
        self.size = 4 * (stretch.stop - stretch.first)

    def fetch(self) -> Waveform:
        return self._clips._mono(self._stretch)

    def result(self) -> Waveform:
        """Batches may share what was fetched, and a transform may write in what it is given."""
        return super().result().copy()


def _is_read_whole(stretch: _Stretch) -> bool:
    _, header, first, stop, _ = stretch
    least = _SPARED_PLAIN if header.codec >= FIRST_PLAIN else _SPARED_MP3 if header.codec == MP3 else _SPARED_BY_SEEK
    return header.size * (1 - (stop - first) / header.frames) < least


def _distinct(files: Files) -> tuple[Ints, Ints]:
    """Number the rows' files from 0, and return a row of each."""
    rows = np.arange(len(files))
    if (numbers := files.numbers()) is None:
        return rows, rows
    firsts = np.full(numbers.max() + 1, len(rows))
    np.minimum.at(firsts, numbers, rows)
    firsts = np.sort(firsts[firsts < len(rows)])  # In the rows' order, which may be that of their blocks.
    places = np.empty(numbers.max() + 1, np.int64)
    places[numbers[firsts]] = np.arange(len(firsts))
    return places[numbers], firsts
