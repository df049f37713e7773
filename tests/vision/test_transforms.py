"""What a user's image transform is given, and the checks on what it returns."""

import os
import random
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

from datamodules import ImageFolderDataModule, OptionError
from tests.support.training import epoch_of, joined, on_ranks

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A
from albumentations.pytorch import ToTensorV2

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")
make = partial(ImageFolderDataModule, global_batch_size=4, val_split=4, num_workers=0)
IMAGENET = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.fixture(autouse=True)
def photos(isolated):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (12, 40, 48, 3), np.uint8)):
        Path(f"data/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"data/{number % 2}/{number}.png")


def floats(size, *steps):
    return T.Compose([T.RandomResizedCrop(size), T.ToTensor(), *steps])


def warnings_of(name="train", **options):
    """No batch is made, so these come from the main process."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        getattr(make(**options), f"{name}_dataloader")()
    return "\n".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(("option", "name"), [("eval_transform", "val"), ("train_transform", "train")])
def test_a_transform_gets_the_whole_image_with_a_cache(option, name):
    options = {option: T.CenterCrop(16), "image_size": 16}
    cached, plain = (getattr(make(cache=cache, **options), f"{name}_dataloader")() for cache in (True, False))
    assert epoch_of(cached) == epoch_of(plain)


def test_a_cache_that_no_split_would_read_is_not_built():
    assert "`cache` is ignored" in warnings_of(cache=True, train_transform=floats(8), eval_transform=floats(8))
    assert not list(Path().rglob("pixels.bin"))


@pytest.mark.parametrize("name", ["train", "val"])
def test_a_lone_transform_that_differs_from_the_other_split_is_named(name):
    with pytest.raises(OptionError, match=r"from 0 to 1 in training, and from -2\.118 to 2\.64 in evaluation"):
        warnings_of(name, train_transform=floats(96))
    said = warnings_of(name, train_transform=floats(96), rules_version=1)
    assert "(3, 96, 96), and evaluation images (3, 224, 224)" in said
    assert "from 0 to 1 in training, and from -2.118 to 2.64 in evaluation" in said
    said = warnings_of(name, eval_transform=floats(96), rules_version=1)
    assert "(3, 224, 224), and evaluation images (3, 96, 96)" in said
    assert "from 0 to 1 in evaluation" in said


def both(transform):
    return {"train_transform": transform, "eval_transform": transform}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (both(floats(8)) | {"mean": 0.5, "std": 0.5}, "`mean` and `std` are ignored"),
        (both(floats(8)) | {"std": 0.8}, "`std` is ignored"),
        (both(floats(8)) | {"image_size": 16}, "`image_size` of 16 is ignored"),
        (both(lambda image: np.asarray(image, np.float32)), "from 0 to 255 and so are not normalised"),
        (both(floats(8, IMAGENET)) | {"eval_transform": floats(8)}, "from 0 to 1 in evaluation"),
        (both(floats(8)) | {"eval_transform": T.ToTensor()}, "evaluation images (3, 40, 48)"),
        (both(floats(8)) | {"eval_transform": floats(8, T.Grayscale())}, "evaluation images (1, 8, 8)"),
        ({"train_transform": floats(224, T.Normalize(0.5, 0.5))}, "from -1 to 1 in training"),
        ({"train_transform": T.RandomCrop(8)}, "the shape (3, 8, 8)"),
    ],
)
def test_what_is_ignored_or_differs_is_named(options, message):
    if "(" in message:  # A model may well take both shapes.
        assert message in warnings_of(**options)
    else:
        with pytest.raises(OptionError, match=message):
            warnings_of(**options)


def test_two_transforms_may_differ_on_purpose():
    options = {"train_transform": floats(8, IMAGENET), "eval_transform": floats(8), "normalize": False}
    assert "from 0 to 1 in evaluation" in warnings_of(**options)


STRONG = [T.RandAugment(), T.ColorJitter(0.4, 0.4, 0.4), T.RandomRotation(45), floats(16, IMAGENET, T.RandomErasing())]


@pytest.mark.parametrize(
    "options",
    [
        both(floats(8)),
        both(floats(8, lambda image: (image - image.mean()) / image.std())),
        {"train_transform": floats(8, IMAGENET), "eval_transform": floats(12, IMAGENET)},
        {"train_transform": floats(224, IMAGENET)},
        {"train_transform": floats(8), "val_split": 0},
        {"train_transform": T.Compose(STRONG), "image_size": 16},
        {"train_transform": T.RandomCrop(8), "image_size": 16},
        {"eval_transform": floats(16), "image_size": 16, "normalize": False},
        {"eval_transform": floats(16, T.Normalize(0.5, 0.25)), "image_size": 16, "mean": 0.5, "std": 0.25},
        {"train_transform": A.Compose([A.RandomBrightnessContrast(), A.Resize(224, 224), A.Normalize()])},
    ],
)
def test_transforms_that_agree_raise_no_warning(options):
    assert not warnings_of(**options)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda image: None, "not None"),
        (lambda image: [], r"not \[\]"),
        (lambda image: T.ToTensor()(image) * np.nan, "NaN"),
        (lambda image: np.asarray(image, np.int32), "int32 values"),
    ],
)
def test_an_unusable_result_is_refused(transform, message):
    for use in ImageFolderDataModule.train_dataloader, lambda module: module.sample_batch(2):
        with pytest.raises(OptionError, match=rf"\.png: `train_transform`.*{message}"):
            use(make(**both(transform)))


@pytest.mark.parametrize(
    "arrange", [torch.Tensor.numpy, lambda x: x.permute(1, 2, 0), lambda x: x.permute(1, 2, 0).double().numpy()]
)
def test_channels_come_first_however_they_were_returned(arrange):
    expected = epoch_of(make(**both(T.ToTensor())).val_dataloader())
    assert epoch_of(make(**both(T.Compose([T.ToTensor(), arrange]))).val_dataloader()) == expected


def test_the_check_moves_no_generator():
    own = np.random.default_rng(0)

    def states():
        return random.getstate(), torch.get_rng_state().tolist(), own.bit_generator.state

    module = make(**both(floats(8, lambda image: image + (random.random() + own.random()) / 100)))
    before = states()
    module.train_dataloader()
    assert states() == before


def test_albumentations_works_directly_and_is_seeded():
    steps = A.Compose([A.CenterCrop(8, 8), A.Normalize(), ToTensorV2()])
    ours, theirs = (next(iter(make(**both(t)).val_dataloader())) for t in (steps, T.CenterCrop(8)))
    torch.testing.assert_close(ours, theirs)

    def random_crops(**options):
        return make(train_transform=A.Compose([A.RandomCrop(8, 8)]), image_size=8, **options)

    (alone,) = on_ranks(random_crops, 1)
    assert joined(on_ranks(random_crops, 2)) == alone
    for mode in "thread", "process":
        assert epoch_of(random_crops(num_workers=2, worker_mode=mode).train_dataloader()) == alone
