"""Images with captions give the same batches from each layout, on disk and in a bucket."""

from functools import partial

import datamodules as dm
from tests.remote.families import moved
from tests.support.training import epoch_of
from tests.vision import captioned


def test_neither_the_layout_nor_its_place_changes_a_batch(s3, tmp_path):
    root, make = tmp_path / "files", partial(dm.ImageTextDataModule, image_size=16, num_workers=0, val_split=3)
    layouts = "table", "metadata", "parquet", "coco", "folder", "img2dataset"
    local = [partial(make, **getattr(captioned, name)(root / name, captioned.pairs(12))) for name in layouts]
    url = s3.upload(root)
    modules = (each() for each in (local[0], *(moved(own, root, url, storage_options=s3.options) for own in local)))
    first, *others = ([epoch_of(module.train_dataloader()), epoch_of(module.val_dataloader())] for module in modules)
    assert [other == first for other in others] == [True] * len(layouts)
