"""This family's lines of the contract suite."""

from functools import partial

import datamodules as dm
from tests.audio import sounds


def in_folders(root):
    return partial(dm.AudioDataModule, data_dir=sounds.write_split_folders(root / "data"))


def in_shards(root):
    path, test_path = sounds.write_shards(root / "data"), sounds.write_shards(root / "data", "test", sounds.TEST)
    return partial(dm.AudioDataModule, path=path, test_path=test_path, duration=0.08)


CASES = {"Audio from folders": in_folders, "Audio from shards": in_shards}
