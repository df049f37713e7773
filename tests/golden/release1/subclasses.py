"""A user's program that overrides every hook of release 1. It follows today's names, and its batches never change."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from datamodules import BaseDataModule, ImageArray, ImageDataModule, LoaderWrapper, Recipe, Source, Split
from datamodules.index.keys import uniform
from datamodules.index.orders import ShuffledOrder
from datamodules.storage.download import Archive


class Ramps(Source):
    class_names = ("low", "high")

    def __init__(self, count, length):
        self.labels, self.groups = np.arange(count) % 2, np.arange(count) // 3
        self.signals = (np.arange(count)[:, None] + np.arange(length) / 8).astype(np.float32)

    def __len__(self):
        return len(self.signals)

    def read(self, indices):
        return self.signals[indices]

    def fingerprint(self):
        return {"total": str(self.signals.sum(dtype=np.float64))}

    def describe(self, index):
        return f"ramp {index}"


class Jittered(Recipe):
    def batch(self, ticket):
        signals, labels = super().batch(ticket)
        return signals + signals.new_tensor(uniform(ticket.keys, "jitter", 1).T) + ticket.after.epoch, labels


class Negated(LoaderWrapper):
    factor = 1

    def attach(self, trainer, split):
        self.factor = -1 if split == "train" else 2

    def iterate(self, batches):
        for signals, labels in batches:
            yield self.factor * signals, labels


@dataclass(kw_only=True, eq=False)
class RampsDataModule(BaseDataModule):
    length: int = 4
    """Points in each ramp."""

    declared_classes = ("low", "high")
    published_sizes = (60, 0, 9)
    baseline = None
    linked_to_model = ("num_classes",)
    most_useful_workers = 1
    inapplicable: ClassVar = {"sampler": "it has an order of its own"}

    def check_options(self):
        super().check_options()
        self.require_whole(2, "length")
        self.require("length", self.length < 9, "under 9")

    def open_source(self, name):
        return {"train": Ramps(60, self.length), "test": [Ramps(9, self.length)]}.get(name)

    def splits_named(self, name):
        return [Split(s.source, np.asarray(s.indices)[1:], s.source_labels) for s in super().splits_named(name)]

    def recipe(self, split, training):
        return Jittered(split.source, split.source_labels) if training else super().recipe(split, training)

    def train_order(self, split):
        return ShuffledOrder(split.indices)

    def runs_user_code(self):
        return False

    def streams(self):
        return set()

    def global_batch(self, name):
        return super().global_batch(name) + 1

    def seed_of(self, name):
        return super().seed_of(name) if name == "train" else 7

    def worker_options(self, name):
        return super().worker_options(name) | {"num_workers": 1}

    def loaders(self, name):
        return [Negated(loader) for loader in super().loaders(name)]

    def fingerprint(self):
        whole = super().fingerprint()
        return whole | {"data": whole["data"] | {"points": self.length}}

    def state_dict(self):
        return super().state_dict() | {"note": "mine"}

    def load_state_dict(self, state_dict):
        assert state_dict["note"] == "mine"
        super().load_state_dict(state_dict)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0] + 1000, batch[1]


@dataclass(kw_only=True, eq=False)
class StripesDataModule(ImageDataModule):
    image_size: int = 8

    declared_classes = ("dark", "light")
    image_shape = (3, 6, 6)
    pixel_mean = (0.5, 0.4, 0.3)
    pixel_std = (0.3, 0.2, 0.1)
    crop_padding = 1
    horizontal_flip = True

    def open_source(self, name):
        if name != "train":
            return None
        (file,) = self.locate(Archive.single("http://127.0.0.1/stripes.npy", None))
        return ImageArray(np.load(file), np.arange(40) % 2)

    def image_facts(self):
        facts = super().image_facts()
        return facts._replace(padding=2 * facts.padding, mean=facts.mean[::-1], std=[2 * s for s in facts.std[::-1]])
