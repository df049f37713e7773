"""Food-101 (Bossard, Guillaumin and Van Gool)."""

import json
from pathlib import Path

from torchvision.datasets import Food101

from datamodules.loader import Source
from datamodules.storage.files import parsing
from datamodules.vision.datasets.published import NamedPhotoDataModule
from datamodules.vision.read.label_files import listed_files


class Food101DataModule(NamedPhotoDataModule):
    """Food-101: 75,750 training and 25,250 test photographs in 101 classes."""

    published_sizes = (75_750, 0, 25_250)
    folders = ("food-101", "food101")
    landmarks = ("meta/train.json", "meta/test.json")
    class_count = 101
    pixel_mean = (0.5451, 0.4435, 0.3436)
    pixel_std = (0.2517, 0.2521, 0.2573)
    least_crop_area = 0.75

    def open_official(self, root: Path, name: str) -> Source | None:
        if name not in ("train", "test"):
            return None
        images, train, listed = self.unpacked(
            root, Food101._URL, Food101._MD5, "images", "meta/train.json", f"meta/{name}.json"
        )
        with parsing(train):
            numbers = {dish: number for number, dish in enumerate(sorted(json.loads(train.read_bytes())))}
        with parsing(listed):
            pairs = [
                (f"{path}.jpg", numbers[dish])
                for dish, paths in json.loads(listed.read_bytes()).items()
                for path in paths
            ]
            return listed_files(images, [path for path, _ in pairs], [label for _, label in pairs], list(numbers))
