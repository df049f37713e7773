"""By default, nothing that is done to a user's own images can destroy their labels."""

from functools import partial
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import datamodules as dm
from datamodules.columns.image.augment.normalizing import CropAndNormalize, Draws
from datamodules.core.upgrade import upgraded_state
from datamodules.index import hashes
from tests.vision.annotated import classes_in, save, write_boxes, write_masks
from tests.vision.layouts import noise

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")
PLAIN = {"num_workers": 0, "batch_size": 48, "val_split": 0}
FLIPS = {"none": {(0, 0)}, "horizontal": {(0, 0), (0, 1)}, "vertical": {(0, 0), (1, 0)}}
FLIPS["both"] = set(product((0, 1), repeat=2))
RELEASED = {"flip": "horizontal", "crop_scale": 0.08, "crop_pct": 0.875}
folder = partial(dm.ImageFolderDataModule, normalize=False, image_size=32, **PLAIN)


@pytest.fixture(autouse=True)
def ramps(isolated):
    """Red grows downwards and green to the right, from 0 to 255. Blue numbers the images."""
    down, across = np.meshgrid(np.linspace(0, 255, 60), np.linspace(0, 255, 180), indexing="ij")
    images = np.stack([np.dstack([down, across, np.full_like(down, n)]) for n in range(48)]).round().astype(np.uint8)
    for number, image in enumerate(images):
        save(image, Path(f"data/{number % 2}/{number}.png"), compress_level=1)
    return images


def first(module):
    batch = next(iter(module.train_dataloader()))
    return batch["image"] if isinstance(batch, dict) else batch[0]


def flips_in(images):
    """Compare pixels that no padding reaches."""
    rows, columns = images.shape[-2] // 4, images.shape[-1] // 4
    start, end = (images[..., :2, side * rows, side * columns].reshape(-1, 2) for side in (1, 3))
    return set(map(tuple, (start > end).int().tolist()))


def spans(images):
    """Return the share of its height and of its width that each image shows."""
    return (images.amax((2, 3)) - images.amin((2, 3)))[:, :2]


@pytest.mark.parametrize("flip", [None, *FLIPS])
def test_images_are_mirrored_only_as_flip_says(flip, ramps):
    with h5py.File("x.h5", "w") as file:
        file["images"], file["labels"] = ramps, np.arange(48) % 2
    column = dm.ImageColumn(flip=flip, image_size=16)
    for module in (
        folder(flip=flip),
        dm.HDF5ImageDataModule(data_dir="x.h5", flip=flip, **PLAIN),
        dm.RecordsDataModule(path="data", columns={"image": column}, **PLAIN),
    ):
        assert flips_in(first(module)) == FLIPS[flip or "none"]


@pytest.mark.parametrize(("width", "padding"), [(5, 2), (40, 0), (40, 3)])
def test_the_kernel_and_torch_flip_as_numpy_does(width, padding):
    pixels, step = noise(0, 32, 1, 9, width), CropAndNormalize(np.float32([0]), np.float32([1]), padding, True)
    step.flip_vertically = True
    draws = step.draw(hashes(0, np.arange(32)), 9, width)
    made = step.fused(pixels, np.arange(32), draws)
    assert torch.equal(made, step.on_device(torch.from_numpy(pixels), Draws(*map(torch.from_numpy, draws))))
    assert set(draws.geometry[:, 2]) == {0, 1, 2, 3}
    for image, ours, (down, across, flips) in zip(pixels[:, 0], made[:, 0], draws.geometry[:, :3], strict=True):
        expected = np.pad(image, padding)[padding + down :, padding + across :][:9, :width]
        assert np.array_equal((ours * 255).round(), np.flip(expected, [(), (1,), (0,), (0, 1)][flips]))


def test_masks_and_boxes_follow_both_flips():
    options = PLAIN | {"image_size": (48, 56), "normalize": False, "crop_scale": (1, 1), "interpolation": "nearest"}
    masks = dm.SegmentationDataModule(data_dir=write_masks(Path("masks"), 30), **options)
    for flip in None, "both":
        ((images, targets),) = masks.with_options(flip=flip).train_dataloader()
        assert np.mean(classes_in(images) != np.where(targets == 255, -1, targets)) < 0.002
        assert bool((targets[:, 0, 0] == 255).any()) == bool(flip)
    ((images, targets),) = dm.DetectionDataModule(
        **write_boxes(Path("boxes"), 30), **options, flip="both"
    ).train_dataloader()
    for classes, target in zip(classes_in(images), targets, strict=True):
        rows, columns = np.nonzero(classes > 0)
        assert np.allclose(target["boxes"][0], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1)


@pytest.mark.parametrize("cache", [False, True])
def test_training_keeps_most_of_an_image_and_squashes_it_as_evaluation_does(cache):
    whole = spans(first(folder(augment=False, cache=cache)))
    assert whole.min() > 0.95
    kept = spans(first(folder(cache=cache))) / whole
    assert 0.73 < kept.prod(1).min() < 0.82 < 0.95 < kept.prod(1).max() < 1.05
    assert (kept[:, 0] - kept[:, 1]).abs().max() < 0.04


