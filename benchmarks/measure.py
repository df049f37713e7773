"""Time loaders, and run each contender in a process of its own."""

import multiprocessing
import resource
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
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


def race(title: str, unit: str, contenders: dict[str, Callable[[], tuple[float, str]]]) -> Table:
    """Measure each contender, and compare the first with each. A peer that is not installed is listed as such."""
    rows: list[tuple[str, ...]] = []
    ours = 0.0
    for name, contender in contenders.items():
        try:
            speed, settings = isolated(contender)
        except ImportError as error:
            rows.append((name, f"not measured: {error.name} is not installed", "", ""))
            continue
        ours = ours or speed
        rows.append(
            (name, settings, f"{speed:,.0f}", f"{ours / speed:.2f}" if ours < 10 * speed else f"{ours / speed:.0f}")
        )
    return Table(title, ("Loader", "Settings", unit, "First row ÷ this"), rows)


class Cost:
    """The seconds that a block takes, and how far the process's peak memory then stands above its start."""

    def __enter__(self) -> "Cost":
        self._memory, self._began = psutil.Process().memory_info().rss, time.perf_counter()
        return self

    def __exit__(self, *error: object) -> None:
        self.seconds = time.perf_counter() - self._began
        self.megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - self._memory) / 1e6
