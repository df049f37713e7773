"""This family's lines of the contract suite."""

from functools import partial

import numpy as np
import torch

import datamodules as dm
from datamodules.science.transforms import Scale
from tests.science.cubes import save, weather


def jitter(inputs, labels, weights):
    return {name: value + torch.rand((), dtype=torch.float32) for name, value in inputs.items()}, labels, weights


def on_a_circle(size, generator):
    angle = 2 * torch.pi * torch.rand(size, 1, generator=generator, dtype=torch.float32)
    return {"x": angle.cos(), "y": angle.sin()}


def arrays(root):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(110, 3)), "u": rng.normal(size=(110, 1))}
    options = {"weights": {"u": 0.5}, "transforms": [Scale({"x": 2}), jitter], "standardize": True, "stratify_by": "u"}
    return partial(dm.ArrayDataModule, arrays=data, labels=["u"], test_split=0.2, **options)


def table(root):
    rng = np.random.default_rng(0)
    rows = [f"{rng.normal():.5f},{n // 2},{'abc'[n % 3]}" for n in range(110)]
    (root / "table.csv").write_text("\n".join(["size,site,kind", *rows]))
    return partial(dm.TableDataModule, path=root / "table.csv", labels=["kind"], group_by="site", test_split=0.2)


def windows(root):
    np.save(root / "u.npy", np.random.default_rng(0).normal(size=(120, 2, 3)))
    return partial(dm.ArrayDataModule, path=root / "u.npy", lookback=2, horizon=1, standardize=True, test_split=0.2)


def untidy_table(root):
    rows = [f"{n / 7 if n % 5 else ''},{['red', 'blue', ''][n % 3]},{n % 28 + 1} Feb 2024,{n % 2}" for n in range(110)]
    (root / "table.csv").write_text("\n".join(["size,colour,day,sold", *rows]))
    options = {"missing": "impute", "standardize": True, "stratify_by": "sold", "train_transform": jitter}
    return partial(
        dm.TableDataModule, path=root / "table.csv", labels=["sold"], test_split=0.2, time_by=False, **options
    )


def dated_table(root):
    rows = [f"{np.datetime64('2024-01-01') + n // 2},{n / 7},{n % 9 / 2}" for n in reversed(range(110))]
    (root / "table.csv").write_text("\n".join(["day,size,sold", *rows]))
    return partial(dm.TableDataModule, path=root / "table.csv", labels=["sold"], test_split=0.2)


def series(root):
    rng = np.random.default_rng(0)
    rows = [f"{shop},{day},{rng.normal()}" for shop in "ab" for day in range(66) if (shop, day) != ("a", 20)]
    (root / "sales.csv").write_text("\n".join(["shop,day,sales", *rng.permutation(rows)]))
    options = {"lookback": 3, "horizon": 2, "time_by": "day", "series_by": "shop"}
    options |= {"standardize": True, "standardize_over": "series"}
    return partial(dm.TableDataModule, path=root / "sales.csv", inputs=["sales", "shop"], test_split=0.2, **options)


def cube(suffix, **windows):
    def build(root):
        whole = weather(120, missing=False)
        for number in range(2):
            save(whole.isel(time=slice(60 * number, 60 * number + 60)), root / f"{number}{suffix}")
        options = {"standardize": True, "standardize_over": "name"} | windows
        return partial(dm.ArrayDataModule, path=root / f"*{suffix}", test_split=0.2, **options)

    return build


def sample_files(root):
    rng = np.random.default_rng(0)
    for number in range(110):
        np.savez(root / f"run{number}.npz", a=rng.normal(size=(2, 3)), nu=rng.normal())
    options = {"each_file": "sample", "labels": ["nu"], "standardize": True}
    return partial(dm.ArrayDataModule, path=root / "run*.npz", test_split=0.2, **options)


def points(**options):
    return lambda root: partial(dm.CollocationDataModule, steps_per_epoch=6, val_split=20, test_split=15, **options)


CASES = {
    "Array": arrays,
    "Array of windows": windows,
    "Array of NetCDF": cube(".nc", lookback=2, horizon=1),
    "Array of Zarr": cube(".zarr", horizon=2),
    "Array of sample files": sample_files,
    "Table": table,
    "Table of text and empty cells": untidy_table,
    "Table of dates": dated_table,
    "Table of series": series,
    "Collocation": points(bounds={"x": (-1, 1), "t": (0, 1)}, method="sobol", labels={"u": 0}),
    "Collocation by function": points(sample_fn=on_a_circle),
}
