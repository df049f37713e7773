"""The `bench` command."""

import contextlib
import gc
import time
import warnings
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

from datamodules.commands.data_parser import DataParser
from datamodules.core import BaseDataModule
from datamodules.errors import OptionError

_AS_GOOD = 0.93  # Timings wander by about this much, so fewer workers win within it.
_PLURALS = {"thread": "threads", "process": "processes"}
_ROW = "{:<12}{:>14}{:>14}{:>11}"


class Trial(NamedTuple):
    """One setting, as measured."""

    workers: int
    mode: str
    rate: float
    first_batch: float
    megabytes: float


def bench(args: list[str]) -> None:
    """Time the train loader over worker counts and modes, and name the options to use on this machine."""
    parser = DataParser("bench", bench.__doc__)
    parser.parser.add_argument("--seconds", type=float, default=3.0, help="How long to time each setting.")
    module, config = parser.parse_ours(args)
    if not config.seconds > 0:
        raise OptionError(f"`--seconds` must be above 0, not {config.seconds}.")
    warnings.filterwarnings("ignore", "This DataLoader will create")
    began = time.perf_counter()
    module.setup("fit")
    _trial(module, 0, "process", 0)  # Loads the compiled kernels, which no setting should pay for.
    print(f"{type(module).__name__}: set up, with a first batch, in {time.perf_counter() - began:.2f} s\n")
    print(_ROW.format("workers", "samples/s", "first batch", "memory"))
    trials = []
    for workers, mode in _settings(module):
        trials.append(trial := _trial(module, workers, mode, config.seconds))
        name = f"{workers} {mode if workers == 1 else _PLURALS[mode]}" if workers else "none"
        cells = f"{trial.rate:,.0f}", f"{1000 * trial.first_batch:,.0f} ms", f"{trial.megabytes:,.0f} MB"
        print(_ROW.format(name, *cells), flush=True)
    best = recommended(trials)
    mode = f" --data.worker_mode {best.mode}" if best.workers else ""
    print("\nMemory is that of this process and its workers. With several devices, share the workers among them.")
    print(f"On this machine, use: --data.num_workers {best.workers}{mode}")


def recommended(trials: list[Trial]) -> Trial:
    """Return the fewest workers that are about as fast as any, threads before processes."""
    good = [trial for trial in trials if trial.rate >= _AS_GOOD * max(other.rate for other in trials)]
    return min(good, key=lambda trial: (trial.workers, trial.mode == "process"))


def _settings(module: BaseDataModule) -> Iterator[tuple[int, str]]:
    from joblib import cpu_count

    limits = [part.worker_limit() for part in (module, *module.combined_parts().values())]
    most = min(filter(None, [cpu_count(), *limits]))
    counts = sorted({count for count in (1, 2, 4, 8, 16, 32, most) if count <= most})
    yield 0, "process"
    # Threads cannot seed a user's Python, so they would give up exactness there.
    for mode in ("process",) if module.runs_user_code() else ("thread", "process"):
        yield from ((count, mode) for count in counts)


def _trial(module: BaseDataModule, workers: int, mode: Any, seconds: float) -> Trial:
    for part in module, *module.combined_parts().values():
        part.num_workers, part.worker_mode = workers, mode
    gc.collect()  # Ends the last trial's workers.
    began = time.perf_counter()
    with contextlib.closing(_endless(module.train_dataloader())) as batches:
        next(batches)
        first = time.perf_counter()
        # Workers start together, so their first batches come together, and would flatter them.
        for _ in range(workers - 1):
            next(batches)
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < seconds or count % max(workers, 1):
            next(batches)
            count += 1
        steps_a_second = count / (time.perf_counter() - started)
        return Trial(workers, mode, steps_a_second * _samples_a_step(module), first - began, _megabytes())


def _endless(loader: Iterable[object]) -> Generator[object, None, None]:
    while True:
        yield from loader


def _samples_a_step(module: BaseDataModule) -> float:
    if parts := module.combined_parts():
        return sum(map(_samples_a_step, parts.values()))
    if "train" in module.streams():
        return module.global_batch("train")
    sampler: Any = module.loaders("train")[0].sampler
    return sampler.schedule.epoch_samples / len(sampler)


def _megabytes() -> float:
    """Count pages that forked workers share only once, where the system tells them apart."""
    import psutil

    this = psutil.Process()
    total = 0
    for process in (this, *this.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss if process is this else memory.uss)
    return total / 1e6
