"""What can be seen of CUDA without a GPU. `tests/gpu` has the rest."""

from functools import partial
from unittest.mock import MagicMock

import pytest
import torch

import datamodules as dm
from datamodules.loader import cuda
from tests.loader.batches import SHAPES
from tests.support.datasets import Counter, Numbers, add_noise

PEEKED = {
    "threads": partial(dm.DigitsDataModule, num_workers=2, mixup_alpha=0.2, augment_on_device=True),
    "processes": partial(dm.DatasetDataModule, train=Numbers(), train_transform=add_noise, num_workers=1),
    "stream": partial(dm.DatasetDataModule, train=Counter(9), val=Counter(9), num_workers=0),
    "combined": lambda: dm.CombinedDataModule(
        modules={name: PEEKED[name]() for name in ("threads", "stream")}, steps_per_epoch=2
    ),
}


@pytest.fixture
def cuda_calls(monkeypatch):
    """List the calls after which a forked process could not use CUDA, on a machine where none has started it."""
    calls = []
    names = {
        torch.cuda: ["is_available", "current_device", "set_device", "init", "_lazy_init", "Stream"],
        torch.accelerator: ["is_available", "current_device_index"],
        torch.Tensor: ["pin_memory", "is_pinned"],
    }
    for owner, each in names.items():
        for name in each:
            monkeypatch.setattr(owner, name, partial(lambda name, *args: calls.append(name), name), raising=False)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    return calls


@pytest.mark.parametrize("make", PEEKED.values(), ids=PEEKED)
def test_a_peek_leaves_cuda_alone(make, cuda_calls):
    module = make()
    module.prepare_data()
    module.setup()
    next(iter(module.train_dataloader()))
    dm.CUDAPrefetcher(module.train_dataloader())
    assert cuda_calls == []


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("shape", SHAPES)
def test_the_prefetcher_pins_moves_and_records_every_shape_of_batch(shape, monkeypatch):
    """Pinning adds 1 to the floats and moving multiplies them by 10, so a batch shows what was done to it."""
    wrap, unwrap = SHAPES[shape]
    values, recorded, to = torch.arange(1.0, 9).view(4, 2), [], torch.Tensor.to

    def move(tensor, *args, **options):
        if torch.device("cuda") not in (*args, options.get("device")):
            return to(tensor, *args, **options)
        return tensor * 10 if tensor.is_floating_point() else tensor

    for name in "Stream", "stream", "current_stream":
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.Tensor, "to", move)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + tensor.is_floating_point())
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: True)
    monkeypatch.setattr(cuda, "record_stream", lambda stream, tensor: recorded.append(tensor) or tensor)
    loader = torch.utils.data.DataLoader([values], batch_size=None, collate_fn=wrap)
    (batch,) = dm.CUDAPrefetcher(loader, "cuda")
    assert torch.equal(unwrap(batch), (values + ("sparse" not in shape)) * 10)
    assert [tensor.sum() for tensor in recorded if tensor.is_floating_point()] == [unwrap(batch).sum()]
