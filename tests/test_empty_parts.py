"""A whole file with no samples is passed over among good ones. One that is cut off is not."""

import gzip
import io
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import datamodules as dm

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IN_ORDER = {"val_split": 0, "num_workers": 0, "sampler": "sequential"}


def png(grey):
    Image.new("RGB", (8, 8), (grey,) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_shard(name, numbers):
    with tarfile.open(name, "w") as tar:
        for n in numbers:
            for ending, content in ("png", png(n)), ("cls", b"%d" % (n % 2)):
                (header := tarfile.TarInfo(f"{n}.{ending}")).size = len(content)
                tar.addfile(header, io.BytesIO(content))


def greys(data):
    return [round(255 * float(image.mean())) for images, _ in data.train_dataloader() for image in images]


def shards(path):
    return dm.WebDatasetDataModule(path=path, image_size=8, normalize=False, **IN_ORDER)


def test_empty_shards_change_nothing():
    for name, numbers in enumerate([[], [0, 1], [], [2, 3], []]):
        write_shard(f"{name}.tar", numbers)
    assert greys(shards("{0..4}.tar")) == [0, 1, 2, 3]
    assert shards("{0..4}.tar").fingerprint() == shards(["1.tar", "3.tar"]).fingerprint()
    with pytest.raises(dm.DataError, match=r"0\.tar is empty, and so are the other 2 shards"):
        shards(["0.tar", "2.tar", "4.tar"]).setup()


@pytest.mark.parametrize("size", [0, 100, 2 << 20])
def test_a_shard_that_never_came_is_not_empty(size):
    write_shard("0.tar", [0, 1])
    Path("1.tar").write_bytes(bytes(size))
    with pytest.raises(dm.DataError, match=r"1\.tar"):
        shards("*.tar").setup()


@pytest.mark.parametrize(
    ("suffix", "write_empty"),
    [
        ("csv", lambda name: Path(name).write_text("x,y\n")),
        ("parquet", pd.DataFrame().to_parquet),
        ("parquet", pd.DataFrame({"x": [], "y": []}, dtype=object).to_parquet),
        ("jsonl", lambda name: Path(name).write_text("\n")),
        ("jsonl.gz", lambda name: Path(name).write_bytes(gzip.compress(b""))),
    ],
)
def test_empty_parts_of_a_table(suffix, write_empty):
    table, name = pd.DataFrame({"x": [0.5, 2.5, 1.5], "y": [0.1, 0.7, 0.2]}), f"1.{suffix}"
    writers = {"csv": lambda: table.to_csv(name, index=False), "parquet": lambda: table.to_parquet(name)}
    writers.get(suffix, lambda: table.to_json(name, orient="records", lines=True))()
    write_empty(f"0.{suffix}")
    write_empty(f"2.{suffix}")
    (batch,) = dm.TableDataModule(path=f"*.{suffix}", labels="y", **IN_ORDER).train_dataloader()
    assert batch.inputs["x"].ravel().tolist() == [0.5, 2.5, 1.5]
    with pytest.raises(dm.DataModuleError, match=rf"0\.{suffix}"):
        dm.TableDataModule(path=f"[02].{suffix}", labels="y").setup()
    Path(f"2.{suffix}").write_bytes(b"")
    with pytest.raises(dm.DataError, match=rf"2\.{suffix}"):
        dm.TableDataModule(path=f"*.{suffix}", labels="y").setup()


def test_an_empty_file_of_arrays():
    for name, values in enumerate([[], [0.5, 1.5], []]):
        np.savez(f"{name}.npz", x=values)
    (batch,) = dm.ArrayDataModule(path="*.npz", each_file="part", **IN_ORDER).train_dataloader()
    assert batch.inputs["x"].ravel().tolist() == [0.5, 1.5]
    with pytest.raises(dm.DataError, match=r"no samples in 0\.npz"):
        dm.ArrayDataModule(path="[02].npz", each_file="part").setup()


def test_an_empty_token_file():
    Path("text").mkdir()
    dm.write_token_file("text/0", [])
    dm.write_token_file("text/1", [list(range(9))])
    data = dm.GPTDataModule(corpora="text", seq_length=8, splits=[1, 0, 0], num_workers=0)
    assert next(iter(data.train_dataloader()))["input_ids"].tolist() == [list(range(8))]
