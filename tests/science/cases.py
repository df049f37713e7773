"""This family's lines of the contract suite."""

from functools import partial

import numpy as np
import torch

import datamodules as dm
from datamodules.science.transforms import Scale


def jitter(inputs, labels, weights):
    return {name: value + torch.rand(()) for name, value in inputs.items()}, labels, weights


def on_a_circle(size, generator):
    angle = 2 * torch.pi * torch.rand(size, 1, generator=generator)
    return {"x": angle.cos(), "y": angle.sin()}


def arrays(root):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(110, 3)), "u": rng.normal(size=(110, 1))}
    options = {"weights": {"u": 0.5}, "transforms": [Scale({"x": 2}), jitter], "standardize": True, "stratify_by": "u"}
    return partial(dm.ArrayDataModule, arrays=data, labels=["u"], test_split=0.2, **options)


def points(**options):
    return lambda root: partial(dm.CollocationDataModule, steps_per_epoch=6, val_split=20, test_split=15, **options)


CASES = {
    "Array": arrays,
    "Collocation": points(bounds={"x": (-1, 1), "t": (0, 1)}, method="sobol", labels={"u": 0}),
    "Collocation by function": points(sample_fn=on_a_circle),
}
