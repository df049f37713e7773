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


def wrf(hour, clock="declared", north=40):
    """One hour as WRF writes it. Older versions do not declare XTIME as a coordinate, and some tools drop it."""
    axes, cells = ("Time", "south_north", "west_east"), np.arange(6, dtype="f4").reshape(1, 2, 3)
    places = {"coordinates": "XLONG XLAT" + " XTIME" * (clock == "declared")}
    times = np.array([f"2001-01-01_{hour:02}:00:00"], "S19")
    cube = xr.Dataset({"Times": ("Time", times), "T2": (axes, 280 + hour + cells, {"units": "K"} | places)})
    cube["Times"].encoding = {"dtype": "S1", "char_dim_name": "DateStrLen"}
    cube["XLAT"], cube["XLONG"] = (axes, north + cells, {"units": "degree_north"}), (axes, cells)
    if clock:
        cube["XTIME"] = "Time", np.float32([60 * hour]), {"units": "minutes since 2001-01-01 00:00:00"}
    return cube
