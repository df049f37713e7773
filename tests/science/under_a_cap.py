"""Train on a Zarr cube of 1 GiB, in a process that may take 400 MiB more than a small cube has needed."""

import resource

import numpy as np
import psutil
import xarray as xr

from datamodules import ArrayDataModule
from datamodules.models import Forecaster
from tests.science.cubes import save
from tests.support.training import quiet_trainer

CAP, STEPS, GRID = 400 << 20, 2048, (256, 512)


def write(path, steps):
    for start in range(0, steps, 64):
        times = np.arange(start, start + 64)
        fields = np.float32(times)[:, None, None] + np.linspace(0, 1, GRID[1], dtype="f4") * np.ones(GRID, "f4")
        part = xr.Dataset({"u": (("time", "lat", "lon"), fields)}, {"time": times})
        save(part, path, **{"append_dim": "time"} if start else {"encoding": {"u": {"chunks": (4, *GRID)}}})


def train(path, steps):
    options = {"lookback": 2, "horizon": 1, "standardize": True, "standardize_over": "name", "return_indices": True}
    module = ArrayDataModule(path=path, batch_size=4, val_split=8, **options)
    quiet_trainer(max_epochs=1, limit_train_batches=steps // 32).fit(
        Forecaster(module.input_shapes, module.label_shapes), datamodule=module
    )
    assert abs(module.standardizer.mean["u"] - (steps - 8) / 2) < 1e-3
    cube, seen = xr.open_dataset(path, chunks=None, cache=False), 0
    for batch in module.train_dataloader():
        expected = cube["u"][int(batch.sample_index[0]) + 2].values if seen % 64 == 0 else None
        assert expected is None or np.allclose(module.standardizer.invert(batch.labels)["u"][0, 0], expected, atol=1e-3)
        seen += len(batch.sample_index)
    assert seen == steps - 10


if __name__ == "__main__":
    write("small.zarr", 64)
    write("large.zarr", STEPS)
    train("small.zarr", 64)
    limit = psutil.Process().memory_info().data + CAP
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    train("large.zarr", STEPS)
    try:
        xr.load_dataset("large.zarr")
    except MemoryError:
        print("trained under the cap")
