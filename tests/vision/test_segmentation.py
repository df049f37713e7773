from functools import partial
from pathlib import Path

import albumentations as A
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.datasets import VOCSegmentation
from torchvision.transforms import v2

import datamodules as dm
from tests.vision.annotated import COLOURS, classes_in, save, scene, write_mask_splits, write_masks, write_voc

ROOT = Path("data")
masks = partial(dm.SegmentationDataModule, normalize=False, image_size=(48, 56), num_workers=0, val_split=0)


def stored(image, mask, **options):
    """Return the module, and its batch for one image and one mask of the batch's size."""
    save(image, ROOT / "images/a.png", **options.pop("saved_with", {}))
    if mask is not None:
        save(mask, ROOT / "masks/a.png")
    module = masks(**{"augment": False, "image_size": np.shape(image)[:2]} | options)
    return module, next(iter(module.train_dataloader()))


@pytest.mark.parametrize(("size", "resized"), [((90, 120), (90, 120)), (100, (75, 100)), ((400, 600), (400, 533))])
def test_evaluation_is_torchvisions_resize_and_pad(real_data, size, resized):
    module = masks(data_dir=real_data / "camvid", ignore_index=11, image_size=size, val_split=None)
    images, targets = next(iter(module.val_dataloader()))
    assert (module.num_classes, targets.dtype, len(images)) == (11, torch.int64, 12)
    padding = [0, 0, images.shape[3] - resized[1], images.shape[2] - resized[0]]
    for name, image, target in zip(module.file_names("val"), images, targets, strict=True):
        expected = v2.functional.pad(v2.functional.resize(Image.open(name), resized), padding)
        assert (image * 255 - v2.functional.pil_to_tensor(expected)).abs().max() < 1.01
        mask = v2.functional.pil_to_tensor(Image.open(name.replace("/images/", "/masks/")))
        mask = v2.functional.resize(mask, resized, v2.InterpolationMode.NEAREST_EXACT)
        # Where a centre falls exactly between two pixels, torch's float32 can take either.
        assert (target != v2.functional.pad(mask, padding, 11)[0]).float().mean() < (
            0.002 if resized[0] != 90 else 1e-9
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crop_scale": (0.1, 4), "interpolation": "nearest"},
        {"policy": [[["Rotate", 1, 0.9], ["ShearX", 1, 0.9]], [["TranslateY", 1, 0.8], ["ShearY", 1, 0.1]]]},
        {"augment_on_device": True},
        {"cache": True, "image_size": 32},
        {
            "train_transform": v2.Compose(
                [v2.RandomRotation(40, fill={tv_tensors.Mask: 255, "others": 0}), v2.RandomVerticalFlip()]
            )
        },
        {"train_transform": A.Compose([A.RandomCrop(30, 36), A.RandomRotate90(p=1)])},
    ],
    ids=["default", "zoom", "policy", "device", "cache", "v2", "albumentations"],
)
def test_in_training_each_pixel_keeps_its_class(options):
    module = masks(data_dir=write_masks(ROOT), **options)
    images, targets = module.sample_batch(45)
    shown, targets = classes_in(images), targets.numpy()
    sharp = shown != -2
    assert sharp.mean() > 0.75
    assert (np.where(shown == -1, 255, shown) != targets)[sharp].mean() < (
        0.001 if "interpolation" in options else 1e-9
    )
    assert set(np.unique(targets)) == {0, 1, 2, 3, 255}
    assert not torch.equal(images, module.with_options(seed=1).sample_batch(45)[0])


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_turns_with_its_images_exif_orientation(orientation, cache, recwarn):
    mask, exif = scene(1)[0][:40, :30], Image.Exif()
    exif[0x0112] = orientation
    size = mask.shape[:: -1 if orientation > 4 else 1]
    _, (images, targets) = stored(COLOURS[mask], mask, saved_with={"exif": exif}, image_size=size, cache=cache)
    assert np.array_equal(classes_in(images), targets)
    assert not np.array_equal(targets[0], mask)
    assert any("EXIF" in str(warning.message) for warning in recwarn) == (orientation < 5)
    if orientation > 4:  # A mask that was drawn on the upright image stays as it is.
        save(targets[0].byte().numpy(), ROOT / "masks/a.png")
        assert torch.equal(masks(augment=False, image_size=size).sample_batch(1)[1], targets)


