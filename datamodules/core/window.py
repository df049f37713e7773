"""Turn `shuffle_window` into an order: by lanes for data in blocks, and by runs for shards and archives."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.index import LaneOrder, Order, ShuffledOrder
from datamodules.index.windows import RUN, StoredOrder, WindowOrder
from datamodules.loader import Source, Split
from datamodules.storage.digest import digest

if TYPE_CHECKING:
    from datamodules.core.base import BaseDataModule


def window_order(module: "BaseDataModule", split: Split) -> Order | None:
    """Return the order of `shuffle_window`, or None if there is none or the data takes none."""
    if not (window := module.shuffle_window):
        return None
    if (starts := split.source.block_starts) is not None:
        lanes = LaneOrder(split.indices, starts, window)
        return _checked(lanes, split, window, lanes.lanes * (len(lanes) // lanes.blocks))
    if stored := _stored_order(module, split.source):
        runs = WindowOrder(split.indices, stored, window)
        return _checked(runs, split, window, runs.window)
    return None


def window_fingerprint(module: Any, source: Source) -> dict[str, Any] | None:
    """Describe that order for a restart. Stored checkpoints hold these names."""
    if not module.shuffle_window:
        return None
    named = {"sampler": f"a `shuffle_window` of {module.shuffle_window}"}
    if source.block_starts is not None:
        return named | {"blocks": digest(source.block_starts)}
    if stored := _stored_order(module, source):
        return named | {"stored order": digest(stored.starts if stored.indices is None else stored.indices)}
    return None


def warn_of_small_window(order: Order, ranks: int) -> None:
    """Warn of a window that does not go round so many ranks."""
    if isinstance(order, LaneOrder) and order.lanes < 3 * ranks <= order.blocks:
        warnings.warn(
            f"`shuffle_window` keeps {order.lanes} blocks open, so several of the {ranks} ranks read each one. "
            f"Raise it to {4 * ranks * len(order) // order.blocks} or more.",
            stacklevel=2,
        )
    if isinstance(order, WindowOrder) and order.window < min(RUN * ranks, len(order)):
        warnings.warn(
            f"`shuffle_window` leaves each of the {ranks} ranks only {order.window // ranks} samples at a time, which "
            f"makes small requests. Raise it to {8 * RUN * ranks} or more.",
            stacklevel=2,
        )


def _stored_order(module: "BaseDataModule", source: Source) -> StoredOrder | None:
    """A run that began when the window was ignored for an archive keeps its order."""
    stored = source.stored_order()
    return None if stored is None or module.fixed_values.is_old_run() else stored


def _checked(order: Order, split: Split, window: int, mixed: int) -> Order:
    """Warn of files that are sorted by class, if the `mixed` samples of a window hold few classes."""
    if split.source_labels is not None:
        first, orders = np.arange(min(mixed, len(order), 1 << 16)), (order, ShuffledOrder(split.indices))
        found, usual = (len(np.unique(split.source_labels[each.arrange(0, 0)(first)])) for each in orders)
        if 2 * found < usual:
            warnings.warn(
                f"A `shuffle_window` of {window} holds about {found} classes at a time, where a full shuffle has "
                f"{usual}, since the files are sorted by class and neighbours are read together. Raise it to "
                f"{min(mixed * usual // found, len(order))}, or store the samples in a random order.",
                stacklevel=2,
            )
    return order
