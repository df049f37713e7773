import json
import os
import shutil
import signal
from collections import namedtuple
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torchvision import datasets, transforms

from datamodules import DataError, ImageFolderDataModule, MissingDataError, OptionError
from tests.support.cli import last_checkpoint, last_run, logged, run
from tests.support.processes import run_ranks
from tests.support.training import SaveEverywhere, epoch_of, fit, flat, indices_of, joined, on_ranks
from tests.vision.layouts import write_class_folders, write_photo, write_splits

folder_of = partial(ImageFolderDataModule, image_size=16, batch_size=8)


@pytest.fixture
def data():
    return write_class_folders(Path("data").absolute())


def test_files_come_in_torchvisions_order_in_any_case_and_script(data):
    names = [
        "ant/Z.JPG",
        "ant/sub/b.Png",
        "ant/sub-x/a.BMP",
        "ant/sub/deep/c.tif",
        "Été/猫 1.WebP",
        "Été/é.jpeg",
        "bee/10.TIFF",
    ]
    for name in names:
        write_photo(data / name)
    module, theirs = folder_of(val_split=0, sampler="sequential"), datasets.ImageFolder(data)
    assert module.class_names == theirs.classes
    assert module.file_names("train") == [path for path, _ in theirs.samples]
    assert flat(epoch_of(module.train_dataloader(), lambda batch: batch[1].tolist())) == theirs.targets


def test_clutter_is_neither_a_class_nor_an_image(data):
    for name in ".ipynb_checkpoints/a.jpg", "ant/.ipynb_checkpoints/a.jpg", "__MACOSX/ant/a.jpg":
        write_photo(data / name)
    for name in "ant/._a.jpg", "ant/Thumbs.db", "bee/.DS_Store", "LICENSE.txt":
        (data / name).write_text("clutter")
    assert folder_of(val_split=0).class_counts("train").tolist() == [15] * 3


def test_val_takes_its_labels_from_train():
    root = write_splits(Path("data"), ["train"])
    write_class_folders(root / "Validation", 4, ["cow"])
    assert folder_of().class_counts("val").tolist() == [0, 0, 4]
    write_photo(root / "Validation/dog/a.jpg")
    with pytest.raises(DataError, match="dog is not a class"):
        folder_of().setup()


def test_layouts_that_cannot_be_labelled_are_explained(data):
    (data / "empty").mkdir()
    with pytest.raises(DataError, match="empty has no images"):
        folder_of().setup()
    (data / "empty").rename(data / "test")
    with pytest.raises(DataError, match="lies among class folders"):
        folder_of().setup()
    with pytest.raises(DataError, match="no class folders"):
        folder_of(data_dir=data / "ant").setup()
    with pytest.raises(MissingDataError, match="absent"):
        folder_of(data_dir="absent").setup()
    (data / "test").rmdir()
    (data / "ant/loop").symlink_to(data)
    with pytest.raises(DataError, match="links back"):
        folder_of().setup()