MASK = scene(2)[0]


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return image


@pytest.mark.parametrize(
    ("saved", "expected", "names"),
    [
        (with_palette(MASK), MASK, "0123"),
        (np.dstack([MASK] * 3), MASK, "0123"),
        (MASK.astype(np.uint16), MASK, "0123"),
        (MASK > 0, MASK > 0, "01"),
        (MASK * 85, MASK > 0, ["0", "255"]),
        (np.dstack([MASK * 85] * 3), MASK > 0, ["0", "255"]),
        (np.where(MASK, 1, 255).astype(np.uint8), np.where(MASK, 1, 255), "01"),
    ],
    ids=["palette", "grey as RGB", "16 bits", "1 bit", "0 and 255", "black and white", "1 and ignored"],
)
def test_masks_as_people_save_them(saved, expected, names):
    module, (_, targets) = stored(COLOURS[MASK], saved)
    assert np.array_equal(targets[0], expected)
    assert module.class_names == list(names)


def test_the_training_masks_decide_whether_255_is_a_class():
    write_masks(ROOT / "train", 3)
    write_masks(ROOT / "val", 1, first=3)
    save(scene(3)[0] * 255, ROOT / "val/masks/003.png")
    assert masks(val_split=None).sample_batch(1, "val")[1].unique().tolist() == [0, 255]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (COLOURS[MASK], r"a\.png: it holds colours"),
        (MASK[1:], rf"a\.png has \d+x{len(MASK)} pixels, but its mask .* is for \d+x{len(MASK) - 1}"),
        (np.full_like(MASK, 7), "Every pixel .* is 7"),
    ],
    ids=["colours", "another size", "all ignored"],
)
def test_a_mask_that_cannot_be_meant_is_named(mask, message):
    with pytest.raises(dm.DataError, match=message):
        stored(COLOURS[MASK], mask, ignore_index=7)


def test_shades_of_grey_and_jpegs_are_not_taken_for_classes_in_silence():
    with pytest.warns(UserWarning, match="values 0, 120, which makes 121 classes"):
        stored(COLOURS[MASK], MASK * 40)
    save(MASK, ROOT / "masks/a.png", format="JPEG")
    with pytest.raises(dm.DataError, match="is a JPEG"):
        masks().setup()


def test_masks_are_paired_by_name_and_all_that_are_missing_are_named():
    write_masks(ROOT, 4)
    expected = masks(augment=False).sample_batch(4)[1]
    (ROOT / "masks/001.png").rename(ROOT / "masks/001_Mask.PNG")
    Image.open(ROOT / "masks/002.png").save(ROOT / "masks/002.tif")
    with pytest.raises(dm.DataError, match=r"002\.png has several masks"):
        masks().setup()
    (ROOT / "masks/002.png").rename(ROOT / "masks/9.png")
    with pytest.warns(UserWarning, match=r"have no image.*9\.png"):
        assert torch.equal(masks(augment=False).sample_batch(4)[1], expected)
    for name in "000", "003":
        (ROOT / f"masks/{name}.png").unlink()
    with pytest.raises(dm.MissingDataError, match=r"000\.png, 003\.png"):
        masks().setup()


def test_splits_may_lie_inside_the_two_folders_and_test_may_have_no_masks():
    write_masks(ROOT, 5, "Images/training", "masks/training")
    write_masks(ROOT, 2, "Images/validation", "masks/validation", first=5)
    write_masks(ROOT, 3, "Images/test", "elsewhere", first=7)
    module = masks(val_split=None)
    assert [len(module.split_indices(name)) for name in ("train", "val", "test", "predict")] == [5, 2, 0, 3]
    assert module.sample_batch(3, "predict")[1].unique().tolist() == [255]


