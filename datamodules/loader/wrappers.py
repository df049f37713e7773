"""Wrappers, which add behaviour around a loader's iteration."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from datamodules.index import Place
from datamodules.loader.accelerated import Loader
from datamodules.loader.sampler import TrainSampler

log = logging.getLogger(__name__)

_MIRRORED = (
    "dataset",
    "sampler",
    "batch_sampler",
    "batch_size",
    "drop_last",
    "collate_fn",
    "num_workers",
    "prefetch_factor",
    "persistent_workers",
    "pin_memory",
    "timeout",
)


class LoaderWrapper(Loader):
    """Wraps a loader, and looks like it to every trainer, so sharding and restarts work. Override `iterate`."""

    dataloader: DataLoader

    def __init__(self, dataloader: DataLoader) -> None:
        if is_wrapped(dataloader, type(self)):
            log.debug("The loader already has a %s.", type(self).__name__)
        # Copied, not forwarded, since Fabric's own wrapper copies `__dict__`.
        self.__dict__.update({name: getattr(dataloader, name) for name in _MIRRORED}, dataloader=dataloader)
        self.sized_for_each_rank = getattr(dataloader, "sized_for_each_rank", False)
        self.train_progress = getattr(dataloader, "train_progress", None)

    def iterate(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield one batch for each in `batches`. Write it as a generator: nothing may be fetched before it is asked."""
        yield from batches

    def attach(self, trainer: Trainer, split: str) -> None:
        """Learn which Trainer and split the loader serves. A DataModule calls this when it has a Trainer."""

    def set_epoch(self, epoch: int) -> None:
        """Name the epoch of the inner loader's next pass."""
        if name_epoch := getattr(self.dataloader, "set_epoch", None) or getattr(self.sampler, "set_epoch", None):
            name_epoch(epoch)

    def begin_pass(self) -> Iterator[Any]:
        # `iterate` may read ahead, so the outermost wrapper counts the batches, as it hands them to the loop.
        sampler = self.sampler
        if not isinstance(sampler, TrainSampler) or (sampler.read_ahead and sampler.read_ahead[0] != id(self)):
            return self.iterate(iter(self.dataloader))
        _, places = sampler.read_ahead = id(self), deque[Place]()
        return sampler.closing_pass(_counted(self.iterate(iter(self.dataloader)), places, sampler), sampler.reach)

    def __len__(self) -> int:
        return len(self.dataloader)

    def __bool__(self) -> bool:
        return True

    def state_dict(self) -> dict[str, Any]:
        """Return the inner loader's state, if it has any."""
        return getattr(self.dataloader, "state_dict", dict)()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the inner loader's state."""
        if state:
            self.dataloader.load_state_dict(state)  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "dataloader":
            raise AttributeError(name)
        return getattr(self.dataloader, name)

    @property  # type: ignore[misc]
    def multiprocessing_context(self) -> Any:
        return self.dataloader.multiprocessing_context

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _MIRRORED or name == "dataloader":
            raise RuntimeError(f"`{name}` cannot be set on a {type(self).__name__}. Make a new loader instead.")
        if name == "worker_init_fn":  # Lightning sets it on the outermost loader.
            self.dataloader.worker_init_fn = value
        else:
            object.__setattr__(self, name, value)


def _counted(batches: Iterator[Any], places: deque[Place], sampler: TrainSampler) -> Generator[Any, None, None]:
    for batch in batches:
        if places:
            sampler.reach(places.popleft())
        yield batch
    if places:  # The wrapper gave fewer batches than it took, but the epoch is over.
        sampler.reach(places.pop())


class _PlainIterable:
    """Hides a wrapper from `Trainer.predict`, which would build any DataLoader again with arguments of its own."""

    def __init__(self, dataloader: DataLoader) -> None:
        self.dataloader, self.dataset = dataloader, dataloader.dataset

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dataloader)

    def __len__(self) -> int:
        return len(self.dataloader)


def _layers(loader: Any) -> Iterator[Any]:
    yield loader
    while isinstance(loader, LoaderWrapper | _PlainIterable):
        loader = loader.dataloader
        yield loader


def unwrap(loader: Any) -> DataLoader:
    """Strip every wrapper. A plain loader comes back as it is."""
    return list(_layers(loader))[-1]


def is_wrapped(loader: Any, wrapper: type[LoaderWrapper] = LoaderWrapper) -> bool:
    """Whether any layer around the loader is an instance of `wrapper`."""
    return any(isinstance(layer, wrapper) for layer in _layers(loader))


def wrap(
    loader: DataLoader, wrappers: Iterable[Callable[[DataLoader], Any]], trainer: Trainer | None, split: str
) -> Iterable[Any]:
    """Apply the wrappers, the first innermost."""
    for wrapper in wrappers:
        loader = wrapper(loader)
        if trainer and isinstance(loader, LoaderWrapper):
            loader.attach(trainer, split)
    return _PlainIterable(loader) if trainer and trainer.predicting and is_wrapped(loader) else loader
