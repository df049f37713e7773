"""Train under an engine, stop, resume, and compare with one process."""

import json
from functools import partial
from pathlib import Path

import torch

from datamodules import DigitsDataModule
from tests.support.training import Recorder, SaveEverywhere, fit, joined, quiet_trainer

digits = partial(DigitsDataModule, global_batch_size=24, max_samples=103, return_indices=True)
EPOCHS = 2
STOPS = 3, 5
"""After this many steps: inside the first epoch, and at its end."""


class Network(Recorder):
    """It has layers for an engine to shard."""

    def __init__(self):
        super().__init__()
        del self.weight
        self.layers = torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.ReLU(), torch.nn.Linear(8, 10))

    def training_step(self, batch, batch_idx):
        self.trained.append(self.view(batch))
        return torch.nn.functional.cross_entropy(self.layers(batch[0].flatten(1)), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def whole_and_resumed(options, make_model=Network):
    """Return this rank's batches of a whole run, then those after each stop. `options()` gives the Trainer's."""
    runs, saver = [], SaveEverywhere(Path.cwd(), ["train_batch_end"])
    for stop in None, *STOPS:
        trainer = quiet_trainer(max_epochs=EPOCHS, callbacks=[] if stop else [saver], **options())
        module, path = (digits(), saver.saved[stop - 1][0]) if stop else (digits(seed=5), None)
        trainer.fit(model := make_model(), datamodule=module, ckpt_path=path)
        runs.append(model.trained)
    return runs


def assert_as_one_process(ranks):
    whole = fit(digits(seed=5), max_epochs=EPOCHS).trained
    assert len(whole) == EPOCHS * STOPS[-1]
    assert [joined(run) for run in zip(*ranks, strict=True)] == [whole[stop:] for stop in (0, *STOPS)]


def saved_ranks(count):
    return [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(count)]


if __name__ == "__main__":  # One of two nodes.
    runs = whole_and_resumed(lambda: {"strategy": "ddp", "devices": 1, "num_nodes": 2})
    Path(f"rank{torch.distributed.get_rank()}.json").write_text(json.dumps(runs))
