"""FGVC-Aircraft (Maji, Kannala, Rahtu, Blaschko and Vedaldi)."""

from pathlib import Path

from torchvision.datasets import FGVCAircraft

from datamodules.loader import Source
from datamodules.storage.files import parsing
from datamodules.vision.datasets.published import NamedPhotoDataModule
from datamodules.vision.read.label_files import listed_files, read_lines


class AircraftDataModule(NamedPhotoDataModule):
    """FGVC-Aircraft: 3,334 training, 3,333 validation and 3,333 test photographs of 100 variants."""

    published_sizes = (3334, 3333, 3333)
    folders = ("fgvc-aircraft-2013b", "aircraft")
    landmarks = ("data/variants.txt",)
    class_count = 100
    least_crop_area = 0.75

    def open_official(self, root: Path, name: str) -> Source | None:
        if name == "predict":
            return None
        members = "data/images", "data/variants.txt", f"data/images_variant_{name}.txt"
        images, variants, listed = self.unpacked(root, FGVCAircraft._URL, None, *members)
        with parsing(variants):
            numbers = {variant: number for number, variant in enumerate(read_lines(variants))}
        with parsing(listed):
            pairs = [line.split(maxsplit=1) for line in read_lines(listed)]
            labels = [numbers[variant] for _, variant in pairs]
            return listed_files(images, [f"{image}.jpg" for image, _ in pairs], labels, list(numbers))
