"""Segmentation, detection and two views, against torchvision's v2 transforms."""

import io
import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import torch
from joblib import cpu_count
from PIL import Image
from torch.utils.data import Dataset, default_collate
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection, ImageFolder, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

from benchmarks import set_ups
from benchmarks.images import MEAN, STD
from benchmarks.measure import Folders
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race, Table
from benchmarks.set_ups import data_loaders, normaliser
from datamodules import DetectionDataModule, ImageFolderDataModule, SegmentationDataModule

_BATCH, _SIZE, _COPIES = 32, 224, 20
_ZOOM = 1.5**-0.5, 0.3**-0.5  # Our default `crop_scale`, as factors of a side.
_AS_FLOATS = [
    v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
    v2.Normalize(MEAN, STD),
]


def _ours(kind: type, folders: Folders, **options: Any) -> Settings:
    options |= {"flip": "horizontal", "normalize": True}
    return set_ups.ours(kind, cache_dir=folders.scratch, val_split=0, batch_size=_BATCH, image_size=_SIZE, **options)


def _loaders(data: Dataset, note: str, *, as_bytes: bool, channels_last: bool = False) -> dict[str, Any]:
    normalised = normaliser(MEAN, STD)

    def collate(samples: list[Any]) -> Any:
        images, targets = zip(*samples, strict=True)
        return default_collate([*images]), targets if isinstance(targets[0], dict) else default_collate([*targets])

    def finish(batch: Any) -> Any:
        images = batch[0].flatten(0, -4)  # Views are normalised as further images.
        images = images.permute(0, 3, 1, 2) if channels_last else images
        targets = batch[1].long() if isinstance(batch[1], torch.Tensor) else batch[1]
        return normalised((images, targets)) if as_bytes else (images, targets)

    return data_loaders(data, _BATCH, least=cpu_count(), finish=finish, note=note, collate_fn=collate)


def _usual(make: Callable[[list[Any], list[Any]], Dataset]) -> Settings:
    return _loaders(make([], [v2.ToImage(), *_AS_FLOATS]), "Pillow images", as_bytes=False)


def _tuned(make: Callable[[list[Any], list[Any]], Dataset]) -> Settings:
    return _loaders(make([v2.ToImage()], []), "tensors", as_bytes=True)


def _zoomed(first: list[Any], last: list[Any]) -> Any:
    fill: Any = {tv_tensors.Mask: 255, "others": 0}
    zoom = v2.ScaleJitter((_SIZE, _SIZE), _ZOOM), v2.RandomCrop(_SIZE, pad_if_needed=True, fill=fill)
    return v2.Compose([*first, *zoom, v2.RandomHorizontalFlip(), *last])


class _Samples(Dataset):
    def __init__(self, entries: list[Any], load: Callable[..., Any]) -> None:
        self._entries, self._load = entries, load

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Any:
        return self._load(*self._entries[index])


def _pairs(root: Path) -> list[tuple[Path, Path]]:
    return list(zip(sorted(root.glob("images/*")), sorted(root.glob("masks/*")), strict=True))


def _masked(root: Path, first: list[Any], last: list[Any]) -> Dataset:
    steps = _zoomed(first, last)
    return _Samples(_pairs(root), lambda image, mask: steps(Image.open(image), tv_tensors.Mask(Image.open(mask))))


def _boxed(root: Path, first: list[Any], last: list[Any]) -> Dataset:
    data = CocoDetection(root, str(root / "boxes.json"), transforms=_zoomed(first, [*last, v2.SanitizeBoundingBoxes()]))
    return wrap_dataset_for_transforms_v2(data, target_keys=["boxes", "labels"])


def _two_views(root: Path, jitter: bool, first: list[Any], last: list[Any]) -> Dataset:
    steps = [v2.RandomResizedCrop(_SIZE), *[v2.ColorJitter(0.4, 0.4, 0.4, 0.2)] * jitter, v2.RandomHorizontalFlip()]
    prepare, view = v2.Compose([*first, v2.Identity()]), v2.Compose([*steps, *last])
    return ImageFolder(root, lambda image: torch.stack([view(whole := prepare(image)), view(whole)]))


def _albumentations(root: Path, work: str) -> Settings:
    a, cv2 = set_ups.albumentations()
    sides = list(range(*(round(_SIZE * factor) for factor in _ZOOM)))
    zoom = [a.LongestMaxSize(sides), a.RandomCrop(_SIZE, _SIZE, pad_if_needed=True, fill_mask=255)]
    crop = [a.RandomResizedCrop((_SIZE, _SIZE)), *[a.ColorJitter(0.4, 0.4, 0.4, 0.2, p=1)] * (work == "jitter")]
    boxes = a.BboxParams("coco", ["labels"], clip=True, filter_invalid_bboxes=True) if work == "boxes" else None
    steps = a.Compose([*(zoom if work in ("masks", "boxes") else crop), a.HorizontalFlip()], boxes)

    def read(path: Any) -> np.ndarray:
        return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)

    def with_mask(image: Path, mask: Path) -> Any:
        done = steps(image=read(image), mask=np.asarray(Image.open(mask)))
        return done["image"], done["mask"]

    def with_boxes(image: Path, found: list[Any]) -> Any:
        done = steps(image=read(image), bboxes=[f["bbox"] for f in found], labels=[f["category_id"] for f in found])
        return done["image"], {"boxes": np.array(done["bboxes"]), "labels": np.array(done["labels"])}

    data: Dataset
    if work == "masks":
        data = _Samples(_pairs(root), with_mask)
    elif work == "boxes":
        coco = CocoDetection(root, str(root / "boxes.json")).coco
        data = _Samples([(root / image["file_name"], coco.imgToAnns[n]) for n, image in coco.imgs.items()], with_boxes)
    else:
        data = ImageFolder(root, lambda image: np.stack([steps(image=image)["image"] for _ in range(2)]), loader=read)
    return _loaders(data, "not antialiased", as_bytes=True, channels_last=True)


