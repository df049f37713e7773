"""Have libsndfile decode a file, wherever that lies."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from datamodules import limits
from datamodules.columns.audio.read.header import OTHER, Frames, Header, cut_off
from datamodules.extras import optional
from datamodules.storage.extents import Extent, Seekable

_UNKNOWN = (1 << 63) - 1
_SAMPLES_AT_ONCE = 1 << 20
_SETTLING = 8192
"""After a seek in Ogg, so many frames and so many bytes are decoded in vain. A packet overlaps the one before it, and
Opus predicts speech from the last seconds."""
_SHORTENED = re.compile(r"^ *(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_SPHERE_COUNT = re.compile(rb"\nsample_count -i (\d+)")


def header(file: Seekable) -> Header:
    """Ask libsndfile, which is content with a file that ends early."""
    with opened(file) as sound:
        found = Header(OTHER, sound.samplerate, sound.channels, sound.frames, last_seek=sound.frames * sound.can_seek)
        if shortened := _SHORTENED.search(sound.extra_info):
            declared, has = map(int, shortened.groups())
            if has < declared < (1 << 32) - 1:
                raise cut_off(has, declared, "bytes")
        if sound.format == "NIST" and (count := _SPHERE_COUNT.search(file.range(0, 1024))):
            found = found._replace(frames=max(int(count[1]), found.frames))
        if sound.can_seek and 0 < found.frames < _UNKNOWN:
            with suppress(RuntimeError):
                sound.seek(found.frames - 1)
                if len(sound.read(1, "float32")):
                    return found
    with opened(file) as sound:
        frames = _skip(sound, min(found.frames, limits.RECORDING.most + 1))
    if frames < found.frames < _UNKNOWN:
        raise cut_off(frames, found.frames, "samples")
    return found._replace(frames=frames)


def decode(file: Extent, header: Header, first: int, stop: int) -> Frames:
    """Return these frames, or fewer if the file is damaged."""
    settling = 0 if header.codec == OTHER else _SETTLING * max(header.frames // file.size, 1)
    start, seekable = max(min(first, header.last_seek) - settling, 0), Seekable(file)
    with opened(seekable) as sound:
        if start:
            sound.seek(start)
        seekable.expect(int(1.1 * file.size * (stop - start) / header.frames))
        _skip(sound, first - start)
        frames = sound.read(stop - first, "float32", always_2d=True)
        if header.codec != OTHER and "reports a hole" in sound.extra_info:
            raise ValueError("it is damaged: one of its pages is missing, or fails its checksum")
    return frames


def decode_bytes(content: bytes | bytearray, count: int, **layout: Any) -> Frames:
    """Return the first frames of a file in memory. Bare samples need soundfile's arguments for their layout."""
    with opened(Seekable(Extent.of(content)), **layout) as sound:
        return sound.read(count, "float32", always_2d=True)


@contextmanager
def opened(file: Seekable, **layout: Any) -> Iterator[Any]:
    """Yield a `SoundFile`, and turn libsndfile's errors into `ValueError`."""
    failure = optional("soundfile", "audio").LibsndfileError
    try:
        with _sound_file()(_handle(file), "r", **layout) as sound:
            yield sound
    except failure as error:
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        raise ValueError(f"it is damaged, cut off, or of a kind that is not read ({reason})") from None
    finally:
        file.raise_failure()


def _handle(file: Seekable) -> Any:
    """libsndfile reads a descriptor without the GIL, and closes it. Each read of a Python object takes the GIL."""
    if path := file.extent.path:
        return os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    if (content := file.extent.held) is None:
        file.seek(0)
        return file
    with suppress(AttributeError, OSError):  # Only Linux has files in memory.
        descriptor = os.memfd_create("sound")
        with suppress(OSError):
            if os.pwrite(descriptor, content, 0) == len(content):
                return descriptor
        os.close(descriptor)
    return io.BytesIO(content)


def _skip(sound: Any, count: int) -> int:
    """Decode so many frames, or all that are left, and return how many there were."""
    done, step = 0, _SAMPLES_AT_ONCE // sound.channels
    while done < count and (read := len(sound.read(min(count - done, step), "float32"))):
        done += read
    return done


@cache
def _sound_file() -> Any:
    class Decoder(optional("soundfile", "audio").SoundFile):  # type: ignore[misc]
        # All threads share soundfile's, which only guards an error's text. One that waits for a store would hold it.
        _sf_error_lock = nullcontext()

        @property
        def can_seek(self) -> bool:
            return super().seekable()

        def seekable(self) -> bool:
            """Keep soundfile from seeking after each read, which fails at the end of a FLAC of unknown length."""
            return False

    return Decoder
