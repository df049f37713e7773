"""A user's transform moves masks and boxes with the image, and is seeded for each sample."""

import json
import os
import warnings
from collections import UserDict, namedtuple
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset
from torchvision import datasets, transforms, tv_tensors
from torchvision.transforms import v2

from datamodules import DatasetDataModule, OptionError
from tests.support.training import SaveEverywhere, epoch_of, fit, flat, joined, on_ranks

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A
from albumentations.pytorch import ToTensorV2

pytestmark = pytest.mark.filterwarnings("error:.*moves the image")
PIXELS = np.random.default_rng(0).integers(0, 256, (10, 12, 3), np.uint8)
PLANES = torch.from_numpy(PIXELS).permute(2, 0, 1)
MASK = (PLANES[0] > 127).long()
FLIP = v2.RandomHorizontalFlip(1)
Pair = namedtuple("Pair", "image mask")


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


def module_of(train, transform, **options):
    defaults = {"val_split": 0, "num_workers": 0, "global_batch_size": 4}
    return DatasetDataModule(train=train, train_transform=transform, **defaults | options)


def transformed(sample, transform, **options):
    return next(iter(module_of([sample] * 2, transform, collate_fn=list, **options).train_dataloader()))[0]


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def annotated():
    boxes = tv_tensors.BoundingBoxes([[1, 2, 5, 6]], format="XYXY", canvas_size=(10, 12))
    points = tv_tensors.KeyPoints([[1, 2]], canvas_size=(10, 12))
    image, mask = tv_tensors.Image(PLANES), tv_tensors.Mask(MASK)
    return {
        "tuple": (image, mask),
        "list": [image, 3, mask],
        "named": Pair(image, mask),
        "plain image": (PLANES, mask),
        "deep": (image, {"objects": [{"boxes": boxes, "points": points}], "labels": torch.tensor([4])}),
        "video": (tv_tensors.Video(PLANES[None]), mask),
        "dict": {"image": image, "target": [mask, boxes]},
    }


@pytest.mark.parametrize("form", annotated())
def test_tv_tensors_are_transformed_together(form):
    sample, transform = annotated()[form], v2.Compose([FLIP, v2.Resize((5, 6)), v2.ToDtype(torch.float32, scale=True)])
    found = transformed(sample, transform)
    assert type(found) is type(sample)
    assert_equal(found, transform(sample))


@pytest.mark.parametrize("options", [{}, {"sharded_streams": True}])
def test_a_stream_flips_masks_with_their_images(options):
    module = module_of(Stream([annotated()["tuple"]] * 16), v2.RandomHorizontalFlip(), **options)
    images, masks = map(torch.cat, zip(*module.train_dataloader(), strict=True))
    assert_equal(masks, (images[:, 0] > 127).long())
    assert len(masks.unique(dim=0)) == 2


