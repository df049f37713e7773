"""ImageNet-1k, the ILSVRC 2012 classification data (Russakovsky and others)."""

from pathlib import Path

from datamodules.errors import MissingDataError
from datamodules.loader import Source
from datamodules.rows.split_folders import split_folder
from datamodules.storage.listing import subfolders
from datamodules.vision.datasets.published import NamedPhotoDataModule
from datamodules.vision.photos import NOTHING_TO_DOWNLOAD
from datamodules.vision.read.class_folders import photos_by_class, read_split
from datamodules.vision.read.imagenet_val import read_flat_val


class ImageNetDataModule(NamedPhotoDataModule):
    """ImageNet-1k: 1,281,167 training and 50,000 validation photographs. It has to be downloaded by hand.

    The official test labels are secret. If val is cut from train, or is 0, the official val serves as test.
    """

    published_sizes = (1_281_167, 50_000, 0)
    folders = ("imagenet", "ILSVRC2012", "imagenet-1k")
    landmarks = ("train", "val", "ILSVRC/Data/CLS-LOC")
    class_count = 1000
    inapplicable = NOTHING_TO_DOWNLOAD

    def open_official(self, root: Path, name: str) -> Source | None:
        images = root / "ILSVRC/Data/CLS-LOC" if (root / "ILSVRC/Data/CLS-LOC").is_dir() else root
        train, val, test = (split_folder(images, split) for split in ("train", "val", "test"))
        if not subfolders(train or images / "train") and (name == "train" or not val):
            raise MissingDataError(
                f"{images / 'train'} has no class folders. Sign up at https://image-net.org/download-images. Unpack "
                f"ILSVRC2012_img_train.tar there, each class's tar into a folder of its name, and "
                f"ILSVRC2012_img_val.tar in {images / 'val'}."
            )
        val_is_free = (self.val_split is not None or self.num_folds) and not (test and subfolders(test))
        if not val or not (name == "val" or (name == "test" and val_is_free)):
            return None if name == "predict" and val_is_free else read_split(images, name, self.cache_root)
        classes = subfolders(train) if train else None
        return (
            photos_by_class(val, self.cache_root, classes)
            if subfolders(val)
            else read_flat_val(val, root, classes, self.cache_root)
        )
