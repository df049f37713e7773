"""Make `self.log(..., sync_dist=True)` give the mean of one process when ranks hold unequal numbers of samples.

Lightning averages the ranks' counts of samples as integers, so 13 and 12 give 12, and it gives all ranks equal weight
within a step. Both assume padding. It has no hook here, so two of its methods are wrapped.
"""

import sys
from collections.abc import Callable
from functools import cache, partialmethod
from typing import Any

import torch


def weigh_logged_means() -> None:
    """Mend each copy of Lightning that the program has imported."""
    for package in "lightning.pytorch", "pytorch_lightning":
        if package in sys.modules:
            _mend(package)


@cache
def _mend(package: str) -> None:
    results = sys.modules[f"{package}.trainer.connectors.logger_connector.result"]
    metric, collection = results._ResultMetric, results._ResultCollection
    sizes_in = sys.modules[f"{package}.utilities.data"]._extract_batch_size
    metric.update = partialmethod(_update, metric.update)
    collection._extract_batch_size = partialmethod(_batch_size, collection._extract_batch_size, sizes_in)


def _is_synced_mean(metric: Any) -> bool:
    sync = metric.meta.sync
    return metric.is_tensor and metric.meta.is_mean_reduction and sync.should and not sync.rank_zero_only


def _batch_size(
    collection: Any, original: Callable[..., int], sizes_in: Any, metric: Any, given: int | None, meta: Any
) -> int:
    """Lightning takes the size from the batch only for the mean of an epoch."""
    if given is None and _is_synced_mean(metric) and not meta.on_epoch and collection.batch is not None:
        return next(sizes_in(collection.batch), None) or 1
    return original(collection, metric, given, meta)


def _update(metric: Any, original: Callable[..., None], value: Any, batch_size: int) -> None:
    if not _is_synced_mean(metric):
        original(metric, value, batch_size)
        return
    meta = metric.meta
    meta.sync.should = False
    try:
        original(metric, value, batch_size)
    finally:
        meta.sync.should = True
    metric.cumulated_batch_size = metric.cumulated_batch_size.to(metric.value.dtype)
    if meta.on_step:
        own = metric._forward_cache
        total, count = meta.sync(torch.stack([own, torch.ones_like(own)]) * batch_size)
        metric._forward_cache = total / count
        if not meta.on_epoch:
            metric.value = metric._forward_cache
