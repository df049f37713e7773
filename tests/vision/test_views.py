"""`views` and `mixup_fn`."""

from functools import partial
from pathlib import Path

import pytest
import torch
from timm.data import Mixup
from torchvision.transforms import v2

import datamodules as dm
from datamodules.columns.image import jpeg
from tests.support.training import epoch_of
from tests.vision import layouts
from tests.vision.layouts import write_photo

flat = partial(dm.ImageFolderDataModule, image_size=16, num_workers=0, val_split=0)


@pytest.fixture(autouse=True)
def photographs():
    for number in range(12):
        layouts.write_photo(Path(f"data/{number}.jpg"))


@pytest.mark.parametrize("options", [{}, {"train_transform": v2.RandomCrop(16)}], ids=["built in", "transform"])
def test_a_flat_folder_is_decoded_once_for_views_that_all_differ(options, monkeypatch):
    loader, decoded, decode = flat(views=3, **options).train_dataloader(), [], jpeg.simplejpeg.decode_jpeg
    monkeypatch.setattr(jpeg.simplejpeg, "decode_jpeg", lambda *args, **named: decoded.append(decode(*args, **named)))
    ((images, labels),) = loader
    assert (images.shape, labels.tolist(), len(decoded)) == ((12, 3, 3, 16, 16), [-1] * 12, 12)
    assert len(images.flatten(0, 1).unique(dim=0)) == 36


def test_evaluation_has_one_view_and_a_flat_folder_needs_views():
    module = flat(views=2, val_split=4)
    assert (module.sample_batch(4, "val")[0].shape, module.input_shape) == ((4, 3, 16, 16), (3, 16, 16))
    with pytest.raises(dm.DataError, match="set `views`"):
        flat().setup()


@pytest.mark.parametrize(
    "options",
    [{"augment": False}, {"image_size": 12, "crop_scale": 0.9}, {"augment": False, "augment_on_device": True}],
    ids=str,
)
def test_each_view_shows_its_own_sample(options):
    digits = partial(dm.DigitsDataModule, return_indices=True, normalize=False, **options)
    images, labels, indices = digits(views=2, cutout=2).sample_batch(40)
    plain, expected, _ = (module := digits(augment=False, crop_scale=None)).sample_batch(40)
    assert (module.sample_batch(40)[2].tolist(), expected.tolist()) == (indices.tolist(), labels.tolist())
    assert (images[:, 0] != images[:, 1]).flatten(1).any(1).sum() > 30
    for view in images.unbind(1):
        assert (torch.cdist(view.flatten(1), plain.flatten(1)).argmin(1) == torch.arange(40)).sum() > 30


def test_mixup_fn_gets_finished_batches_and_is_seeded():
    digits, before = partial(dm.DigitsDataModule, max_samples=60, batch_size=20), torch.get_rng_state()
    mixed = partial(digits, mixup_fn=v2.MixUp(num_classes=10))
    batches = list(mixed(num_workers=0).train_dataloader())
    assert torch.equal(torch.get_rng_state(), before)
    weights = set()
    for (images, soft), (plain, labels) in zip(batches, digits().train_dataloader(), strict=True):
        row = int((labels != labels.roll(1)).nonzero()[0])
        weights.add(weight := soft[row, labels[row]].item())
        torch.testing.assert_close(images, plain * weight + plain.roll(1, 0) * (1 - weight))
    assert len(weights) == 3
    assert epoch_of(mixed(num_workers=2).train_dataloader()) == epoch_of(batches)
    assert epoch_of(mixed().val_dataloader()) == epoch_of(digits().val_dataloader())


@pytest.mark.parametrize(
    "options", [{"views": 2, "mixup_alpha": 0.2}, {"mixup_fn": max, "cutmix_alpha": 1.0}, {"views": 0}], ids=str
)
def test_options_that_contradict_are_refused(options):
    with pytest.raises(dm.OptionError, match=f"`{list(options)[-1]}`"):
        dm.DigitsDataModule(**options)


def test_a_flat_train_folder_can_be_validated_on_classes():
    for name in "train/1.jpg", "train/2.jpg", "val/a/3.jpg", "val/b/4.jpg", "test/5.jpg":
        write_photo(Path("own", name))
    module = dm.ImageFolderDataModule(data_dir="own", views=2, image_size=8)
    assert next(iter(module.val_dataloader()))[1].tolist() == [0, 1]
    assert [Path(name).name for name in module.file_names("predict")] == ["5.jpg"]


def test_timms_mixup_is_told_to_drop_the_odd_batch():
    module = dm.DigitsDataModule(batch_size=16, max_samples=18, mixup_fn=Mixup(num_classes=10), num_workers=0)
    with pytest.raises(dm.OptionError, match=r"a batch of 9.*`drop_last`"):
        list(module.train_dataloader())