def _decoding(root: Path) -> Settings:
    pairs = [(image.read_bytes(), mask.read_bytes()) for image, mask in _pairs(root)]

    def decode(pair: tuple[bytes, bytes]) -> None:
        simplejpeg.decode_jpeg(pair[0])
        Image.open(io.BytesIO(pair[1])).load()

    return set_ups.in_threads(decode, pairs, len(pairs))


def _write_camvid(folders: Folders, suffix: str) -> Path:
    root = folders.scratch / f"camvid{suffix}"
    for part in "images", "masks":
        (root / part).mkdir(parents=True)
        for path in folders.samples.glob(f"camvid/*/{part}/*.png"):
            first = root / part / f"0_{path.stem}{suffix if part == 'images' else '.png'}"
            if first.suffix == ".png":
                shutil.copyfile(path, first)
            else:
                Image.open(path).save(first, quality=90)
            for copy in range(1, _COPIES):
                shutil.copyfile(first, first.with_name(f"{copy}{first.name[1:]}"))
    return root


def _write_coco(folders: Folders) -> Path:
    """Leave out the images with no box, on which torchvision's `SanitizeBoundingBoxes` fails."""
    root, content = folders.scratch / "coco", json.loads((folders.samples / "coco/instances_val2017.json").read_bytes())
    root.mkdir()
    images: list[Any] = []
    boxes: list[Any] = []
    for image in content["images"]:
        own = [found for found in content["annotations"] if found["image_id"] == image["id"]]
        for copy in range(_COPIES * bool(own)):
            shutil.copyfile(
                folders.samples / "coco/val2017" / image["file_name"], root / f"{copy}_{image['file_name']}"
            )
            images.append(image | {"id": len(images), "file_name": f"{copy}_{image['file_name']}"})
            boxes += [found | {"id": len(boxes) + n, "image_id": images[-1]["id"]} for n, found in enumerate(own)]
    (root / "boxes.json").write_text(json.dumps(content | {"images": images, "annotations": boxes}))
    return root


def run(folders: Folders) -> Iterator[Race | Table]:
    """Race on CamVid as PNG and as JPEG, on COCO, and on two views of photographs."""

    def contenders(ours: Callable[..., Settings], make: Any, root: Path, work: str) -> list[Contender]:
        return [
            Contender("datamodules", "ours", ours),
            Contender("datamodules, `cache`", "other", partial(ours, cache=True)),
            Contender("torchvision, tuned", "peer", partial(_tuned, make)),
            Contender("albumentations", "peer", partial(_albumentations, root, work)),
        ]

    for name, suffix in ("JPEGs", ".jpg"), ("PNGs", ".png"):
        root = _write_camvid(folders, suffix)
        ours, make = (
            partial(_ours, SegmentationDataModule, folders, data_dir=root, ignore_index=11),
            partial(_masked, root),
        )
        entered, headline = contenders(ours, make, root, "masks"), "JPEGs with masks" * (suffix == ".jpg")
        if headline:
            entered.insert(2, Contender("torchvision", "usual", partial(_usual, make)))
            entered.append(Contender("only decoding", "ceiling", partial(_decoding, root)))
        title = f"Segmentation of CamVid's 480x360 frames as {name}: zoom, crop to 224 and flip"
        yield race(title, "images", entered, headline)
    root = _write_coco(folders)
    ours = partial(_ours, DetectionDataModule, folders, data_dir=root, path=root / "boxes.json")
    title = "Detection on COCO: zoom, crop to 224 and flip"
    yield race(title, "images", contenders(ours, partial(_boxed, root), root, "boxes"))
    root = folders.scratch / "views"
    for copy in range(_COPIES // 4):
        shutil.copytree(folders.samples / "photos", root / str(copy), ignore=shutil.ignore_patterns("*.txt"))
    for jitter, work in (False, "crop to 224 and flip"), (True, "crop to 224, colour jitter and flip"):
        ours = partial(_ours, ImageFolderDataModule, folders, data_dir=root, views=2, color_jitter=0.4 * jitter)
        entered = contenders(ours, partial(_two_views, root, jitter), root, "jitter" if jitter else "views")
        yield race(f"Two views of JPEGs: {work}", "images", entered)
