"""What the DataModules of labelled photographs do alike: join rows of any container to an image column."""

from pathlib import Path

from datamodules.columns.image.photos import IMAGES, ImageFiles
from datamodules.core import BaseDataModule
from datamodules.rows import Files, WantedFiles
from datamodules.vision.photos import photos_in

IMAGE = "image"
"""The key of the one field."""


def wanted_images(image_column: str | None, on_bad_image: str) -> dict[str, WantedFiles]:
    """Return what to ask of the rows."""
    return {IMAGE: WantedFiles(image_column, IMAGES, "image_column", on_bad_image != "error")}


def open_photos(module: BaseDataModule, name: str, predict_dir: str | Path | None) -> ImageFiles | None:
    """Do what `open_source` does."""
    if name == "predict" and predict_dir is not None:
        return photos_in(predict_dir, module)
    if module.labelled_rows is None or (rows := module.labelled_rows.of(name)) is None:
        return None
    files = rows.fields[IMAGE]
    assert isinstance(files, Files)
    return rows.label(ImageFiles(files))
