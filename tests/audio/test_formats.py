"""Each format against soundfile and soxr: whole, in stretches, untidy and damaged."""

import io
import struct
import zipfile
import zlib
from functools import cache

import numpy as np
import pytest
import soundfile
import soxr

from datamodules.columns.audio.clips import SOUNDS, Clips, UnreadableAudio
from datamodules.rows.folder_files import FolderFiles
from datamodules.storage.archives import as_folder
from datamodules.storage.path_array import Paths
from tests.audio.sounds import encoded
from tests.vision.shards import write_tar

ID3 = b"ID3\4\0\0\0\0\1\0" + bytes(128)
ID3V1 = b"TAG".ljust(128, b" ")
MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
FORMATS = {
    **{subtype: ("WAV", subtype, 8000, 1) for subtype in ("PCM_U8", "PCM_32", "DOUBLE", "ULAW", "ALAW", "GSM610")},
    "wav": ("WAV", "PCM_16", 44100, 2),
    "float": ("WAV", "FLOAT", 16000, 1),
    "adpcm": ("WAV", "IMA_ADPCM", 11025, 2),
    "extensible": ("WAVEX", "PCM_24", 22050, 6),
    "rf64": ("RF64", "PCM_16", 48000, 1),
    "sphere": ("NIST", "PCM_16", 16000, 1),
    "aiff": ("AIFF", "PCM_16", 16000, 1),
    "flac": ("FLAC", "PCM_24", 22050, 2),
    "vorbis": ("OGG", "VORBIS", 22050, 2),
    "opus": ("OGG", "OPUS", 16000, 1),
    "mp3": ("MP3", "MPEG_LAYER_III", 44100, 2),
    "low mp3": ("MP3", "MPEG_LAYER_III", 8000, 1),
}


