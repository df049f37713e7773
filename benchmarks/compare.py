"""Time our own loaders in this checkout and in another, in turns, to see whether a change has slowed any.

Run `python -m benchmarks.compare OTHER_CHECKOUT`. The work is that of the suites, through public names only.
"""

import argparse
import gc
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import CIFAR10

import datamodules as dm
from benchmarks import cifar, corpora
from benchmarks.measure import Folders
from benchmarks.results import Table
from benchmarks.set_ups import IMAGENET

_TURN = 0.4
"""Seconds. Turns are short, so that the machine's drift hits both checkouts alike."""


def _modules(folders: Folders) -> dict[str, Callable[[], Any]]:
    """A name that starts with "start" is timed up to its first batch, and any other by its later batches."""
    scratch, random = folders.scratch, np.random.default_rng(0)
    images = partial(dm.CIFAR10DataModule, data_dir=folders.data, download=False, batch_size=256)
    usual = IMAGENET if hasattr(dm.ImageFolderDataModule, "flip") else {}  # Before that option, they were the default.
    photos = partial(dm.ImageFolderDataModule, data_dir=scratch / "photos", cache_dir=scratch, batch_size=64, **usual)
    tokens: Any = {"splits": [1, 0, 0], "seq_length": 1024, "batch_size": 64, "cache_dir": scratch}
    gpt = partial(dm.GPTDataModule, corpora=corpora.prefixes(folders), mix_weights=corpora.WEIGHTS, **tokens)
    tokens |= {"corpora": [scratch / "sentences"], "tokenizer": scratch / "tokenizer.json"}
    arrays = {name: random.random((10**6, 1), np.float32) for name in "xytu"}
    rows = partial(dm.ArrayDataModule, arrays=arrays, labels=["u"], batch_size=1024, val_split=0)
    points = partial(dm.CollocationDataModule, bounds=dict.fromkeys("xyt", (0.0, 1.0)), batch_size=1024)
    texts = partial(dm.TextClassificationDataModule, path=scratch / "texts.csv", cache_dir=scratch)
    labels: Any = random.integers(0, 21_000, 1_400_000)
    return {
        "CIFAR-10": images,
        "CIFAR-10, no workers": partial(images, num_workers=0),
        "CIFAR-10, collate_fn": partial(images, collate_fn=torch.utils.data.default_collate),
        "CIFAR-10, AutoAugment": partial(images, policy="autoaugment_cifar10", cutout=16),
        "a user's Dataset": lambda: dm.DatasetDataModule(
            train=Subset(CIFAR10(folders.data), range(10_240)), train_transform=transforms.Compose(cifar.usual_recipe())
        ),
        "JPEGs": photos,
        "JPEGs, cache": partial(photos, cache=True),
        "GPT": gpt,
        "chats": partial(dm.ChatDataModule, path=scratch / "chats.jsonl", cache_dir=scratch, batch_size=32),
        "labelled texts": texts,
        "forecasting": partial(rows, labels=None, lookback=96, horizon=24, standardize=True, batch_size=256),
        "BERT": partial(dm.BERTDataModule, **tokens),
        "RoBERTa": partial(dm.RoBERTaDataModule, **tokens),
        "T5": partial(dm.T5DataModule, **tokens),
        "rows": rows,
        "rows, standardize": partial(rows, standardize=True),
        "points, uniform": points,
        "points, sobol": partial(points, method="sobol"),
        "MUTAG": partial(dm.TUGraphDataModule, name="MUTAG", data_dir=folders.samples / "graphs", batch_size=64),
        "start: CIFAR-10": images,
        "start: JPEGs": partial(photos, image_size=8, batch_size=1, num_workers=0),
        "start: GPT": gpt,
        "start: labelled texts": texts,
        "start: rows": rows,
        "start: CSV": partial(dm.TableDataModule, path=scratch / "rows.csv", labels=["u"]),
        "start: 1.4 million labels": partial(
            dm.DatasetDataModule, train=TensorDataset(torch.zeros(1).expand(len(labels))), labels=labels, num_workers=0
        ),
    }


