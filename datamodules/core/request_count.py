"""Say how many requests an epoch will make, and what would make them fewer."""

import logging
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from lightning.pytorch.utilities import rank_zero_info

from datamodules.core.loaders import build_loader
from datamodules.index import LaneOrder, Place, SequentialOrder, ShuffledOrder, as_array, fixed_ticket
from datamodules.index.windows import LEAST_WINDOW, RUN, WindowOrder
from datamodules.loader import BatchLoader, running
from datamodules.loader.planning import plans
from datamodules.storage.neighbours import LooseFile, PackedFile
from datamodules.storage.reads import Read

if TYPE_CHECKING:
    from datamodules.core.base import BaseDataModule

log = logging.getLogger(__name__)

MANY = 1000
"""With so many requests, and one for every few samples, there is advice."""
_FEW = 8
_USUAL_WINDOW = 10_000
_SAMPLES_PLANNED, _BLOCKS_PLANNED = 2048, 8


class Count(NamedTuple):
    """What a loader asks of a store in a pass, on all ranks together."""

    requests: float
    samples: int
    kinds: Set[type] = frozenset()
    """The classes of its reads."""

    @property
    def is_many(self) -> bool:
        return self.requests >= MANY and _FEW * self.requests > self.samples


def tell_requests(module: "BaseDataModule", train: BatchLoader) -> None:
    """Log one line on the first rank of a `fit`, if its epochs read from a store."""
    trainer = running(module.trainer)
    if not (trainer and trainer.state.fn == "fit" and trainer.is_global_zero):
        return
    splits = module.splits_named("val") if trainer.enable_validation and "val" not in module.streams() else []
    vals = [count_requests(build_loader(module, split, "val")) for split in splits if split.source.reads_remotely]
    own, of_val = count_requests(train), sum(val.requests for val in vals)
    if not own.requests + of_val:
        return
    plural = "s" * (round(own.requests) != 1)
    line = f"An epoch will make about {_rounded(own.requests)} request{plural} for {own.samples:,} training samples"
    line += f", and a validation {_rounded(of_val)}." if of_val else "."
    say = log.info if log.isEnabledFor(logging.INFO) else rank_zero_info  # A plain script shows only Lightning's log.
    say(" ".join([line, *_advice(module, own, vals)]))


def _advice(module: "BaseDataModule", train: Count, vals: list[Count]) -> Iterator[str]:
    if train.is_many and LooseFile in train.kinds:
        yield "Each loose file takes one. For far fewer, pack them in tar shards or a zip, and set `shuffle_window`."
    elif train.is_many and PackedFile in train.kinds and not module.shuffle_window:
        has_order = module.sampler not in (None, "shuffle") or module.samples_per_class
        yield (
            f"To read about {RUN} neighbours with each, set `shuffle_window`, as to "
            f"{max(LEAST_WINDOW * module.ranks.total, _USUAL_WINDOW)}"
            + f", in place of `{'samples_per_class' if module.samples_per_class else 'sampler'}`" * bool(has_order)
            + ", and do without `group_by_length`" * bool(module.group_by_length)
            + "."
        )
    elif train.is_many and PackedFile in train.kinds:
        yield "Few of the files in use lie side by side. Store those alone, with each sample's files in the same order."
    if any(val.is_many and PackedFile in val.kinds for val in vals):
        yield "Validation takes fewer if its samples are stored apart from the others, in the order of their rows."


def count_requests(loader: BatchLoader) -> Count:
    """Plan the start of a pass as the loader would, and scale that up. Nothing is fetched."""
    recipe, indices, schedule = loader.dataset.recipe, loader.dataset.indices, loader.sampler.schedule
    order, total = schedule.order, schedule.epoch_samples
    if not recipe.reads_remotely:
        return Count(0, total)
    if isinstance(order, LaneOrder):
        assert recipe.source.block_starts is not None
        bounds = np.unique(np.append(as_array(indices).searchsorted(recipe.source.block_starts), len(indices)))
        blocks = range(0, order.blocks, -(-order.blocks // _BLOCKS_PLANNED))
        each = [_requests(recipe.remote_reads(fixed_ticket(indices, *bounds[n : n + 2]))) for n in blocks]
        # Neighbouring ranks share about a lane.
        return Count(float(np.mean(each)) * order.blocks * (1 + (schedule.ranks - 1) / order.lanes), total)
    if type(order) not in (SequentialOrder, WindowOrder):
        order = ShuffledOrder(indices)  # It takes as many, and no time to arrange.
    schedule = replace(schedule, order=order, rank=schedule.ranks // 2, drop_last=False)
    reads, samples = list[Read](), 0
    for plan in plans(schedule.tickets(Place()), recipe.remote_reads, schedule, loader.dataset.has_window):
        reads += [read for _, own in plan for read in own]
        if (samples := samples + sum(len(ticket.indices) for ticket, _ in plan)) >= _SAMPLES_PLANNED:
            break
    kinds = set(map(type, recipe.remote_reads(next(schedule.tickets(Place())))))
    return Count(_requests(reads) * total / samples, total, kinds)


def _requests(reads: Iterable[Read]) -> int:
    return sum(read.requests for read in {read.name: read for read in reads}.values())


def _rounded(count: float) -> str:
    return f"{round(float(f'{count:.2g}')):,}"