def test_wrapped_coco_moves_its_boxes_and_masks(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    thing = {"id": 1, "image_id": 1, "category_id": 2, "bbox": [1, 2, 4, 4], "segmentation": [[1, 2, 5, 2, 5, 6]]}
    images = [{"id": number, "file_name": "a.png", "height": 10, "width": 12} for number in (1, 2)]
    (tmp_path / "a.json").write_text(json.dumps({"images": images, "annotations": [thing]}))
    coco = datasets.CocoDetection(tmp_path, tmp_path / "a.json")
    wrapped = datasets.wrap_dataset_for_transforms_v2(coco, target_keys=("boxes", "masks", "labels"))
    transform = v2.Compose([v2.ToImage(), FLIP, lambda image, target: (image, target)])
    (found,) = module_of(wrapped, transform, collate_fn=list, sampler="sequential").train_dataloader()
    assert found[0][1]["boxes"].tolist() == [[7, 2, 11, 6]]
    assert_equal(found, [transform(*wrapped[index]) for index in range(2)])
    with pytest.raises(OptionError, match=r"sample\[1\]\[0\]\['bbox'\]"):
        transformed(coco[0], FLIP)


@pytest.mark.parametrize("scale", [lambda image: image / 255, v2.Lambda(lambda image: image / 255)])
@pytest.mark.parametrize("compose", [v2.Compose, transforms.Compose])
def test_a_function_among_v2_steps_gets_the_image_alone(compose, scale):
    assert_equal(transformed(annotated()["tuple"], compose([FLIP, scale])), (PLANES.flip(-1) / 255, MASK.flip(-1)))


def test_an_image_that_v2_would_pass_over_stays_with_its_target():
    assert_equal(transformed((PLANES, tv_tensors.Image(PLANES)), FLIP), (PLANES.flip(-1),) * 2)
    sample = PIXELS, tv_tensors.Mask(MASK)
    assert_equal(transformed(sample, FLIP), sample)
    assert_equal(transformed(sample, v2.Compose([v2.ToImage(), FLIP])), (PLANES.flip(-1), MASK.flip(-1)))


def test_a_mask_in_any_kind_of_mapping_is_moved():
    assert_equal(transformed((PLANES, UserDict(mask=tv_tensors.Mask(MASK))), FLIP)[1]["mask"], MASK.flip(-1))


def test_a_function_of_two_arguments_gets_both():
    found = transformed((PLANES, MASK), lambda image, mask: (image.flip(-1), mask.flip(-1)))
    assert_equal(found, (PLANES.flip(-1), MASK.flip(-1)))


@pytest.mark.parametrize("label", [3, torch.tensor([1.0, 0]), np.ones(2), {"class": 3}])
def test_a_label_is_left_alone(label):
    image, found = transformed((PLANES, label), v2.Compose([v2.ToImage(), FLIP]))
    assert found is label
    assert_equal(image, PLANES.flip(-1))


PILLOW = Image.fromarray(PIXELS), Image.fromarray(MASK.byte().numpy())
LARGER = PLANES.repeat_interleave(2, -1).repeat_interleave(2, -2)
LEFT_BEHIND = {
    "function": (annotated()["tuple"], lambda image: image.flip(-1)),
    "v1 flip": (annotated()["tuple"], transforms.RandomHorizontalFlip()),
    "v1 rotation": (annotated()["tuple"], transforms.RandomRotation(30)),
    "v1 resize": (PILLOW, transforms.Resize(5)),
    "pillow": (PILLOW, FLIP),
    "pillow beside boxes": ((*PILLOW, annotated()["deep"][1]), FLIP),
    "v2 in a function": ((PLANES, MASK), lambda image, mask: v2.RandomHorizontalFlip()(image, mask)),
    "v2 in a function of a dict": ({0: PLANES, 1: MASK}, lambda sample: FLIP(sample)),
    "v2 resize in a function": ((PLANES, MASK.numpy()), lambda image, mask: v2.Resize(5)(image, mask)),
    "image in a dict": (({"image": PLANES}, MASK), FLIP),
    "function of a pair": (((PLANES, PLANES), MASK), lambda pair: [image.flip(-1) for image in pair]),
    "arrays": ((PIXELS, MASK.numpy()), np.flipud),
    "tensors": ((PLANES, MASK), FLIP),
    "dict": ({0: PLANES, 1: MASK}, FLIP),
    "dict resized": ({0: PLANES, 1: MASK}, v2.Resize(5)),
    "pillow pair": ((PILLOW[0], PILLOW[0].copy()), FLIP),
    "seldom": ((PLANES, MASK), v2.RandomApply([v2.RandomVerticalFlip(0.2)], 0.2)),
    "one pixel": ((PLANES / 255, MASK), lambda image: image.roll(1, -1)),
    "scaled and flipped": ((PLANES, MASK), lambda image: ((image - image.min()) / image.max()).flip(-2)),
    "crop of the same size": ((PLANES, MASK), transforms.RandomResizedCrop((10, 12))),
    "padded crop": (PILLOW, transforms.RandomCrop((10, 12), 2)),
    "larger target": ((PLANES, LARGER), FLIP),
    "larger target cropped": ((PLANES, LARGER), v2.CenterCrop(6)),
    "larger target of albumentations": ((PIXELS, LARGER), A.Compose([A.HorizontalFlip()])),
}


@pytest.mark.parametrize("case", LEFT_BEHIND)
def test_a_mask_that_is_left_behind_is_refused_unless_the_run_is_old(case):
    sample, transform = LEFT_BEHIND[case]
    with pytest.raises(OptionError, match=r"`train_transform`.*not applied to `sample\[1\]`"):
        transformed(sample, transform)
    with pytest.warns(UserWarning, match="began before this was refused"):
        assert transformed(sample, transform, rules_version=1)[1] is sample[1]


def test_a_stream_a_nested_pair_and_a_later_size_are_checked_too():
    sizes = [(torch.zeros(3, side, side), torch.zeros(side, side)) for side in (8, 8, 16, 16)]
    for train, transform in (Stream(sizes), FLIP), ([((PLANES, PLANES), 0)] * 4, FLIP), (sizes, v2.Resize(8)):
        with pytest.raises(OptionError, match="moves the image's pixels"):
            list(module_of(train, transform, collate_fn=list).train_dataloader())


def test_a_pair_beside_a_mask_moves_whole_or_is_refused():
    mask, image = tv_tensors.Mask(MASK), tv_tensors.Image(PLANES)
    for transform in FLIP, lambda pair, mask: FLIP(pair, mask):
        with pytest.raises(OptionError, match=r"not applied to `sample\[0\]\[1\]`"):
            transformed(((PLANES, PLANES), mask), transform)
        assert_equal(transformed(((image, image), mask), transform), ((PLANES.flip(-1),) * 2, MASK.flip(-1)))
    assert_equal(transformed(({"x": PLANES}, image), FLIP), ({"x": PLANES.flip(-1)}, PLANES.flip(-1)))


def test_the_functions_that_the_refusal_advises_do_as_it_says():
    assert_equal(
        transformed((PLANES, MASK), lambda x, y: FLIP(x, tv_tensors.Mask(y))), (PLANES.flip(-1), MASK.flip(-1))
    )
    assert_equal(transformed((PLANES, MASK), lambda x, y: (FLIP(x), y)), (PLANES.flip(-1), MASK))
    assert transformed((PLANES, MASK), lambda x, y: v2.ColorJitter(0.5)(x, y))[1] is MASK
    assert transformed((PLANES, LARGER), lambda x, y: v2.Resize((5, 6))(x, y))[1] is LARGER


@pytest.mark.parametrize("step", [v2.Normalize([1], [2]), transforms.Compose([FLIP, transforms.Normalize(1, 2)])])
def test_to_normalise_only_in_training_is_refused(step):
    samples = [(PLANES + float(number), 0) for number in range(8)]
    for options in {"val_split": 0.25}, {"val_split": None, "val": [(PLANES - 1.0, 0)]}:
        with pytest.raises(OptionError, match="no `eval_transform`"):
            module_of(samples, step, **options).val_dataloader()
        with pytest.warns(UserWarning, match="began before this was refused"):
            module_of(samples, step, rules_version=1, **options).val_dataloader()
        assert len(module_of(samples, step, eval_transform=step, **options).val_dataloader()) == 1
    own = datasets.FakeData(2, (3, 10, 12), transform=transforms.Compose([transforms.ToTensor(), step]))
    assert len(module_of(samples, step, val_split=None, val=own).val_dataloader()) == 1


def test_a_larger_target_moves_if_it_is_marked_and_may_be_left_by_a_resize():
    assert_equal(transformed((PLANES, tv_tensors.Image(LARGER)), FLIP), (PLANES.flip(-1), LARGER.flip(-1)))
    for mode in "NEAREST", "BILINEAR", "BICUBIC":
        for size in (20, 24), (5, 6), (13, 7):
            for target in LARGER, {"boxes": torch.tensor([[0.1, 0.2, 0.5, 0.6]])}:
                assert transformed((PLANES, target), v2.Resize(size, v2.InterpolationMode[mode]))[1] is target


def erased_last(image):
    blurred = v2.GaussianBlur(5, 2)(v2.ColorJitter(0.5, 0.5)(image / 255))
    return v2.RandomErasing(1)((blurred - blurred.mean()) / blurred.std())


STILL = {
    "erased last": erased_last,
    "edges": lambda image: np.hypot(*np.gradient(image[0].numpy())),
    "jpeg": v2.JPEG((5, 95)),
    "colours": v2.RandomOrder([v2.RandomSolarize(100), v2.RandomEqualize(), v2.RandomAutocontrast()]),
    "distortion": v2.RandomPhotometricDistort(),
    "whole crop": v2.CenterCrop((10, 12)),
    "salt": lambda image: torch.where(torch.rand(10, 12) < 0.3, 255, image),
    "channels last": lambda image: image.permute(1, 2, 0),
}


@pytest.mark.parametrize("case", STILL)
def test_a_step_that_changes_only_values_leaves_the_target_alone(case):
    assert transformed((PLANES, MASK), STILL[case])[1] is MASK


def test_a_transform_that_moves_no_pixel_raises_no_warning():
    steps = [
        transforms.ColorJitter(0.4, 0.4, 0.4, 0.1),
        transforms.GaussianBlur(5),
        transforms.ToTensor(),
        transforms.Normalize(0.5, 0.2),
        transforms.RandomErasing(),
        lambda image: image + torch.randn_like(image),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for mask in PILLOW[1], tv_tensors.Mask(MASK):
            assert transformed((PILLOW[0], mask), transforms.Compose(steps))[1] is mask


def test_albumentations_takes_samples_of_every_form():
    flip = A.Compose([A.HorizontalFlip(p=1)], strict=True)
    image, mask = PIXELS[:, ::-1].copy(), MASK.numpy()[:, ::-1].copy()
    assert_equal(transformed(PIXELS, flip), image)
    assert_equal(transformed((PILLOW[0], 3), A.HorizontalFlip(p=1)), (image, 3))
    assert_equal(transformed(PILLOW, flip), (image, mask.astype(np.uint8)))
    assert_equal(
        transformed({"image": PIXELS, "seg": MASK.numpy(), "y": 3}, flip), {"image": image, "seg": mask, "y": 3}
    )
    for masks in MASK, MASK.bool(), MASK[None], torch.stack([MASK, 1 - MASK]):
        for steps in [], [ToTensorV2()]:
            resize = A.Compose([A.HorizontalFlip(p=1), A.Resize(20, 24, interpolation=0), *steps])
            expected = [part.flip(-1).repeat_interleave(2, -1).repeat_interleave(2, -2) for part in (PLANES, masks)]
            assert_equal(transformed([PLANES, tv_tensors.Mask(masks)], resize), expected)


def test_albumentations_moves_declared_boxes_and_refuses_others():
    sample = {"image": PIXELS, "bboxes": np.array([[1.0, 2, 5, 6]]), "kinds": [4]}
    flip = A.Compose([A.HorizontalFlip(p=1)], A.BboxParams("pascal_voc", ["kinds"]))
    np.testing.assert_allclose(transformed(sample, flip)["bboxes"], [[7, 2, 11, 6]], atol=1e-5)
    for given in sample, annotated()["deep"], (PLANES, MASK, MASK):
        with pytest.raises(OptionError, match=r"leave `sample\[.*` behind"):
            transformed(given, A.Compose([A.HorizontalFlip(p=1)]))
    with pytest.raises(OptionError, match="expects `bboxes`"):
        transformed(tuple(sample.values()), flip)


def augmentation():
    return A.Compose([A.RandomCrop(6, 6), A.OneOf([A.HorizontalFlip(), A.VerticalFlip()]), A.GaussNoise()])


GLOBAL = augmentation()


def in_function(image):
    return GLOBAL(image=image)["image"]


def in_closure():
    inner = augmentation()
    return transforms.Compose([lambda image: inner(image=image)["image"]])


class InObject:
    def __init__(self):
        self.steps = {"train": augmentation()}

    def __call__(self, image):
        return self.steps["train"](image=image)["image"]


@pytest.mark.parametrize("build", [augmentation, lambda: in_function, in_closure, InObject])
def test_albumentations_is_seeded_for_each_sample(build):
    def make(**options):
        return module_of([(PIXELS, 0)] * 16, build(), **options)

    loader = make().train_dataloader()
    first, second = epoch_of(loader), epoch_of(loader)
    assert len(set(flat(first + second))) > 24
    assert joined(on_ranks(make, 2)) == first
    assert epoch_of(make(num_workers=3, worker_mode="thread").train_dataloader()) == first


def test_albumentations_is_the_same_in_processes_and_after_a_restart(tmp_path):
    make = partial(module_of, [(PIXELS, MASK.numpy())] * 12)
    saver = SaveEverywhere(tmp_path, ["train_batch_end"])
    whole = fit(make(augmentation()), max_epochs=1, callbacks=[saver]).trained
    assert fit(make(augmentation(), num_workers=2), saver.saved[0][0], max_epochs=1).trained == whole[1:]


class Augmenting(IterableDataset):
    def __init__(self):
        self.augment = augmentation()

    def __iter__(self):
        return (self.augment(image=PIXELS)["image"] for _ in range(8))


def test_albumentations_inside_a_stream_is_seeded():
    first, again = (torch.cat(list(module_of(Augmenting(), None).train_dataloader())) for _ in range(2))
    assert_equal(first, again)


class AugmentingEach(Dataset):
    def __init__(self):
        self.augment = augmentation()

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.augment(image=PIXELS)["image"]


def test_albumentations_inside_a_dataset_is_seeded():
    here, there = (
        torch.cat(list(module_of(AugmentingEach(), None, num_workers=workers).train_dataloader())) for workers in (0, 2)
    )
    assert_equal(here, there)
    assert len(here.unique(dim=0)) > 4


def test_the_steps_of_albumentations_draw_independently():
    module = module_of([PIXELS] * 40, A.Compose([A.HorizontalFlip(), A.VerticalFlip()], seed=1))
    assert len(torch.cat(list(module.train_dataloader())).unique(dim=0)) == 4
