"""Stratified and class-balanced samplers for use with a plain torch DataLoader."""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import DistributedSampler

from datamodules.errors import OptionError
from datamodules.index import ClassShareOrder, Ints, Order, StratifiedOrder, ranges, rank_slices, renumber
from datamodules.loader.logged_means import weigh_logged_means
from datamodules.loader.ranks import Ranks, find_ranks, in_process_group


class StratifiedSampler(DistributedSampler):
    """Yields each index once per epoch, keeping every batch close to the class proportions.

    Each new iteration is the next epoch, or the one given to `set_epoch`. A plain DataLoader cannot vary its batch
    size, so a last step with fewer samples than ranks is left out, with a warning. Nothing is padded.

    Args:
        labels: A class for each sample of the Dataset.
        batch_size: The DataLoader's batch size, so that each rank's batch is a consecutive slice of the order. It is
            needed only with several ranks.
        seed: Chooses the order. It must be the same on all ranks.
        num_replicas: The number of data-parallel ranks. By default, that of `torch.distributed`.
        rank: This process's data-parallel rank.
    """

    def __init__(
        self,
        labels: ArrayLike,
        batch_size: int | None = None,
        *,
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise OptionError(f"`batch_size` must be 1 or more, not {batch_size}.")
        self._ranks = None if rank is None and num_replicas is None else Ranks.checked(rank, num_replicas)
        self._order = self._arrange(renumber(labels))
        self._batch_size, self.seed, self.epoch = batch_size, seed, 0

    def __len__(self) -> int:
        return len(self._positions())

    def __iter__(self) -> Iterator[int]:
        if in_process_group():
            weigh_logged_means()
        lookup = self._order.arrange(self.seed, self.epoch)
        self.epoch += 1
        yield from lookup(self._positions()).tolist()

    def _arrange(self, labels: Ints) -> Order:
        return StratifiedOrder(range(len(labels)), labels)

    def _positions(self) -> Ints:
        rank, ranks = self._ranks or find_ranks(None)
        size = len(self._order)
        if ranks == 1:
            return np.arange(size)
        if self._batch_size is None:
            raise OptionError(f"On {ranks} ranks, {type(self).__name__} needs the DataLoader's `batch_size`.")
        bounds = np.arange(0, size + 1, self._batch_size * ranks)
        if (tail := size - bounds[-1]) >= ranks:
            bounds = np.append(bounds, size)
        elif tail:
            warnings.warn(f"Each epoch leaves out {tail} of the samples, too few for {ranks} ranks.", stacklevel=2)
        return ranges(*rank_slices(bounds, rank, ranks))


class BalancedSampler(StratifiedSampler):
    """Draws all classes about equally often in every batch. It takes the arguments of `StratifiedSampler`.

    An epoch has as many draws as there are samples. A rare class goes through all its samples before any repeats.
    """

    def _arrange(self, labels: Ints) -> Order:
        return ClassShareOrder.balanced(range(len(labels)), labels, len(labels))
