"""One `ImageColumn` from each container, against the DataModule that is written for images in a table."""

import tarfile
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

from benchmarks import set_ups
from benchmarks.images import write_photos
from benchmarks.measure import Folders
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race
from datamodules import ImageColumn, ImageTableDataModule, RecordsDataModule


def _ours(kind: type, root: Path, path: Path, **options: Any) -> Settings:
    return set_ups.ours(kind, data_dir=root, path=path, cache_dir=root.parent, val_split=0, batch_size=64, **options)


def _write_shard(photos: list[Path], path: Path) -> None:
    classes = sorted({photo.parent for photo in photos})
    with tarfile.open(path, "w") as shard:
        for number, photo in enumerate(photos):
            for ending, content in ("jpg", photo.read_bytes()), ("cls", b"%d" % classes.index(photo.parent)):
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(content)
                shard.addfile(member, BytesIO(content))


def run(folders: Folders) -> Iterator[Race]:
    """Race on the same JPEGs."""
    root = write_photos(folders, folders.scratch / "records")
    photos, table, shard = sorted(root.glob("*/*.jpg")), root.with_suffix(".csv"), root.with_suffix(".tar")
    table.write_text("image,label\n" + "".join(f"{path.relative_to(root)},{path.parent.name}\n" for path in photos))
    _write_shard(photos, shard)
    records = partial(_ours, RecordsDataModule, root, columns={"image": ImageColumn(**set_ups.IMAGENET)})
    contenders = [
        Contender("RecordsDataModule, from a table", "ours", partial(records, table)),
        Contender("RecordsDataModule, from class folders", "other", partial(records, root)),
        Contender("RecordsDataModule, from a shard", "other", partial(records, shard)),
        Contender(
            "ImageTableDataModule", "other", partial(_ours, ImageTableDataModule, root, table, **set_ups.IMAGENET)
        ),
    ]
    yield race("One image column from each container", "images", contenders)
