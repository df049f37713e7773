"""What a remote Zarr store is asked."""

from urllib.parse import unquote

import pytest

import datamodules as dm
from tests.science.cubes import save, weather
from tests.support.training import epoch_of


@pytest.mark.parametrize("version", [2, 3])
def test_only_the_arrays_in_use_are_listed_and_each_once(version, s3, proxy, tmp_path):
    (root := tmp_path / "files").mkdir()
    chunks = {"sst": {"chunks": (2, 5, 6)}, "u": {"chunks": (2, 2, 5, 6)}, "time": {"chunks": (2,)}}
    save(weather(20, missing=False), root / "cube.zarr", encoding=chunks, zarr_format=version)
    options = {"inputs": ["sst"], "labels": ["sst"], "lookback": 2, "horizon": 1, "val_split": 0, "seed": 0}
    remote = dm.ArrayDataModule(path=f"{s3.upload(root)}/cube.zarr", storage_options=proxy.options, **options)
    local = dm.ArrayDataModule(path=root / "cube.zarr", **options)
    assert epoch_of(remote.train_dataloader()) == epoch_of(local.train_dataloader())
    asked = [(method, unquote(path)) for method, path, _ in proxy.requests]
    deep = [
        path.partition("cube.zarr")[2].partition("&")[0]
        for _, path in asked
        if "list-type" in path and "delimiter" not in path
    ]
    assert sorted(deep) == ["/lat/", "/sst/", "/time/"]
    assert not [path for method, path in asked if method == "HEAD" and path[-1].isdigit()]
