"""The same clips give the same batches from files, Parquet and shards, on disk and in a bucket."""

import shutil
from functools import partial
from pathlib import Path

import datasets
import pytest

import datamodules as dm
from tests.audio import sounds
from tests.remote.families import moved
from tests.support.training import epoch_of


def spoken(number):
    return sounds.about(number) | {"text": f"This is clip {number}."}


@pytest.mark.parametrize("kind", [dm.AudioDataModule, dm.SpeechDataModule])
def test_neither_the_container_nor_its_place_changes_a_batch(kind, s3, tmp_path):
    root, numbers = tmp_path / "files", sorted(sounds.TRAIN, key=lambda n: n % 3)  # As class folders have them.
    make = partial(kind, gain_db=6, speed=0.1, batch_size=16, num_workers=0, seed=1)
    parquet = sounds.write_parquet(root / "train.parquet", numbers, about=spoken)
    shards = sounds.write_shards(root, numbers=numbers, ending="wav", about=spoken)
    table = sounds.write_table(root / "train.csv", numbers, about=spoken)
    if kind is dm.AudioDataModule:
        make, folders = partial(make, duration=0.08), sounds.write_folders(root / "folders", numbers)
        packed = Path(shutil.make_archive(folders, "zip", folders))
        own = [partial(make, data_dir=folders), partial(make, data_dir=packed), partial(make, path=shards)]
    else:
        own = [partial(make, path=shards, text_columns="json.text")]
    local = [partial(make, path=table, data_dir=root), partial(make, path=parquet), *own]
    url = s3.upload(root)
    remote = [moved(each, root, url, storage_options=s3.options) for each in local]
    hubs = datasets.Dataset.from_parquet(str(parquet), cache_dir="hf").cast_column("audio", datasets.Audio())
    modules = (each() for each in (*local, *remote, partial(make, path=hubs)))
    first, *others = ([epoch_of(module.train_dataloader()), epoch_of(module.val_dataloader())] for module in modules)
    assert [other == first for other in others] == [True] * 2 * len(local)
