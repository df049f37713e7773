"""A command line for each DataModule, baseline and stored format. Most options are left at their defaults."""

import shlex
import tarfile
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule

from datamodules.models import Detector, Segmenter
from tests.golden.release1.cases import tensors_by_path
from tests.support.cli import run

ARCHIVE = Path(__file__).with_name("stored.tar.xz")
"""The data under `files/`, and what the release wrote for each case under `runs/`."""
SAVED_AT, LAST_STEP = 2, 9
"""Each checkpoint lies inside the first epoch, and the steps after it reach into the second."""

_PUBLISHED = "CIFAR10", "CIFAR100", "SVHN", "MNIST", "FashionMNIST", "ImageNet16", "ImageNet", "Flowers102", "Food101"
_PUBLISHED += "MIT67", "Sport8", "Aircraft", "StanfordCars", "PersonCOCO", "VOCSegmentation"
_CORPORA = "corpora=[files/a.txt,files/b.jsonl] mix_weights=[3,7] splits=[4,1,0] seq_length=24 num_samples=[40,6,null]"
_IMAGES = "ImageTable data_dir=files/table path=files/table/train.csv"

DATA = {
    **{name: f"{name} data_dir=files/{name} download=false" for name in _PUBLISHED},
    "digits": "Digits max_samples=48",
    "runs": "Digits max_samples=48 samples_per_class=2 classes=[1,4,7,8]",
    "folder": "ImageFolder data_dir=files/folder",
    "views": "ImageFolder data_dir=files/folder views=2 image_size=16",
    "zip": "ImageFolder data_dir=files/folder.zip image_size=16",
    "hdf5": "HDF5Image data_dir=files/hdf5",
    "image_classes": _IMAGES,
    "image_tags": f"{_IMAGES} labels=[tags] 'label_separator=\" \"' image_size=16",
    "image_numbers": f"{_IMAGES} labels=[price,weight] image_size=16",
    "window": "ImageTable path=files/parquet/train-*.parquet shuffle_window=16 image_size=16",
    "shards": "WebDataset path=files/shards/train-*.tar",
    "shard_tags": "WebDataset path=files/shards/train-*.tar labels=[json.tags] group_by=json.owner.id image_size=16",
    "masks": "Segmentation data_dir=files/masks image_size=32",
    "boxes": "Detection data_dir=files/boxes path=files/boxes/boxes.json image_size=32",
    "gpt": f"GPT {_CORPORA}",
    "blend": f"GPT {_CORPORA} on_blend_change=continue",
    "bert": f"BERT {_CORPORA}",
    "roberta": f"RoBERTa {_CORPORA}",
    "t5": f"T5 {_CORPORA}",
    "chat": "Chat path=files/chats.jsonl",
    "packed_chat": "Chat path=files/chats.jsonl packing=true seq_length=200",
    "texts": "TextClassification path=files/texts.jsonl",
    "table": "Table path=files/untidy.csv labels=[sold] missing=impute standardize=true",
    "repeats": "Table path=files/repeats.csv labels=[kind]",
    "dated": "Table path=files/dated.csv labels=[load]",
    "horizon": "Table path=files/dated.csv inputs=[load] horizon=2",
    "series": "Table path=files/series.csv time_by=day series_by=shop lookback=3 horizon=2 standardize=true",
    "arrays": "Array path=files/arrays.npz labels=[u]",
    "netcdf": "Array path=files/weather.nc labels=[sst]",
    "zarr": "Array path=files/weather.zarr lookback=2 horizon=1 standardize=true shuffle_window=16",
    "points": "Collocation 'bounds={x: [-1, 1], t: [0, 1]}' steps_per_epoch=5 val_split=4",
    "graphs": "TUGraph name=TOY data_dir=files/graphs download=false",
}

BASELINES = {
    "digits": ".width=2",
    "views": "=datamodules.models.Contrastive .width=2 .embedding_size=4",
    "image_numbers": ".width=2",
    **dict.fromkeys(("gpt", "bert", "t5", "packed_chat", "texts"), ".width=32 .layers=1"),
    "table": ".width=4",
    "series": ".lr=0.01",
    "graphs": ".width=4",
}
"""The cases that train their default model, made small. The others train `Idle`."""

CROSSVAL = (
    *("--data=TableDataModule", "--data.path=files/repeats.csv", "--data.labels=[kind]", "--data.batch_size=8"),
    *("--data.num_folds=3", "--trainer.max_epochs=2", "--model.width=4", "--seed_everything=5"),
)


class Idle(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch, batch_idx):
        return self.weight.sum()

    def validation_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def sketch(batch):
    """Keep each tensor's shape and mean, and its values or, of a large one, 251 that are spread over it."""
    sketches = {}
    for path, tensor in tensors_by_path(batch).items():
        values = tensor.double().flatten()
        some = values if len(values) <= 2048 else values[np.arange(251) * 7919 % len(values)]
        sketches[path] = torch.tensor(tensor.shape), torch.cat([values.nanmean()[None], some]).float()
    return sketches


class Recording(Callback):
    """Notes what the last run was given, and saves `run.ckpt` on the way."""

    seen: ClassVar = {}

    def on_fit_start(self, trainer, pl_module):
        self.seen.update(train=[], val=[], val_split=trainer.datamodule.split_indices("val").tolist())

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.seen["train"].append(sketch(batch))

    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == SAVED_AT:
            trainer.save_checkpoint("run.ckpt")

    def on_validation_start(self, trainer, pl_module):
        self.seen["val"] = []

    def on_validation_batch_start(self, trainer, pl_module, batch, batch_idx, dataloader_idx=0):
        self.seen["val"].append(sketch(batch))


def fit(*args):
    run("fit", *args)
    return dict(Recording.seen)


def arguments(name):
    kind, *options = shlex.split(DATA[name])
    model = [f"--model{option}" for option in BASELINES.get(name, f"={__name__}.Idle").split()]
    return [
        f"--data={kind}DataModule",
        *(f"--data.{option}" for option in ("batch_size=8", "num_workers=0", *options)),
        *model,
        *(f"--trainer.max_steps={LAST_STEP}", "--trainer.num_sanity_val_steps=0", "--trainer.log_every_n_steps=1"),
        *("--trainer.enable_checkpointing=false", f"--trainer.callbacks={__name__}.Recording"),
    ]


def large_weights():
    """Return the shape of each weight of the baselines whose checkpoints are too large to store."""
    models = Segmenter(4), Detector(4, (3, 32, 32))
    return [{name: list(weight.shape) for name, weight in model.state_dict().items()} for model in models]


def unpack(folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
