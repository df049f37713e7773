"""Small sounds in each container. Clip n is the same in all of them."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from tests.vision.shards import write_tar

NAMES = "high", "low", "middle"
PITCHES = 1800, 200, 700
RATE = 8000
TRAIN, VAL, TEST = range(60), range(100, 118), range(200, 218)


def waveform(number, rate=RATE, seconds=None):
    """Return a noisy tone whose pitch is its class. By default it lasts from 0.05 to 0.11 s."""
    count = round(rate * (0.05 + number % 7 / 100 if seconds is None else seconds))
    tone = 0.4 * np.sin(2 * np.pi * PITCHES[number % 3] * np.arange(count) / rate)
    return (tone + np.random.default_rng(number).normal(0, 0.02, count)).astype(np.float32)


def encoded(samples, rate=RATE, ending="wav", **options):
    soundfile.write(saved := io.BytesIO(), samples, rate, format=ending, **options)
    return saved.getvalue()


def write_sound(path, samples, rate=RATE, **options):
    """Write a file in the format that its name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(samples, rate, path.suffix[1:], **options))
    return path


def about(number):
    """Return a clip's label for each task, and its speaker."""
    return {
        "label": NAMES[number % 3],
        "tags": " ".join(name for bit, name in enumerate(NAMES) if (number % 7 + 1) >> bit & 1),
        "pitch": PITCHES[number % 3] + 0.5,
        "speaker": f"p{number // 6}",
    }


def stem(number):
    return f"{number:03d}_{about(number)['speaker']}"


def write_folders(root, numbers=TRAIN, ending="wav"):
    """Write class folders. Their rows come by class, and then by number."""
    for n in numbers:
        write_sound(root / about(n)["label"] / f"{stem(n)}.{ending}", waveform(n))
    return root


def write_split_folders(root):
    for split, numbers in ("train", TRAIN), ("val", VAL), ("test", TEST):
        write_folders(root / split, numbers)
    return root


def write_table(path, numbers=TRAIN, ending="wav", about=about):
    """Write a CSV or JSONL file whose column `audio` names files from its own folder on."""
    rows = [{"audio": f"clips/{stem(n)}.{ending}"} | about(n) for n in numbers]
    for n, row in zip(numbers, rows, strict=True):
        write_sound(path.parent / row["audio"], waveform(n))
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        pd.DataFrame(rows).to_csv(path, index=False)
    return path


def write_parquet(path, numbers=TRAIN, ending="wav", about=about):
    """Write the files' bytes into the table, as Hugging Face does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sounds = ({"bytes": encoded(waveform(n), ending=ending), "path": f"{stem(n)}.{ending}"} for n in numbers)
    rows = [{"audio": sound} | about(n) for n, sound in zip(numbers, sounds, strict=True)]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=4)
    return path


def write_shards(root, name="train", numbers=TRAIN, ending="flac", about=about, each=20):
    """Write tar shards in which a clip has a `.cls` and a `.json`, and return their pattern."""
    for first in range(0, len(numbers), each):
        files = {}
        for n in numbers[first : first + each]:
            own = {ending: encoded(waveform(n), ending=ending), "cls": str(n % 3), "json": json.dumps(about(n))}
            files |= {f"{stem(n)}.{suffix}": content for suffix, content in own.items()}
        write_tar(root / f"{name}-{first // each:03d}.tar", files)
    return root / f"{name}-*.tar"
