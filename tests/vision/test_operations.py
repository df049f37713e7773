"""Each augmentation against Pillow or torchvision, at fixed parameters and in what it draws."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy import stats
from torchvision import transforms
from torchvision.transforms import autoaugment, functional

from datamodules import OptionError
from datamodules.columns.image.augment.boxes import erasing_boxes
from datamodules.columns.image.augment.colour import jitter_steps, lighting_offsets
from datamodules.columns.image.augment.crops import CROP_DRAWS, random_crop
from datamodules.columns.image.augment.mixing import MixDraws, Mixing
from datamodules.columns.image.augment.normalizing import CropAndNormalize
from datamodules.columns.image.augment.operations import Operation, apply_steps
from datamodules.columns.image.augment.policy_tables import load_policy
from datamodules.index.keys import hashes, uniform
from tests.vision.layouts import noise

KEYS = hashes(0, np.arange(3000))
IMAGE = Image.fromarray(noise(1, 12, 14, 3) // 2 + 40).resize((45, 38), Image.Resampling.BICUBIC)


def ours(image, operation, magnitude=0, place=(0, 0)):
    pixels = functional.pil_to_tensor(image)[None].contiguous().numpy()
    apply_steps(pixels, np.array([[[operation, magnitude, *place]]], float))
    return pixels[0].astype(int)


def affine(*matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix)


PILLOW = [
    (Operation.SHEAR_X, 0.25, affine(1, 0.25, 0, 0, 1, 0)),
    (Operation.SHEAR_Y, -0.125, affine(1, 0, 0, -0.125, 1, 0)),
    (Operation.TRANSLATE_X, 7, affine(1, 0, -7, 0, 1, 0)),
    (Operation.TRANSLATE_Y, -5, affine(1, 0, 0, 0, 1, 5)),
    (Operation.SOLARIZE, 100, lambda image: ImageOps.solarize(image, 100)),
    (Operation.POSTERIZE, 3.9, lambda image: ImageOps.posterize(image, 3)),
    (Operation.AUTO_CONTRAST, 0, ImageOps.autocontrast),
    (Operation.EQUALIZE, 0, ImageOps.equalize),
    (Operation.INVERT, 0, ImageOps.invert),
    *(
        (
            Operation[name.upper()],
            factor,
            lambda image, name=name, f=factor: getattr(ImageEnhance, name)(image).enhance(f),
        )
        for name in ("Brightness", "Color", "Contrast", "Sharpness")
        for factor in (0.1, 1.9)
    ),
]


@pytest.mark.parametrize(("operation", "magnitude", "theirs"), PILLOW, ids=[f"{o.name} {m}" for o, m, _ in PILLOW])
def test_an_operation_equals_pillows(operation, magnitude, theirs):
    for image in IMAGE, IMAGE.convert("L"), Image.new("RGB", (5, 4), (9, 99, 199)):
        assert np.array_equal(ours(image, operation, magnitude), functional.pil_to_tensor(theirs(image)))


@pytest.mark.parametrize("degrees", [-30, 11, 135])
def test_rotation_equals_pillows_but_for_its_fixed_point_ties(degrees):
    assert (
        ours(IMAGE, Operation.ROTATE, degrees) != functional.pil_to_tensor(IMAGE.rotate(degrees)).numpy()
    ).mean() < 0.02


@pytest.mark.parametrize("turn", [-0.5, -0.1, 0, 0.2])
def test_hue_equals_torchvisions(turn):
    expected = functional.adjust_hue(functional.to_tensor(IMAGE), turn).numpy() * 255
    assert np.abs(ours(IMAGE, Operation.HUE, turn) - expected).max() < 0.51


def test_a_policys_cutout_is_a_clipped_grey_square():
    expected = IMAGE.copy()
    ImageDraw.Draw(expected).rectangle((0, 14, 4, 23), (125, 123, 114))
    assert np.array_equal(ours(IMAGE, Operation.CUTOUT, 10, (0.5, 0)), functional.pil_to_tensor(expected))


def alike(ours, theirs):
    return stats.ks_2samp(ours, theirs).pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("autoaugment_cifar10", transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)),
        ("AutoAugment-ImageNet", transforms.AutoAugment()),
        ("svhn", transforms.AutoAugment(transforms.AutoAugmentPolicy.SVHN)),
        ("RandAugment", transforms.RandAugment()),
        ("trivialaugment", transforms.TrivialAugmentWide()),
    ],
)
def test_a_named_policy_draws_what_torchvisions_does(name, theirs, monkeypatch):
    operations, drawn = {operation.name.replace("_", ""): operation for operation in Operation}, []

    def note(image, step, magnitude, **options):
        magnitude += step in ("Brightness", "Color", "Contrast", "Sharpness")
        drawn.append((operations[step.upper()], int(magnitude) if step.startswith("Translate") else magnitude))
        return image

    monkeypatch.setattr(autoaugment, "_apply_op", note)
    torch.manual_seed(0)
    for _ in range(1500):
        theirs(IMAGE)
    steps, drawn = load_policy(name).draw(hashes(0, np.arange(30_000)), 38, 45).reshape(-1, 4), np.array(drawn)
    for operation in list(Operation)[1:]:
        mine, expected = steps[steps[:, 0] == operation, 1], drawn[drawn[:, 0] == operation, 1]
        assert abs(len(mine) / 20 - len(expected)) <= 4 * len(expected) ** 0.5, operation
        if len(expected) and operation < Operation.AUTO_CONTRAST:
            slack = operation.name.startswith("TRANSLATE")  # Their float32 puts 16 pixels just under 16.
            assert np.abs(expected[:, None] - np.unique(mine)).min(axis=1).max() < 1e-4 + slack, operation
            assert alike(mine.round(2), expected.round(2)), operation


@pytest.mark.parametrize(
    ("step", "magnitudes"),
    [
        (["ShearX", 1, 0.75], {-0.15, 0.15}),
        (["TranslateY", 1, 1.0], {-45, 45}),
        (["Rotate", 1, 0.25], {-15, 15}),
        (["Solarize", 1, 0.25], {64}),
        (["Posterize", 1, 0.5], {6}),
        (["color", 1, 0.25], {0.55}),
        (["Cutout", 1, 0.5], {20}),
        (["ShearY", 1, 5], {-0.15, 0.15}),
        (["TranslateXAbs", 1, 1], {-1, 1}),
        (["Rotate", 1, 7], {-21, 21}),
        (["Solarize", 1, 3], {180}),
        (["Posterize2", 1, 7], {2}),
        (["Brightness", 1, 9], {1.72}),
        (["CutoutAbs", 1, 4], {8}),
    ],
    ids=str,
)
def test_each_level_scale(step, magnitudes):
    assert set(load_policy([[step]]).draw(KEYS, 100, 200)[:, 0, 1].round(6)) == magnitudes


def test_a_table_on_neither_or_both_scales_is_refused():
    with pytest.raises(OptionError, match="fit both scales"):
        load_policy([[["Rotate", 1, 1]]])
    with pytest.raises(OptionError, match=r"sub-policy 2: Color at level 0\.5"):
        load_policy([[["Rotate", 1, 7]], [["Color", 1, 0.5]]])


def test_the_published_tables_load_on_their_own_scales(real_data):
    files = sorted(real_data.glob("policies/*.json"))
    assert len(files) == 6
    for file in files:
        steps, table = load_policy(file).draw(KEYS, 32, 32), json.loads(file.read_text())
        assert (steps[:, :, 0] > 0).mean() == pytest.approx(
            np.mean([step[1] for row in table for step in row]), abs=0.03
        )
        levels = np.array([level for row in table for name, _, level in row if name == "Color"])
        expected = 0.1 + 1.8 * levels / (10 if file.name.startswith("autoaug") else 1)
        assert set(steps[steps[:, :, 0] == Operation.COLOR, 1].round(5)) <= set(expected.round(5))
        images = noise(0, len(KEYS), 3, 32, 32)
        apply_steps(images, steps)
        assert (images != noise(0, len(KEYS), 3, 32, 32)).any(axis=(1, 2, 3)).mean() > 0.5


@pytest.mark.parametrize(("size", "area"), [((333, 500), 0.08), ((333, 500), 0.75), ((400, 40), 0.08)])
def test_resized_crops_are_drawn_as_torchvisions(size, area):
    torch.manual_seed(0)
    image = torch.empty(0, *size)
    theirs = np.array([transforms.RandomResizedCrop.get_params(image, (area, 1), (3 / 4, 4 / 3)) for _ in range(1000)])
    mine = np.array([random_crop(*size, area, draws)[:4] for draws in uniform(KEYS, "test", CROP_DRAWS).T.tolist()])
    assert all(map(alike, mine.T, theirs.T))


def test_erased_boxes_are_drawn_as_torchvisions():
    torch.manual_seed(0)
    params = torch.empty(1, 40, 60), (0.02, 0.33), (0.3, 3.3), [0]
    theirs = np.array([transforms.RandomErasing.get_params(*params)[:4] for _ in range(1000)])
    top, bottom, left, right = erasing_boxes(KEYS, 0.5, 40, 60)
    erased = bottom > top
    assert erased.mean() == pytest.approx(0.5, abs=0.03)
    assert all(map(alike, np.array([top, left, bottom - top, right - left])[:, erased], theirs.T))


def test_jitter_takes_every_order_and_spans_its_ranges():
    steps = jitter_steps(KEYS, np.array([0.4, 1.5, 0.2, 0.1]))
    assert len(np.unique(steps[:, :, 0], axis=0)) == 24
    spans = {
        Operation.BRIGHTNESS: (0.6, 1.4),
        Operation.CONTRAST: (0, 2.5),
        Operation.COLOR: (0.8, 1.2),
        Operation.HUE: (-0.1, 0.1),
    }
    for operation, (low, high) in spans.items():
        assert stats.kstest(steps[steps[:, :, 0] == operation, 1], "uniform", (low, high - low)).pvalue > 0.001


def test_lighting_and_erasing_act_on_the_floats_as_torchvision_would():
    offsets = lighting_offsets(KEYS, 0.1)
    assert np.sqrt(np.linalg.eigvalsh(np.cov(offsets.T))) == pytest.approx([0.00045, 0.00188, 0.02175], rel=0.05)
    finish, pixels = (
        CropAndNormalize(np.float32([0.5] * 3), np.float32([0.2] * 3), erasing=1, lighting=0.1),
        noise(0, 1, 3, 20, 20),
    )
    draws = finish.draw(KEYS[:1], 20, 20)
    top, bottom, left, right = draws.geometry[0, 7:]
    expected = functional.normalize(torch.from_numpy(pixels / 255 + offsets[0, :, None, None]).float(), 0.5, 0.2)
    expected = functional.erase(expected, top, left, bottom - top, right - left, 0)
    torch.testing.assert_close(finish.fused(pixels, np.array([0]), draws), expected)


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.8, 0), (0, 1), (0.8, 1), (0, 0)])
def test_mixed_labels_follow_the_pixels(mixup, cutmix):
    mixing, labels = Mixing(2, mixup, cutmix, 0.1), (torch.arange(3000) >= 1500).long()
    draws = mixing.draw(KEYS, 16, 20)
    images, targets = mixing.mix(
        labels.float()[:, None, None, None].repeat(1, 1, 16, 20), labels, MixDraws(*map(torch.from_numpy, draws))
    )
    share = images.mean((1, 2, 3))
    torch.testing.assert_close(targets, torch.stack([1 - share, share], 1) * 0.9 + 0.05)
    blended = (images.amax((1, 2, 3)) == images.amin((1, 2, 3))) & (share > 0) & (share < 1)
    assert blended.float().mean() == pytest.approx(bool(mixup) / (1 + bool(cutmix)), abs=0.04)
    if mixup:
        assert stats.kstest(draws.own[blended], "beta", (mixup, mixup)).pvalue > 0.001


def test_mixing_equals_torchvisions_at_its_parameters():
    from torchvision.transforms import v2

    images, labels, options = torch.rand(2, 3, 8, 8), torch.tensor([0, 2]), {"labels": None, "batch_size": 2}
    for theirs, params, own, box in [
        (v2.MixUp(num_classes=3), {"lam": 0.3}, 0.3, [0, 0, 0, 0]),
        (v2.CutMix(num_classes=3), {"box": (1, 2, 5, 8), "lam_adjusted": 1 - 24 / 64}, 1.0, [2, 8, 1, 5]),
    ]:
        params |= options | {"labels": labels}
        mixed = Mixing(3, 1, 1).mix(images, labels, MixDraws(torch.tensor([own] * 2), torch.tensor([box] * 2)))
        torch.testing.assert_close(mixed, (theirs.transform(images, params), theirs.transform(labels, params)))
