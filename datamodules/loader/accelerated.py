"""Make our loaders work under Accelerate, and so under transformers' Trainer.

Accelerate would rebuild a loader from its attributes, shard it again and pad it. It leaves alone one that has
`_is_accelerate_prepared`, which must then do the rest of its work. It has no hook for that, nor for
`skip_first_batches`, so a loader learns of both by who reads its attributes.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from datamodules.errors import OptionError
from datamodules.index import Place
from datamodules.loader.logged_means import weigh_logged_means
from datamodules.loader.ranks import in_process_group
from datamodules.loader.sampler import TrainSampler
from datamodules.loader.skipping import stand_in
from datamodules.loader.transfer import to_device

_END = object()


@dataclass(frozen=True)
class _Prepared:
    """What `Accelerator.prepare` asked for."""

    device: torch.device | None
    stateful: bool


class Loader(DataLoader):
    """The base of every loader that a DataModule returns. A subclass defines `begin_pass`."""

    _is_accelerate_prepared = True
    _prepared: _Prepared | None = None
    end_of_dataloader = False
    """Whether a prepared loader has given its last batch. Accelerate then ends an accumulation."""
    remainder = 0
    """Tells `gather_for_metrics` that there is no padding to cut off."""
    sized_for_each_rank = False
    """Whether the batch size was given for each rank, and not for all together."""

    def begin_pass(self) -> Iterator[Any]:
        """Return the batches of the next pass."""
        raise NotImplementedError

    def set_epoch(self, epoch: int) -> None:
        """Name the epoch of the next pass."""
        self.sampler.set_epoch(epoch)  # type: ignore[attr-defined]

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if in_process_group():
            weigh_logged_means()
        return self._as_prepared(self.begin_pass()) if self._prepared else self.begin_pass()

    def __getattribute__(self, name: str) -> Any:
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__")
        if module == "accelerate.accelerator" and name == "_is_accelerate_prepared":
            self._prepare(caller.f_locals["self"], caller.f_locals.get("device_placement"))
        elif module == "accelerate.data_loader":
            if caller.f_code.co_name == "prepare_data_loader":
                raise OptionError("This loader is already sharded. Give it to `accelerator.prepare` instead.")
            return stand_in(self, self._placed, name)
        elif module == "accelerate.checkpointing" and isinstance(self.sampler, TrainSampler):
            if name == "use_stateful_dataloader":
                return True
            if name == "load_state_dict" and not (self._prepared and self._prepared.stateful):
                return self._load_epoch
        return super().__getattribute__(name)

    def _prepare(self, accelerator: Any, places: bool | None) -> None:
        if accelerator.split_batches and accelerator.num_processes > 1 and self.sized_for_each_rank:
            raise OptionError(
                "Accelerate's `split_batches` cannot divide these batches, since `batch_size` is for each rank. Give "
                "the DataModule `global_batch_size` instead."
            )
        places = accelerator.device_placement if places is None else places
        self._prepared = _Prepared(accelerator.device if places else None, accelerator.use_stateful_dataloader)
        if accelerator.num_processes > 1 and "gather" not in vars(accelerator):
            accelerator.gather = partial(_gather_unequal, accelerator.gather)

    def _load_epoch(self, state: dict[str, int]) -> None:
        """Take only the epoch from `load_state`, since the loop expects to skip the batches that it has had."""
        sampler: Any = self.sampler
        place = Place(**state)
        sampler.restart_at(place if sampler.schedule.ends_epoch(place) else Place(place.epoch))

    def _placed(self, batch: Any) -> Any:
        return to_device(batch, self._prepared.device) if self._prepared and self._prepared.device else batch

    def _as_prepared(self, batches: Iterator[Any]) -> Iterator[Any]:
        state = sys.modules["accelerate.state"].GradientState()
        state._add_dataloader(self)
        try:
            for batch, self.end_of_dataloader in _marking_last(batches, self.sampler):  # noqa: B020
                yield self._placed(batch)
        finally:
            self.end_of_dataloader = False
            state._remove_dataloader(self)


def _marking_last(batches: Iterator[Any], sampler: Any) -> Iterator[tuple[Any, bool]]:
    """Pair each batch with whether it is the last. A train sampler knows, and would count a batch read early."""
    if isinstance(sampler, TrainSampler):
        for batch in batches:
            yield batch, sampler.schedule.ends_epoch(sampler.loop.reached)
        return
    ahead = next(batches, _END)
    while ahead is not _END:
        batch, ahead = ahead, next(batches, _END)
        yield batch, ahead is _END


def _gather_unequal(gather: Callable[[Any], Any], tensor: Any) -> Any:
    """Do `Accelerator.gather` for ranks with unequal numbers of rows, on which its own would fail or hang."""

    def joined(rows: torch.Tensor) -> torch.Tensor:
        if rows.ndim == 0:
            return gather(rows)
        counts = gather(torch.tensor([len(rows)], device=rows.device)).tolist()
        padded = torch.cat([rows, rows.new_zeros(max(counts) - len(rows), *rows.shape[1:])])
        parts = gather(padded).tensor_split(len(counts))
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    return sys.modules["accelerate.utils"].recursively_apply(joined, tensor, error_on_other_type=True)
