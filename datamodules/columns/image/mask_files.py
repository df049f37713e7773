"""Images with a mask each, whose pixels are class numbers."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageOps
from tqdm import tqdm

from datamodules.columns.image.annotated_files import AnnotatedFiles, require_none_missing, some
from datamodules.columns.image.decoding import has_more_frames
from datamodules.columns.image.photos import IMAGES
from datamodules.columns.image.pictures import Picture, open_image, orientation_of, turn_upright
from datamodules.errors import DataError
from datamodules.index import Ints, Tags
from datamodules.rows.class_folders import read_unlabelled
from datamodules.rules import refuse
from datamodules.storage.archives import each_packed, file_reads, is_in_remote_archive
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import digest
from datamodules.storage.files import reading, save_array
from datamodules.storage.inventory import cache_folder
from datamodules.storage.path_array import FilesIn, Paths
from datamodules.storage.reads import IN_FLIGHT, Read, side_by_side
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.virtual import inside, is_remote, look_up, whole_file

_FOLDER = cache_folder("masks", "the classes in masks")
_VERSION = 3
_LARGEST_CLASS = 65535
_ROLE = "(masks?|labels?|seg|segmentation|gt|anno|annotation|img|image)"
_AFFIX = re.compile(rf"([-_. ]{_ROLE}|\.(jpe?g|png|tiff?|bmp|webp))$|(^|(?<=/)){_ROLE}[-_. ]", re.IGNORECASE)


class MaskedFiles(AnnotatedFiles):
    """Every mask is read once, to find the classes in it. That is cached."""

    def __init__(self, root: Path, paths: Paths, mask_root: Path, masks: Paths, cache_root: Path) -> None:
        super().__init__(root, paths)
        self._mask_root, self._masks = mask_root.absolute(), masks
        self.reads_remotely |= is_remote(mask_root)
        look_up(mask_root, masks)
        files = FilesIn(self._mask_root, masks, range(len(self)))
        self._seen = Snapshot(files)
        entry = cache_root / _FOLDER / cache_key(_VERSION, self._seen.version())
        folder = cached_folder(entry, partial(_scan, files), made_from=self._seen)
        scanned = np.load(folder / "census.npy")
        self.census: Ints = np.ascontiguousarray(scanned[:, :3])
        """A row for each value in each mask: the sample, the value and its number of pixels."""
        if len(paged := scanned[scanned[:, 4] > 0, 0]):
            refuse(
                f"The mask {self.mask_file(paged[0])} has several pages, of which only the first would be read. Save "
                "one page, whose values are class numbers."
            )
        self._compare_palettes(scanned[scanned[:, 3] >= 0])

    def _compare_palettes(self, rows: Ints) -> None:
        pairs, places = np.unique(rows[:, [1, 3]], axis=0, return_index=True)
        if (twice := np.flatnonzero(np.diff(pairs[:, 0]) == 0)).size:
            one, other = map(self.mask_file, rows[places[twice[0] : twice[0] + 2], 0].tolist())
            warnings.warn(
                f"The palette index {pairs[twice[0], 0]} has one colour in {one} and another in {other}. Indices are "
                "read as classes, so if the colours are what counts, save all masks with one palette, or in grey.",
                stacklevel=2,
            )

    def annotation_reads(self, indices: Ints) -> Sequence[Read]:
        return file_reads(map(self.mask_file, indices.tolist()))

    def files_of(self, index: int) -> list[str]:
        return [self.describe(index), str(self.mask_file(index))]

    def mask_file(self, index: int) -> Any:
        """Return the path of a sample's mask."""
        return inside(self._mask_root, self._masks[index])

    def mask(self, index: int, picture: Picture) -> np.ndarray:
        """Return the values of a sample's mask, turned as its picture is."""
        with self._seen.only(index):  # The classes were found in the masks as they were then.
            values, is_upright, _ = _read_mask(path := self.mask_file(index))
        if is_upright and values.shape == picture.full_size:
            return values
        return turn_upright(values, self.turn_of(index, picture, values.shape, f"its mask {path}"))

    def name_classes(self, values: list[int], names: list[str]) -> None:
        """Take these mask values for the classes, and tag each sample with those that it has."""
        known = self.census[np.isin(self.census[:, 1], values)]
        self.class_names = names
        self.tags = Tags.of_pairs(known[:, 0], np.searchsorted(values, known[:, 1]), (len(self), len(values)))

    def class_values(self, ignore_index: int) -> list[int]:
        """Return the mask value of each class: 0 and white if there is no other, else all up to the largest."""
        pixels = np.bincount(self.census[:, 1], self.census[:, 2])
        found = np.flatnonzero(pixels).tolist()
        if found[-1] in (255, 65535) and set(found) <= {0, found[-1]}:
            return [0, found[-1]]
        if not (classes := [value for value in found if value != ignore_index]):
            raise DataError(f"Every pixel of the masks in {self._mask_root} is {ignore_index}, the `ignore_index`.")
        self._warn_of_white_objects(ignore_index)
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

    def _warn_of_white_objects(self, ignore_index: int) -> None:
        """A few other values among masks of 0 and 255 would turn all their objects into ignored pixels."""
        samples, values = self.census[:, 0], self.census[:, 1]
        white, classed = samples[values == 255], samples[~np.isin(values, (0, 255))]
        plain = np.setdiff1d(np.intersect1d(white, samples[values == 0]), classed)
        if ignore_index == 255 and 2 * len(plain) > len(white):
            warnings.warn(
                f"{len(plain):,} masks, such as {self.mask_file(plain[0])}, hold only 0 and 255, and their 255 is "
                f"ignored, because {self.mask_file(classed[0])} has other values. If 255 marks objects, save all "
                "masks in the same way.",
                stacklevel=2,
            )

    def fingerprint(self) -> dict[str, str]:
        return super().fingerprint() | {"masks": digest(self.census)}


