"""Measure how much of a step is spent waiting for data."""

import logging
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from lightning.fabric.utilities.data import sized_len
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from datamodules.errors import OptionError
from datamodules.loader.wrappers import LoaderWrapper

log = logging.getLogger(__name__)


class TimedLoader(LoaderWrapper):
    """Logs `<split>_data_wait`: the share of the time from batch to batch that is spent in the loader.

    It goes to the Trainer's loggers and to Python's `logging`. The first batch of each epoch is left out, as it
    includes the workers' start-up time.

    Args:
        dataloader: The loader to time.
        every_n_steps: How many steps each logged value covers. The remaining steps are logged when an epoch ends.
    """

    def __init__(self, dataloader: DataLoader, every_n_steps: int = 50) -> None:
        super().__init__(dataloader)
        if every_n_steps < 1:
            raise OptionError(f"`every_n_steps` must be 1 or more, not {every_n_steps}.")
        self.every_n_steps = every_n_steps
        self.wait_share: float | None = None
        """The last value logged."""
        self._trainer: Trainer | None = None
        self._metric = "data_wait"

    def attach(self, trainer: Trainer, split: str) -> None:
        self._trainer, self._metric = trainer, f"{split}_data_wait"

    def iterate(self, batches: Iterator[Any]) -> Iterator[Any]:
        length = sized_len(self)
        began = asked = waited = 0.0
        for step, batch in enumerate(batches):
            now = perf_counter()
            if step == 0:
                began = now
            else:
                waited += now - asked
                # Lightning never asks for a batch after the last, so the epoch's end is found by counting.
                if step % self.every_n_steps == 0 or step + 1 == length:
                    self._log(waited / (now - began))
                    began, waited = now, 0.0
            yield batch
            asked = perf_counter()

    def _log(self, share: float) -> None:
        self.wait_share = share
        log.info("%s: %.1f%% of each step", self._metric, 100 * share)
        if self._trainer and not self._trainer.sanity_checking:
            for logger in self._trainer.loggers:
                logger.log_metrics({self._metric: share}, step=self._trainer.global_step)
