"""Images with boxes, from a COCO JSON file."""

import io
import json
import warnings
from collections import Counter
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from datamodules.columns.image.annotated_files import AnnotatedFiles, require_none_missing, some
from datamodules.columns.image.pictures import UPRIGHT, Picture
from datamodules.errors import MissingDataError
from datamodules.index import Floats, Ints, Tags, renumber
from datamodules.rows import Contents
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import digest
from datamodules.storage.files import reading
from datamodules.storage.inventory import cache_folder
from datamodules.storage.path_array import Paths
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.virtual import inside, is_file, look_up

_FOLDER = cache_folder("boxes", "parsed COCO files")
_VERSION = 1
BACKGROUND = "__background__"
"""The name of class 0, as in torchvision."""


class CocoFiles(AnnotatedFiles):
    """The images in the file's order. Classes count from 1, in the order of the categories' ids.

    With `skip`, a missing image is left for `on_bad_image` to find.
    """

    def __init__(self, file: Path, data_root: Path, cache_root: Path, skip: bool) -> None:
        if not file.is_file():
            raise MissingDataError(f"There is no file {file.absolute()}. It should hold annotations in COCO's format.")
        # A large file takes many seconds and gigabytes to parse, on every rank.
        seen = Snapshot.of(file)
        entry = cache_root / _FOLDER / cache_key(_VERSION, seen.version())
        folder = cached_folder(entry, partial(_parse, file), made_from=seen)
        listed, self._file = json.loads((folder / "names.json").read_bytes()), file
        with np.load(folder / "arrays.npz") as arrays:
            self._sizes, owners, self._boxes, self._kinds = (
                arrays[name] for name in ("sizes", "owners", "boxes", "kinds")
            )
        names, root = listed["images"], _image_folder(file, data_root, listed["images"][0])
        look_up(root, names)
        missing = [name for name in names if not is_file(inside(root, name))]
        if not skip or len(missing) == len(names):
            advice = "File names start from `data_dir`. To leave a few out, set `on_bad_image` to skip."
            require_none_missing(missing, f"of the images of {file}", root, advice)
        super().__init__(root, Paths.of(names), [BACKGROUND, *listed["classes"]])
        self.rows.origin = str(file)
        self._bounds = owners.searchsorted(np.arange(len(names) + 1))
        bare = np.flatnonzero(np.diff(self._bounds) == 0)  # These have the background as their tag.
        pairs = np.append(owners, bare), np.append(self._kinds[:, 0], 0 * bare)
        self.tags = Tags.of_pairs(*pairs, (len(names), len(listed["classes"]) + 1))
        if len(set(names)) < len(names):
            self.groups = renumber(names)
        if empty := listed["empty"]:
            warnings.warn(
                f"{file} has boxes with no area, which are left out: annotations {some(empty)}.", stacklevel=2
            )

    def boxes(self, index: int, picture: Picture) -> tuple[Floats, Ints]:
        """Return a sample's xyxy boxes on its upright picture, and for each its class and whether it is a crowd."""
        rows, (height, width) = slice(*self._bounds[index : index + 2]), picture.full_size
        stated: Any = tuple(self._sizes[index].tolist()) if self._sizes[index].all() else None
        boxes = self._boxes[rows].copy()
        if turn := UPRIGHT.get(self.turn_of(index, picture, stated, f"its entry in {self._file}")):
            transposed, down, across = turn
            boxes = boxes[:, [1, 0, 3, 2]] if transposed else boxes
            if across < 0:
                boxes[:, ::2] = width - boxes[:, [2, 0]]
            if down < 0:
                boxes[:, 1::2] = height - boxes[:, [3, 1]]
        clipped = boxes.clip(0, [width, height] * 2)
        if (clipped[:, 2:] <= clipped[:, :2]).any():
            self.warn_of(index, [f"has a box in {self._file} that lies wholly outside it, and is left out"])
        return clipped, self._kinds[rows]

    def contents(self) -> Contents | None:
        contents = super().contents()
        return contents and contents._replace(unit="entries")

    def fingerprint(self) -> dict[str, str]:
        return super().fingerprint() | {"boxes": digest(self._boxes) + digest(self._kinds) + digest(self._bounds)}