def _work(name: str, make: Callable[[], Any]) -> Iterator[Any]:
    while name.startswith("start"):
        yield next(iter(make().train_dataloader()))
    loader = make().train_dataloader()
    while True:
        yield from loader


def _serve(folders: Folders) -> None:
    """For each name on standard input, take a turn and print the rate."""
    modules, current = _modules(folders), ""
    for name in map(str.strip, sys.stdin):
        if name != current:
            current, work = name, _work(name, modules[name])
        for _ in range(1 if name.startswith("start") else 6):  # Batches that workers made while waiting do not count.
            next(work)
        gc.collect()  # Or a turn's speed depends on when the last turn's arrays are freed.
        began, count = time.perf_counter(), 0
        while time.perf_counter() - began < _TURN or (count % 2 and not name.startswith("start")):
            next(work)
            count += 1
        rate = count / (time.perf_counter() - began)
        while psutil.cpu_percent(0.05) > 30 and time.perf_counter() - began < 5:
            pass  # The workers are still filling their queues, which must not slow the other checkout.
        print(rate, flush=True)


def _turn(server: "subprocess.Popen[str]", name: str) -> float:
    assert server.stdout
    print(name, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def _write(folders: Folders) -> None:
    corpora.write(folders)
    for copy in range(20):
        shutil.copytree(
            folders.samples / "photos", own := folders.scratch / f"photos/{copy}", copy_function=shutil.copyfile
        )
        for path in own.glob("*/*.jpg"):
            path.write_bytes(path.read_bytes() + b"%d" % copy)  # So that it is no copy.
    rows = np.random.default_rng(0).random((200_000, 4))
    np.savetxt(folders.scratch / "rows.csv", rows, "%.6f", ",", header="x,y,t,u", comments="")
    pairs = [(f"question {n} " * (n % 9 + 1), f"answer {n} " * (n % 31 + 1)) for n in range(20_000)]
    lines = (f"{answer},c{len(answer) % 3}\n" for _, answer in pairs)
    (folders.scratch / "texts.csv").write_text("text,label\n" + "".join(lines))
    turns = ([{"role": "user", "content": ask}, {"role": "assistant", "content": answer}] for ask, answer in pairs)
    (folders.scratch / "chats.jsonl").write_text("".join(json.dumps({"messages": own}) + "\n" for own in turns))


def main() -> None:
    """Parse the arguments, start a process in each checkout, and print the ratios."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("names", nargs="*", help="time only the work whose name holds one of these")
    parser.add_argument("--data-dir", type=Path, default=Path("data"), help="a folder with cifar-10-batches-py in it")
    parser.add_argument("--samples", type=Path, default=os.environ.get("DATAMODULES_TEST_DATA", "samples"))
    parser.add_argument("--turns", type=int, default=15)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = Folders(args.data_dir.absolute(), args.samples.absolute(), Path(scratch))
        _write(folders)
        # The first entry of the path decides which `datamodules` is imported. `benchmarks` must be this one.
        here, places = Path(__file__).parents[1], (folders.data, folders.samples, folders.scratch)
        code = (
            f"import datamodules, sys; sys.path.insert(0, {str(here)!r}); from benchmarks import compare as c; "
            "c._serve(c.Folders(*map(c.Path, sys.argv[1:])))"
        )
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        servers = [subprocess.Popen([sys.executable, "-c", code, *places], cwd=d, **pipes) for d in (here, args.other)]
        rows: list[tuple[str, ...]] = []
        for name in _modules(folders):
            if not args.names or any(part in name for part in args.names):
                ratios = [_turn(servers[0], name) / _turn(servers[1], name) for _ in range(args.turns)]
                low, median, high = statistics.quantiles(ratios, n=4)
                rows.append((name, f"{median:.2f}", f"{low:.2f} to {high:.2f}"))
        for server in servers:
            server.communicate()
    print(Table("This checkout's speed ÷ the other's", ("Work", "Median", "Middle half of the turns"), rows))


if __name__ == "__main__":
    main()
