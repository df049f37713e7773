"""One class has one number: in every split, in every Dataset, and for a checkpoint's model."""

import shutil
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import datamodules as dm
from tests.support.datasets import Numbers
from tests.support.training import Recorder, fit, flat, quiet_trainer

SHADES = {"a": 0, "b": 100, "c": 200, "d": 250}


def write(root, classes, count=4):
    for name in classes:
        Path(root, name).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (8, 8), (SHADES[name], number, sum(root.encode()) % 256)).save(
                f"{root}/{name}/{number}.png"
            )
    return root


folder = partial(dm.ImageFolderDataModule, image_size=8, normalize=False, augment=False, num_workers=0)
datasets = partial(dm.DatasetDataModule, num_workers=0)


def pairs(batch):
    """Name each image's class by its shade, beside its label."""
    names = {shade: name for name, shade in SHADES.items()}
    return [(names[round(255 * float(image[0, 4, 4]))], int(label)) for image, label in zip(*batch, strict=True)]


def numbering(loader):
    return sorted(set(flat(map(pairs, loader))))


def checkpoint_of(module):
    trainer = quiet_trainer(max_steps=1)
    trainer.fit(Recorder(len), datamodule=module)
    trainer.save_checkpoint("model.ckpt")
    return "model.ckpt"


def evaluated(module, checkpoint, view=pairs):
    model = Recorder(view)
    quiet_trainer().test(model, datamodule=module, ckpt_path=checkpoint)
    return sorted(set(flat(model.validated)))


@pytest.mark.filterwarnings("error:.*class")
@pytest.mark.parametrize("splits", [["test"], ["train", "test"]])
def test_a_folder_with_some_of_the_classes_gets_the_checkpoints_numbers(splits):
    checkpoint = checkpoint_of(folder(data_dir=write("all", "abc"), val_split=0))
    for split in splits:
        write(f"few/{split}", "bc")
    module = folder(data_dir="few", val_split=0)
    assert evaluated(module, checkpoint) == [("b", 1), ("c", 2)]
    assert module.class_names == ["a", "b", "c"]
    loaded = dm.ImageFolderDataModule.load_from_checkpoint(checkpoint, data_dir="few")
    assert numbering(loaded.test_dataloader()) == [("b", 1), ("c", 2)]
    if "train" in splits:  # A new run has its own classes.
        assert sorted(set(flat(fit(loaded, view=pairs, max_epochs=1).trained))) == [("b", 0), ("c", 1)]


def test_the_classes_option_keeps_its_meaning_where_classes_are_absent():
    checkpoint = checkpoint_of(folder(data_dir=write("all", "abc"), val_split=0, classes=[1, 0]))
    write("few/test", "bc")
    assert evaluated(folder(data_dir="few", classes=[1, 0]), checkpoint) == [("b", 0)]
    with pytest.raises(dm.DataError, match="model has no class 'c'"):
        evaluated(folder(data_dir="few"), checkpoint)


def test_a_checkpoint_without_names_is_refused_where_there_is_no_train_data():
    content = torch.load(checkpoint_of(folder(data_dir=write("all", "abc"), val_split=0)))
    del content["ImageFolderDataModule"]["class_names"]
    torch.save(content, "old.ckpt")
    write("few/test", "bc")
    with pytest.raises(dm.DataError, match=r"holds no class names.*count b, c"):
        evaluated(folder(data_dir="few"), "old.ckpt")


def test_some_of_a_published_sets_classes_keep_the_models_numbers():
    checkpoint = checkpoint_of(dm.DigitsDataModule(test_split=0.5, max_samples=10))
    module = dm.DigitsDataModule(test_split=4, classes=[8, 3])
    assert evaluated(module, checkpoint, lambda batch: batch[1].tolist()) == [3, 8]


def test_a_table_with_some_of_the_classes_gets_the_checkpoints_numbers():
    for name, kinds in ("all", "abc"), ("few", "bc"):
        Path(f"{name}.csv").write_text("x,kind\n" + "".join(f"{SHADES[kind]},{kind}\n" for kind in kinds * 6))
    table = partial(dm.TableDataModule, labels=["kind"])

    def view(batch):
        return list(zip(batch.inputs["x"].flatten().tolist(), batch.labels["kind"].flatten().tolist(), strict=True))

    assert evaluated(table(test_path="few.csv"), checkpoint_of(table(path="all.csv")), view) == [(100, 1), (200, 2)]


def test_an_hdf5_test_label_that_train_lacks_is_refused():
    Path("data").mkdir()
    for name, labels in ("train", [0, 1] * 10), ("test", [0, 7]):
        with h5py.File(f"data/{name}.h5", "w") as file:
            file["images"] = np.random.default_rng(len(labels)).integers(0, 256, (len(labels), 8, 8), np.uint8)
            file["labels"] = labels
    with pytest.raises(dm.DataError, match="test data has the class '7'"):
        dm.HDF5ImageDataModule().setup()
    assert dm.HDF5ImageDataModule(classes=[0, 1]).split_indices("test").tolist() == [0]


def images(root, classes, **options):
    return ImageFolder(write(root, classes), ToTensor(), **options)


