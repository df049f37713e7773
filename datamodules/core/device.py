"""Run the part of a recipe that belongs on the model's device, from Lightning's `on_after_batch_transfer`."""

from collections.abc import Callable, Sequence
from typing import Any

from lightning.pytorch import LightningDataModule

from datamodules.loader import running

DeviceStep = Callable[[Any], Any] | None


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
