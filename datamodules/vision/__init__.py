"""Image DataModules."""

from datamodules.vision.captions import ImageTextDataModule
from datamodules.vision.datasets.aircraft import AircraftDataModule
from datamodules.vision.datasets.cars import StanfordCarsDataModule
from datamodules.vision.datasets.cifar import CIFAR10DataModule, CIFAR100DataModule
from datamodules.vision.datasets.coco import PersonCOCODataModule
from datamodules.vision.datasets.digits import DigitsDataModule
from datamodules.vision.datasets.flowers import Flowers102DataModule
from datamodules.vision.datasets.food import Food101DataModule
from datamodules.vision.datasets.imagenet import ImageNetDataModule
from datamodules.vision.datasets.imagenet16 import ImageNet16DataModule
from datamodules.vision.datasets.mit67 import MIT67DataModule
from datamodules.vision.datasets.mnist import FashionMNISTDataModule, MNISTDataModule
from datamodules.vision.datasets.sport8 import Sport8DataModule
from datamodules.vision.datasets.svhn import SVHNDataModule
from datamodules.vision.datasets.voc import VOCSegmentationDataModule
from datamodules.vision.detection import DetectionDataModule
from datamodules.vision.folder import ImageFolderDataModule
from datamodules.vision.hdf5 import HDF5ImageDataModule
from datamodules.vision.segmentation import SegmentationDataModule
from datamodules.vision.table import ImageTableDataModule
from datamodules.vision.webdataset import WebDatasetDataModule

__all__ = [
    "AircraftDataModule",
    "CIFAR10DataModule",
    "CIFAR100DataModule",
    "DetectionDataModule",
    "DigitsDataModule",
    "FashionMNISTDataModule",
    "Flowers102DataModule",
    "Food101DataModule",
    "HDF5ImageDataModule",
    "ImageFolderDataModule",
    "ImageNet16DataModule",
    "ImageNetDataModule",
    "ImageTableDataModule",
    "ImageTextDataModule",
    "MIT67DataModule",
    "MNISTDataModule",
    "PersonCOCODataModule",
    "SVHNDataModule",
    "SegmentationDataModule",
    "Sport8DataModule",
    "StanfordCarsDataModule",
    "VOCSegmentationDataModule",
    "WebDatasetDataModule",
]
