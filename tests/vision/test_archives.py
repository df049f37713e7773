"""A zip or tar file in place of a folder."""

import shutil
import zipfile
from functools import partial
from pathlib import Path

import pytest
from torchvision.datasets import ImageFolder

import datamodules as dm
from tests.support.training import epoch_of
from tests.vision import annotated, layouts
from tests.vision.shards import jpeg, write_tar
from tests.vision.tables import write_tables

folder = partial(dm.ImageFolderDataModule, image_size=16, num_workers=0)


def epochs(module):
    return [epoch_of(getattr(module, f"{name}_dataloader")()) for name in ("train", "val", "test")]


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_gives_the_batches_of_its_folder_and_torchvisions_order(tmp_path, kind, wrapped):
    root = layouts.write_splits(tmp_path / "pets")
    packed = shutil.make_archive("packed", kind, *((tmp_path, "pets") if wrapped else (root,)))
    module, plain = folder(data_dir=packed, cache_dir="cache"), folder(data_dir=root)
    assert epochs(module) == epochs(plain)
    assert module.fingerprint() == plain.fingerprint()
    names = folder(data_dir=packed, val_split=0).file_names("train")
    assert [Path(name).parts[-2:] for name in names] == [
        Path(p).parts[-2:] for p, _ in ImageFolder(root / "train").imgs
    ]
    assert {file.name for file in Path("cache").glob("*/*/*")} == {
        ".written-by-datamodules",
        "copies.bin",
        "keys.npy",
        "rows.npy",
        *["plain.tar"] * (kind == "gztar"),
    }


def test_tables_masks_and_images_to_predict_on_may_lie_in_archives(tmp_path):
    options = write_tables(tmp_path / "table") | {"labels": ["label"]}
    packed = shutil.make_archive("table", "zip", tmp_path, "table")
    module = dm.ImageTableDataModule(**options | {"data_dir": f"{packed}/table"}, predict_dir=packed)
    assert epochs(module) == epochs(dm.ImageTableDataModule(**options))
    assert len(module.file_names("predict")) == layouts.TRAIN + layouts.OTHER
    masks = partial(dm.SegmentationDataModule, image_size=16)
    root = annotated.write_mask_splits(tmp_path / "masks")
    assert epochs(masks(data_dir=shutil.make_archive("masks", "tar", root))) == epochs(masks(data_dir=root))


def write_zip(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile("a.zip", "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return Path("a.zip").absolute()


def test_zips_from_windows_and_macs_and_names_that_lead_outside(tmp_path):
    names = (
        "pets\\cat\\0.jpg",
        "pets/dog/\u00e9.JPG",
        "__MACOSX/pets/dog/._1.jpg",
        "../../pets/dog/2.jpg",
        "/pets/cat/3.jpg",
    )
    module = folder(data_dir=(path := write_zip({name: jpeg(n) for n, name in enumerate(names)})), val_split=0)
    expected = "cat/0.jpg", "cat/3.jpg", "dog/2.jpg", "dog/\u00e9.JPG"
    assert module.file_names("train") == [f"{path}/pets/{name}" for name in expected]
    assert len(epoch_of(module.train_dataloader())[0]) == 4
    assert not list(tmp_path.parent.parent.glob("pets"))


def test_a_damaged_member_is_named_and_can_be_skipped():
    path = write_zip({f"{n % 2}/{n}.jpg": jpeg(n) for n in range(6)})
    path.write_bytes(path.read_bytes().replace(jpeg(3), jpeg(3)[:-9] + b"?" + jpeg(3)[-8:]))
    with pytest.raises(dm.DataError, match=r"a.zip/1/3.jpg: it fails its archive's checksum"):
        epoch_of(folder(data_dir=path, val_split=0).train_dataloader())
    with pytest.warns(UserWarning, match="Skipped 1 of the 6"):
        folder(data_dir=path, val_split=0, on_bad_image="skip").setup()


def test_an_archive_that_cannot_be_read_in_place_is_refused(tmp_path):
    files = {f"{n % 2}/{n}.jpg": jpeg(n) for n in range(6)}
    with pytest.raises(dm.DataError, match=r"a.zip: its 0/0.jpg .* another method than deflate"):
        folder(data_dir=write_zip(files, zipfile.ZIP_BZIP2)).setup()
    Path("a.zip").write_bytes(write_zip(files).read_bytes()[:-99])
    with pytest.raises(dm.DataError, match=r"Cannot read .*a.zip"):
        folder(data_dir="a.zip").setup()
    with pytest.raises(dm.DataError, match=r"a.tar holds 0/0.jpg twice"):
        folder(data_dir=write_tar(tmp_path / "a.tar", [*files.items(), ("./0/0.jpg", jpeg(9))])).setup()
    with pytest.raises(dm.OptionError, match=r"a.tar.gz, which can only be read unpacked, takes"):
        folder(
            data_dir=write_tar(tmp_path / "a.tar.gz", {"0/0.jpg": bytes(1 << 20)}, "w:gz"), cache_limit="99kB"
        ).setup()


def test_a_table_is_found_in_the_archive_that_holds_its_images(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("top/labels.csv", "image,label\n" + "".join(f"{n}.jpg,{n % 2}\n" for n in range(6)))
        for n in range(6):
            archive.writestr(f"top/{n}.jpg", jpeg(n))
    module = dm.ImageTableDataModule(data_dir=tmp_path / "all.zip/top", path="labels.csv", val_split=0)
    assert module.class_counts("train").tolist() == [3, 3]
    module = dm.ImageTableDataModule(data_dir=tmp_path / "all.zip", path="top/labels.csv", val_split=0)
    assert module.class_counts("train").tolist() == [3, 3]
    (tmp_path / "outside.csv").write_text("image,label\n0.jpg,0\n1.jpg,1\n")
    with pytest.raises(dm.MissingDataError, match=r"Some are in .*all.zip/top\."):
        dm.ImageTableDataModule(data_dir=tmp_path / "all.zip", path=tmp_path / "outside.csv").setup()
