"""Language-model batches of 64 rows of 1,024 tokens, from real documents repeated to fill three corpora."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.corpora import SPECIAL, WEIGHTS, prefixes, write
from benchmarks.measure import Cost, Folders, Table, best_of, isolated, race, rate, worker_counts
from datamodules import BERTDataModule, GPTDataModule, RoBERTaDataModule, T5DataModule, TokenFile
from datamodules.text.read.token_file import HEADER, MAGIC, VERSION

BATCH, LENGTH = 64, 1024


def _ours(folders: Folders, module: Any, **options: Any) -> tuple[float, str]:
    shared = {"splits": [1, 0, 0], "seq_length": LENGTH, "batch_size": BATCH, "cache_dir": folders.scratch}
    loader = module(**shared, **options).train_dataloader()
    tokens = sum(int(batch.get("attention_mask", batch["input_ids"] >= 0).sum()) for batch in loader)
    return rate(loader, tokens, seconds=1.5) / 1e3, f"{loader.num_workers} {loader.worker_mode} workers"


class _Windows(Dataset):
    """The usual Dataset: one slice of a memory map for each sample. It does not shuffle documents."""

    def __init__(self, prefixes: list[Path], weights: list[float], batches: int, masked: bool = False) -> None:
        self._tokens, self._masked = [TokenFile(prefix).tokens for prefix in prefixes], masked
        rng = np.random.default_rng(0)
        corpora = rng.choice(len(prefixes), batches * BATCH, p=weights)
        windows = np.array([(len(tokens) - 1) // LENGTH for tokens in self._tokens])
        self._samples = list(zip(corpora.tolist(), (rng.integers(windows[corpora]) * LENGTH).tolist(), strict=True))

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor] | torch.Tensor:
        corpus, start = self._samples[index]
        window = torch.from_numpy(self._tokens[corpus][start : start + LENGTH + 1].astype(np.int64))
        if self._masked:
            return window[:-1]
        return {"input_ids": window[:-1], "labels": window[:-1], "shift_labels": window[1:]}


def _behind_a_loader(data: _Windows, collate: Any = None) -> tuple[float, str]:
    def measure(workers: int) -> float:
        loader = DataLoader(data, BATCH, num_workers=workers, persistent_workers=workers > 0, collate_fn=collate)
        return rate(loader, len(data) * LENGTH, seconds=0.7) / 1e3

    return best_of(measure, worker_counts())


def _per_sample(folders: Folders) -> tuple[float, str]:
    return _behind_a_loader(_Windows(prefixes(folders), WEIGHTS, 400))


def _collator(folders: Folders) -> tuple[float, str]:
    from transformers import DataCollatorForLanguageModeling, PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folders.scratch / "tokenizer.json"), **SPECIAL)
    data = _Windows([folders.scratch / "sentences"], [1], 60, masked=True)
    return _behind_a_loader(data, DataCollatorForLanguageModeling(tokenizer))


def _litdata(folders: Folders) -> tuple[float, str]:
    from litdata import CombinedStreamingDataset, StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming import Cache

    for prefix in prefixes(folders):
        os.mkdir(f"{prefix}-chunks")
        cache, tokens = (
            Cache(f"{prefix}-chunks", chunk_bytes="8MB", item_loader=TokensLoader()),
            TokenFile(prefix).tokens,
        )
        for number, run in enumerate(np.array_split(tokens, len(tokens) // 200_000)):
            cache[number] = np.array(run)
        cache.done()
        cache.merge()

    def measure(workers: int) -> float:
        sets = [
            StreamingDataset(f"{prefix}-chunks", item_loader=TokensLoader(LENGTH + 1), shuffle=True)
            for prefix in prefixes(folders)
        ]
        blend = CombinedStreamingDataset(sets, weights=WEIGHTS, iterate_over_all=False)
        loader = StreamingDataLoader(blend, batch_size=BATCH, num_workers=workers)
        batches = (batch.long() for batch in loader)
        next(batches)
        with Cost() as cost:
            count = sum(len(batch) for batch in islice(batches, 300))
        return count * LENGTH / cost.seconds / 1e3

    return best_of(measure, worker_counts())


def _write_sparse(prefix: Path, documents: int, length: int) -> None:
    Path(f"{prefix}.bin").touch()
    os.truncate(f"{prefix}.bin", 2 * documents * length)
    columns: Iterable[np.ndarray] = (
        np.full(documents, length, "<i4"),
        np.arange(documents) * 2 * length,
        np.arange(documents + 1),
    )
    with open(f"{prefix}.idx", "wb") as file:
        file.write(HEADER.pack(MAGIC, VERSION, 8, documents, documents + 1))
        for column in columns:
            file.write(column.data)


def _start(prefix: Path, documents: int, length: int, samples: int | None) -> tuple[str, ...]:
    counts = [samples, None, None]
    module = GPTDataModule(corpora=[prefix], num_samples=counts, seq_length=LENGTH, batch_size=BATCH)
    before = psutil.Process().memory_info()
    with Cost() as cost:
        module.setup()
        next(iter(module.train_dataloader()))
        module.fingerprint()
    after = psutil.Process().memory_info()
    # Mapped pages of the files belong to the system's cache, which can drop them.
    held = after.rss - getattr(after, "shared", 0) - before.rss + getattr(before, "shared", 0)
    asked = "one pass" if samples is None else f"{samples:,}"
    return f"{documents:,}", f"{documents * length:,}", asked, f"{cost.seconds:.2f} s", f"{held / 1e6:.0f} MB"


def run(folders: Folders) -> Iterator[Table]:
    """Race the peers on GPT windows and on masking, then measure our start."""
    isolated(write, folders)
    blended = {"corpora": prefixes(folders), "mix_weights": WEIGHTS}
    gpt = partial(_ours, folders, GPTDataModule, **blended)
    contenders: dict[str, Any] = {
        "datamodules": gpt,
        "datamodules, 2 threads": partial(gpt, num_workers=2),
        "per-sample memory-mapped Dataset": partial(_per_sample, folders),
        "litdata": partial(_litdata, folders),
    }
    yield race("GPT: three corpora blended, batches of 64 x 1,024", "Thousand tokens/s", contenders)
    masked = {"corpora": [folders.scratch / "sentences"], "tokenizer": folders.scratch / "tokenizer.json"}
    contenders = {
        "datamodules BERT": partial(_ours, folders, BERTDataModule, **masked),
        "datamodules RoBERTa": partial(_ours, folders, RoBERTaDataModule, **masked),
        "datamodules T5": partial(_ours, folders, T5DataModule, **masked),
        "transformers `DataCollatorForLanguageModeling`": partial(_collator, folders),
    }
    yield race("Masking: batches of 64 x 1,024", "Thousand tokens/s", contenders)
    rows = []
    for documents, length, samples in (10**6, 100, None), (10**7, 100, None), (10**7, 1000, 10**12):
        isolated(_write_sparse, folders.scratch / "sparse", documents, length)
        rows.append(isolated(_start, folders.scratch / "sparse", documents, length, samples))
    header = "Documents", "Tokens", "Train samples", "From `setup()` to the first batch", "Memory held"
    yield Table("GPT: start and memory, on sparse files", header, rows)
