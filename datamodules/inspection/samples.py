"""Take samples as the model gets them, to draw."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from datamodules.core.base import BaseDataModule
from datamodules.core.splitting import Split
from datamodules.index.arrays import pick
from datamodules.index.orders import ShuffledOrder
from datamodules.index.schedule import Place, Schedule, Ticket
from datamodules.inspection.scans import Scan

_AT_ONCE = 32


def model_samples(module: BaseDataModule, name: str, split: Split, scan: Scan) -> Iterator[Any]:
    """Yield training's first samples, or evaluation's in a random order, passing over the unreadable."""
    training = name == "train"
    order = module.train_order(split) if training else ShuffledOrder(split.indices)
    unreadable = pick(split.indices, np.array(list(scan.unreadable), np.int64))
    recipe = module.recipe(split, training)
    for ticket in Schedule(order, _AT_ONCE, module.seed_of(name)).tickets(Place()):
        if (kept := ~np.isin(ticket.indices, unreadable)).any():
            yield from recipe.samples(Ticket(ticket.indices[kept], ticket.keys[kept], ticket.after))