def read_pairs(images: Path, masks: Path, cache_root: Path, is_train: bool) -> MaskedFiles:
    """Pair each image with the mask of its name, which may have another suffix, and a word such as `mask` at an end."""
    photos = read_unlabelled(images, IMAGES, cache_root, is_train=is_train).paths
    exact, loose = defaultdict(list), defaultdict(list)
    for mask in (listed := list(read_unlabelled(masks, IMAGES, cache_root).paths)):
        exact[stem := os.path.splitext(mask)[0]].append(mask)
        for name in {stem.casefold(), *(_without(affix) for affix in _AFFIX.finditer(stem)), _bare(stem)}:
            loose[name].append(mask)
    stems = [os.path.splitext(photo)[0] for photo in photos]
    found = [exact.get(stem) or loose.get(stem.casefold()) or loose.get(_bare(stem), []) for stem in stems]
    missing = [photo for photo, matches in zip(photos, found, strict=True) if not matches]
    advice = f"Name each mask as its image is named, unlike {some(listed[:3])}."
    require_none_missing(missing, "of the images' masks, for", masks, advice if len(missing) == len(photos) else "")
    owners: dict[str, str] = {}
    for photo, matches in zip(photos, found, strict=True):
        if len(matches) > 1:
            raise DataError(f"{images / photo} has several masks in {masks}: {some(matches)}. Keep one.")
        if owners.setdefault(matches[0], photo) != photo:
            raise DataError(f"{masks / matches[0]} is the mask of both {owners[matches[0]]} and {photo}. Rename one.")
    if spare := [mask for mask in listed if mask not in owners]:
        warnings.warn(f"{len(spare):,} masks in {masks} have no image, and are left out: {some(spare)}.", stacklevel=2)
    return MaskedFiles(images, photos, masks, Paths.of(owners), cache_root)


def _without(found: re.Match[str]) -> str:
    return (found.string[: found.start()] + found.string[found.end() :]).casefold()


def _bare(stem: str) -> str:
    return _AFFIX.sub("", stem).casefold()


def _read_mask(path: Any) -> tuple[np.ndarray, bool, Any]:
    """Return a mask's values, whether it had an orientation of its own, and Pillow's image. No palette is applied."""
    with reading(f"the mask {path}"):
        opened = open_image(whole_file(path))
        if opened.format in ("JPEG", "MPO", "AVIF"):
            name = "an AVIF" if opened.format == "AVIF" else "a JPEG"
            raise ValueError(f"it is {name}, whose compression invents classes along edges. Save the masks as PNG")
        turned = orientation_of(opened) != 1
        values = np.asarray(ImageOps.exif_transpose(opened) if turned else opened)
        if values.ndim == 3:
            if opened.mode not in ("LA", "PA") and (values[:, :, :3] != values[:, :, :1]).any():
                raise ValueError("it holds colours, and not class numbers. Save it as a grey or a palette PNG")
            if opened.mode[-1] == "A" and np.ptp(values[:, :, -1]) and not np.ptp(values[:, :, 0]):
                raise ValueError("only its transparency varies. Save it as a grey or a palette PNG")
            values = values[:, :, 0]
        if values.dtype.kind == "u":
            return values, turned, opened
        if values.min() < 0 or values.max() > _LARGEST_CLASS or (values % 1).any():
            raise ValueError(f"its values are not whole numbers from 0 to {_LARGEST_CLASS:,}")
        return values.astype(np.uint16), turned, opened


def _scan(files: FilesIn, folder: Path) -> None:
    from joblib import cpu_count

    def rows_of(index: int) -> Ints:
        mask, _, opened = _read_mask(files[index])
        palette = opened.getpalette() if opened.mode == "P" else None
        values = np.flatnonzero(pixels := np.bincount(mask.ravel()))
        colours = [int.from_bytes(palette[3 * v : 3 * v + 3], "big") if palette else -1 for v in values.tolist()]
        return np.stack(np.broadcast_arrays(index, values, pixels[values], colours, has_more_frames(opened)), 1)

    most = IN_FLIGHT if is_remote(files[0]) else 2 * cpu_count()
    in_turn = enumerate(side_by_side(rows_of, range(len(files)), most))
    read = each_packed(rows_of, files) if is_in_remote_archive(files.folder) else in_turn
    rows = dict(iter(tqdm(read, "Reading masks", len(files), delay=2, unit=" masks")))
    save_array(folder / "census.npy", np.concatenate([rows[index] for index in range(len(files))]))
