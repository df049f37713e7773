"""JPEG folders with a random resized crop to 224, as they are and decoded beforehand."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import cpu_count
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks import set_ups
from benchmarks.cifar import ffcv_settings
from benchmarks.measure import Folders, Repeated, Turn, epochs
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race
from benchmarks.set_ups import counted, data_loaders, normaliser, worker_counts
from datamodules import ImageFolderDataModule
from datamodules.columns.image.augment.crops import CROP_DRAWS, random_crop

MEAN, STD = ImageFolderDataModule.pixel_mean, ImageFolderDataModule.pixel_std
_BATCH, _COPIES = 64, 16


def write_photos(folders: Folders, root: Path) -> Path:
    """Fill class folders with copies of the sample photographs."""
    for photo in folders.samples.glob("photos/*/*.jpg"):
        (root / photo.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(_COPIES):
            shutil.copyfile(photo, root / photo.parent.name / f"{copy}_{photo.name}")
    return root


def _written_as_ffcv_does(root: Path, copy: Path) -> Path:
    """FFCV cannot keep a JPEG's bytes. Its writer compresses it again, at quality 90 and with less colour detail."""
    for path in root.glob("*/*.jpg"):
        (copy / path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).save(copy / path.parent.name / path.name, quality=90, subsampling="4:2:0")
    return copy


def usual_recipe(side: int = 224) -> Any:
    """torchvision's transforms, as tutorials give them."""
    crop = [transforms.RandomResizedCrop(side), transforms.RandomHorizontalFlip()]
    return transforms.Compose([*crop, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])


def _ours(root: Path, cache: bool) -> Settings:
    options: Any = {"data_dir": root, "cache_dir": root.parent, "val_split": 0, "batch_size": _BATCH, "cache": cache}
    return set_ups.ours(ImageFolderDataModule, **options, **set_ups.IMAGENET)


def image_reader(root: Path, cache: bool, read: Any, convert: Any) -> Any:
    """With `cache`, a peer's images wait in memory, decoded and as small as those of our cache."""
    if not cache:
        return read
    paths, shrink = map(str, root.glob("*/*.jpg")), transforms.Resize(256)
    return {path: convert(shrink(Image.open(path).convert("RGB"))) for path in paths}.__getitem__


def _torchvision(root: Path, cache: bool) -> Settings:
    read = image_reader(root, cache, lambda path: Image.open(path).convert("RGB"), Image.Image.copy)
    return data_loaders(ImageFolder(root, usual_recipe(), loader=read), _BATCH, least=cpu_count())


def _tuned_torchvision(root: Path, cache: bool) -> Settings:
    """What its guide advises: v2, on tensors of bytes whose channels lie last in memory, and floats at the end."""
    read = image_reader(root, cache, decode_image, lambda image: torch.from_numpy(np.array(image)).permute(2, 0, 1))
    data = ImageFolder(root, v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]), loader=read)
    return data_loaders(data, _BATCH, least=cpu_count(), finish=normaliser(MEAN, STD), note="v2 on tensors")


def _albumentations(root: Path, cache: bool) -> Settings:
    a, cv2 = set_ups.albumentations()
    steps, normalised = a.Compose([a.RandomResizedCrop((224, 224)), a.HorizontalFlip()]), normaliser(MEAN, STD)
    read = image_reader(root, cache, lambda path: cv2.imread(path, cv2.IMREAD_COLOR_RGB), np.array)
    data = ImageFolder(root, lambda image: steps(image=image)["image"], loader=read)

    def finish(batch: Any) -> Any:
        return normalised((batch[0].permute(0, 3, 1, 2), batch[1]))

    return data_loaders(data, _BATCH, least=cpu_count(), finish=finish, note="not antialiased")


