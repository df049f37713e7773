"""Time loaders, and run each contender in a process of its own."""

import multiprocessing
import resource
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil
from joblib import cpu_count

Result = TypeVar("Result")


@dataclass(frozen=True)
class Folders:
    """Where the suites find their data."""

    data: Path
    """A `data_dir` with CIFAR-10 in it."""
    samples: Path
    """The folder of real samples that the tests use too."""
    scratch: Path


@dataclass(frozen=True)
class Table:
    """A suite's result."""

    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def __str__(self) -> str:
        lines = ["| " + " | ".join(row) + " |" for row in (self.header, ("---",) * len(self.header), *self.rows)]
        return "\n".join([f"### {self.title}", "", *lines])


def worker_counts(least: int = 0) -> list[int]:
    """The counts at which a peer is tried: up to one more than the cores."""
    cores = cpu_count()
    return sorted({count for count in (0, 1, cores // 2, cores, cores + 1) if count >= least})


def rate(loader: Iterable[Any], items: int, seconds: float = 2.0, epochs: int = 1) -> float:
    """Return the median items a second over whole epochs, after one batch to start workers and load kernels."""
    next(iter(loader))
    times: list[float] = []
    while len(times) < epochs or sum(times) < seconds:
        began = time.perf_counter()
        for _ in loader:
            pass
        times.append(time.perf_counter() - began)
    return items / statistics.median(times)


def best_of(measure: Callable[[int], float], counts: list[int], unit: str = "workers") -> tuple[float, str]:
    """Return the highest rate over worker counts, and the count that gave it."""
    speed, count = max((measure(count), count) for count in counts)
    return speed, f"{count} {unit}"


def _as_a_script() -> None:
    multiprocessing.set_start_method("fork", force=True)
    warnings.filterwarnings("ignore", "This DataLoader will create")


def isolated(function: Callable[..., Result], *args: Any) -> Result:
    """Call a function in a new process, so that no contender inherits another's threads or memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["datamodules"])
    with ProcessPoolExecutor(1, context, initializer=_as_a_script) as pool:
        return pool.submit(function, *args).result()


def race(title: str, unit: str, contenders: Mapping[str, Callable[[], tuple[float, str]]], turns: int = 1) -> Table:
    """Compare the first contender with each, at its best of `turns`. A peer that is not installed is listed as such."""
    best: dict[str, tuple[float, str]] = {}
    for name, contender in [*contenders.items()] * turns:
        try:
            best[name] = max(isolated(contender), best.get(name, (0.0, "")))
        except ImportError as error:
            best[name] = 0.0, f"not measured: {error.name} is not installed"
    ours = next((speed for speed, _ in best.values() if speed), 0.0)
    rows: list[tuple[str, ...]] = []
    for name, (speed, settings) in best.items():
        figures = (f"{speed:,.0f}", f"{ours / speed:.{2 if ours < 10 * speed else 0}f}") if speed else ("", "")
        rows.append((name, settings, *figures))
    return Table(title, ("Loader", "Settings", unit, "First row ÷ this"), rows)


class Cost:
    """The seconds that a block takes, and how far the process's peak memory then stands above its start."""

    def __enter__(self) -> "Cost":
        self._memory, self._began = psutil.Process().memory_info().rss, time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        self.seconds = time.perf_counter() - self._began
        self.megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - self._memory) / 1e6
