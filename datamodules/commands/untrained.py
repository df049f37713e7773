"""Stop an evaluation of weights that nobody has trained."""

import warnings
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.commands.class_paths import is_baseline
from datamodules.errors import MissingDataError, OptionError
from datamodules.models.baseline import Baseline


class TrainedWeights(Callback):
    """Checks `validate`, `test` and `predict`, given the checkpoint that was `asked` for."""

    def __init__(self, command: str, asked: Any) -> None:
        self._command, self._asked = command, asked

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._asked:
            return
        if not (isinstance(pl_module, Baseline) and is_baseline(type(pl_module))):
            warnings.warn(
                f"There is no `--ckpt_path`, so `{self._command}` runs an untrained model, unless that loads its "
                "weights by itself.",
                stacklevel=2,
            )
        elif part := pl_module.untrained_part():
            raise OptionError(
                f"`{self._command}` needs `--ckpt_path`: without it, {part} is untrained. Run `fit` first, which "
                "prints the checkpoint's path."
            )

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._asked and not trainer.ckpt_path:  # Lightning only warns if `last` finds nothing.
            raise MissingDataError(f"`--ckpt_path` is {self._asked}, but no such checkpoint was found. Give its path.")

    on_validation_start = on_predict_start = on_test_start
