"""Pinning, with ordinary memory in place of the page-locked kind. `tests/gpu` has the real thing."""

import pytest
import torch
from torch.utils.data import default_collate

import datamodules as dm
from datamodules.loader import BatchLoader, pinning
from tests.loader.batches import MODALITIES, all_tensors, assert_same_tensors, modality
from tests.support.datasets import Counter, Numbers


@pytest.fixture
def blocks(monkeypatch):
    """List the memory that is handed out as pinned. It is dirty, as a reused block is."""
    given = []

    def allocate(shape, dtype):
        given.append(block := torch.full(tuple(shape), 113, dtype=dtype))
        return block

    def pin_memory(tensor):
        assert type(tensor) is not torch.Tensor, "torch's copy starts a team of threads, so it is only for subclasses"
        return allocate(tensor.shape, tensor.dtype).copy_(tensor).as_subclass(type(tensor))

    monkeypatch.setattr(pinning, "_allocate", allocate)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(BatchLoader, "_pins", lambda self: self.pin_memory)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: None)
    return given


@pytest.fixture
def copies(monkeypatch):
    """List the bytes of each copy into pinned memory."""
    sizes, copy = [], pinning.ctypes.memmove
    monkeypatch.setattr(pinning.ctypes, "memmove", lambda to, start, size: (sizes.append(size), copy(to, start, size)))
    return sizes


def assert_in_blocks(batches, blocks):
    # torch holds a block back during a copy only if that copy is from the block's own storage.
    storages = {id(block.untyped_storage()) for block in blocks}
    assert all(id(tensor.untyped_storage()) in storages for batch in batches for tensor in all_tensors(batch))


@pytest.mark.parametrize("name", MODALITIES)
def test_pinned_batches_equal_the_others(name, blocks, tmp_path):
    make = modality(name, tmp_path)
    expected = list(make(pin_memory=False).train_dataloader())
    assert not blocks
    for workers in 0, 2:
        batches = list(make(pin_memory=True, num_workers=workers, worker_mode="thread").train_dataloader())
        assert_same_tensors(batches, expected)
        assert_in_blocks(batches, blocks)


@pytest.mark.parametrize("name", ["images", "mixed images", "photos"])
def test_images_are_written_straight_to_pinned_memory(name, blocks, copies, tmp_path):
    _, targets = next(iter(modality(name, tmp_path)(pin_memory=True).train_dataloader()))
    assert copies == [targets.nbytes]


def test_samples_for_a_collate_fn_take_no_pinned_memory(blocks):
    batch = next(iter(dm.DigitsDataModule(collate_fn=default_collate, pin_memory=True, num_workers=0).val_dataloader()))
    assert_in_blocks([batch], blocks)
    assert len(blocks) == len(batch)


@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
@pytest.mark.parametrize(("pin_memory", "expected"), [(None, [False, True]), (False, [False])])
@pytest.mark.parametrize("data", [Numbers(8), Counter(8)], ids=["indices", "stream"])
def test_a_loader_that_was_peeked_at_pins_once_cuda_has_started(data, pin_memory, expected, monkeypatch):
    asked, start = [], torch.utils.data.DataLoader._get_iterator

    def start_unpinned(loader):
        asked.append(loader.pin_memory)
        with monkeypatch.context() as patch:
            patch.setattr(loader, "pin_memory", False)
            return start(loader)

    monkeypatch.setattr(torch.utils.data.DataLoader, "_get_iterator", start_unpinned)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    loader = dm.DatasetDataModule(train=data, num_workers=1, pin_memory=pin_memory).train_dataloader()
    first = list(loader)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    for _ in range(2):
        assert len(list(loader)) == len(first)
    loader._iterator = None  # Workers that are left to the garbage collector take five seconds to end.
    assert asked == expected
