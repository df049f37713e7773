import pytest
import torch

from datamodules import DatasetDataModule, DigitsDataModule
from tests.loader.batches import MODALITIES, all_tensors, assert_same_tensors, modality
from tests.support.datasets import Counter
from tests.support.training import fit


def is_pinned(batch):
    return all(tensor.is_pinned() for tensor in all_tensors(batch) if tensor.numel())


@pytest.mark.parametrize(("workers", "mode"), [(0, "thread"), (2, "thread"), (2, "process")])
@pytest.mark.parametrize("name", MODALITIES)
def test_batches_are_pinned_and_equal_the_others(name, workers, mode, tmp_path):
    make = modality(name, tmp_path)
    batches = list(make(pin_memory=True, num_workers=workers, worker_mode=mode).train_dataloader())
    assert all(map(is_pinned, batches))
    assert_same_tensors(batches, make(pin_memory=False).train_dataloader())


@pytest.mark.parametrize("name", MODALITIES)
def test_a_trainer_on_a_gpu_gets_the_batches_of_one_on_the_cpu(name, tmp_path):
    make = modality(name, tmp_path)
    options = {"view": all_tensors, "max_epochs": 1, "devices": 1}
    on_gpu, on_cpu = (fit(make(num_workers=2), accelerator=kind, **options) for kind in ("cuda", "cpu"))
    assert all(tensor.is_cuda for tensor in on_gpu.trained[0])
    assert on_gpu.trainer.train_dataloader.pin_memory
    # A GPU may fuse the multiply and the add of mixup.
    tolerance = 1e-5 if name == "images for the device" else 0
    torch.testing.assert_close(on_gpu.trained, on_cpu.trained, rtol=0, atol=tolerance, check_device=False)


def test_without_a_trainer_batches_are_pinned_once_cuda_has_started(gpu):
    torch.zeros(1, device=gpu)
    for module in DigitsDataModule(), DatasetDataModule(train=Counter(9), num_workers=0):
        assert is_pinned(next(iter(module.train_dataloader())))


def test_a_buffer_is_not_refilled_while_its_copy_waits(gpu):
    expected = list(DigitsDataModule(seed=0, pin_memory=False).train_dataloader())
    copies = []
    for images, labels in DigitsDataModule(seed=0, pin_memory=True, num_workers=2).train_dataloader():
        torch.cuda._sleep(100_000_000)  # Cycles. The loop runs ahead, and drops each batch before it has been copied.
        copies.append((images.to(gpu, non_blocking=True), labels.to(gpu, non_blocking=True)))
    assert_same_tensors(copies, expected)
