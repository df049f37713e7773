"""Oxford Flowers-102 (Nilsback and Zisserman)."""

from pathlib import Path

import numpy as np
from torchvision.datasets import Flowers102

from datamodules.loader import Source
from datamodules.storage.download import Archive
from datamodules.storage.files import parsing
from datamodules.vision.datasets.published import NamedPhotoDataModule
from datamodules.vision.read.label_files import listed_files, read_mat


class Flowers102DataModule(NamedPhotoDataModule):
    """Flowers-102: 1,020 training, 1,020 validation and 6,149 test photographs in 102 classes."""

    published_sizes = (1020, 1020, 6149)
    folders = ("flowers-102", "flower102", "flowers102")
    landmarks = ("setid.mat", "102flowers.tgz")
    class_count = 102
    pixel_mean = (0.5190, 0.4101, 0.3274)
    pixel_std = (0.2972, 0.2488, 0.2847)
    least_crop_area = 0.75

    def open_official(self, root: Path, name: str) -> Source | None:
        if name == "predict":
            return None
        host, files = Flowers102._download_url_prefix, Flowers102._file_dict
        published = {part: (host + file, md5) for part, (file, md5) in files.items()}
        (images,) = self.locate(Archive(*published["image"], {"jpg": None}), folder=root)
        (sets,), (labels,) = (self.locate(Archive.single(*published[part]), folder=root) for part in ("setid", "label"))
        with parsing(sets):
            ids = np.atleast_1d(read_mat(sets)[{"train": "trnid", "val": "valid", "test": "tstid"}[name]]).astype(int)
        with parsing(labels):
            numbers = read_mat(labels)["labels"].astype(int)[ids - 1] - 1
            return listed_files(images, [f"image_{image:05d}.jpg" for image in ids], numbers, Flowers102.classes)
