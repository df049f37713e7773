"""Images with a mask each, whose pixels are class numbers."""

import io
import os
import re
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ImageOps
from tqdm import tqdm

from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.storage.cache import cache_key, cached_folder, files_version
from datamodules.storage.digest import digest
from datamodules.storage.files import reading
from datamodules.storage.paths import Paths
from datamodules.vision.read.annotated import AnnotatedFiles, require_none_missing, some
from datamodules.vision.read.class_folders import read_unlabelled
from datamodules.vision.read.pictures import Picture, open_image, orientation_of, turn_upright

_VERSION = 1
_LARGEST_CLASS = 65535
_ENDING = re.compile(r"[-_. ](masks?|labels?|seg|segmentation|gt|anno|annotation)$", re.IGNORECASE)


class MaskedFiles(AnnotatedFiles):
    """Every mask is read once, to find the classes in it. That is cached."""

    def __init__(self, root: Path, paths: Paths, mask_root: Path, masks: Paths, cache_root: Path) -> None:
        super().__init__(root, paths)
        self._mask_root, self._masks = mask_root.absolute(), masks
        files = list(map(self.mask_file, range(len(self))))
        folder = cached_folder(cache_root / "masks" / cache_key(_VERSION, files_version(files)), partial(_scan, files))
        self.census: Ints = np.load(folder / "census.npy")
        """A row for each value in each mask: the sample, the value and its number of pixels."""

    def mask_file(self, index: int) -> str:
        """Return the path of a sample's mask."""
        return os.path.join(self._mask_root, self._masks[index])

    def mask(self, index: int, picture: Picture) -> np.ndarray:
        """Return the values of a sample's mask, turned as its picture is."""
        values, is_upright = _read_mask(path := self.mask_file(index))
        if is_upright and values.shape == picture.full_size:
            return values
        return turn_upright(values, self.turn_of(index, picture, values.shape, f"its mask {path}"))

    def name_classes(self, values: list[int], names: list[str]) -> None:
        """Take these mask values for the classes, and tag each sample with those that it has."""
        known = self.census[np.isin(self.census[:, 1], values)]
        self.class_names, self.tags = names, np.zeros((len(self), len(values)), bool)
        self.tags[known[:, 0], np.searchsorted(values, known[:, 1])] = True

    def class_values(self, ignore_index: int) -> list[int]:
        """Return the mask value of each class: 0 and white if there is no other, else all up to the largest."""
        pixels = np.bincount(self.census[:, 1], self.census[:, 2])
        found = np.flatnonzero(pixels).tolist()
        if found[-1] in (255, 65535) and set(found) <= {0, found[-1]}:
            return [0, found[-1]]
        if not (classes := [value for value in found if value != ignore_index]):
            raise DataError(f"Every pixel of the masks in {self._mask_root} is {ignore_index}, the `ignore_index`.")
        sparse = classes[-1] > 20 and len(classes) < classes[-1] / 4
        smoothed = len(classes) > 50 and len(pixels) == 256 and pixels[[0, 255]].sum() > 0.9 * pixels.sum()
        if sparse or smoothed:
            warnings.warn(
                f"The masks in {self._mask_root} hold the values {some(found)}, which makes {classes[-1] + 1:,} "
                "classes. If they are shades of grey or smoothed edges, save class numbers from 0 instead. If one "
                "marks unlabelled pixels, set `ignore_index`.",
                stacklevel=2,
            )
        return list(range(classes[-1] + 1))

    def fingerprint(self) -> dict[str, str]:
        return super().fingerprint() | {"masks": digest(self.census)}


def read_pairs(images: Path, masks: Path, cache_root: Path) -> MaskedFiles:
    """Pair each image with the mask of its name, which may have another suffix and an ending such as `_mask`."""
    photos, exact, loose = read_unlabelled(images, cache_root).paths, defaultdict(list), defaultdict(list)
    for mask in (listed := list(read_unlabelled(masks, cache_root).paths)):
        exact[stem := os.path.splitext(mask)[0]].append(mask)
        loose[_ENDING.sub("", stem).casefold()].append(mask)
    stems = [os.path.splitext(photo)[0] for photo in photos]
    found = [exact.get(stem) or loose.get(stem.casefold(), []) for stem in stems]
    missing = [photo for photo, matches in zip(photos, found, strict=True) if not matches]
    require_none_missing(missing, "of the images' masks, for", masks, "Name each mask as its image is named.")
    owners: dict[str, str] = {}
    for photo, matches in zip(photos, found, strict=True):
        if len(matches) > 1:
            raise DataError(f"{images / photo} has several masks in {masks}: {some(matches)}. Keep one.")
        if owners.setdefault(matches[0], photo) != photo:
            raise DataError(f"{masks / matches[0]} is the mask of both {owners[matches[0]]} and {photo}. Rename one.")
    if spare := [mask for mask in listed if mask not in owners]:
        warnings.warn(f"{len(spare):,} masks in {masks} have no image, and are left out: {some(spare)}.", stacklevel=2)
    return MaskedFiles(images, photos, masks, Paths.of(owners), cache_root)


def _read_mask(path: str) -> tuple[np.ndarray, bool]:
    """Return a mask's values, and whether it had an orientation of its own. A palette's colours are not looked up."""
    with reading(f"the mask {path}"):
        opened = open_image(Path(path).read_bytes())
        if opened.format in ("JPEG", "MPO"):
            raise ValueError("it is a JPEG, whose compression invents classes along edges. Save the masks as PNG")
        turned = orientation_of(opened) != 1
        values = np.asarray(ImageOps.exif_transpose(opened) if turned else opened)
        if values.ndim == 3:
            if opened.mode not in ("LA", "PA") and (values[:, :, :3] != values[:, :, :1]).any():
                raise ValueError("it holds colours, and not class numbers. Save it as a grey or a palette PNG")
            if opened.mode[-1] == "A" and np.ptp(values[:, :, -1]) and not np.ptp(values[:, :, 0]):
                raise ValueError("only its transparency varies. Save it as a grey or a palette PNG")
            values = values[:, :, 0]
        if values.dtype.kind == "u":
            return values, turned
        if values.min() < 0 or values.max() > _LARGEST_CLASS or (values % 1).any():
            raise ValueError(f"its values are not whole numbers from 0 to {_LARGEST_CLASS:,}")
        return values.astype(np.uint16), turned


def _scan(files: list[str], folder: Path) -> None:
    from joblib import cpu_count

    def rows_of(index: int) -> Ints:
        pixels = np.bincount(_read_mask(files[index])[0].ravel())
        values = np.flatnonzero(pixels)
        return np.stack([np.full(len(values), index), values, pixels[values]], 1)

    with ThreadPoolExecutor(cpu_count()) as pool:
        rows = list(tqdm(pool.map(rows_of, range(len(files))), "Reading masks", len(files), delay=2, unit=" masks"))
    saved = io.BytesIO()  # Given a path, NumPy can miss that the disk is full.
    np.save(saved, np.concatenate(rows))
    (folder / "census.npy").write_bytes(saved.getvalue())
