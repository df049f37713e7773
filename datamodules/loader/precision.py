"""Decide whether batches hold floats in single or double precision."""

from typing import NamedTuple

import torch
from lightning.pytorch import Trainer

from datamodules.loader.ranks import running
from datamodules.loader.tensors import default_floats


class Precision(NamedTuple):
    """Where floats are in double precision. It is settled when the data is opened."""

    batches: bool
    fingerprint: bool
    """A Trainer's `64-true` leaves this false, so that a checkpoint can move between that and other precisions."""


def wanted_precision(trainer: Trainer | None) -> Precision:
    """Return what torch's default dtype and a running Trainer ask for."""
    trainer, by_default = running(trainer), default_floats() == torch.float64
    return Precision(by_default or (trainer is not None and trainer.precision == "64-true"), by_default)