def _image_folder(file: Path, data_root: Path, first: str) -> Path:
    """COCO itself has the images of instances_val2017.json in val2017/, and exports have them beside the file."""
    part = file.stem.rpartition("_")[2]
    top = data_root.absolute().parts
    beside = [file.parent] * (file.absolute().parts[: len(top)] == top)
    places = data_root, data_root / part, data_root / "images" / part, *beside, data_root / "images"
    return next((folder for folder in places if (folder / first).is_file()), data_root)


def _parse(file: Path, folder: Path) -> None:
    with reading(file, " It must be JSON in COCO's format, with `images`, `annotations` and `categories`."):
        content = json.loads(file.read_bytes())
        images, categories = content["images"], sorted(content["categories"], key=lambda category: category["id"])
        names = [image["file_name"].replace("\\", "/") for image in images]
        if not names:
            raise ValueError("it lists no images")
        if outside := [name for name in names if name.startswith("/") or ".." in PurePosixPath(name).parts]:
            raise ValueError(f"it lists {outside[0]}, which lies outside `data_dir`")
        table = _box_table(content["annotations"], _numbered(images, "image"), _numbered(categories, "category"))
        sizes = np.array([[image.get("height") or 0, image.get("width") or 0] for image in images], np.int64)
        empty = (table[:, 5:] == 0).any(1)
        ids = [content["annotations"][row].get("id", row) for row in np.flatnonzero(empty).tolist()]
        uses = Counter([BACKGROUND, *(category["name"] for category in categories)])
        classes = [str(c["name"]) if uses[c["name"]] == 1 else f"{c['name']} ({c['id']})" for c in categories]
    table = table[~empty][table[~empty, 0].argsort(kind="stable")]
    numbers, saved = table[:, :3].astype(np.int64), io.BytesIO()
    boxes = np.hstack([table[:, 3:5], table[:, 3:5] + table[:, 5:]])
    np.savez(saved, sizes=sizes, owners=numbers[:, 0], kinds=numbers[:, 1:], boxes=boxes)
    (folder / "arrays.npz").write_bytes(saved.getvalue())
    listed = {"images": names, "classes": classes, "empty": ids}
    (folder / "names.json").write_text(json.dumps(listed))


def _numbered(entries: list[dict[str, Any]], kind: str) -> dict[str, int]:
    """Key by text, since some tools write an id as 7 in one place and as "7" in another."""
    ids = [str(entry["id"]) for entry in entries]
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"it uses the {kind} id {repeated[0]} twice")
    return {name: number for number, name in enumerate(ids)}


def _box_table(annotations: list[dict[str, Any]], images: dict[str, int], categories: dict[str, int]) -> Floats:
    """Return a row for each annotation: its image, class and crowd mark, then x, y, width and height."""
    rows = []
    for row, found in enumerate(annotations):
        image, category = images.get(str(found["image_id"])), categories.get(str(found["category_id"]))
        if image is None or category is None or len(found.get("bbox") or ()) != 4:
            lacks = "a listed image" if image is None else "a listed category" if category is None else "a `bbox`"
            raise ValueError(f"annotation {found.get('id', row)} does not have {lacks}")
        rows.append((image, category + 1, int(found.get("iscrowd") or 0), *found["bbox"]))
    table = np.array(rows, np.float64).reshape(-1, 7)
    if (wrong := ~np.isfinite(table).all(1) | (table[:, 5:] < 0).any(1)).any():
        row = int(wrong.argmax())
        raise ValueError(f"annotation {annotations[row].get('id', row)} has the `bbox` {annotations[row]['bbox']}")
    if len(table) and table[:, 3:].max() <= 1:
        raise ValueError("its boxes are fractions of the image, where pixels are needed")
    return table
