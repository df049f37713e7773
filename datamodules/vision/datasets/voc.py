"""PASCAL VOC 2012's segmentation masks (Everingham and others)."""

from collections.abc import Sequence
from dataclasses import dataclass

from datamodules.columns.image.mask_files import MaskedFiles
from datamodules.loader import Source
from datamodules.storage.download import Archive
from datamodules.storage.files import parsing
from datamodules.storage.path_array import Paths
from datamodules.vision.photos import NOT_ONE_CLASS, photos_in
from datamodules.vision.read.label_files import listed_paths, read_lines
from datamodules.vision.segmentation import SegmentationDataModule

_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)
_ROOT = "VOCdevkit/VOC2012"


@dataclass(kw_only=True, eq=False, repr=False)
class VOCSegmentationDataModule(SegmentationDataModule):
    """Twenty kinds of object and the background: 1,464 photographs to train on, and 1,449 to validate on."""

    declared_classes = tuple(_CLASSES.split())
    published_sizes = (1_464, 1_449, 0)
    horizontal_flip = True
    inapplicable = NOT_ONE_CLASS | dict.fromkeys(
        ("image_dir", "mask_dir", "ignore_index", "groups"), "the data set fixes it"
    )
    url = "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"

    def open_source(self, name: str) -> Source | None:
        if name == "predict" and self.predict_dir is not None:
            return photos_in(self.predict_dir, self)
        if name not in ("train", "val"):
            return None
        parts = "JPEGImages", "SegmentationClass", f"ImageSets/Segmentation/{name}.txt"
        members = dict.fromkeys(f"{_ROOT}/{part}" for part in parts)
        images, masks, listing = self.locate(Archive(self.url, "6cd6e144f989b92b3379bac3b3de84fd", members))
        with parsing(listing):
            names = read_lines(listing)
            photos = listed_paths(images, [f"{stem}.jpg" for stem in names])
        source = MaskedFiles(images, photos, masks, Paths.of(f"{stem}.png" for stem in names), self.cache_root)
        source.name_classes(self.mask_values(None), list(self.declared_classes))
        return source

    def mask_values(self, names: Sequence[str] | None) -> list[int]:
        return list(range(len(self.declared_classes)))
