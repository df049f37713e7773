"""Person or no person, from COCO 2014 (Lin and others), as in Visual Wake Words (Chowdhery and others)."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.loader import Source
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.download import Archive
from datamodules.storage.files import parsing
from datamodules.storage.inventory import cache_folder
from datamodules.storage.snapshot import Snapshot
from datamodules.vision.datasets.published import NamedPhotoDataModule
from datamodules.vision.read.label_files import listed_files

_FOLDER = cache_folder("coco", "PersonCOCO's labels")
_VERSION = 2
_PERSON = 1
_LEAST_AREA = 0.005


class PersonCOCODataModule(NamedPhotoDataModule):
    """Whether a person covers over 0.5% of a photograph: 82,783 to train on, and COCO's 40,504 of val to test on."""

    published_sizes = (82_783, 0, 40_504)
    folders = ("coco", "person_coco", "coco2014")
    landmarks = (
        "annotations/instances_train2014.json",
        "annotations/instances_val2014.json",
        "train2014",
        "train2014.zip",
    )
    class_count = 2
    least_crop_area = 0.75
    host = "http://images.cocodataset.org/"

    def open_official(self, root: Path, name: str) -> Source | None:
        if name not in ("train", "test"):
            return None
        part = "train2014" if name == "train" else "val2014"
        member = f"annotations/instances_{part}.json"
        (file,) = self.locate(
            Archive(f"{self.host}annotations/annotations_trainval2014.zip", None, {member: None}), folder=root
        )
        (images,) = self.locate(Archive(f"{self.host}zips/{part}.zip", None, {part: None}), folder=root)
        # The annotations take seconds and gigabytes to parse, on every rank.
        seen = Snapshot.of(file)
        key = cache_key(_VERSION, seen.version())
        folder = cached_folder(self.cache_root / _FOLDER / key, partial(_save_labels, file), made_from=seen)
        labels = json.loads((folder / "labels.json").read_bytes())
        with parsing(file):
            return listed_files(images, list(labels), list(labels.values()), ("no_person", "person"))


def _save_labels(file: Path, folder: Path) -> None:
    with parsing(file):
        labels = _label_images(file)
    (folder / "labels.json").write_text(json.dumps(labels))


def _area(image: dict[str, Any]) -> float:
    if not (area := image["width"] * image["height"]):
        raise ValueError(f"it gives {image['file_name']} a side of 0")
    return area


def _label_images(file: Path) -> dict[str, int]:
    content = json.loads(file.read_bytes())
    images = {image["id"]: image for image in content["images"]}
    with_person = {
        found["image_id"]
        for found in content["annotations"]
        if found["category_id"] == _PERSON and found["area"] / _area(images[found["image_id"]]) > _LEAST_AREA
    }
    return {images[number]["file_name"]: int(number in with_person) for number in sorted(images)}
