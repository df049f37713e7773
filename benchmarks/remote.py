"""JPEG shards in a store that takes 30 ms to answer, beside WebDataset, litdata and Mosaic's streaming."""

import io
import os
import shutil
import tarfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import cpu_count
from torch.utils.data import DataLoader, default_collate

from benchmarks import set_ups
from benchmarks.images import MEAN, STD
from benchmarks.measure import Cost, Folders, isolated
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race, Table
from benchmarks.set_ups import counted, normaliser, worker_counts
from benchmarks.slow_store import slow_store
from datamodules import ImageTableDataModule, WebDatasetDataModule

BATCH, SAMPLES, _SHARDS, DELAY = 64, 7200, 12, 0.03
KEYS = {"key": "benchmark", "secret": "benchmark"}
PATTERN = f"train-{{00..{_SHARDS - 1}}}.tar"
_CHUNKS = 16, 64
"""Megabytes. litdata's guide says 64, and smaller ones are shared more evenly among workers."""


def _samples(photos: Path, shard: int) -> list[tuple[bytes, int]]:
    """A shard's share of the sample photographs, repeated and in a random order."""
    files = sorted(photos.glob("*/*.jpg"))
    classes = sorted({file.parent.name for file in files})
    chosen = np.random.default_rng(0).permutation(SAMPLES)[shard::_SHARDS] % len(files)
    return [(files[n].read_bytes(), classes.index(files[n].parent.name)) for n in chosen]


def write_shards(photos: Path, bucket: Path) -> None:
    """Write the tars of `PATTERN`."""
    bucket.mkdir(parents=True)
    for shard in range(_SHARDS):
        with tarfile.open(bucket / f"train-{shard:02d}.tar", "w") as tar:
            for number, (image, label) in enumerate(_samples(photos, shard)):
                for ending, content in ("jpg", image), ("cls", b"%d" % label):
                    info = tarfile.TarInfo(f"{shard}_{number}.{ending}")
                    info.size = len(content)
                    tar.addfile(info, io.BytesIO(content))


def _write_parquet(photos: Path, bucket: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    for shard in range(_SHARDS):
        samples = _samples(photos, shard)
        # Bytes after a JPEG's end are ignored. They keep Parquet, and the splits, from treating copies as one image.
        images = [image + os.urandom(8) for image, _ in samples]
        table = pyarrow.table({"image": images, "label": [label for _, label in samples]})
        pyarrow.parquet.write_table(table, bucket / f"train-{shard:02d}.parquet", row_group_size=50)


def _module(place: str, endpoint: str, cache_dir: Path, parquet: bool, **more: Any) -> Any:
    options: Any = {
        "cache_dir": cache_dir,
        "storage_options": KEYS | {"endpoint_url": endpoint},
        "val_split": 0,
        **set_ups.IMAGENET,
    } | more
    if parquet:
        return ImageTableDataModule(path=f"{place}/train-*.parquet", shuffle_window=1200, **options)
    return WebDatasetDataModule(path=f"{place}/{PATTERN}", **options)


def _ours(place: str, endpoint: str, cache_dir: Path, parquet: bool = False) -> Settings:
    ways = set_ups.ours(partial(_module, place, endpoint, cache_dir, parquet), batch_size=BATCH)
    order = "`shuffle_window` of 1,200" if parquet else "full shuffle"
    return {f"{workers}, {order}": set_up for workers, set_up in ways.items()}


@cache
def _crop() -> Any:
    from torchvision.transforms import v2

    return v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])


def _decoded(image: bytes, label: Any) -> tuple[torch.Tensor, int]:
    """The peers' quickest recipe that we found: our own decoder, crops of bytes, and floats only for the batch."""
    import simplejpeg

    return _crop()(torch.from_numpy(simplejpeg.decode_jpeg(image)).permute(2, 0, 1)), int(label)


def _tried(make: Callable[[int], Any], note: str, clear: Path | None = None, most: int | None = None) -> dict[str, Any]:
    """A turn is one epoch. A peer's copy on the disk is cleared first, as if the data did not fit."""
    normalised = normaliser(MEAN, STD)

    def turn(workers: int) -> float:
        if clear:
            shutil.rmtree(clear, ignore_errors=True)
        torch.set_num_threads(1)
        loader = make(workers)
        with Cost() as cost:
            count = sum(len(labels) for _, labels in map(normalised, loader))
        return count / cost.seconds

    counts = [*worker_counts(cpu_count()), 2 * max(worker_counts())][:most]
    return {f"{counted(n, 'worker')}, {note}": partial(partial, turn, n) for n in counts}


