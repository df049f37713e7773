"""The lines with which training opens."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.core import BaseDataModule
from datamodules.loader import BatchLoader
from datamodules.loader.reported import CutByTime


def describe_loaders(module: BaseDataModule, names: tuple[str, ...]) -> str:
    """Say how large each split is, and how it is batched."""
    classes = f", {module.num_classes} classes" if module.num_classes else ""
    lines = [f"{type(module).__name__}{classes}, {_counted(module.ranks.total, 'rank')}"]
    for name in names:
        if name in module.streams():
            lines.append(f"  {name:<5} a stream, in steps of {module.global_batch(name):,}")
        else:
            own, loaders = module.loader_names(name), enumerate(module.loaders(name))
            described = [_describe(loader) + (f" ({own[n]})" if own else "") for n, loader in loaders]
            lines += [f"  {name:<5} {text}" for text in described or ["none"]]
    for part in module.combined_parts().values() or [module]:
        for source in () if "train" in part.streams() else (split.source for split in part.splits_named("train")):
            if isinstance(source, CutByTime) and source.cut_by:
                lines.append(f"  Split by time: the latest in {source.cut_by!r} are held out (`time_by`).")
            if isinstance(source, CutByTime) and source.about_future:
                lines.append(f"  {source.about_future}")
    return "\n".join(lines)


def _describe(loader: Any) -> str:
    assert isinstance(loader, BatchLoader)
    workers = _counted(loader.num_workers, f"{loader.worker_mode} worker") if loader.num_workers else "no workers"
    steps = f"{_counted(len(loader), 'step')} of {loader.sampler.schedule.global_batch:,}"
    return f"{len(loader.dataset):>9,} samples, {steps}, {workers}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Summary(Callback):
    """Prints the splits before training."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(module, BaseDataModule):
            trainer.print(describe_loaders(module, ("train", "val")))
