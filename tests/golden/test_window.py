"""The order of `shuffle_window` for shards and archives, and what a checkpoint stores of it."""

import zipfile

import numpy as np

import datamodules as dm
from datamodules.index.windows import StoredOrder, WindowOrder
from tests.index.test_lanes import steps
from tests.vision.shards import write_tar


def test_the_order_keeps_its_values():
    shards = WindowOrder(np.flatnonzero(np.arange(5000) % 10), StoredOrder(np.array([0, 50, 2000, 3300])), 1500)
    archive = WindowOrder(range(3000), StoredOrder(np.array([0]), np.arange(3000) * 7 % 3000), 100)
    assert shards.bounds(7, 0).tolist() == [0, 1527, 3102, 4500]
    assert steps(shards, 8, 1)[0][0] == [193, 4211, 2948, 3336, 4146, 1882, 813, 4758]
    assert steps(shards, 8, 1, epoch=3)[0][400] == [1837, 3525, 619, 3199, 1292, 4239, 2523, 901]
    assert steps(archive, 8, 2)[1][200] == [2874, 1612, 2854, 84]


def first_step(**options):
    module = dm.RecordsDataModule(
        columns={"x": dm.FileColumn("bin", decode=list)}, shuffle_window=99, batch_size=6, seed=1, **options
    )
    return next(iter(module.train_dataloader().sampler)).tolist(), module.fingerprint()["order"]


def test_shards_keep_their_order_and_its_fingerprint(tmp_path):
    for shard, numbers in enumerate([range(40), range(40, 300)]):
        write_tar(tmp_path / f"{shard}.tar", {f"{n}.bin": str(n) for n in numbers})
    indices, order = first_step(path=tmp_path / "*.tar")
    assert (indices, order["sampler"], order["stored order"]) == (
        [94, 133, 40, 255, 290, 203],
        "a `shuffle_window` of 99",
        "628bc1062b161e31",
    )


def test_an_archive_keeps_its_order_and_its_fingerprint(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number in (n * 7 % 300 for n in range(300)):
            archive.writestr(f"c{number % 3}/{number}.bin", str(number))
    indices, order = first_step(path=tmp_path / "a.zip")
    assert (indices, order["stored order"]) == ([256, 290, 186, 189, 262, 54], "02fb4a0f248d5f4c")
