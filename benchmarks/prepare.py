"""Tokenise WikiText-2's paragraphs, repeated, with GPT-2's tokenizer."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import Cost, Folders, Table, best_of, isolated, race, worker_counts
from datamodules import GPTDataModule

TOKENIZER, COPIES = "distilbert/distilgpt2", 10


def _documents(folders: Folders, copies: int) -> list[str]:
    text = "".join(path.read_text() for path in sorted(folders.samples.glob("text/wikitext-2/*.txt")))
    return list(filter(str.strip, text.splitlines())) * copies


def _write(folders: Folders, copies: int) -> None:
    import pyarrow
    from pyarrow import parquet

    documents = _documents(folders, copies)
    parquet.write_table(pyarrow.table({"text": documents}), folders.scratch / f"{copies}.parquet", use_dictionary=False)
    with pyarrow.CompressedOutputStream(str(folders.scratch / f"{copies}.jsonl.zst"), "zstd") as file:
        file.write("".join(json.dumps({"text": text}) + "\n" for text in documents).encode())


def _tokenizer() -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(TOKENIZER)


def _prepare(path: Path) -> Cost:
    module = GPTDataModule(corpora=[path], tokenizer=_tokenizer(), cache_dir=tempfile.mkdtemp(dir=path.parent))
    with Cost() as cost:
        module.prepare_data()
    return cost


def _ours(path: Path, size: float) -> tuple[float, str]:
    return size / _prepare(path).seconds, "defaults"


def _bare(folders: Folders, size: float) -> tuple[float, str]:
    documents, tokenizer = _documents(folders, COPIES), _tokenizer().backend_tokenizer

    def measure(at_once: int) -> float:
        with Cost() as cost:
            for first in range(0, len(documents), at_once):
                for encoding in tokenizer.encode_batch_fast(
                    documents[first : first + at_once], add_special_tokens=False
                ):
                    _ = encoding.ids
        return size / cost.seconds

    return best_of(measure, [256, 4096], "documents at once")


def _mapped(path: Path, size: float) -> tuple[float, str]:
    from datasets import load_dataset

    def measure(processes: int) -> float:
        tokenizer = _tokenizer()
        encode = partial(tokenizer, return_attention_mask=False, verbose=False)
        with Cost() as cost:
            rows = load_dataset(
                "parquet", data_files=str(path), split="train", cache_dir=tempfile.mkdtemp(dir=path.parent)
            )
            rows.map(encode, input_columns="text", remove_columns="text", batched=True, num_proc=processes or None)
        return size / cost.seconds

    return best_of(measure, [count for count in worker_counts() if count != 1], "processes")


def run(folders: Folders) -> Iterator[Table]:
    """Race the tokenizer alone and `datasets`, then give `prepare` ten times the text."""
    for copies in COPIES, 10 * COPIES:
        isolated(_write, folders, copies)
    size, path = len("".join(_documents(folders, 1)).encode()) * COPIES / 1e3, folders.scratch / f"{COPIES}.parquet"
    contenders = {
        "`prepare`, from Parquet": partial(_ours, path, size),
        "`prepare`, from `.jsonl.zst`": partial(_ours, path.with_suffix(".jsonl.zst"), size),
        "`datasets`: `load_dataset` and `map`": partial(_mapped, path, size),
        "ceiling: the tokenizer alone, on text in memory": partial(_bare, folders, size),
    }
    yield race(f"Tokenising {size / 1e3:.0f} MB of text, the best of three turns", "kB/s", contenders, turns=3)
    rows: list[tuple[str, ...]] = []
    for ending in "parquet", "jsonl.zst":
        costs = [isolated(_prepare, folders.scratch / f"{copies}.{ending}") for copies in (COPIES, 10 * COPIES)]
        rows.append((f"`.{ending}`", *(f"{cost.megabytes:.0f} MB" for cost in costs)))
    header = "One file", f"{size / 1e3:.0f} MB of text", f"{size / 1e2:.0f} MB of text"
    yield Table("Peak memory that `prepare` adds", header, rows)
