"""Segmentation, detection and two views, against torchvision's v2 transforms."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection, ImageFolder, wrap_dataset_for_transforms_v2
from torchvision.transforms import v2

from benchmarks.measure import Folders, Table, best_of, race, rate, worker_counts
from datamodules import DetectionDataModule, ImageFolderDataModule, SegmentationDataModule

_BATCH, _SIZE, _COPIES = 32, 224, 20
_ZOOM = 1.5**-0.5, 0.3**-0.5  # Our default `crop_scale`, as factors of a side.
_FINISH = [
    v2.RandomHorizontalFlip(),
    v2.ToImage(),
    v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True),
    v2.Normalize(ImageFolderDataModule.pixel_mean, ImageFolderDataModule.pixel_std),
]


def _ours(kind: type, folders: Folders, **options: Any) -> tuple[float, str]:
    module = kind(cache_dir=folders.scratch, val_split=0, batch_size=_BATCH, image_size=_SIZE, **options)
    loader = module.train_dataloader()
    return rate(loader, len(loader.dataset), seconds=5), f"{loader.num_workers} threads"


def _theirs(make: Callable[[list[Any]], Dataset], collate: Any = None) -> tuple[float, str]:
    """Try the transforms on Pillow images and on tensors, at each number of workers."""
    results = []
    for kind, first in ("Pillow images", []), ("tensors", [v2.ToImage()]):
        data: Any = make(first)

        def measure(workers: int, data: Any = data) -> float:
            loader = DataLoader(data, _BATCH, True, num_workers=workers, collate_fn=collate, persistent_workers=True)
            return rate(loader, len(data))

        results.append(best_of(measure, worker_counts(2), f"workers, {kind}"))
    return max(results)


def _zoomed(first: list[Any], *last: Any) -> Any:
    fill: Any = {tv_tensors.Mask: 255, "others": 0}
    zoom = v2.ScaleJitter((_SIZE, _SIZE), _ZOOM), v2.RandomCrop(_SIZE, pad_if_needed=True, fill=fill)
    return v2.Compose([*first, *zoom, *_FINISH, *last])


class _Pairs(Dataset):
    def __init__(self, root: Path, first: list[Any]) -> None:
        self._files = list(zip(sorted(root.glob("images/*")), sorted(root.glob("masks/*")), strict=True))
        self._transform = _zoomed(first)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Any:
        image, mask = map(Image.open, self._files[index])
        return self._transform(image, tv_tensors.Mask(mask))


def _coco(root: Path, first: list[Any]) -> Dataset:
    data = CocoDetection(root, str(root / "boxes.json"), transforms=_zoomed(first, v2.SanitizeBoundingBoxes()))
    return wrap_dataset_for_transforms_v2(data, target_keys=["boxes", "labels"])


def _with_boxes(samples: list[Any]) -> Any:
    return torch.stack([image for image, _ in samples]), [target for _, target in samples]


def _two_views(root: Path, jitter: bool, first: list[Any]) -> Dataset:
    colour = [v2.ColorJitter(0.4, 0.4, 0.4, 0.2)] * jitter
    prepare, view = v2.Compose([*first, v2.Identity()]), v2.Compose([v2.RandomResizedCrop(_SIZE), *colour, *_FINISH])
    return ImageFolder(root, lambda image: torch.stack([view(whole := prepare(image)), view(whole)]))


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


def run(folders: Folders) -> Iterator[Table]:
    """Race on CamVid as PNG and as JPEG, on COCO, and on two views of photographs."""

    def table(title: str, ours: Callable[..., Any], theirs: Callable[[], Any]) -> Table:
        contenders: dict[str, Callable[[], Any]] = {
            "datamodules": ours,
            "datamodules, `cache`": partial(ours, cache=True),
            "torchvision v2": theirs,
        }
        return race(title, "Images/s", contenders)

    for name, suffix in ("JPEGs", ".jpg"), ("PNGs", ".png"):
        root = _write_camvid(folders, suffix)
        ours = partial(_ours, SegmentationDataModule, folders, data_dir=root, ignore_index=11)
        title = f"Segmentation of CamVid's 480x360 frames as {name}: zoom, crop to 224 and flip"
        yield table(title, ours, partial(_theirs, partial(_Pairs, root)))
    root = _write_coco(folders)
    ours = partial(_ours, DetectionDataModule, folders, data_dir=root, path=root / "boxes.json")
    yield table(
        "Detection on COCO: zoom, crop to 224 and flip", ours, partial(_theirs, partial(_coco, root), _with_boxes)
    )
    root = folders.scratch / "views"
    for copy in range(_COPIES // 2):
        shutil.copytree(folders.samples / "photos", root / "all" / str(copy), ignore=shutil.ignore_patterns("*.txt"))
    for jitter, work in (False, "crop to 224 and flip"), (True, "crop to 224, colour jitter and flip"):
        ours = partial(_ours, ImageFolderDataModule, folders, data_dir=root / "all", views=2, color_jitter=0.4 * jitter)
        yield table(f"Two views of JPEGs: {work}", ours, partial(_theirs, partial(_two_views, root / "all", jitter)))
