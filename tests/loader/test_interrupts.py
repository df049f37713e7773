"""Ctrl-C goes to every process of the group. A notebook's kernel lives on, and its loaders must work again."""

import multiprocessing
import os
import signal
import time
from itertools import islice

import pytest

from datamodules import CombinedDataModule, DatasetDataModule
from tests.support.datasets import Counter, Numbers

KINDS = {
    "map-style": lambda: DatasetDataModule(train=Numbers(40), val_split=0, batch_size=4, num_workers=2),
    "stream": lambda: DatasetDataModule(train=Counter(40), batch_size=4, num_workers=1),
    "combined": lambda: CombinedDataModule(
        modules={"a": KINDS["map-style"](), "b": KINDS["stream"]()}, steps_per_epoch=10
    ),
}


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A shell's background job starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("batches_before", [3, 10], ids=["inside a pass", "between passes"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_pass_after_an_interrupt_is_whole(kind, batches_before):
    others = set(multiprocessing.active_children())
    loader = KINDS[kind]().train_dataloader()
    batches = iter(loader)
    assert len(list(islice(batches, batches_before))) == batches_before
    for worker in set(multiprocessing.active_children()) - others:
        os.kill(worker.pid, signal.SIGINT)
    time.sleep(0.3)
    del batches
    assert len(list(loader)) == 10


class Interrupting(Numbers):
    def __getitem__(self, index):
        if index == 17 and not os.path.exists("pressed"):
            open("pressed", "w").close()
            time.sleep(0.5)  # Until the main process waits for this batch.
            for process in multiprocessing.parent_process().pid, os.getpid():
                os.kill(process, signal.SIGINT)
        return super().__getitem__(index)


def test_the_pass_after_an_interrupt_while_waiting_for_a_batch_is_whole():
    module = DatasetDataModule(train=Interrupting(40), val_split=0, batch_size=4, num_workers=2, sampler="sequential")
    loader = module.train_dataloader()
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert [value for values, _ in loader for value in values.flatten().tolist()] == list(range(40))
