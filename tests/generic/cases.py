"""RecordsDataModule's lines of the contract suite: one for each container."""

import io
from functools import partial

import numpy as np
from PIL import Image

import datamodules as dm
from tests.vision import layouts, shards, tables


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)))[:8, :8]


def captioned(root):
    files = tables.write_tables(root / "data")
    columns = {
        "image": dm.ImageColumn("id", image_size=files.pop("image_size")),
        "caption": dm.TextColumn("caption"),
        "measures": dm.TableColumns(["price", "weight"], standardize=True),
    }
    for path in files["path"], files["test_path"]:
        header, *lines = path.read_text().splitlines()
        rows = (f"{line},A {'very ' * (number % 4)}small photo\n" for number, line in enumerate(lines))
        path.write_text(f"{header},caption\n{''.join(rows)}")
    return partial(dm.RecordsDataModule, **files, columns=columns)


def decoded(root):
    files = shards.write_splits(root / "data")
    del files["image_size"]
    return partial(dm.RecordsDataModule, **files, columns={"corner": dm.FileColumn("jpg", decode=pixels)})


def in_folders(root):
    columns = {"image": dm.ImageColumn(image_size=24)}
    return partial(dm.RecordsDataModule, data_dir=layouts.write_splits(root / "data"), columns=columns)


CASES = {"Records from a table": captioned, "Records from shards": decoded, "Records from folders": in_folders}
