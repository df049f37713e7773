"""Images with captions, against the same photographs in class folders."""

import json
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import cpu_count
from torch.utils.data import default_collate
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks import set_ups
from benchmarks.images import MEAN, STD, image_reader, write_photos
from benchmarks.measure import Folders
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race
from datamodules import ImageFolderDataModule, ImageTextDataModule

_BATCH, _CAPTIONS = 64, 5
_TOKENIZER = "google-bert/bert-base-uncased"


def write_captioned(folders: Folders) -> Path:
    """Give each photograph five of COCO's captions, in a table beside their class folders."""
    root = write_photos(folders, folders.scratch / "captioned")
    notes, rows = json.loads((folders.samples / "coco/captions_val2017.json").read_bytes())["annotations"], []
    for number, photo in enumerate(sorted(root.glob("*/*.jpg"))):
        with photo.open("ab") as file:  # Copies would be one sample. A decoder stops before these bytes.
            file.write(b"%d" % number)
        chosen = random.Random(number).sample(notes, _CAPTIONS)
        rows += [(photo.relative_to(root), note["caption"]) for note in chosen]
    pd.DataFrame(rows, columns=["image", "caption"]).to_csv(root.with_suffix(".csv"), index=False)
    return root


def _ours(kind: type, root: Path, cache: bool, **options: Any) -> Settings:
    options |= set_ups.IMAGENET | {"val_split": 0, "batch_size": _BATCH, "cache": cache}
    return set_ups.ours(kind, data_dir=root, cache_dir=root.parent, **options)


def _torchvision(root: Path, cache: bool) -> Settings:
    """Tuned as for images alone. The captions are tokenised beforehand, so a batch only chooses and pads them."""
    from transformers import AutoTokenizer

    read = image_reader(root, cache, decode_image, lambda image: torch.from_numpy(np.array(image)).permute(2, 0, 1))
    data = ImageFolder(root, v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]), loader=read)
    data.samples = [(path, number) for number, (path, _) in enumerate(data.samples)]
    captions = pd.read_csv(root.with_suffix(".csv")).caption.tolist()
    tokens = AutoTokenizer.from_pretrained(_TOKENIZER)(captions, padding=True, return_tensors="pt")

    def collate(samples: list[Any]) -> Any:
        images, numbers = default_collate(samples)
        rows = _CAPTIONS * numbers + torch.randint(_CAPTIONS, numbers.shape)
        width = (mask := tokens.attention_mask[rows]).sum(1).max()
        return images, tokens.input_ids[rows, :width], mask[:, :width]

    finish = set_ups.normaliser(MEAN, STD)
    return set_ups.data_loaders(data, _BATCH, least=cpu_count(), finish=finish, collate_fn=collate)


def run(folders: Folders) -> Iterator[Race]:
    """Race on the files, and then on their decoded pixels."""
    root = write_captioned(folders)
    captioned = partial(_ours, ImageTextDataModule, path=root.with_suffix(".csv"), tokenizer=_TOKENIZER)
    for cache, title in (False, "JPEGs with five captions each"), (True, "The same with captions, decoded beforehand"):
        contenders = [
            Contender("ImageTextDataModule", "ours", partial(captioned, root, cache)),
            Contender(
                "ImageFolderDataModule, without text", "other", partial(_ours, ImageFolderDataModule, root, cache)
            ),
            Contender("torchvision's ImageFolder, tuned, with tokens", "peer", partial(_torchvision, root, cache)),
        ]
        yield race(title, "images", contenders, rounds=31)  # A gap of a few percent is within the noise of fewer.
