"""Lightning's hooks around the model's device: copy a batch there, and run the part of a recipe that belongs there."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from datamodules.loader import running, to_device

DeviceStep = Callable[[Any], Any] | None


def choose_transfer(module: LightningDataModule) -> None:
    """On a GPU, replace Lightning's `transfer_batch_to_device`, which blocks on graphs. A user's own hook stays."""
    name, hook, trainer = "transfer_batch_to_device", _transfer_batch_to_device, running(module.trainer)
    if vars(module).get(name) is hook:
        del vars(module)[name]
    if trainer and trainer.strategy.root_device.type == "cuda":
        owners = module, trainer.lightning_module
        if not any(is_overridden(name, owner, LightningDataModule) for owner in owners):
            vars(module)[name] = hook


def _transfer_batch_to_device(batch: Any, device: torch.device, dataloader_idx: int) -> Any:
    return to_device(batch, device)


class DeviceHook:
    """Stands in for a DataModule's `on_after_batch_transfer`: it finishes the batch, then calls the user's hook."""

    def __init__(self, module: LightningDataModule) -> None:
        self._module = module
        self._steps: dict[str, Sequence[DeviceStep]] = {}

    def install(self) -> None:
        """Take the hook's place. This is done only when needed, as Lightning warns if the model has the hook too."""
        vars(self._module).setdefault("on_after_batch_transfer", self.run)

    def add(self, name: str, steps: Sequence[DeviceStep]) -> None:
        """Note what finishes the batches of each of a split's loaders."""
        if steps:
            self._steps[name] = steps
        if any(steps):
            self.install()

    def run(self, batch: Any, dataloader_idx: int = 0) -> Any:
        """Finish a batch of the split that the Trainer is on. Without one, it is taken for a training batch."""
        module, trainer, name = self._module, running(self._module.trainer), "train"
        if trainer and not trainer.training:
            name = "predict" if trainer.predicting else "test" if trainer.testing else "val"
        if not self._steps:
            module.train_dataloader()
        steps = self._steps.get(name) or self._steps.get("train") or [*self._steps.values()][-1]
        if step := steps[min(dataloader_idx, len(steps) - 1)]:
            batch = trainer.precision_plugin.convert_input(step(batch)) if trainer else step(batch)
        own = type(module).on_after_batch_transfer
        if own is LightningDataModule.on_after_batch_transfer and getattr(trainer, "datamodule", None) is module:
            return trainer.lightning_module.on_after_batch_transfer(batch, dataloader_idx)  # type: ignore[union-attr]
        return own(module, batch, dataloader_idx)