def test_a_folder_is_listed_once_and_a_change_is_noticed(data, monkeypatch):
    write_photo(data / "ant/deep/a.jpg")
    before, scanned, scandir = sorted(data.rglob("*")), [], os.scandir
    count = len(folder_of(val_split=0).split_indices("train"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: scanned.append(Path(path).absolute()) or scandir(path))
        folder_of().setup()
    assert set(scanned) == {data}
    assert sorted(data.rglob("*")) == before
    write_photo(data / "ant/deep/b.jpg")
    assert len(folder_of(val_split=0).split_indices("train")) == count + 1
    for entry in Path("user-cache").rglob("*.npz"):
        os.truncate(entry, 100)
    assert len(folder_of(val_split=0).split_indices("train")) == count + 1


def test_groups_stay_whole():
    for number in range(60):
        write_photo(Path(f"data/train/{'ab'[number % 2]}/patient{number // 5}_scan{number}.png"))
    module = folder_of(groups=r"patient(\d+)", val_split=0.25, test_split=0.25)
    patients = [
        {Path(file).name.split("_")[0] for file in module.file_names(split)} for split in ("train", "val", "test")
    ]
    assert list(map(len, patients)) == [6, 3, 3]
    write_photo(Path("data/test/a/patient3_scan99.png"))
    with pytest.raises(DataError, match="'3', lie in both train and test"):
        folder_of(groups=r"patient(\d+)").setup()
    with pytest.raises(OptionError, match="does not match a/patient0"):
        folder_of(groups="subject").setup()


def test_predictions_come_with_their_files(data):
    new = [write_photo(Path(name).absolute()) for name in ("new/b.jpg", "new/more/a.png")]
    options = "--data=ImageFolderDataModule", "--data.image_size=16", "--model.width=2"
    run("fit", *options, "--trainer.max_epochs=1")
    run("predict", *options, "--data.predict_dir=new", "--ckpt_path", last_checkpoint())
    saved = torch.load(last_run() / "predictions.pt")
    assert (saved["files"], saved["predictions"].shape) == (list(map(str, new)), (2, 3))
    assert json.loads((last_run() / "class_names.json").read_text()) == folder_of().class_names


def cut_off(path):
    write_photo(path, size=(300, 300))
    os.truncate(path, path.stat().st_size * 3 // 4)
    return str(path)


@pytest.mark.parametrize("options", [{}, {"worker_mode": "process", "num_workers": 1}, {"cache": True}], ids=str)
def test_a_cut_off_file_is_named(data, options):
    path = cut_off(data / "bee/cut.jpg")
    with pytest.raises(DataError, match=path):
        epoch_of(folder_of(val_split=0, **options).train_dataloader())


@pytest.mark.parametrize("cache", [False, True])
def test_bad_files_are_skipped_and_counted_with_ranks_in_step(data, cache):
    clean = folder_of().file_names("val"), folder_of().file_names("train")
    bad = [cut_off(Path(clean[0][0])), cut_off(Path(clean[1][0])), clean[1][1]]
    Path(bad[2]).write_bytes(b"")
    make = partial(folder_of, on_bad_image="skip", cache=cache, return_indices=True, global_batch_size=6)
    module = make()
    with pytest.warns(UserWarning, match=r"Skipped \d of the"):
        module.setup()
    assert module.skipped_images == sorted(bad)
    assert (module.file_names("val"), module.file_names("train")) == (clean[0][1:], clean[1][2:])
    assert sorted(flat(joined(on_ranks(make, 3, view=indices_of)))) == module.split_indices("train").tolist()
    write_photo(Path(bad[2]))
    assert bad[2] in make().file_names("train")


def test_the_cache_keeps_evaluation_and_follows_the_files(data, capsys):
    def images(**options):
        return torch.cat([batch[0] for batch in folder_of(normalize=False, **options).val_dataloader()])

    assert (images(cache=True) - images()).abs().max() <= 1.01 / 255
    assert "Caching images" in capsys.readouterr().err
    images(cache=True, num_folds=3, fold=1)
    assert "Caching images" not in capsys.readouterr().err
    Image.new("RGB", (30, 30)).save(folder_of().file_names("val")[0])
    assert not images(cache=True)[0].any()


def test_the_cache_checks_the_free_space_first(data, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    with pytest.raises(OptionError, match="`cache` needs about"):
        folder_of(cache=True).setup()
    assert not list(Path("user-cache").rglob("pixels.bin"))


def die_while_caching():
    np.save = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
    folder_of(cache=True).setup()


def cached_epoch():
    return epoch_of(folder_of(cache=True).train_dataloader())


def test_the_cache_survives_a_kill_and_is_shared_by_ranks(data):
    run_ranks(1, die_while_caching, exit_code=-signal.SIGKILL)
    assert run_ranks(2, cached_epoch) == [epoch_of(folder_of(cache=True, cache_dir="other").train_dataloader())] * 2
    assert len(list(Path("user-cache").rglob("pixels.bin"))) == 1


def test_a_restart_follows_a_moved_folder_but_not_a_changed_one(data, tmp_path):
    saver = SaveEverywhere(tmp_path, ["train_batch_end"])
    whole = fit(folder_of(), max_epochs=1, callbacks=[saver]).trained
    shutil.copytree(data, "moved", copy_function=shutil.copy)
    assert fit(folder_of(data_dir="moved"), saver.saved[1][0], max_epochs=1).trained == whole[2:]
    (data / "ant/data_0.jpg").rename(data / "ant/renamed.jpg")
    with pytest.raises(DataError, match="file names"):
        fit(folder_of(), saver.saved[1][0], max_epochs=1)


def test_a_users_transform_is_keyed_and_replaces_the_standard_crop(data):
    crop = transforms.RandomResizedCrop(12)
    finished = transforms.Compose([crop, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
    make = partial(ImageFolderDataModule, global_batch_size=12, mean=0.5, std=0.25, cutout=4, num_workers=0)
    assert make(train_transform=crop).input_shape == (3, 12, 12)
    (alone,) = on_ranks(partial(make, train_transform=finished), 1)
    assert joined(on_ranks(partial(make, train_transform=crop), 2)) == alone
    assert epoch_of(make(train_transform=finished, num_workers=2).train_dataloader()) == alone
    assert make(train_transform=crop).train_dataloader().worker_mode == "process"
    with pytest.raises(OptionError, match="End it with a crop"):
        epoch_of(make(train_transform=transforms.ColorJitter(0.2)).train_dataloader())
    assert make(train_transform=transforms.ColorJitter(0.2), image_size=9).sample_batch(4)[0].shape == (4, 3, 9, 9)
    with pytest.raises(OptionError, match="need bytes"):
        epoch_of(make(train_transform=finished, policy="randaugment").train_dataloader())


def test_transforms_and_mixing_come_from_yaml(data):
    steps = [
        {"class_path": "torchvision.transforms.v2.RandomResizedCrop", "init_args": {"size": 16}},
        {"class_path": "torchvision.transforms.v2.ToImage"},
    ]
    options = {
        "train_transform": {"class_path": "torchvision.transforms.v2.Compose", "init_args": {"transforms": steps}},
        "eval_transform": {"class_path": "torchvision.transforms.CenterCrop", "init_args": {"size": 16}},
        "policy": [[["Rotate", 0.5, 9], ["Invert", 0.1, None]]],
        "mixup_alpha": 0.2,
    }
    Path("mine.yaml").write_text(
        yaml.safe_dump({"data": {"class_path": "ImageFolderDataModule", "init_args": options}})
    )
    run("fit", "--config=mine.yaml", "--model.width=2", "--trainer.max_epochs=1")
    run("validate", "--config", last_run() / "config.yaml", "--ckpt_path", last_checkpoint())
    assert len(logged("val_acc")) == 1
