import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torchvision.transforms import functional

from datamodules.columns.image.augment.normalizing import CropAndNormalize, Draws
from datamodules.index.keys import hashes
from datamodules.loader.buffers import BufferPool

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.25])


@given(st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40), st.integers(0, 12), st.integers(0, 50))
def test_kernel_equals_plain_torch_and_torchvision(channels, height, width, padding, cutout):
    pixels = np.random.default_rng(0).integers(0, 256, (5, channels, height, width), dtype=np.uint8)
    finish, rows = (
        CropAndNormalize(MEAN[:channels], STD[:channels], padding, True, cutout),
        np.array([4, 0, 0, 2, 4, 1]),
    )
    draws = finish.draw(hashes(width, np.arange(6)), height, width)
    fused = finish.fused(pixels, rows, draws)
    assert torch.equal(fused, finish.on_device(torch.from_numpy(pixels[rows]), Draws(*map(torch.from_numpy, draws))))
    for ours, row, (down, across, flipped, top, bottom, left, right) in zip(
        fused, rows, draws.geometry[:, :7].tolist(), strict=True
    ):
        image = functional.pad(torch.from_numpy(pixels[row]), padding)
        image = functional.crop(image, padding + down, padding + across, height, width)
        image = functional.hflip(image) if flipped else image
        image = functional.normalize(image.float().div(255), MEAN[:channels].tolist(), STD[:channels].tolist())
        assert torch.equal(ours, functional.erase(image, top, left, bottom - top, right - left, 0))


def test_each_sample_draws_uniformly_for_itself():
    draws = CropAndNormalize(MEAN, STD, 4, True, 16).draw(hashes(0, np.arange(20_000)), 32, 32).geometry
    combinations, counts = np.unique(draws[:, :3], axis=0, return_counts=True)
    assert len(combinations) == 9 * 9 * 2
    assert stats.chisquare(counts).pvalue > 0.001
    assert set(draws[:, 4] - draws[:, 3]) == set(range(8, 17))


def test_rows_outside_the_data_are_refused():
    with pytest.raises(IndexError):
        CropAndNormalize(MEAN, STD).fused(
            np.zeros((2, 3, 8, 8), np.uint8),
            np.array([2]),
            CropAndNormalize(MEAN, STD).draw(hashes(0, np.arange(1)), 8, 8),
        )


def test_a_buffer_returns_only_after_its_last_view():
    pool = BufferPool()
    array = pool.take((4, 4))
    address, view = array.ctypes.data, torch.from_numpy(array)[1:].numpy()[0]
    del array
    other = pool.take((4, 4))
    assert other.ctypes.data != address
    del view
    assert pool.take((2, 4)).ctypes.data == address
