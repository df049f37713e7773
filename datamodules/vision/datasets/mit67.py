"""MIT Indoor Scenes (Quattoni and Torralba)."""

from pathlib import Path

from datamodules.loader import Source
from datamodules.storage.download import Archive
from datamodules.storage.files import parsing
from datamodules.storage.listing import subfolders
from datamodules.vision.datasets.published import NamedPhotoDataModule
from datamodules.vision.read.label_files import listed_files, read_lines


class MIT67DataModule(NamedPhotoDataModule):
    """MIT-67: the official 5,360 training and 1,340 test photographs of 67 kinds of room."""

    published_sizes = (5360, 0, 1340)
    folders = ("mit67", "indoorCVPR_09")
    landmarks = ("TrainImages.txt", "indoorCVPR_09.tar", "Images/airport_inside")
    class_count = 67
    pixel_mean = (0.4893, 0.4270, 0.3625)
    pixel_std = (0.2631, 0.2565, 0.2582)
    least_crop_area = 0.75
    images_url = "http://groups.csail.mit.edu/vision/LabelMe/NewImages/indoorCVPR_09.tar"
    lists_url = "http://web.mit.edu/torralba/www/"

    def open_official(self, root: Path, name: str) -> Source | None:
        if name not in ("train", "test"):
            return None
        (images,) = self.locate(Archive(self.images_url, None, {"Images": None}), folder=root)
        (listed,) = self.locate(Archive.single(f"{self.lists_url}{name.title()}Images.txt", None), folder=root)
        numbers = {room: number for number, room in enumerate(subfolders(images))}
        with parsing(listed):
            paths = [line.replace("\\", "/") for line in read_lines(listed)]
            return listed_files(images, paths, [numbers[path.partition("/")[0]] for path in paths], list(numbers))
