"""Whisper's features and labels from FLAC files, beside Hugging Face datasets with the model's own processor."""

import io
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from torch.utils.data import default_collate

from benchmarks import set_ups
from benchmarks.measure import Cost, Folders, isolated
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race, Table, figure
from datamodules import SpeechDataModule

MODEL, RATE, BATCH, CLIPS = "openai/whisper-tiny", 16000, 16, 512
WORDS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"


def _write(folders: Folders) -> Path:
    """Join spoken digits into clips of about 2 to 12 s, and list them in a manifest."""
    digits = [(int(path.name[0]), *soundfile.read(path)) for path in sorted(folders.samples.glob("speech/*.wav"))]
    random = np.random.default_rng(0)
    with (manifest := folders.scratch / "manifest.jsonl").open("w") as file:
        for number in range(CLIPS):
            said, waveforms, rates = zip(
                *(digits[n] for n in random.choice(len(digits), random.integers(5, 28))), strict=False
            )
            path = folders.scratch / f"{number}.flac"
            soundfile.write(path, soxr.resample(np.concatenate(waveforms), rates[0], RATE).clip(-1, 1), RATE)
            print(json.dumps({"audio": str(path), "text": " ".join(WORDS[digit] for digit in said)}), file=file)
    return manifest


def _ours(manifest: Path) -> Settings:
    options: Any = {"preprocessing": MODEL, "batch_size": BATCH, "val_split": 0, "cache_dir": manifest.parent / "cache"}
    return set_ups.ours(SpeechDataModule, path=manifest, **options)


def _rows(manifest: Path, decoder: str) -> Any:
    """Hold the files' bytes in Arrow, as a data set from the Hub does."""
    from datasets import Audio, Dataset

    rows = list(map(json.loads, manifest.read_text().splitlines()))
    rows = [row | {"audio": {"bytes": Path(row["audio"]).read_bytes(), "path": None}} for row in rows]
    if decoder == "soundfile":
        return Dataset.from_list(rows)
    import_module("torchcodec")  # So that the race hears if it is missing.
    return Dataset.from_list(rows).cast_column("audio", Audio(RATE))


def _processor() -> Any:
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(MODEL)


def _waveform(audio: Any) -> np.ndarray:
    if isinstance(audio, dict):
        return soundfile.read(io.BytesIO(audio["bytes"]), dtype="float32")[0]
    return audio.get_all_samples().data[0].numpy()


def _features(processor: Any, rows: list[dict[str, Any]]) -> torch.Tensor:
    waveforms = [_waveform(row["audio"]) for row in rows]
    return torch.from_numpy(processor.feature_extractor(waveforms, sampling_rate=RATE)["input_features"])


def _padded(labels: list[Any]) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.as_tensor, labels)), True, -100)[:, 1:]


def _collated(processor: Any, whole: bool, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    features = _features(processor, rows) if whole else default_collate([_features(processor, [r])[0] for r in rows])
    labels = processor.tokenizer([row["text"] for row in rows])["input_ids"]
    return {"input_features": features, "labels": _padded(labels)}


def _extracting(manifest: Path, decoder: str) -> Settings:
    rows, processor, settings = _rows(manifest, decoder), _processor(), dict[str, Any]()
    for whole, note in (True, "extractor on a batch"), (False, "extractor on each clip"):
        settings |= set_ups.data_loaders(rows, BATCH, note=note, collate_fn=partial(_collated, processor, whole))
    return settings


def _mapped(manifest: Path) -> Any:
    from datasets import Array2D, Features, List, Value

    rows, processor = _rows(manifest, "soundfile"), _processor()

    def stored(row: dict[str, Any]) -> dict[str, Any]:
        labels = processor.tokenizer(row["text"])["input_ids"]
        return {"input_features": _features(processor, [row])[0].numpy(), "labels": labels}

    kinds = Features(input_features=Array2D((80, 3000), "float32"), labels=List(Value("int64")))
    place = {"cache_file_name": f"{tempfile.mkdtemp(dir=manifest.parent)}/stored.arrow", "writer_batch_size": 64}
    return rows.map(stored, remove_columns=rows.column_names, features=kinds, **place).with_format("torch")


def _gathered(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    features = default_collate([row["input_features"] for row in rows])
    return {"input_features": features, "labels": _padded([row["labels"] for row in rows])}


def _stored(manifest: Path) -> Settings:
    return set_ups.data_loaders(_mapped(manifest), BATCH, collate_fn=_gathered)


def _storing(manifest: Path) -> list[str]:
    _processor()
    with Cost() as cost:
        rows = _mapped(manifest)
    sizes = sum(path.stat().st_size for path in manifest.parent.glob("*.flac")), rows.data.nbytes
    return [*(figure(size / 1e6) for size in sizes), figure(cost.seconds)]


def run(folders: Folders) -> Iterator[Race | Table]:
    """Race on the same clips, and show what it costs to store their features."""
    manifest = _write(folders)
    seconds = np.mean([soundfile.info(path).duration for path in folders.scratch.glob("*.flac")])
    contenders = [
        Contender("datamodules", "ours", partial(_ours, manifest)),
        Contender("Hugging Face datasets, with torchcodec", "usual", partial(_extracting, manifest, "torchcodec")),
        Contender("Hugging Face datasets, with soundfile", "peer", partial(_extracting, manifest, "soundfile")),
        Contender("Hugging Face datasets, from features that `map` has stored", "other", partial(_stored, manifest)),
    ]
    yield race(f"Whisper's batches of {BATCH}, from FLAC clips of {seconds:.1f} s on average", "clips", contenders)
    header = "FLAC files, MB", "Stored features, MB", "Seconds to store them"
    yield Table(f"Storing the features of those {CLIPS} clips with `map`", header, [isolated(_storing, manifest)])
