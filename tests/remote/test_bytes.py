"""How much is fetched, as a proxy in front of the store counts it."""

import shutil
import time
from functools import partial

import numpy as np
import pytest

import datamodules as dm
from datamodules.loader import read_ahead
from tests.remote.families import moved
from tests.science.cubes import save, weather, wrf
from tests.science.support import whole
from tests.support.training import epoch_of, flat, indices_of, on_ranks
from tests.vision.shards import jpeg, write_shards
from tests.vision.tables import write_parquet


def shards(root):
    return partial(dm.WebDatasetDataModule, path=write_shards(root, each=100), image_size=16)


def loose_files(root):
    for number in range(200):
        (root / str(number % 2)).mkdir(exist_ok=True)
        (root / str(number % 2) / f"{number}.jpg").write_bytes(jpeg(number))
    return partial(dm.ImageFolderDataModule, data_dir=root, image_size=16)


def zipped(root):
    loose_files(root)
    packed = shutil.make_archive(root.parent / "photos", "zip", root)
    shutil.rmtree(root)
    root.mkdir()
    return partial(dm.ImageFolderDataModule, data_dir=shutil.move(packed, root), image_size=16)


def parquet(root):
    return partial(
        dm.ImageTableDataModule, path=write_parquet(root, each=500, group=10), shuffle_window=240, image_size=16
    )


def token_file(root):
    rng = np.random.default_rng(0)
    dm.write_token_file(root / "corpus", [rng.integers(0, 99, rng.integers(9, 400)) for _ in range(150)], "uint16")
    return partial(dm.GPTDataModule, corpora=[root / "corpus"], splits=[9, 1, 0], seq_length=128, vocab_size=99)


def cube(root, **options):
    save(weather(120, missing=False), root / "cube.zarr")
    return partial(dm.ArrayDataModule, path=root / "cube.zarr", lookback=2, horizon=1, **options)


@pytest.fixture
def stored(s3, proxy, tmp_path, monkeypatch):
    """Upload some data, and return what makes its module, with the index built, and its size."""

    def upload(write):
        if write is token_file:
            monkeypatch.setattr("datamodules.storage.virtual.SMALL", 1 << 12)
        (root := tmp_path / "files").mkdir()
        make = moved(write(root), root, s3.upload(root), storage_options=proxy.options, cache_dir=tmp_path / "cache")
        make = partial(make, global_batch_size=24, return_indices=True, num_workers=1)
        (module := make()).setup()
        module.val_dataloader()
        proxy.requests.clear()
        return make, sum(file.stat().st_size for file in root.rglob("*") if file.is_file())

    return upload


def objects_sent(proxy):
    """Bytes, less listings. Here a file is hardly longer than its line in one."""
    return sum(size for _, path, size in proxy.requests if "list-type" not in path)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("write", "most"), [(shards, 1), (loose_files, 1), (zipped, 1), (token_file, 1.02), (parquet, 1.3)]
)
@pytest.mark.sampled
def test_an_epoch_fetches_its_data_once_over_all_ranks(stored, proxy, write, most, ranks):
    make, size = stored(write)
    on_ranks(make, ranks)
    on_ranks(make, ranks, "val")
    assert 0.2 * size < objects_sent(proxy) <= most * size


def test_the_chunks_of_a_cube_are_fetched_once_for_all_of_a_nodes_ranks(stored, proxy, tmp_path):
    make, size = stored(cube)
    on_ranks(partial(make, cache_dir=tmp_path / "empty"), 3)
    assert 0.5 * size < objects_sent(proxy) <= size


@pytest.mark.parametrize("write", [shards, token_file, parquet])
def test_a_restart_fetches_only_its_read_ahead_before_the_first_batch(stored, proxy, write, monkeypatch):
    make, _ = stored(write)
    monkeypatch.setattr(read_ahead, "MOST_READS", 1)
    make = partial(make, num_workers=0, global_batch_size=4)
    expected = epoch_of(make().train_dataloader())
    done, first = len(expected) * 9 // 10, make()
    batches = iter(first.train_dataloader())
    for _ in range(done):
        next(batches)
    state = first.state_dict()
    del batches
    whole = objects_sent(proxy) / 1.9
    proxy.requests.clear()
    (again := make()).load_state_dict(state)
    batches = iter(again.train_dataloader())
    assert epoch_of([next(batches)]) == [expected[done]]
    assert 0 < objects_sent(proxy) < (0.15 if write is parquet else 0.05) * whole


def test_reading_ahead_stops_at_its_bound_and_keeps_many_requests_in_flight(stored, proxy, monkeypatch):
    make, _ = stored(shards)
    monkeypatch.setattr(read_ahead, "MOST_BYTES", 100 * len(jpeg(0)))
    batches = iter(make(num_workers=0, global_batch_size=10).train_dataloader())
    next(batches)
    deadline = time.monotonic() + 30
    while len(proxy.requests) < 90 and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(0.3)
    assert 90 <= len(proxy.requests) <= 115


def test_a_second_start_fetches_no_table_and_no_text_again(s3, proxy, tmp_path):
    (root := tmp_path / "files").mkdir()
    (root / "a.csv").write_text("x,y\n" + "".join(f"{n},{n % 3}.5\n" for n in range(50)))
    (root / "a.txt").write_text("\n\n".join(f"Text number {n}." * 9 for n in range(50)))
    url, options = s3.upload(root), {"storage_options": proxy.options}
    for expected in 2, 0:
        proxy.requests.clear()
        dm.TableDataModule(path=f"{url}/a.csv", labels=["y"], **options).setup()
        dm.GPTDataModule(corpora=[f"{url}/a.txt"], seq_length=8, splits=[9, 1, 0], **options).setup()
        assert sum(verb == "GET" and "list-type" not in path for verb, path, _ in proxy.requests) == expected


def test_a_table_fetches_only_the_columns_that_it_reads(s3, proxy, tmp_path):
    path = write_parquet(tmp_path / "files", files=1, each=300, group=50, size=(99, 99))
    url = f"{s3.upload(path.parent)}/train-0.parquet"
    module = dm.TableDataModule(path=url, inputs=["label"], storage_options=proxy.options, return_indices=True)
    assert len(flat(epoch_of(module.train_dataloader(), indices_of))) == 270
    assert proxy.sent < 0.05 * (path.parent / "train-0.parquet").stat().st_size


def wrf_run(root):
    for hour in range(4):
        save(wrf(hour), root / f"wrfout_d01_2001-01-01_{hour:02}:00:00", engine="h5netcdf" if hour else "scipy")
    return partial(dm.ArrayDataModule, path=root / "wrfout_d01_*", lookback=2, horizon=1, val_split=0)


def test_netcdf_files_without_a_suffix_are_fetched_once(s3, proxy, tmp_path):
    (root := tmp_path / "files").mkdir()
    local = wrf_run(root)
    remote = moved(local, root, s3.upload(root), storage_options=proxy.options, cache_dir=tmp_path / "cache")
    np.testing.assert_equal(whole(remote())[:2], whole(local())[:2])
    assert objects_sent(proxy) == sum(file.stat().st_size for file in root.iterdir())