def test_what_a_transform_returns_is_fitted_as_evaluation_is():
    same = v2.Identity()
    assert spans(first(folder(train_transform=same))).min() > 0.95
    assert spans(first(folder(train_transform=same, eval_transform=same))).min() > 0.95
    assert spans(first(folder(train_transform=same, crop_pct=0.9)))[:, 1].max() < 0.34


def test_crop_pct_brings_back_the_usual_aspect_and_not_the_small_crops():
    for number in range(48):  # Square, so that such a crop fits.
        save(
            np.uint8(np.dstack([*np.mgrid[:256:4, :256:4], np.full((64, 64), number)])),
            Path(f"one/{number % 2}/{number}.png"),
        )
    kept = spans(first(folder(data_dir="one", crop_pct=0.9)))
    assert kept.prod(1).min() > 0.68
    assert (kept[:, 0] / kept[:, 1]).max() > 1.1
    assert spans(first(folder(crop_pct=0.9, augment=False)))[:, 1].max() < 0.31


def test_views_and_published_data_sets_keep_the_usual_recipe():
    assert torch.equal(first(folder(views=2, seed=1)), first(folder(views=2, seed=1, **RELEASED)))

    class Usual(dm.ImageFolderDataModule):
        horizontal_flip, least_crop_area = dm.ImageNetDataModule.horizontal_flip, dm.ImageNetDataModule.least_crop_area

    usual = Usual(normalize=False, image_size=32, seed=1, **PLAIN)
    assert torch.equal(first(usual), first(folder(seed=1, **RELEASED)))
    assert torch.equal(first(usual.with_options(augment=False)), first(folder(seed=1, augment=False, crop_pct=0.875)))
    assert flips_in(first(usual.with_options(flip="none"))) == FLIPS["none"]


@pytest.mark.parametrize(("crop_pct", "resized"), [(None, 37), (0.875, 36)])
def test_an_old_run_keeps_how_its_centre_crop_was_rounded(crop_pct, resized, ramps):
    module = folder(augment=False, sampler="sequential", crop_pct=crop_pct, rules_version=1)
    image = v2.functional.resize(torch.from_numpy(ramps[0]).permute(2, 0, 1), resized)
    assert (first(module)[0] * 255 - v2.functional.center_crop(image, 32)).abs().max() < 1.01
    old = {name: value for name, value in module.state_dict().items() if not name.startswith(("default_", "trained_"))}
    resumed = module.with_options(rules_version=None, crop_pct=0.875)
    resumed.follow_checkpoint(upgraded_state(old, {"crop_pct": crop_pct}))
    assert torch.equal(first(resumed), first(module))


def test_an_unset_option_takes_the_checkpoints_value():
    trained = folder(seed=1, batch_size=8, flip="vertical", crop_scale=(0.2, 0.6), crop_pct=0.5)
    batches = iter(trained.train_dataloader())
    next(batches)
    (resumed := folder(seed=1, batch_size=8)).load_state_dict(trained.state_dict())
    assert torch.equal(first(resumed), next(batches)[0])


@pytest.mark.parametrize(
    ("options", "black"),
    [
        ({}, 0),
        ({"normalize": True}, -0.485 / 0.229),
        ({"mean": 0.5}, -0.5 / 0.229),
        ({"rules_version": 1}, -0.485 / 0.229),
    ],
)
def test_detections_pixels_are_normalised_only_on_request(options, black):
    module = dm.DetectionDataModule(**write_boxes(Path("boxes"), 4), **PLAIN, image_size=(32, 96), **options)
    images, targets = module.sample_batch(4)
    assert float(images[:, 0].min()) == pytest.approx(black)
    shown, _ = module.shown_sample(module.splits_named("train")[0], (images[0], targets[0]))
    assert {0, 40} <= set((shown * 255).round().unique().tolist())  # The padding, and the ground.


@pytest.mark.parametrize("kind", ["masks", "boxes"])
def test_predictions_are_not_written_through_a_transform_that_moves_them(kind):
    def written(transform):
        options = {"image_size": 16, "eval_transform": transform, "val_split": 3}
        if kind == "masks":
            module = dm.SegmentationDataModule(data_dir=write_masks(Path(kind), 9), **options)
            predicted = torch.zeros((16, 16), dtype=torch.int64)
        else:
            module = dm.DetectionDataModule(**write_boxes(Path(kind), 9), **options)
            predicted = {"boxes": torch.tensor([[1.0, 2, 5, 6]]), "labels": torch.tensor([1]), "scores": torch.ones(1)}
        return module.prediction_columns(module.splits_named("val")[0], [predicted] * 3, Path("out.csv"))

    for harmless in v2.Grayscale(3), v2.Resize(24), v2.Resize(200):
        assert written(harmless) == written(None)
    for moving in v2.CenterCrop(30), v2.Resize((30, 60)), v2.RandomHorizontalFlip(1), v2.Pad(8):
        with pytest.raises(dm.OptionError, match="`eval_transform` crops, pads"):
            written(moving)
