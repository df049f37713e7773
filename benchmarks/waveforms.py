"""Padded waveforms from files on a disk, beside Lhotse with manifests that were made beforehand."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
import torch

from benchmarks import set_ups
from benchmarks.measure import Folders, Turn
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race
from datamodules import AudioDataModule

RATE, BATCH, STRETCH = 16000, 32, 4


class Work(NamedTuple):
    """Some files, and what a batch takes of them."""

    title: str
    suffix: str
    rate: int
    seconds: tuple[int, int]
    """The shortest and the longest."""
    files: int = 256
    duration: float | None = None


WORKS = (
    Work("Whole clips, from FLAC at 16 kHz", "flac", RATE, (2, 12)),
    Work("Whole clips, from WAV at 16 kHz", "wav", RATE, (2, 12)),
    Work("Whole clips, resampled from WAV at 44.1 kHz", "wav", 44100, (2, 12)),
    Work("Whole clips, resampled from MP3 at 48 kHz", "mp3", 48000, (2, 12)),
    Work(f"Stretches of {STRETCH} s, from FLAC of five minutes", "flac", RATE, (300, 300), 64, STRETCH),
    Work(f"Stretches of {STRETCH} s, from WAV of five minutes", "wav", RATE, (300, 300), 64, STRETCH),
)


def write(work: Work, samples: Path, root: Path) -> Path:
    """Cut the files from spoken digits that are laid end to end."""
    digits, rates = zip(*(soundfile.read(path) for path in sorted(samples.glob("speech/*.wav"))), strict=True)
    speech, draws = soxr.resample(np.concatenate(digits), rates[0], work.rate).clip(-1, 1), np.random.default_rng(0)
    for number in range(work.files):
        count = int(draws.uniform(*work.seconds) * work.rate)
        (folder := root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        soundfile.write(
            folder / f"{number}.{work.suffix}", speech[draws.integers(len(speech) - count) :][:count], work.rate
        )
    return root


def _ours(work: Work, root: Path) -> Settings:
    options: Any = {"duration": work.duration, "batch_size": BATCH, "val_split": 0, "cache_dir": root.parent / "cache"}
    return set_ups.ours(AudioDataModule, data_dir=root, **options)


def _collated(work: Work, pads_cuts: bool, cuts: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Its data sets pad the cuts and then load them. Loading them first is quicker."""
    from lhotse import CutSet
    from lhotse.dataset.collation import collate_audio, collate_vectors

    if work.duration:
        cuts = [cut.truncate(offset=random.uniform(0, cut.duration - STRETCH), duration=STRETCH) for cut in cuts]
    if pads_cuts:
        return collate_audio(CutSet.from_cuts(cuts))
    waveforms = [cut.load_audio()[0] for cut in cuts]
    return collate_vectors(waveforms, padding_value=0), torch.tensor(list(map(len, waveforms)))


def _with(backend: str, resampler: str, set_up: Callable[[], Turn]) -> Callable[[], Turn]:
    def choose() -> None:
        import_module("lhotse").set_current_audio_backend(backend)
        # It has a copy of torchaudio's resampler, but takes SciPy's unless torchaudio is installed.
        vars(import_module("lhotse.augmentation.torchaudio"))["is_torchaudio_available"] = lambda: resampler == "sinc"

    def take(turn: Turn) -> float:
        choose()  # A later trial may have chosen otherwise.
        return turn()

    def chosen() -> Turn:
        choose()
        return partial(take, set_up())

    return chosen


def _lhotse(work: Work, root: Path, pads_cuts: bool) -> Settings:
    from lhotse import Recording

    import_module("torchcodec")  # So that the race hears if it is missing.
    cuts = [Recording.from_file(path).to_cut() for path in sorted(root.glob("*/*"))]
    cuts = cuts if work.rate == RATE else [cut.resample(RATE) for cut in cuts]
    settings: dict[str, Any] = {}
    for backend, resampler in product(("Libsndfile", "Torchcodec"), [""] if work.rate == RATE else ["sinc", "SciPy's"]):
        note = backend.lower() + f", {resampler} resampler" * bool(resampler)
        loaders = set_ups.data_loaders(cuts, BATCH, note=note, collate_fn=partial(_collated, work, pads_cuts))
        settings |= {name: _with(f"{backend}Backend", resampler, set_up) for name, set_up in loaders.items()}
    return settings


def run(folders: Folders) -> Iterator[Race]:
    """Race on each kind of file. Ours makes a mask too, where Lhotse gives only the lengths."""
    for number, work in enumerate(WORKS):
        root = write(work, folders.samples, folders.scratch / str(number))
        contenders = [
            Contender("AudioDataModule", "ours", partial(_ours, work, root)),
            Contender("Lhotse's `collate_audio`", "usual", partial(_lhotse, work, root, True)),
            Contender("Lhotse's `load_audio`, padded afterwards", "peer", partial(_lhotse, work, root, False)),
        ]
        yield race(work.title, "clips", contenders)
