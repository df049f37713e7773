"""Turn `group_by_length` into an order."""

from dataclasses import replace

import numpy as np

from datamodules.core.options import Options
from datamodules.index import Floats, Ints, Order, Schedule
from datamodules.index.lengths import LengthOrder
from datamodules.loader import Source
from datamodules.storage.digest import digest


def grouped_by_length(options: Options, order: Order, source: Source) -> Order:
    """Return the order for one device's batch. The loader fits it to the global batch, once it knows the ranks."""
    lengths = _lengths(options, source)
    return order if lengths is None else LengthOrder(order, lengths, options.batch_size)


def starting_after(schedule: Schedule, consumed_samples: int) -> Schedule:
    """Group the rest of an epoch again if a run begins inside a step, or each later step would span two groups."""
    order, (epoch, position) = schedule.order, divmod(consumed_samples, schedule.epoch_samples)
    assert isinstance(order, LengthOrder)
    if not position % order.global_batch:
        return schedule
    return replace(schedule, order=replace(order, earlier_batches=((epoch, position, order.global_batch),)))


def length_fingerprint(options: Options, source: Source) -> dict[str, bool | str]:
    """Describe that order for a restart. Stored checkpoints hold these names."""
    lengths = _lengths(options, source)
    return {} if lengths is None else {"group_by_length": True, "lengths": digest(lengths, np.dtype(np.float64))}


def _lengths(options: Options, source: Source) -> Ints | Floats | None:
    if not options.group_by_length:
        return None
    if (lengths := source.sample_lengths()) is None:
        options.refuse("group_by_length", "all its batches are equally wide, as with images or with a `duration`")
    return lengths