def _webdataset(endpoint: str) -> Settings:
    import webdataset

    data = webdataset.WebDataset(f"{endpoint}/photos/{PATTERN}", shardshuffle=_SHARDS, empty_check=False)
    data = data.shuffle(1000).map(lambda sample: _decoded(sample["jpg"], sample["cls"]))
    data = data.batched(BATCH, default_collate)
    return _tried(lambda workers: DataLoader(data, None, num_workers=workers), "buffer of 1,000")


def in_shards(bucket: Path) -> Iterator[tuple[bytes, int]]:
    """Yield each image of the tars, with its class."""
    for path in sorted(bucket.glob("*.tar")):
        with tarfile.open(path) as tar:
            contents = [(tar.extractfile(member) or io.BytesIO()).read() for member in tar]
        yield from zip(contents[::2], map(int, contents[1::2]), strict=True)


def _convert_for_litdata(bucket: Path, folder: Path, megabytes: int = _CHUNKS[0]) -> None:
    from litdata.streaming import Cache

    writer = Cache(f"{folder}-{megabytes}", chunk_bytes=f"{megabytes}MB")
    for number, sample in enumerate(in_shards(bucket)):
        writer[number] = sample
    writer.done()
    writer.merge()


def _convert_for_mosaic(bucket: Path, folder: Path) -> None:
    from streaming import MDSWriter

    with MDSWriter(out=str(folder), columns={"image": "bytes", "label": "int"}, size_limit="16mb") as writer:
        for image, label in in_shards(bucket):
            writer.write({"image": image, "label": label})


def _use_store(endpoint: str) -> None:
    os.environ.update(AWS_ACCESS_KEY_ID=KEYS["key"], AWS_SECRET_ACCESS_KEY=KEYS["secret"], AWS_REGION="us-east-1")
    os.environ.update(AWS_ENDPOINT_URL=endpoint, S3_ENDPOINT_URL=endpoint, AWS_EC2_METADATA_DISABLED="true")


def _litdata(endpoint: str, local: Path) -> Settings:
    _use_store(endpoint)
    import litdata
    from litdata.streaming import downloader

    getattr(downloader, "_OBSTORE_CLIENT_OPTIONS", {})["allow_http"] = True  # It has no option for a store without TLS.

    def make(megabytes: int, backend: str, workers: int) -> Any:
        options = {"cache_dir": str(local), "shuffle": True, "storage_options": {"endpoint_url": endpoint}}
        data = litdata.StreamingDataset(f"s3://litdata-{megabytes}", transform=lambda s: _decoded(*s), **options)
        return litdata.StreamingDataLoader(data, batch_size=BATCH, num_workers=workers, backend=backend)

    ways: dict[str, Any] = {}
    for megabytes, backend, most in (_CHUNKS[0], "process", 2), (_CHUNKS[0], "thread", 2), (_CHUNKS[1], "process", 1):
        note = f"{backend} backend, shuffled within chunks of {megabytes} MB"
        ways |= _tried(partial(make, megabytes, backend), note, local, most)
    return ways


def _mosaic(endpoint: str, local: Path, index: Path) -> Settings:
    _use_store(endpoint)
    import streaming

    def collate(samples: list[Any]) -> Any:
        return default_collate([_decoded(sample["image"], sample["label"]) for sample in samples])

    def make(workers: int) -> Any:
        # If it fetched its index itself, the forked workers would share that connection, and mix up their shards.
        (own := local / str(workers)).mkdir(parents=True)
        shutil.copy(index, own)
        data = streaming.StreamingDataset(remote="s3://mosaic", local=str(own), shuffle=True, batch_size=BATCH)
        return DataLoader(data, BATCH, num_workers=workers, collate_fn=collate)

    return _tried(make, "its default shuffle", local)


def _seconds(work: Callable[[], object]) -> str:
    try:
        began = time.perf_counter()
        work()
    except ImportError as error:
        return f"not measured: {error.name} is not installed"
    return f"{time.perf_counter() - began:.1f} s"