def test_a_class_that_train_lacks_and_a_changed_mask_are_noticed():
    first = masks(data_dir=write_mask_splits(ROOT))
    next(iter(first.train_dataloader()))
    for folder, name in ("train", "003"), ("test", "100"):
        save(scene(int(name))[0] * (2 if folder == "train" else 4), ROOT / folder / f"masks/{name}.png")
    with pytest.raises(dm.DataError, match=r"100\.png has the value 8"):
        masks().test_dataloader()
    (again := masks()).load_state_dict(first.state_dict())
    with pytest.raises(dm.DataModuleError, match="masks"):
        again.train_dataloader()


def test_splits_are_stratified_by_the_classes_present():
    write_masks(ROOT)
    for seed in range(3):
        assert masks(val_split=9, split_seed=seed).class_counts("val").tolist() == [9, 3, 3, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"mixup_alpha": 0.2},
        {"cutmix_alpha": 1.0},
        {"views": 2},
        {"classes": [1]},
        {"crop_pct": 0.9},
        {"samples_per_class": 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_steps_that_cannot_apply_are_refused(options):
    with pytest.raises(dm.OptionError, match=f"`{next(iter(options))}` cannot apply"):
        masks(**options)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (transforms.RandomHorizontalFlip(1), "RandomHorizontalFlip.* but not its mask"),
        (v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True)]), "Pillow image or uint8"),
    ],
)
def test_a_transform_that_would_part_image_and_mask_is_refused(transform, message):
    with pytest.raises(dm.OptionError, match=message):
        masks(data_dir=write_masks(ROOT, 2), train_transform=transform).train_dataloader()


def test_voc_has_torchvisions_images_and_masks():
    theirs = VOCSegmentation(write_voc(ROOT), image_set="val")
    module = dm.VOCSegmentationDataModule(download=False, image_size=theirs[3][0].size[::-1], normalize=False)
    images, targets = next(iter(module.val_dataloader()))
    assert module.file_names("val") == [str(Path(name).absolute()) for name in theirs.images]
    assert np.array_equal(targets[3], theirs[3][1])
    assert (images[3] * 255 - v2.functional.pil_to_tensor(theirs[3][0])).abs().mean() < 1
    assert (module.class_names[15], module.num_classes) == ("person", 21)


@pytest.mark.parametrize(
    ("image", "mask"), [("0", "0.png"), ("img_0", "mask_0"), ("img_0", "img_0_mask"), ("a_img", "A_gt")]
)
def test_a_masks_name_may_say_what_it_is(image, mask):
    for suffix, value in ("", 1), ("1", 2):
        save(np.zeros((4, 4), np.uint8), ROOT / "images" / suffix / f"{image}.png")
        save(np.full((4, 4), value, np.uint8), ROOT / "masks" / suffix / f"{mask}.png")
    module = masks(augment=False, image_size=4, sampler="sequential")
    expected = [2 if "/1/" in name else 1 for name in module.file_names("train")]
    assert next(iter(module.train_dataloader()))[1][:, 0, 0].tolist() == expected


@pytest.mark.parametrize("fault", ["their 255 is ignored, because .*002.png", "palette index . has one colour"])
def test_masks_that_were_saved_in_different_ways_give_a_warning(fault):
    for number, path in enumerate(sorted(write_masks(ROOT, 3).glob("masks/*"))):
        mask = np.array(Image.open(path))
        if "palette" in fault:
            save(Image.fromarray(COLOURS[mask]).quantize(2), path)
        else:
            save((mask > 0) * np.uint8(1 if number == 2 else 255), path)
    with pytest.warns(UserWarning, match=fault):
        masks().setup()
