"""The copy to the GPU, and the augmentation that follows it there."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from lightning.fabric.utilities import move_data_to_device

from datamodules import CIFAR10DataModule, CUDAPrefetcher
from datamodules.columns.image.augment.normalizing import CropAndNormalize, Draws
from datamodules.index.keys import hashes
from tests.loader.batches import all_tensors, modality
from tests.support.files import write_cifar10
from tests.support.training import fit

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.25])


@contextmanager
def no_waiting():
    """Make whatever waits for the GPU, such as a blocking copy, an error."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_gpu_gives_the_same_floats(gpu):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 3, 32, 32), dtype=np.uint8)
    finish, rows = CropAndNormalize(MEAN, STD, 4, True, 8, 0.5, 0.1), np.arange(64)
    draws = finish.draw(hashes(0, rows), 32, 32)
    on_gpu = finish.on_device(
        torch.from_numpy(pixels).to(gpu), Draws(*(torch.from_numpy(part).to(gpu) for part in draws))
    )
    assert torch.equal(on_gpu.cpu(), finish.fused(pixels, rows, draws))


@pytest.mark.parametrize("name", ["graphs", "images for the device"])
def test_a_trainer_sends_and_finishes_a_batch_without_waiting(name, gpu, tmp_path):
    trainer = fit(modality(name, tmp_path)(), view=all_tensors, accelerator="cuda", devices=1, max_steps=1).trainer
    batch = next(iter(trainer.train_dataloader))
    with no_waiting():
        sent = trainer.strategy.batch_to_device(batch, gpu)
    assert {tensor.device for tensor in all_tensors(sent)} == {gpu}
    assert any(tensor.is_floating_point() for tensor in all_tensors(sent))


def test_the_prefetcher_sends_graphs_without_waiting(gpu, tmp_path):
    loader = CUDAPrefetcher(modality("graphs", tmp_path)(pin_memory=True).train_dataloader())
    with no_waiting():
        batches = list(loader)
    assert {tensor.device for batch in batches for tensor in all_tensors(batch)} == {gpu}


@pytest.mark.parametrize(("mixing", "most"), [({}, 1.5), ({"mixup_alpha": 0.4, "cutmix_alpha": 1.0}, 2.75)])
def test_augmenting_takes_little_more_memory_than_its_result(mixing, most, gpu, tmp_path):
    """Mixing needs the images, their partners, and a weight for each pixel."""
    options = {"augment_on_device": True, "cutout": 8, "random_erasing": 0.5, "batch_size": 64, "download": False}
    module = CIFAR10DataModule(data_dir=write_cifar10(tmp_path), **options, **mixing)
    batch = move_data_to_device(next(iter(module.train_dataloader())), gpu)
    torch.cuda.reset_peak_memory_stats(gpu)
    before = torch.cuda.memory_allocated(gpu)
    images, _ = module.on_after_batch_transfer(batch, 0)
    assert images.nbytes <= torch.cuda.max_memory_allocated(gpu) - before <= most * images.nbytes
