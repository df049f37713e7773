"""Image DataModules."""

from datamodules.vision.aircraft import AircraftDataModule
from datamodules.vision.cars import StanfordCarsDataModule
from datamodules.vision.cifar import CIFAR10DataModule, CIFAR100DataModule
from datamodules.vision.coco import PersonCOCODataModule
from datamodules.vision.digits import DigitsDataModule
from datamodules.vision.flowers import Flowers102DataModule
from datamodules.vision.folder import ImageFolderDataModule
from datamodules.vision.food import Food101DataModule
from datamodules.vision.hdf5 import HDF5ImageDataModule
from datamodules.vision.imagenet import ImageNetDataModule
from datamodules.vision.imagenet16 import ImageNet16DataModule
from datamodules.vision.mit67 import MIT67DataModule
from datamodules.vision.mnist import FashionMNISTDataModule, MNISTDataModule
from datamodules.vision.sport8 import Sport8DataModule
from datamodules.vision.svhn import SVHNDataModule

__all__ = [
    "AircraftDataModule",
    "CIFAR10DataModule",
    "CIFAR100DataModule",
    "DigitsDataModule",
    "FashionMNISTDataModule",
    "Flowers102DataModule",
    "Food101DataModule",
    "HDF5ImageDataModule",
    "ImageFolderDataModule",
    "ImageNet16DataModule",
    "ImageNetDataModule",
    "MIT67DataModule",
    "MNISTDataModule",
    "PersonCOCODataModule",
    "SVHNDataModule",
    "Sport8DataModule",
    "StanfordCarsDataModule",
]