def _timm(root: Path) -> Settings:
    from timm.data import create_dataset, create_loader

    data = create_dataset("", str(root))
    options: dict[str, Any] = {"color_jitter": None, "interpolation": "bilinear", "device": torch.device("cpu")}

    def set_up(workers: int) -> Turn:
        loader = create_loader(data, 224, _BATCH, is_training=True, use_prefetcher=True, num_workers=workers, **options)
        return epochs(loader, len(data) // _BATCH * _BATCH, threads=1)

    return {counted(workers, "worker"): partial(set_up, workers) for workers in worker_counts(cpu_count())}


def _spdl(root: Path) -> Settings:
    """As its guide advises: threads, FFmpeg's filters for the crop and the flip, and no tensor for a single image."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    samples, random = ImageFolder(root).samples, np.random.default_rng()
    sizes, normalised = [Image.open(path).size[::-1] for path, _ in samples], normaliser(MEAN, STD)

    def frame(index: int, draws: list[float]) -> Any:
        top, left, height, width, _ = random_crop(*sizes[index], 0.08, draws[1:])
        filters = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear{',hflip' * (draws[0] < 0.5)}"
        return spdl.io.decode_packets(spdl.io.demux_image(samples[index][0]), f"{filters},format=rgb24")

    def load(indices: list[int]) -> Any:
        frames = list(map(frame, indices, random.random((len(indices), 1 + CROP_DRAWS)).tolist()))
        images = spdl.io.to_torch(spdl.io.convert_frames(frames)).permute(0, 3, 1, 2)
        return images, torch.tensor([samples[index][1] for index in indices])

    def batches(threads: int) -> Iterator[Any]:
        stages = PipelineBuilder().add_source(random.permutation(len(samples)).tolist()).aggregate(_BATCH)
        pipeline = stages.pipe(load, concurrency=threads).add_sink(2).build(num_threads=threads)
        with pipeline.auto_stop():
            yield from map(normalised, pipeline)

    return {
        counted(n, "thread"): partial(epochs, Repeated(partial(batches, n)), len(samples), threads=1, warm=False)
        for n in worker_counts(cpu_count())
    }


def _ffcv(root: Path, cache: bool) -> Settings:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from ffcv.transforms import RandomHorizontalFlip
    from ffcv.writer import DatasetWriter

    data, path = ImageFolder(root), str(root.parent / "photos.beton")
    field = RGBImageField("raw", max_resolution=384) if cache else RGBImageField("jpg")  # 384x256, as in our cache.
    DatasetWriter(path, {"image": field, "label": IntField()}).from_indexed_dataset(data)

    def crop() -> list[Any]:
        return [RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip()]

    ways = ffcv_settings(path, crop, len(data), _BATCH, MEAN, STD)
    if cache:
        return ways
    share = Path(path).stat().st_size / sum(Path(file).stat().st_size for file, _ in data.samples)
    return {f"{name}, on its own copy of {share:.0%} the size": way for name, way in ways.items()}


def _floats() -> Settings:
    return set_ups.copying(np.ones((8 * _BATCH, 3, 224, 224), np.uint8), _BATCH, np.float32)


def run(folders: Folders) -> Iterator[Race]:
    """Race on the files, and then on their decoded pixels."""
    root = write_photos(folders, folders.scratch / "photos")
    files = sorted(root.glob("*/*.jpg"))

    def contenders(cache: bool) -> list[Contender]:
        return [
            Contender("datamodules" + ", `cache`" * cache, "ours", partial(_ours, root, cache)),
            Contender("torchvision", "usual", partial(_torchvision, root, cache)),
            Contender("torchvision, tuned", "peer", partial(_tuned_torchvision, root, cache)),
            Contender("albumentations", "peer", partial(_albumentations, root, cache)),
            Contender("FFCV", "peer", partial(_ffcv, root, cache)),
        ]

    smaller = _written_as_ffcv_does(root, folders.scratch / "smaller")
    others = [
        Contender("timm", "peer", partial(_timm, root)),
        Contender("SPDL", "peer", partial(_spdl, root)),
        Contender("datamodules, on JPEGs like FFCV's", "other", partial(_ours, smaller, False)),
        Contender("only decoding", "ceiling", partial(set_ups.decoding, files)),
    ]
    title = f"{len(files):,} JPEGs of about 500x333: random resized crop to 224, batches of {_BATCH}"
    yield race(title, "images", contenders(False) + others, "JPEGs, crop to 224")
    ceiling = Contender("bytes to floats, on one core", "ceiling", _floats)
    title = "The same, decoded beforehand to a short side of 256"
    yield race(title, "images", [*contenders(True), ceiling], "The same, decoded once")
