"""What `group_by_length` saves in padding and in waiting ranks, and how soon it restarts beside Lhotse's buckets."""

import json
import pickle
from collections import deque
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.measure import Cost, Folders, in_turns, isolated
from benchmarks.results import Table, spread
from datamodules import ChatDataModule, DatasetDataModule

_BATCH, _DONE, _EPOCHS = 32, 0.9, 10
_FEW, _MANY = 200_000, 10_000_000


def _seconds(count: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(1.8, 0.6, count).clip(0.5, 30).round(3)


def _module(lengths: np.ndarray, **options: Any) -> DatasetDataModule:
    train: Any = range(len(lengths))
    return DatasetDataModule(train=train, lengths=lengths, batch_size=_BATCH, num_workers=0, **options)  # type: ignore[arg-type]


def _padding(lengths: np.ndarray, ranks: int, is_on: bool) -> tuple[float, float]:
    """Return the share of the cells that are padding, and of the ranks' time that is spent waiting for the widest."""
    cells = []
    for rank in range(ranks):
        module = _module(lengths, group_by_length=is_on, val_split=0)
        module.set_ranks(rank=rank, num_replicas=ranks)
        loader = module.train_dataloader()
        cells.append([lengths[batch.numpy()].max() * len(batch) for _ in range(_EPOCHS) for batch in loader])
    return 1 - _EPOCHS * lengths.sum() / np.sum(cells), 1 - np.sum(cells) / ranks / np.max(cells, axis=0).sum()


def _ours(file: Path, is_labelled: bool) -> float:
    count = len(np.load(file, mmap_mode="r"))
    options = {"group_by_length": True, "labels": np.arange(count) % 100 if is_labelled else None}
    before = _module(np.load(file), consumed_samples=int(0.9 * _DONE * count) // _BATCH * _BATCH, **options)
    batches = iter(before.train_dataloader())
    next(batches)
    state, expected = before.state_dict(), next(batches)
    with Cost() as cost:
        module = _module(np.load(file), **options)
        module.load_state_dict(state)
        batch = next(iter(module.train_dataloader()))
    assert batch.equal(expected)
    return cost.seconds


def _sampler(manifest: Path, is_dynamic: bool) -> Any:
    import lhotse
    from lhotse.dataset import BucketingSampler, DynamicBucketingSampler

    if is_dynamic:
        cuts = lhotse.CutSet.from_jsonl_lazy(manifest)
        return DynamicBucketingSampler(cuts, max_cuts=_BATCH, num_buckets=30, shuffle=True)
    return BucketingSampler(lhotse.CutSet.from_jsonl(manifest), max_cuts=_BATCH, num_buckets=30, shuffle=True)


def _lhotse_state(manifest: Path, is_dynamic: bool) -> bytes:
    sampler = _sampler(manifest, is_dynamic)
    deque(islice(sampler, int(_DONE * _FEW / _BATCH)), 0)
    return pickle.dumps(sampler.state_dict())


def _lhotse(manifest: Path, is_dynamic: bool, state: bytes) -> float:
    import lhotse.dataset  # noqa: F401  Not timed.

    with Cost() as cost:
        sampler = _sampler(manifest, is_dynamic)
        sampler.load_state_dict(pickle.loads(state))
        next(iter(sampler))
    return cost.seconds


def _restarts(scratch: Path) -> Table:
    jobs, manifest = {}, scratch / "cuts.jsonl"
    for count in _FEW, _MANY:
        np.save(scratch / f"{count}.npy", _seconds(count))
    # A cut without a recording or a transcript is the least that Lhotse has to parse.
    cut = {"start": 0, "channel": 0, "supervisions": [], "type": "MonoCut"}
    lines = (json.dumps({"id": str(n), "duration": own} | cut) for n, own in enumerate(_seconds(_FEW).tolist()))
    manifest.write_text("\n".join(lines))
    jobs[_MANY, "datamodules"] = partial(_ours, scratch / f"{_MANY}.npy", False)
    jobs[_MANY, "datamodules, with 100 classes"] = partial(_ours, scratch / f"{_MANY}.npy", True)
    jobs[_FEW, "datamodules"] = partial(_ours, scratch / f"{_FEW}.npy", False)
    peers = {"Lhotse's DynamicBucketingSampler": True, "Lhotse's BucketingSampler": False}
    for name, is_dynamic in peers.items() if (has_lhotse := find_spec("lhotse")) else ():
        jobs[_FEW, name] = partial(_lhotse, manifest, is_dynamic, isolated(_lhotse_state, manifest, is_dynamic))
    times = in_turns(*jobs.values())
    rows = [(f"{count:,}", name, spread(own)) for (count, name), own in zip(jobs, times, strict=True)]
    rows += [] if has_lhotse else [(f"{_FEW:,}", "Lhotse", "not measured: lhotse is missing")]
    header = "Simulated clips", "Loader", "From a file of lengths to the next batch, s"
    return Table(f"A restart at {_DONE:.0%} of an epoch, with clips grouped by length", header, rows)


def run(folders: Folders) -> Iterator[Table]:
    """Count cells on real lengths and on simulated ones, and then restart late in an epoch."""
    columns: Any = {"prompt_column": "question", "response_column": "answer"}
    chat = ChatDataModule(path=folders.samples / "text/gsm8k_test.jsonl", cache_dir=folders.scratch, **columns)
    digits = [soundfile.info(file).frames for file in sorted((folders.samples / "speech").rglob("*.wav"))]
    train: Any = chat.splits_named("train")[0]
    sets = {
        "GSM8K's test set, as bytes": train.source.sample_lengths()[train.indices],
        "spoken digits": np.array(digits),
        "simulated clips": _seconds(20_000),
    }
    rows = []
    for name, lengths in sets.items():
        for ranks in (1, 8) if name == "simulated clips" else (1, 2):
            shares = zip(_padding(lengths, ranks, False), _padding(lengths, ranks, True), strict=True)
            rows.append((f"{name}, {len(lengths):,}", str(ranks), *(f"{off:.1%} → {on:.1%}" for off, on in shares)))
    header = "Samples", "Ranks", "Cells that are padding", "Waiting for the rank with the most cells"
    yield Table(f"Without and with `group_by_length`, in batches of {_BATCH} a rank", header, rows)
    yield _restarts(folders.scratch)
