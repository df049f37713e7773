"""Stanford Cars (Krause, Stark, Deng and Fei-Fei), in each of the layouts in which it goes around."""

from pathlib import Path

import numpy as np

from datamodules.errors import MissingDataError
from datamodules.loader import Source
from datamodules.storage.files import parsing
from datamodules.storage.listing import child
from datamodules.vision.datasets.published import NamedPhotoDataModule
from datamodules.vision.photos import NOTHING_TO_DOWNLOAD, photos_in
from datamodules.vision.read.label_files import listed_files, read_mat


class StanfordCarsDataModule(NamedPhotoDataModule):
    """Stanford Cars: 8,144 training and 8,041 test photographs of 196 models. It has to be downloaded by hand."""

    published_sizes = (8144, 0, 8041)
    folders = ("stanford_cars", "stanfordcars")
    landmarks = ("cars_train", "cars_test", "car_ims")
    class_count = 196
    least_crop_area = 0.75
    inapplicable = NOTHING_TO_DOWNLOAD

    def open_official(self, root: Path, name: str) -> Source | None:
        if name == "val":
            return None
        if (root / "car_ims").is_dir() and (root / "cars_annos.mat").is_file():
            return None if name == "predict" else _read_joint(root, name)
        images = root / ("cars_train" if name == "train" else "cars_test")
        images = child(images, images.name) or images  # Kaggle's copy nests it.
        labels = _found(root, "cars_train_annos.mat" if name == "train" else "cars_test_annos_withlabels.mat")
        if name != "train" and not labels:
            return photos_in(images, self) if name == "predict" and images.is_dir() else None
        if name == "predict":
            return None
        if not (images.is_dir() and labels and (meta := _found(root, "cars_meta.mat"))):
            raise MissingDataError(
                f"Stanford Cars needs cars_train/, cars_test/, devkit/cars_train_annos.mat, devkit/cars_meta.mat and "
                f"cars_test_annos_withlabels.mat in {root}. Its host is gone; "
                "https://github.com/pytorch/vision/issues/7545 says where to get a copy."
            )
        with parsing(meta):
            classes = read_mat(meta)["class_names"].tolist()
        with parsing(labels):
            listed = np.atleast_1d(read_mat(labels)["annotations"])
            return listed_files(images, listed["fname"].tolist(), listed["class"].astype(int) - 1, classes)


def _found(root: Path, file: str) -> Path | None:
    return next(
        (path for folder in ("devkit", "", "car_devkit/devkit") if (path := root / folder / file).is_file()), None
    )


def _read_joint(root: Path, name: str) -> Source:
    with parsing(root / "cars_annos.mat"):
        content = read_mat(root / "cars_annos.mat")
        listed = content["annotations"][content["annotations"]["test"] == (name == "test")]
        labels = listed["class"].astype(int) - 1
        return listed_files(root, listed["relative_im_path"].tolist(), labels, content["class_names"].tolist())
