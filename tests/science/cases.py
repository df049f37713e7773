"""This family's lines of the contract suite."""

from functools import partial

import numpy as np
import torch

import datamodules as dm
from datamodules.science.transforms import Scale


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
    return partial(dm.ArrayDataModule, path=root / "u.npy", horizon=2, test_split=0.2)


def points(**options):
    return lambda root: partial(dm.CollocationDataModule, steps_per_epoch=6, val_split=20, test_split=15, **options)


CASES = {
    "Array": arrays,
    "Array of windows": windows,
    "Table": table,
    "Collocation": points(bounds={"x": (-1, 1), "t": (0, 1)}, method="sobol", labels={"u": 0}),
    "Collocation by function": points(sample_fn=on_a_circle),
}
