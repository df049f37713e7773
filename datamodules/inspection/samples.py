"""Take samples as the model gets them, to draw."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from datamodules.core.base import BaseDataModule
from datamodules.core.splitting import Split
from datamodules.index.arrays import pick
from datamodules.index.orders import ShuffledOrder
from datamodules.index.schedule import Place, Schedule
from datamodules.inspection.scans import Scan

_AT_ONCE = 32


def model_samples(module: BaseDataModule, name: str, split: Split, scan: Scan) -> Iterator[Any]:
    """Yield what to draw for training's first samples, or evaluation's in a random order, but no unreadable one."""
    training = name == "train"
    order = module.train_order(split) if training else ShuffledOrder(split.indices)
    unreadable = pick(split.indices, np.array(list(scan.unreadable), np.int64))
    recipe = module.recipe(split, training)
    for ticket in Schedule(order, _AT_ONCE, module.seed_of(name)).tickets(Place()):
        if (kept := ~np.isin(ticket.indices, unreadable)).any():
            own = {field: getattr(ticket, field)[kept] for field in ("indices", "keys", "positions")}
            yield from (module.shown_sample(split, sample) for sample in recipe.samples(ticket._replace(**own)))
