"""What a new kind of data builds on: tickets, sources, recipes and the split hook."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import default_collate
from torchvision.transforms import v2

from datamodules import (
    BaseDataModule,
    CombinedDataModule,
    DataError,
    DigitsDataModule,
    ImageArray,
    OptionError,
    Recipe,
    Source,
    Split,
)
from datamodules.commands.inspect import _inspect
from datamodules.commands.true_labels import true_columns
from datamodules.inspection import charts
from datamodules.models import Classifier
from tests.support.training import Recorder, epoch_of, fit, flat, joined, on_ranks, quiet_trainer

X, Y = np.arange(120, dtype=np.float32).reshape(40, 3), np.linspace(-1, 1, 80, dtype=np.float32).reshape(40, 2)
CLASSES = np.arange(40) % 4


class Rows(Source):
    def __init__(self, read=X.__getitem__, **attributes):
        vars(self).update(attributes, reader=read)

    def __len__(self):
        return 40

    def read(self, indices):
        return self.reader(indices)


@dataclass(kw_only=True, eq=False)
class Given(BaseDataModule):
    source: Any = None
    batch_size: int = 8
    num_workers: int | None = 0

    def open_source(self, name):
        return self.source if name == "train" else None


def first_batch(source, **options):
    *batch, indices = next(iter(Given(source=source, return_indices=True, **options).train_dataloader()))
    return batch, indices.numpy()


@pytest.mark.parametrize("targets", [Y, torch.from_numpy(Y), Y.tolist()], ids=["array", "tensor", "list"])
def test_targets_are_learned_while_labels_only_steer_the_split(targets):
    (inputs, learned), indices = first_batch(Rows(targets=targets, labels=CLASSES), classes=[1, 3])
    assert np.array_equal(inputs, X[indices])
    assert np.array_equal(learned, Y[indices])
    assert sorted(CLASSES[indices]) == [1] * 4 + [3] * 4
    assert Given(source=Rows(targets=targets)).num_classes is None


def test_a_restart_notices_other_targets():
    first, other = Given(source=Rows(targets=Y)), Given(source=Rows(targets=-Y))
    next(iter(first.train_dataloader()))
    other.load_state_dict(first.state_dict())
    with pytest.raises(DataError, match=r"data differs.*targets"):
        other.train_dataloader()


def test_only_the_samples_of_a_batch_are_read_and_targets_that_are_the_labels_are_renumbered():
    asked = []
    source = Rows(lambda indices: asked.append(indices.tolist()) or (X[indices], Y[indices]), targets=Y)
    ((_, read), learned), indices = first_batch(source)
    assert asked == [indices.tolist()]
    assert read.tolist() == learned.tolist() == Y[indices].tolist()
    (_, learned), indices = first_batch(Rows(labels=CLASSES, targets=CLASSES.copy()), classes=[3, 1])
    assert learned.tolist() == (CLASSES[indices] == 1).tolist()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"labels": np.eye(4, dtype=int)[CLASSES]}, r"`labels`.*shape \(40, 4\).*`targets`"),
        ({"labels": CLASSES / 2}, "`labels`.*float64.*`targets`"),
        ({"labels": np.arange(41) % 4}, r"`labels`.*40 samples.*\(41,\)"),
        ({"groups": np.zeros((40, 2), int)}, r"`groups`.*\(40, 2\)"),
        ({"strata": np.zeros(39, int)}, r"`strata`.*\(39,\)"),
        ({"groups": np.array([*"ab" * 19, "c", np.nan], object)}, "`groups`.*no value for sample 39"),
        ({"targets": Y[1:]}, r"`targets`.*40 samples.*\(39, 2\)"),
        ({"targets": ["a", "b"] * 20}, "`targets` of Rows must be an array of numbers"),
        ({"targets": [[1], [1, 2]] * 20}, "`targets` of Rows must be an array of numbers"),
    ],
)
def test_a_source_whose_arrays_do_not_fit_is_refused(attributes, message):
    with pytest.raises(DataError, match=message):
        Given(source=Rows(**attributes), sampler="shuffle", stratify=False).setup()


READS = {
    "pair": lambda indices: (X[indices], Y[indices]),
    "list of fields": lambda indices: [X[indices], Y[indices]],
    "nested": lambda indices: (X[indices], {"y": Y[indices], "name": [f"n{index}" for index in indices]}),
}


@pytest.mark.parametrize(
    "attributes", [{}, {"labels": CLASSES}, {"targets": X + 1}], ids=["alone", "labels", "targets"]
)
@pytest.mark.parametrize("read", READS)
def test_a_source_that_reads_several_fields_has_a_shape_and_samples(read, attributes):
    make = partial(Given, source=Rows(READS[read], **attributes))
    assert make().input_shape == (3,)
    assert epoch_of(make(collate_fn=default_collate).train_dataloader()) == epoch_of(make().train_dataloader())


@pytest.mark.parametrize("size", [1, 2, 3])
def test_collate_fn_gets_pairs_and_ragged_samples_at_any_batch_size(size):
    make = partial(Given, batch_size=size, sampler="sequential", val_split=0, collate_fn=list)
    samples = next(iter(make(source=Rows(READS["pair"])).train_dataloader()))
    assert [(x.tolist(), y.tolist()) for x, y in samples] == list(zip(X.tolist(), Y.tolist(), strict=True))[:size]
    samples = next(iter(make(source=Rows(lambda indices: [np.ones(i + 1) for i in indices])).train_dataloader()))
    assert list(map(len, samples)) == list(range(1, size + 1))


class Echo(Recipe):
    def batch(self, ticket):
        return [(int(position), ticket.seed, ticket.epoch) for position in ticket.positions]


class Echoing(Given):
    def recipe(self, split, training):
        return Echo(split.source, None)


def test_a_ticket_has_its_positions_seed_and_epoch():
    make = partial(Echoing, source=Rows(), global_batch_size=8, seed=7, consumed_samples=36 + 8)
    assert flat(joined(on_ranks(make, 2, view=list))) == [(position, 7, 1) for position in range(8, 36)]


class ByTime(Given):
    overlap = 0

    def cut_splits(self, name):
        (whole,) = self.whole_splits("train")
        day = np.asarray(whole.indices)
        masks = {"train": day < 24 + self.overlap, "val": (day >= 24) & (day < 32), "test": day >= 32}
        return [whole.where(masks[name])] if name in masks else []


def test_a_custom_split_gets_classes_caps_prediction_and_restarts():
    module = ByTime(source=Rows(labels=CLASSES), classes=[2, 0], max_samples=6)
    assert module.class_counts("train").tolist() == [3, 3]
    assert module.split_indices("train").max() < 24
    assert module.split_indices("val").tolist() == [24, 26, 28, 30]
    assert module.split_indices("predict").tolist() == [32, 34, 36, 38]
    next(iter(module.train_dataloader()))
    other = Given(source=module.source, classes=[2, 0], max_samples=6)
    other.load_state_dict(module.state_dict())
    with pytest.raises(DataError, match="split differs"):
        other.train_dataloader()


def test_a_custom_split_that_leaks_or_is_malformed_is_refused():
    module = ByTime(source=Rows())
    module.overlap = 1
    with pytest.raises(DataError, match="sample 24 in both train and val"):
        module.setup()
    for indices in np.array([2, 1]), np.array([1, 1]), np.array([40]), np.array([0.0]), [1], range(0, 9, 2):

        class Malformed(Given):
            def cut_splits(self, name, indices=indices):
                return [Split(self.source, indices, None)]

        with pytest.raises(DataError, match="`cut_splits` must give the train split"):
            Malformed(source=Rows()).setup()


class Scaled(Recipe):
    def __init__(self, source, labels, factor):
        super().__init__(source, labels)
        self.factor = factor

    def on_device(self, batch):
        return batch * self.factor


class OnDevice(Given):
    def recipe(self, split, training):
        return Scaled(split.source, None, 2 if training else 3)


def whole_batches(module, model=None, part=lambda batch: batch):
    model = model or Recorder(lambda batch: batch)
    quiet_trainer(max_epochs=1).fit(model, datamodule=module)
    return list(map(part, model.trained)), model.validated


@pytest.mark.parametrize("in_combined", [False, True])
def test_each_splits_recipe_finishes_its_batches_on_the_device(in_combined):
    trained, validated = whole_batches(Given(source=Rows()))
    expected = [2 * batch for batch in trained], [3 * batch for batch in validated]
    module = OnDevice(source=Rows())
    torch.testing.assert_close(module.sample_batch(4), 2 * Given(source=Rows()).sample_batch(4))
    if in_combined:
        found = whole_batches(CombinedDataModule(modules={"a": module}), part=lambda batch: batch["a"])
    else:
        found = whole_batches(module)
    torch.testing.assert_close(found, expected)


def negated(self, batch, dataloader_idx):
    assert batch[0].dtype == torch.float32
    return -batch[0], batch[1]


class Negating(DigitsDataModule):
    on_after_batch_transfer = negated


class NegatingModel(Recorder):
    on_after_batch_transfer = negated


@pytest.mark.parametrize(("kind", "model"), [(Negating, Recorder), (DigitsDataModule, NegatingModel)])
def test_augment_on_device_hides_no_hook_of_the_users(kind, model):
    options = {"max_samples": 16, "batch_size": 8, "cutout": 2}
    plain = whole_batches(DigitsDataModule(**options))
    expected = [[(-images, labels) for images, labels in batches] for batches in plain]
    found = whole_batches(kind(augment_on_device=True, **options), model(lambda batch: batch))
    torch.testing.assert_close(found, expected)


def test_augment_on_device_can_be_switched_on_before_another_setup():
    module = DigitsDataModule(max_samples=16)
    expected, module.augment_on_device = fit(module, max_epochs=1).trained, True
    assert fit(module, max_epochs=1).trained == expected


def as_floats(image):
    return v2.functional.to_dtype(v2.functional.to_image(image), torch.float32, scale=True)


@pytest.mark.parametrize("pack", [tuple, list])
def test_an_image_transform_may_give_several_views(pack):
    make = partial(DigitsDataModule, max_samples=20, normalize=False, augment=False, num_workers=0)
    images, labels = next(iter(make().train_dataloader()))
    module = make(train_transform=lambda image: pack([image, as_floats(image.crop((0, 0, 4, 4)))]))
    (whole, corner), found = next(iter(module.train_dataloader()))
    torch.testing.assert_close((whole, corner, found), (images, images[..., :4, :4], labels))
    assert module.input_shape == (1, 8, 8)
    (one, other), _ = make(train_transform=lambda image: (image, image), cutout=4).sample_batch(20)
    assert not torch.equal(one, other)
    with pytest.raises(OptionError, match=r"several views.*`mixup_alpha`"):
        make(train_transform=lambda image: (image, image), mixup_alpha=1).sample_batch(2)
    with pytest.raises(RuntimeError, match="must give an image or a tuple of them, not 3"):
        make(train_transform=lambda image: (image, 3)).sample_batch(2)


class Measured(DigitsDataModule):
    def open_source(self, name):
        if source := super().open_source(name):
            assert isinstance(source, ImageArray)
            source.targets = source.pixels.mean((1, 2, 3), dtype=np.float32) / 255
        return source


def test_images_can_have_targets_that_are_not_classes():
    images, brightness = Measured(normalize=False, augment=False).sample_batch(9)
    torch.testing.assert_close(brightness, images.mean((1, 2, 3)))
    with pytest.raises(OptionError, match=r"`mixup_alpha` cannot apply.*not classes"):
        Measured(mixup_alpha=1).train_dataloader()


class WithTargets(DigitsDataModule):
    def open_source(self, name):
        if source := super().open_source(name):
            source.targets = source.labels.copy()
        return source


def test_targets_that_repeat_the_labels_change_nothing():
    def seen(module):
        (split,) = module.splits_named("val")
        predicted = module.prediction_columns(split, torch.eye(10)[:2], None)
        labels = true_columns(module, split, split.indices[:9])
        return module.sample_batch(4)[1].tolist(), module.fingerprint(), list(predicted), labels

    options = {"mixup_alpha": 1, "classes": [8, 3, 0, 1, 2, 4, 5, 6, 7, 9]}
    assert seen(WithTargets(**options)) == seen(DigitsDataModule(**options))


def test_a_subclass_may_ask_for_the_flip():
    kind = type("Flipped", (DigitsDataModule,), {"horizontal_flip": True, "crop_padding": 0})
    flipped, plain = (module.sample_batch(30)[0] for module in (kind(), kind(augment=False)))
    same, mirrored = ((flipped == images).flatten(1).all(1) for images in (plain, plain.flip(3)))
    assert (same ^ mirrored).all()
    assert 5 < mirrored.sum() < 25


def test_groups_and_strata_may_be_text_or_floats_from_pandas():
    column = pd.Series([f"patient {n // 4}" for n in range(40)])
    module = Given(source=Rows(groups=column, strata=CLASSES / 2), sampler="stratified")
    next(iter(module.train_dataloader()))
    assert column[module.split_indices("val")].nunique() == 1
    other = Given(source=Rows(groups=column.str.upper(), strata=CLASSES / 2), sampler="stratified")
    other.load_state_dict(module.state_dict())
    with pytest.raises(DataError, match="in groups"):
        other.train_dataloader()


@pytest.mark.parametrize(
    ("source", "hook", "message"),
    [
        (Rows(lambda indices: X[indices][1:]), None, r"Rows.read gave the shape \(7, 3\) for 8 indices"),
        (Rows(labels=CLASSES - 1), None, "must count from 0"),
        (Rows(fingerprint=lambda: "abc"), None, "Rows.fingerprint must return a dict"),
        (Rows(), lambda whole: whole, "must return a list of splits, not Split"),
        (Rows(), lambda whole: [whole.where(CLASSES > 9)], "empty train split"),
        (Rows(), lambda whole: [whole.where(CLASSES % 2)], "`where` needs a mask of 40 booleans"),
    ],
)
def test_a_mistake_in_a_hook_is_named(source, hook, message):
    hooks = {"cut_splits": lambda self, name: hook(*self.whole_splits("train"))} if hook else {}
    module = type("Mine", (Given,), hooks)(source=source)
    with pytest.raises(DataError, match=message):
        (next(iter(module.train_dataloader())), module.state_dict())


def test_a_default_that_lacks_the_dataclass_line_is_named():
    with pytest.raises(OptionError, match="Mine needs `@dataclass`, or its `batch_size` is ignored"):
        type("Mine", (Given,), {"batch_size": 2})()


@pytest.mark.parametrize("targets", [Y, Y[:, 0]])
def test_the_default_model_refuses_targets_that_are_not_classes(targets):
    with pytest.raises(OptionError, match="Give your own with `--model`"):
        Classifier(4, (3,)).measure(Given(source=Rows(labels=CLASSES, targets=targets)).sample_batch(4))


def test_inspect_draws_what_the_device_part_gives(tmp_path, monkeypatch):
    drawn, draw = {}, charts.histograms
    monkeypatch.setattr(charts, "histograms", lambda values, title: drawn.update(values) or draw(values, title))
    _inspect(OnDevice(source=Rows(), val_split=0), tmp_path)
    assert sorted(drawn["train"]["input"]) == (2 * X).ravel().tolist()
