"""Ways to set up a contender that several suites share."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import torch
from joblib import cpu_count
from torch.utils.data import DataLoader

from benchmarks.measure import Repeated, epochs
from benchmarks.race import Settings

IMAGENET: dict[str, Any] = {"flip": "horizontal", "crop_scale": 0.08, "crop_pct": 0.875}
"""The options that give our photographs the flip and the crops that the peers have."""


def worker_counts(least: int = 0) -> list[int]:
    """The counts at which a peer is tried: up to one more than the cores."""
    cores = cpu_count()
    return sorted({count for count in (0, 1, cores // 2, cores, cores + 1) if count >= least})


def counted(count: int, noun: str) -> str:
    """Spell "1 thread" or "2 threads"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def ours(make: Callable[..., Any], items: float | None = None, **options: Any) -> Settings:
    """Our train loader, with its default workers. `items` are those of an epoch, if not its samples."""
    loader = make(**options).train_dataloader()
    workers = counted(loader.num_workers, f"{loader.worker_mode} worker") if loader.num_workers else "no workers"
    return {workers: partial(epochs, loader, items or len(loader.dataset))}


def data_loaders(
    data: Any,
    batch: int,
    *,
    items: float | None = None,
    least: int = 0,
    finish: Callable[[Any], Any] | None = None,
    note: str = "",
    kind: Any = DataLoader,
    **options: Any,
) -> dict[str, Any]:
    """A shuffling DataLoader at each worker count from `least`. `finish` gets each batch, in the main process."""

    def set_up(workers: int) -> Any:
        loader = kind(data, batch, True, num_workers=workers, persistent_workers=workers > 0, **options)
        batches = Repeated(lambda: map(finish, loader)) if finish else loader
        # Beside workers, torch's own threads would only take the cores from them.
        return epochs(batches, items or len(data), threads=1 if workers else cpu_count())

    return {counted(n, "worker") + f", {note}" * bool(note): partial(set_up, n) for n in worker_counts(least)}


def by_hand(batches: Callable[[], Iterable[Any]], items: float, note: str = "") -> dict[str, Any]:
    """A generator of whole batches, with torch on one thread and on all."""
    return {
        counted(n, "thread") + f", {note}" * bool(note): partial(epochs, Repeated(batches), items, threads=n)
        for n in sorted({1, cpu_count()})
    }


def normaliser(mean: Sequence[float], std: Sequence[float]) -> Callable[[Any], Any]:
    """Return a function that makes the bytes of a batch's images floats. Peers are fastest if they do that last.

    It keeps their layout, reuses its output, and works on pieces that fit the CPU's cache.
    """
    factors = 1 / (255 * torch.tensor(std)), -torch.tensor(mean) / torch.tensor(std)
    kept: dict[torch.Size, list[torch.Tensor]] = {}

    def normalised(batch: Any) -> Any:
        images, *others = batch
        if images.shape not in kept:
            out = torch.empty_like(images, dtype=torch.float32)
            kept[images.shape] = [out, *(torch.empty_like(out[0]).copy_(factor.view(3, 1, 1)) for factor in factors)]
        (out, scale, offset), size = kept[images.shape], max(2**18 // images[0].numel(), 1)
        for source, target in zip(images.split(size), out.split(size), strict=True):
            torch.addcmul(offset, target.copy_(source), scale, out=target)
        return out, *others

    return normalised


def in_threads(work: Callable[[Any], object], parts: Sequence[Any], items: float) -> Settings:
    """Do some work that releases the GIL on every part. Each thread takes an equal share of them."""
    count = cpu_count()
    pool = ThreadPoolExecutor(count)

    def share(number: int) -> None:
        for part in parts[number::count]:
            work(part)

    return {counted(count, "thread"): partial(epochs, Repeated(lambda: [list(pool.map(share, range(count)))]), items)}


def copying(source: np.ndarray, batch: int, dtype: type, copies: int = 1, items: float | None = None) -> Settings:
    """A ceiling: write each batch of rows `copies` times to one buffer, in stored order and on one thread."""
    out: np.ndarray = np.empty((copies, batch, *source.shape[1:]), dtype)

    def batches() -> Iterator[None]:
        for start in range(0, len(source), batch):
            rows = source[start : start + batch]
            np.copyto(out[:, : len(rows)], rows)
            yield

    return {"1 thread, in stored order": partial(epochs, Repeated(batches), items or len(source))}


def decoding(files: Iterable[Path]) -> Settings:
    """A ceiling: only decode JPEGs that are in memory, whole, with the library that we use."""
    contents = [path.read_bytes() for path in files]
    return in_threads(simplejpeg.decode_jpeg, contents, len(contents))


def albumentations() -> tuple[Any, Any]:
    """Import it and OpenCV, with one thread in each worker, as its guide to speed advises."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or it asks the network for its latest version.
    cv2 = import_module("cv2")
    cv2.setNumThreads(0)
    return import_module("albumentations"), cv2
