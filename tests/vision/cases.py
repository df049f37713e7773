"""This family's lines of the contract suite."""

import shutil
from functools import partial

import datamodules as dm
from tests.support.files import write_cifar10
from tests.vision import annotated, captioned, layouts, shards
from tests.vision.tables import write_parquet, write_tables


def case(kind, write, **options):
    return lambda root: partial(kind, data_dir=write(root / "data"), download=False, **options)


def table(**options):
    return lambda root: partial(dm.ImageTableDataModule, **write_tables(root / "data"), **options)


def with_captions(write, **options):
    def written(root):
        data = write(root / "data", captioned.pairs(70))
        return partial(dm.ImageTextDataModule, **data, image_size=24, test_split=0.1, **options)

    return written


photos = partial(case, image_size=24)

CASES = {
    "CIFAR10": case(dm.CIFAR10DataModule, partial(write_cifar10, per_file=10), cutout=8, policy="autoaugment_cifar10"),
    "CIFAR100": case(dm.CIFAR100DataModule, layouts.write_cifar100, image_size=40, label_smoothing=0.1),
    "SVHN": case(dm.SVHNDataModule, layouts.write_svhn, extra=True, color_jitter=0.4, lighting=0.1),
    "MNIST": case(dm.MNISTDataModule, layouts.write_mnist, policy="trivialaugment"),
    "FashionMNIST": case(
        dm.FashionMNISTDataModule, partial(layouts.write_mnist, name="FashionMNIST"), random_erasing=0.5
    ),
    "Digits": case(dm.DigitsDataModule, str, max_samples=101, test_split=0.1),
    "ImageNet16": case(dm.ImageNet16DataModule, layouts.write_imagenet16),
    "ImageNet": photos(dm.ImageNetDataModule, partial(layouts.write_imagenet, val="devkit"), val_split=0.1),
    "Flowers102": photos(dm.Flowers102DataModule, layouts.write_flowers),
    "Food101": photos(dm.Food101DataModule, layouts.write_food, policy="randaugment"),
    "MIT67": photos(dm.MIT67DataModule, layouts.write_mit67),
    "Sport8": photos(dm.Sport8DataModule, layouts.write_sport8, test_split=0.1),
    "Aircraft": photos(dm.AircraftDataModule, layouts.write_aircraft, on_bad_image="skip"),
    "StanfordCars": photos(dm.StanfordCarsDataModule, layouts.write_cars),
    "PersonCOCO": photos(dm.PersonCOCODataModule, layouts.write_coco),
    "ImageFolder": photos(dm.ImageFolderDataModule, layouts.write_splits, cache=True),
    "ImageFolder views": photos(dm.ImageFolderDataModule, layouts.write_splits, views=2, color_jitter=0.4),
    "Digits pretrained": case(
        dm.DigitsDataModule, str, max_samples=61, test_split=0.1, preprocessing="resnet18.a1_in1k", image_size=(16, 12)
    ),
    "Segmentation": photos(dm.SegmentationDataModule, annotated.write_mask_splits, policy="randaugment"),
    "VOCSegmentation": photos(dm.VOCSegmentationDataModule, annotated.write_voc, test_split=0.1, cache=True),
    "Detection": lambda root: partial(
        dm.DetectionDataModule, **annotated.write_boxes(root, 60), image_size=24, test_split=0.1, policy="randaugment"
    ),
    "ImageTable multiclass": table(),
    "ImageTable multilabel": table(labels=["tags"], label_separator=" "),
    "ImageTable regression": table(labels=["price", "weight"], cache=True),
    "WebDataset": lambda root: partial(dm.WebDatasetDataModule, **shards.write_splits(root / "data")),
    "WebDataset of JSON": lambda root: partial(
        dm.WebDatasetDataModule, **shards.write_splits(root / "data"), labels=["json.tags"], group_by="json.owner.id"
    ),
    "ImageFolder in a zip": lambda root: partial(
        dm.ImageFolderDataModule,
        data_dir=shutil.make_archive(root / "data", "zip", layouts.write_splits(root / "files")),
        image_size=24,
        shuffle_window=48,
    ),
    "ImageTable in a window": lambda root: partial(
        dm.ImageTableDataModule, path=write_parquet(root / "data"), shuffle_window=48, test_split=0.1, image_size=24
    ),
    "ImageText": with_captions(captioned.coco),
    "ImageText from shards": with_captions(captioned.img2dataset, shuffle_window=48),
    "HDF5Image arrays": case(dm.HDF5ImageDataModule, layouts.write_hdf5),
    "HDF5Image groups": photos(dm.HDF5ImageDataModule, partial(layouts.write_hdf5, grouped=True)),
}