def test_datasets_that_number_their_classes_differently_are_renumbered_by_name():
    module = datasets(train=[images("one", "ac"), Subset(images("two", "bc"), range(1, 7))], val=images("three", "c"))
    found = numbering(module.train_dataloader()), numbering(module.val_dataloader())
    assert found == ([("a", 0), ("b", 1), ("c", 2)], [("c", 2)])
    assert (module.class_names, module.class_counts("train").tolist()) == (["a", "b", "c"], [4, 3, 7])


def test_a_dataset_alone_gets_the_checkpoints_numbers():
    checkpoint = checkpoint_of(datasets(train=images("all", "abc"), val_split=0))
    assert evaluated(datasets(test=images("few", "bc")), checkpoint) == [("b", 1), ("c", 2)]


def test_datasets_whose_classes_cannot_be_matched_are_named():
    train = images("train", "ab")
    with pytest.raises(dm.DataError, match="val data has the class 'c'"):
        datasets(train=train, val=images("bc", "bc")).setup()
    with pytest.raises(dm.DataError, match="share no name"):
        datasets(train=train, val=images("cd", "cd")).setup()
    embeds = datasets(train=train, val=ImageFolder("cd", ToTensor()), samples_per_class=2)
    assert numbering(embeds.val_dataloader()) == [("c", 0), ("d", 1)]
    assert datasets(train=[train, ImageFolder("cd")]).class_names == ["a", "b", "c", "d"]
    with pytest.raises(dm.DataError, match="test data has the label 3, but there are 2 classes"):
        datasets(train=Numbers(20, classes=2), test=Numbers(8)).setup()
    with pytest.raises(dm.DataError, match="cannot be renumbered"):
        numbering(datasets(train=train, val=images("b", "b", target_transform=str)).val_dataloader())
    mended = ImageFolder("b", ToTensor(), target_transform=lambda label: label + 1)
    assert numbering(datasets(train=train, val=mended).val_dataloader()) == [("b", 1)]


@pytest.mark.parametrize("cap", ["max_samples", "max_batches"])
def test_a_cap_does_not_cut_the_data_given_to_predict_on(cap):
    shutil.copytree(write("all", "abc"), "new")
    module = folder(data_dir="all", predict_dir="new", batch_size=2, test_split=3, **{cap: 1})
    assert len(module.file_names("predict")) == 12
    assert len(module.split_indices("test")) < 3
    assert len(datasets(predict=Numbers(9), batch_size=2, **{cap: 1}).split_indices("predict")) == 9


@pytest.mark.parametrize("fold", range(3))
def test_a_class_that_lies_in_one_fold_is_named(fold):
    labels = ["a"] * 9 + ["b"] * 9 + ["lone"]
    with pytest.warns(UserWarning, match="in one fold.*1 of the classes: lone"):
        datasets(train=Numbers(19), labels=labels, num_folds=3, fold=fold).setup()
    with pytest.warns(UserWarning, match="in one fold.*lone"):
        dm.kfold_split(labels, 3)


def test_a_class_whose_groups_are_all_held_out_is_named():
    labels = np.arange(100) // 10
    with pytest.warns(UserWarning, match="in val.*without having trained"):
        datasets(train=Numbers(100), labels=labels, groups=labels, val_split=0.2).setup()
    with pytest.warns(UserWarning, match="in the held-out part"):
        dm.holdout_split(labels, 0.2, groups=labels)


def test_load_from_checkpoint_needs_the_transforms_that_it_cannot_restore():
    transforms = {"train_transform": ToTensor(), "eval_transform": ToTensor()}
    checkpoint = checkpoint_of(dm.DigitsDataModule(num_workers=0, test_split=20, max_samples=20, **transforms))
    assert len(dm.DigitsDataModule.load_from_checkpoint(checkpoint, **transforms).train_dataloader()) == 1
    with pytest.raises(dm.OptionError, match="trained with `train_transform`, which it cannot hold"):
        dm.DigitsDataModule.load_from_checkpoint(checkpoint).train_dataloader()
    with pytest.raises(dm.OptionError, match="trained with `eval_transform`, which"):
        evaluated(dm.DigitsDataModule(test_split=20, max_samples=20), checkpoint, lambda batch: [])


@pytest.mark.parametrize(
    ("trained", "present"),
    [("1.1 1.10 1.2", "1.10 1.2 " * 4), ("007 7 8", "007 8 " * 4), ("3 10 70", "70 10"), ("1 a b", "1 1")],
)
def test_a_few_rows_are_a_checkpoints_classes_though_they_look_like_numbers(trained, present):
    def table(path, names):
        Path(path).write_text("x,c\n" + "".join(f"{n},{name}\n" for n, name in enumerate(names)))
        return dm.TableDataModule(path=path, labels=["c"], stratify_by="c", val_split=0, num_workers=0)

    whole = table("all.csv", trained.split() * 4)
    next(iter(whole.train_dataloader()))
    few = table("few.csv", present.split())
    few.test_path = "test.csv"
    Path("test.csv").write_text(Path("few.csv").read_text().replace("\n", "\n10").removesuffix("10"))
    few.setup("test")
    few.follow_checkpoint(whole.state_dict())
    (batch,) = few.test_dataloader()
    assert few.class_names == trained.split()
    assert [few.class_names[number] for number in batch.labels["c"].ravel()] == present.split()
    (other := table("other.csv", ["0.5", "0.7"])).follow_checkpoint(whole.state_dict())
    with pytest.raises(dm.DataError, match="holds other values, which are no classes"):
        other.setup()
