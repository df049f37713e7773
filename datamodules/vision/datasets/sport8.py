"""UIUC Sports Events (Li and Fei-Fei)."""

from pathlib import Path

from datamodules.loader import Source
from datamodules.storage.download import Archive
from datamodules.vision.datasets.published import NamedPhotoDataModule
from datamodules.vision.read.class_folders import photos_by_class


class Sport8DataModule(NamedPhotoDataModule):
    """Sport-8: 1,579 photographs of 8 sports. There is no official test split: set `test_split` for one."""

    published_sizes = (1579, 0, 0)
    folders = ("sport8", "event_dataset")
    landmarks = ("event_img", "event_dataset.rar")
    class_count = 8
    pixel_mean = (0.4734, 0.4856, 0.4526)
    pixel_std = (0.2478, 0.2444, 0.2667)
    url = "https://vision.stanford.edu/lijiali/event_dataset/event_dataset.rar"

    def open_official(self, root: Path, name: str) -> Source | None:
        if name != "train":
            return None
        return photos_by_class(
            self.locate(Archive(self.url, None, {"event_img": None}), folder=root)[0], self.cache_root
        )
