"""Write small weather cubes."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr


def weather(steps=24, rows=5, missing=True):
    rng = np.random.default_rng(rows)
    sea, wind = rng.normal(290, 5, (steps, rows, 6)), rng.normal(0, 10, (steps, 2, rows, 6))
    sea[:, 0, : 2 * missing] = np.nan
    axes = {"time": pd.date_range("2020", periods=steps, freq="6h"), "lat": np.linspace(60, -60, rows)}
    return xr.Dataset({"sst": (("time", "lat", "lon"), sea), "u": (("time", "level", "lat", "lon"), wind)}, axes)


def save(cube, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Zarr 3 warns of its consolidated metadata.
        (cube.to_zarr if Path(path).suffix == ".zarr" else cube.to_netcdf)(path, **options)
    return path
