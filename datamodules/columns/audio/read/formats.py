"""Tell a sound file's format by its first bytes, whatever its name, and hand it to that format's reader."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from datamodules import limits
from datamodules.columns.audio.read import mp3, ogg, sndfile, wav
from datamodules.columns.audio.read.header import FIRST_PLAIN, MP3, OPUS, VORBIS, Frames, Header, cut_off
from datamodules.index import Ints
from datamodules.rows import FileKind
from datamodules.storage.extents import Extent, Seekable

Waveform = NDArray[np.float32]

_WAV = rb"(RIFF|RF64|BW64).{4}WAVE"
_OF_LIBSNDFILE = rb"fLaC|NIST_1A|FORM.{4}AIF[FC]|RIFX.{4}WAVE|riff\x2e\x91|caff\0|\.snd\0"
_UNREAD = rb".{4}ftypM4[AB]|#!AMR|wvpk|MAC \x96\x0f|0&\xb2u\x8ef\xcf\x11"
_MOST_TAGS = 16
_SEARCHED = 1 << 16
_CHECKED_AT_ONCE = 1 << 22

SOUNDS = FileKind(
    "audio file",
    (".wav", ".flac", ".ogg", ".mp3", ".opus", ".oga", ".wave", ".rf64", ".aif", ".aiff", ".au", ".sph"),
    unread_suffixes=(
        *(".m4a", ".m4b", ".aac", ".webm", ".weba", ".mka", ".wma", ".amr", ".3gp", ".ac3", ".ape", ".wv", ".spx"),
        *(".mp4", ".mp2", ".caf", ".w64"),
    ),
    usual_columns=("audio", "audio_filepath", "audio_path", "wav"),
    skip_option="on_bad_audio",
    usual_folders=("clips", "wavs", "audio"),
    has_parts=True,
    signature=b"|".join([_WAV, rb"OggS\0|ID3[\2-\4]\0|\xff[\xe3\xf1\xf3\xf9\xfb]", _OF_LIBSNDFILE, _UNREAD]),
)


def read_header(extent: Extent) -> Header:
    """Return what a file holds. A `ValueError` says why it cannot be read, as far as its start and its end show."""
    header = _header(Seekable(extent))
    if min(header.rate, header.channels) < 1:
        raise ValueError("its header is damaged, and gives it no sample rate or no channels")
    if header.frames < 1:
        raise ValueError("it holds no sound")
    limits.SAMPLE_RATE.require(header.rate)
    limits.CHANNELS.require(header.channels)
    limits.RECORDING.require(header.frames)
    return header._replace(size=extent.size, changed_at=extent.changed_at)


def read_mono(file: Extent, header: Header, first: int, stop: int, starts: Callable[[], Ints]) -> Waveform:
    """Return the mean of the channels in these frames. `starts` gives an MP3's `packet_starts`."""
    limits.CLIP.require(4 * header.channels * (stop - first))
    if is_plain := header.codec >= FIRST_PLAIN:
        frames = wav.decode(file.read(*wav.byte_range(header, first, stop)), header)
    elif header.codec == MP3:
        frames = mp3.decode(file, header, starts(), first, stop)
    else:
        if header.codec in (VORBIS, OPUS) and stop - first == header.frames:
            ogg.check_one_stream(file.read(0, file.size))
        frames = sndfile.decode(file, header, first, stop)
    if len(frames) < stop - first:
        raise cut_off(first + len(frames), header.frames, "samples")
    if (not is_plain or wav.holds_floats(header)) and not np.isfinite(frames).all():
        raise ValueError("it has samples that are NaN or infinite")
    return _mean(frames)


def check_all(file: Extent, header: Header) -> None:
    """Decode whatever may be damaged in a way that the header does not show."""
    if header.codec >= FIRST_PLAIN and not wav.holds_floats(header):
        return
    starts = mp3.packet_starts(file, header.start, header.packets) if header.codec == MP3 else np.zeros(0, np.int64)
    for first in range(0, header.frames, step := _CHECKED_AT_ONCE // header.channels):
        read_mono(file, header, first, min(first + step, header.frames), lambda: starts)


def _header(file: Seekable) -> Header:
    start = 0
    for _ in range(_MOST_TAGS):
        if not (head := file.range(start, start + 12)).startswith(b"ID3") or len(head) < 10:
            break
        start += (20 if head[5] & 16 else 10) + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
    if not head:
        raise ValueError("it is cut off before its sound begins" if start else "it is empty")
    if re.match(_WAV, head, re.DOTALL):
        return wav.header(file, start)
    if head.startswith(b"OggS\0") and not start:
        return ogg.header(file)
    if re.match(_OF_LIBSNDFILE, head, re.DOTALL):
        return sndfile.header(file)
    if mp3.SYNC.match(head):
        return mp3.header(file, start)
    before = file.range(start, start + _SEARCHED)
    if (found := mp3.find(before)) is not None and (start or not any(before[:found])):  # A tag's padding, or zeros.
        return mp3.header(file, start + found)
    raise ValueError("it is damaged, or is in another format than WAV, FLAC, Ogg or MP3, and must be converted")


def _mean(frames: Frames) -> Waveform:
    """NumPy is slow along so short an axis."""
    if frames.shape[1] == 2:
        return (frames[:, 0] + frames[:, 1]) * np.float32(0.5)
    return frames[:, 0] if frames.shape[1] == 1 else frames.mean(axis=1)