def _converting(library: str, convert: Callable[[Path, Path], None], bucket: Path, folder: Path) -> str:
    absent = _seconds(partial(__import__, library))
    return absent if absent.startswith("not") else _seconds(partial(convert, bucket, folder))


def _indexing(place: str, endpoint: str, cache_dir: Path, parquet: bool) -> str:
    return _seconds(_module(place, endpoint, cache_dir, parquet).prepare_data)


def _epoch(endpoint: str, cache_dir: Path, parquet: bool, ranks: int) -> None:
    for rank in range(ranks):
        module = _module("s3://photos", endpoint, cache_dir, parquet, global_batch_size=96, image_size=8)
        module.set_ranks(rank=rank, num_replicas=ranks)
        for _ in module.train_dataloader():
            pass


def _restart(endpoint: str, cache_dir: Path, parquet: bool, share: float) -> None:
    module = _module("s3://photos", endpoint, cache_dir, parquet, consumed_samples=int(share * SAMPLES) // 96 * 96)
    next(iter(module.train_dataloader()))


def run(folders: Folders) -> Iterator[Race | Table]:
    """Prepare for each loader, race them, and count our bytes."""
    root, cache_dir = folders.scratch / "store", folders.scratch / "remote-cache"
    write_shards(folders.samples / "photos", bucket := root / "photos")
    _write_parquet(folders.samples / "photos", bucket)
    converted = {
        name: isolated(_converting, library, convert, bucket, root / name.lower())
        for name, library, convert in (
            ("litdata",) * 2 + (_convert_for_litdata,),
            ("Mosaic", "streaming", _convert_for_mosaic),
        )
    }
    isolated(_converting, "litdata", partial(_convert_for_litdata, megabytes=_CHUNKS[1]), bucket, root / "litdata")
    with slow_store(root, DELAY) as (endpoint, sent):
        ours = "s3://photos", endpoint, cache_dir
        rows: list[tuple[str, ...]] = [
            ("datamodules: index the tars in the store", isolated(_indexing, *ours, False), "no"),
            ("datamodules: index Parquet in the store", isolated(_indexing, *ours, True), "no"),
            *((f"{name}: convert the tars, from disk to disk", time, "yes") for name, time in converted.items()),
        ]
        mosaic = partial(_mosaic, endpoint, folders.scratch / "mosaic", root / "mosaic/index.json")
        photos = sorted(folders.samples.glob("photos/*/*.jpg"))
        contenders = [
            Contender("datamodules, tar shards", "ours", partial(_ours, *ours)),
            Contender("The same on local disk", "other", partial(_ours, str(bucket), endpoint, cache_dir)),
            Contender("datamodules, Parquet", "other", partial(_ours, *ours, True)),
            Contender("WebDataset", "usual", partial(_webdataset, endpoint)),
            Contender("litdata", "peer", partial(_litdata, endpoint, folders.scratch / "litdata")),
            Contender("Mosaic's streaming", "peer", mosaic),
            Contender("only decoding", "ceiling", partial(set_ups.decoding, photos * 16)),
        ]
        title = f"{SAMPLES:,} JPEGs in a store, with 30 ms added to each request: random resized crop to 224"
        yield race(title, "images", contenders, "JPEG shards, 30 ms away", rounds=3)
        yield Table(
            "Before the first epoch from that store", ("Work", "Time", "Needs a second copy in the store"), rows
        )

        def fetched(parquet: bool, work: Callable[..., None], setting: Any) -> str:
            before, size = sent.bytes, sum(f.stat().st_size for f in bucket.glob("*.parquet" if parquet else "*.tar"))
            isolated(work, endpoint, cache_dir, parquet, setting)
            return f"{(sent.bytes - before) / size:.2f}"

        jobs: list[Any] = [(_epoch, 1), (_epoch, 3), (_restart, 0.9)]
        cells = [fetched(parquet, *job) for parquet, job in product((False, True), jobs)]
        header = "Data", "An epoch on 1 rank", "On 3 ranks together", "From a restart at 90% to the first batch"
        yield Table(
            "Bytes fetched ÷ the size of the data", header, [("tar shards", *cells[:3]), ("Parquet", *cells[3:])]
        )
