"""An image whose name does not show what it is is never left out in silence."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from datamodules import DataError, ImageFolderDataModule
from datamodules.storage import signatures
from tests.vision.layouts import noise, write_class_folders

pytestmark = [pytest.mark.filterwarnings("error::UserWarning:datamodules"), pytest.mark.usefixtures("isolated")]
ODD = {"download": "JPEG", "images (3)": "PNG", "b.jpg?w=640": "WEBP", "c.php": "GIF", "d.jpg_large": "BMP"}


@pytest.fixture
def opened(monkeypatch):
    names, head = [], signatures._head
    monkeypatch.setattr(signatures, "_head", lambda file: names.append(str(file).rpartition("/")[2]) or head(file))
    return names


def write_odd(folder, formats):
    for seed, (name, kind) in enumerate(formats.items()):
        Image.fromarray(noise(seed, 8, 8, 3)).save(folder / name, kind)


@pytest.mark.parametrize("is_packed", [False, True])
def test_images_are_known_by_their_first_bytes(is_packed):
    ants = write_class_folders(Path("photos"), 12) / "ant"
    write_odd(ants, ODD | {"download.jpg": "JPEG", "download.jpg.1": "TIFF"})
    (ants / "LICENSE").write_text("BMW keeps all rights.")
    root = shutil.make_archive("photos", "zip", "photos") if is_packed else "photos"
    with pytest.raises(DataError, match=r"6 images in .*, such as ant/b\.jpg\?w=640,.*`on_bad_image`"):
        ImageFolderDataModule(data_dir=root).setup()
    for options in {"on_bad_image": "skip"}, {"rules_version": 1}:
        with pytest.warns(UserWarning, match="6 images in"):
            assert len(ImageFolderDataModule(data_dir=root, val_split=0, **options).file_names("train")) == 13
    with pytest.raises(DataError, match="6 images in"):
        ImageFolderDataModule(data_dir=write_class_folders(Path("clean")), predict_dir=root).setup("predict")


def test_sidecars_are_never_read_and_other_files_once(opened):
    ants = write_class_folders(Path("photos"), 12) / "ant"
    for name in "notes.txt", "a.json", "b.XML", f"{min(ants.iterdir()).stem}.pts", "LICENSE":
        (ants / name).write_text("0")
    for _ in range(2):
        ImageFolderDataModule(data_dir="photos").setup()
    assert opened == ["LICENSE"]


def test_a_store_is_asked_for_few_files_of_each_suffix(opened):
    ants = write_class_folders(Path("photos"), 12) / "ant"
    for number in range(100):
        (ants / f"a{number}.dat").write_text("0")
    write_odd(ants, {f"z{number}": "PNG" for number in range(50)})
    with pytest.raises(DataError, match="50 images in"):
        ImageFolderDataModule(data_dir=shutil.make_archive("photos", "zip", "photos")).setup()
    assert len(opened) == 32
