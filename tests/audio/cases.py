"""This family's lines of the contract suite."""

from functools import partial

import datamodules as dm
from tests.audio import sounds, speech


def in_folders(root):
    return partial(dm.AudioDataModule, data_dir=sounds.write_split_folders(root / "data"))


def in_shards(root):
    path, test_path = sounds.write_shards(root / "data"), sounds.write_shards(root / "data", "test", sounds.TEST)
    return partial(dm.AudioDataModule, path=path, test_path=test_path, duration=0.08)


def in_a_manifest(root):
    write = partial(sounds.write_table, about=speech.said)
    path, test_path = write(root / "data/train.jsonl"), write(root / "data/test.jsonl", sounds.TEST)
    return partial(dm.SpeechDataModule, path=path, test_path=test_path)


def transcribed_in_shards(root):
    write = partial(sounds.write_shards, root / "data", about=speech.said)
    return partial(dm.SpeechDataModule, path=write(), test_path=write("test", sounds.TEST), text_columns="json.text")


CASES = {"Audio from folders": in_folders, "Audio from shards": in_shards, "Speech": in_a_manifest}