def noise(count, channels=1):
    """Return bursts of noise with quiet between them, which make an encoder vary its packets."""
    loudness = np.where(np.arange(count) // 3000 % 2, 0.2, 0.001)[:, None]
    return (np.random.default_rng(count).normal(size=(count, channels)) * loudness).astype(np.float32)


@cache
def made(kind, seconds=3):
    ending, subtype, rate, channels = FORMATS[kind]
    return encoded(noise(int(seconds * rate) + 7, channels), rate, ending, subtype=subtype)


def expected(content, rate=16000, part=slice(None)):
    frames, own = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    mono = frames[part].mean(axis=1)
    return mono if own == rate else soxr.resample(mono, own, rate)


def clips_of(root, *contents, container="folder", rate=16000, **options):
    files = {f"{number}.wav": content for number, content in enumerate(contents)}
    if container == "folder":
        for name, content in files.items():
            (root / name).write_bytes(content)
    elif container == "tar":
        write_tar(root / "a.tar", files)
    else:
        with zipfile.ZipFile(root / "a.zip", "w", zipfile.ZIP_DEFLATED * (container == "deflated")) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    folder = as_folder(next(root.glob("a.*"), root), root / "cache")
    return Clips(FolderFiles(folder, Paths.of(files), SOUNDS), rate, root / "cache", **options)


def check(clips, whole, index=0):
    assert clips.lengths[index] == len(whole)
    np.testing.assert_allclose(clips.waveform(index), whole, atol=1e-6, rtol=0)
    for start in [1, len(whole) - 700, len(whole) - 1, *np.random.default_rng(0).integers(len(whole), size=6).tolist()]:
        stretch = clips.waveform(index, max(start, 0), 900)
        assert stretch.dtype == np.float32
        np.testing.assert_allclose(stretch, whole[max(start, 0) :][:900], atol=2e-6, rtol=0)


def patched(content, at, new):
    return content[:at] + new + content[at + len(new) :]


def without_xing(content):
    return content[content.index(content[:2], content.index(b"LAME")) :]


@pytest.mark.parametrize("kind", FORMATS)
def test_clips_and_their_stretches_equal_soundfile_and_soxr(kind, tmp_path, capfd):
    whole = expected(made(kind))
    capfd.readouterr()
    check(clips_of(tmp_path, made(kind)), whole)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("container", ["tar", "stored", "deflated"])
def test_archives_give_the_very_stretches_of_a_folder(container, tmp_path, monkeypatch):
    for name in "_SPARED_BY_SEEK", "_SPARED_MP3":
        monkeypatch.setattr(f"datamodules.columns.audio.clips.{name}", 1)
    monkeypatch.setattr("datamodules.storage.archives.SMALL", 100_000)
    contents = [made(kind) for kind in ("wav", "extensible", "flac", "vorbis", "opus", "mp3")]
    loose, packed = clips_of(tmp_path, *contents), clips_of(tmp_path, *contents, container=container)
    assert np.array_equal(loose.lengths, packed.lengths)
    for index in range(len(contents)):
        for start, count in (0, None), (20_001, 500), (47_000, 5000):
            assert np.array_equal(loose.waveform(index, start, count), packed.waveform(index, start, count))


@pytest.mark.parametrize(("own", "rate"), [(32000, 16000), (8000, 44100), (96000, 8000), (11025, 16000), (7919, 8000)])
def test_lengths_round_as_soxr_does(own, rate, tmp_path):
    contents = [encoded(noise(count), own) for count in (*range(12, 40), 20_000)]
    clips = clips_of(tmp_path, *contents, rate=rate)
    assert clips.lengths.tolist() == [len(expected(content, rate)) for content in contents]
    check(clips, expected(contents[-1], rate), len(contents) - 1)


def test_files_are_read_without_files_in_memory(tmp_path, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    check(clips_of(tmp_path, made("low mp3")), expected(made("low mp3")))


UNTIDY = {
    "size unknown": ("wav", lambda wav: patched(patched(wav, 4, b"\xff" * 4), 40, b"\xff" * 4)),
    "size zero": ("wav", lambda wav: patched(patched(wav, 4, bytes(4)), 40, bytes(4))),
    "size of SoX": ("wav", lambda wav: patched(wav, 40, struct.pack("<I", 0x7FFFF000))),
    "odd chunk before": ("wav", lambda wav: wav[:36] + b"bext\x01\x80\0\0" + bytes(0x8002) + wav[36:]),
    "chunk after": ("wav", lambda wav: wav + b"LIST\0\0\x10\0" + b"x" * 0x100000),
    "tagged wav": ("wav", lambda wav: ID3 + wav + ID3V1),
    "length unknown": ("flac", lambda flac: patched(flac, 22, bytes(4))),
    "tagged flac": ("flac", lambda flac: ID3 + flac + ID3V1),
    "tagged ogg": ("vorbis", lambda ogg: ogg + ID3V1),
    "tagged mp3": ("mp3", lambda mp3: ID3 + ID3 + bytes(50) + mp3 + b"APETAGEX".ljust(30_000, b"x") + ID3V1),
}


@pytest.mark.parametrize("case", UNTIDY)
def test_untidy_files_are_read_whole_and_in_silence(case, tmp_path, capfd):
    kind, change = UNTIDY[case]
    whole = expected(made(kind))
    capfd.readouterr()
    check(clips_of(tmp_path, change(made(kind)), skips=True), whole)
    assert not capfd.readouterr().err


def test_an_mp3_that_does_not_state_its_length_is_read_to_its_end(tmp_path):
    """Without the Xing packet, nothing says what the encoder has added at each end."""
    whole = expected(made("mp3"), 44100)
    clips = clips_of(tmp_path, without_xing(made("mp3")), rate=44100)
    assert clips.lengths[0] % 1152 == 0
    np.testing.assert_allclose(clips.waveform(0, 1105, len(whole)), whole, atol=1e-6)
    check(clips, clips.waveform(0))


def repaged(ogg, shift=0):
    """Move the pages' positions, as a cut from a longer stream does, and mend their checksums."""
    pages = []
    for page in (b"OggS\0" + rest for rest in ogg.split(b"OggS\0")[1:]):
        position = int.from_bytes(page[6:14], "little")
        page = patched(patched(page, 6, struct.pack("<q", position and position + shift)), 22, bytes(4))
        mirrored = zlib.crc32(page.translate(MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
        pages.append(patched(page, 22, mirrored.to_bytes(4, "big").translate(MIRRORED)))
    return b"".join(pages)


@pytest.mark.parametrize("shift", [-300, 100_000])
def test_vorbis_that_was_cut_from_a_longer_stream_is_read_exactly(shift, tmp_path):
    assert repaged(made("vorbis")) == made("vorbis")
    content = repaged(made("vorbis", 8), shift)
    check(clips_of(tmp_path, content), expected(content))


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_off_file_is_known_from_the_start(kind, tmp_path):
    content = made(kind)
    clips = clips_of(tmp_path, *(content[:kept] for kept in (0, 3, 20, 50, len(content) // 2, -4)))
    assert not clips.lengths.any()
    for index in range(len(clips)):
        with pytest.raises(UnreadableAudio, match=rf"{index}\.wav: .*`on_bad_audio`"):
            clips.waveform(index)


BAD = {
    "no last page": (lambda: made("vorbis")[: made("vorbis").rindex(b"OggS")], "cut off"),
    "joined ogg": (lambda: made("vorbis") + made("vorbis", 1), "joined"),
    "joined mp3": (lambda: made("mp3") + made("mp3", 1), "joined"),
    "cut without Xing": (lambda: without_xing(made("mp3"))[:-9], "cut off in its last frame"),
    "cut of unknown length": (lambda: patched(made("flac"), 22, bytes(4))[:-100], "cut off"),
    "stale size": (lambda: patched(made("wav"), 40, struct.pack("<I", 8004)), "counts only 8,004"),
    "no frames": (lambda: encoded(noise(0)), "no sound"),
    "no frames but a chunk": (lambda: encoded(noise(0)) + b"LIST\4\0\0\0INFO", "no sound"),
    "under one sample": (lambda: encoded(noise(1), 48000), "shorter than one sample"),
    "no rate": (lambda: patched(made("wav"), 24, bytes(4)), "no sample rate"),
    "no channels": (lambda: patched(made("wav"), 22, bytes(2)), "no channels"),
    "absurd rate": (lambda: patched(made("wav"), 24, b"\xff" * 4), "limit for the sample rate"),
    "absurd channels": (lambda: patched(patched(made("wav"), 22, b"\0\x40"), 32, b"\0\x80"), "limit for the channels"),
    "absurd length": (lambda: patched(made("flac"), 22, b"\xff" * 4), "of its 4,294,967,295 samples"),
    "m4a": (lambda: b"\0\0\0\x1cftypM4A " + bytes(500), "must be converted"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_header_is_refused_with_its_cause(case, tmp_path):
    content, cause = BAD[case]
    clips = clips_of(tmp_path, content())
    assert not clips.lengths.any()
    with pytest.raises(UnreadableAudio, match=rf"0\.wav: .*{cause}"):
        clips.waveform(0)


def test_a_clip_too_long_for_memory_is_refused(tmp_path):
    with pytest.raises(UnreadableAudio, match="read at once"):
        clips_of(tmp_path, patched(made("wav"), 24, b"\1\0\0\0")).waveform(0)


@pytest.mark.parametrize("kind", ["float", "DOUBLE", "flac", "vorbis", "opus", "mp3"])
def test_damage_inside_is_met_in_reading_or_found_beforehand(kind, tmp_path):
    content = patched(made(kind), len(made(kind)) // 2, b"\xff" * 1500)
    with pytest.raises(UnreadableAudio, match=r"0\.wav"):
        clips_of(tmp_path, content).waveform(0)
    assert clips_of(tmp_path, content, made(kind), skips=True).lengths.astype(bool).tolist() == [False, True]
