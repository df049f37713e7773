"""Refuse to serve values that a batch's precision cannot hold.

That waits for the loaders, since a model is often sized from the data before a Trainer asks for double precision.
"""

from collections.abc import Callable

import numpy as np
from lightning.pytorch import Trainer

from datamodules.columns.arrays.precision import HALVES, halving_faults
from datamodules.index import fixed_ticket, pick
from datamodules.loader import Recipe, Split, running
from datamodules.rules import refuse

_TRIED = 64


def check_precision(
    split: Split, name: str, recipe: Callable[[], Recipe], trainer: Trainer | None, is_old: Callable[[], bool]
) -> None:
    """Check a split that is about to be served. `recipe` makes its batches, without augmentation."""
    faults = list(getattr(split.source, "losses", ()))
    trainer = running(trainer)
    # Beside train, val's narrower spread is no measure of what matters.
    if trainer and trainer.precision in HALVES and not (name == "val" and trainer.state.fn == "fit"):
        places = np.unique(np.linspace(0, len(split) - 1, _TRIED).astype(np.int64))
        inputs, labels, _ = recipe().batch(fixed_ticket(pick(split.indices, places), 0, len(places)))
        faults += halving_faults({**inputs, **labels}, trainer.precision)
    if faults:
        refuse("\n".join(faults), is_old)
