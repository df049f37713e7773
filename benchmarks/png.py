"""Our decoder of 8-bit RGB PNGs, against Pillow and pyspng."""

import io
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import Folders
from benchmarks.pages import ROOT
from benchmarks.results import Table, figure, spread
from datamodules.columns.image.jpeg import open_picture

_ROUNDS = 5

Decoder = Callable[[bytes], np.ndarray]


def _decoders() -> dict[str, Decoder]:
    decoders: dict[str, Decoder] = {
        "datamodules": lambda content: open_picture(content).decode()[0],
        "Pillow": lambda content: np.asarray(Image.open(io.BytesIO(content))),
    }
    with suppress(ModuleNotFoundError):
        import pyspng

        decoders["pyspng"] = pyspng.load
    return decoders


def _saved(path: Path, size: tuple[int, int] | None = None, level: int = 6) -> bytes:
    image = Image.open(path).convert("RGB")
    (image.resize(size) if size else image).save(saved := io.BytesIO(), "PNG", compress_level=level)
    return saved.getvalue()


def _alone(decode: Decoder, files: list[bytes]) -> float:
    """Return the processor time for a file, which other programs disturb less than they do the clock."""
    began = time.thread_time()
    count = _decode_for(0.2, decode, files)
    return (time.thread_time() - began) / count


def _in_threads(decode: Decoder, files: list[bytes]) -> float:
    """Return the time on the clock for a file, with two threads. A decoder that holds the GIL gains nothing by them."""
    with ThreadPoolExecutor(2) as pool:
        began = time.perf_counter()
        # In a shorter turn, the system may leave both threads on one core.
        count = sum(pool.map(_decode_for, [1, 1], [decode] * 2, [files] * 2))
        return (time.perf_counter() - began) / count


def _decode_for(seconds: float, decode: Decoder, files: list[bytes]) -> int:
    end, count = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        for content in files:
            decode(content)
        count += len(files)
    return count


def run(folders: Folders) -> Iterator[Table]:
    """Time each decoder on each kind of file, in turns."""
    decoders, photos = _decoders(), sorted(folders.samples.glob("photos/*/*.jpg"))[::10][:12]
    kinds = {
        "CamVid's frames, as published": [
            path.read_bytes() for path in folders.samples.glob("camvid/val/images/*.png")
        ],
        "Photographs": [_saved(path) for path in photos],
        "Photographs, barely compressed": [_saved(path, level=1) for path in photos],
        "Photographs of 32x32": [_saved(path, (32, 32)) for path in photos],
        "A chart": [_saved(ROOT / "docs/speed.png")],
    }
    for content in chain.from_iterable(kinds.values()):
        ours, *peers = (decode(content) for decode in decoders.values())
        assert all(np.array_equal(ours, pixels) for pixels in peers)
    header = ["Files", "Ours, ms a file", *(f"{name} ÷ ours" for name in list(decoders)[1:])]
    for title, seconds in ("processor time in one thread", _alone), ("time on the clock in two threads", _in_threads):
        rows = []
        for kind, files in kinds.items():
            turns = np.array([[seconds(decode, files) for decode in decoders.values()] for _ in range(_ROUNDS)])
            ratios = (turns[:, 1:] / turns[:, :1]).T
            rows.append([kind, figure(1000 * statistics.median(turns[:, 0])), *map(spread, ratios)])
        yield Table(f"Decoding 8-bit RGB PNGs: {title}", header, rows)
