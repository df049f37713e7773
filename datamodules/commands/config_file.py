"""Save a run's config in its log folder."""

import os
from itertools import chain, count
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser

from datamodules.commands.inputs import Inputs
from datamodules.storage.outputs import objection_to, protecting, writing
from datamodules.storage.urls import parse_url, redacted


class ConfigSaver(Callback):
    """Writes `config.yaml`, or `config_1.yaml` and so on if that is the user's, as it may be with no logger."""

    def __init__(self, parser: LightningArgumentParser, config: Namespace, inputs: Inputs) -> None:
        self._text = parser.dump(config, skip_none=False)  # The parser could not be sent to a spawned rank.
        self._inputs = inputs
        self.path: str | None = None
        """Where the first rank has saved it."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        folder = str(trainer.log_dir)  # Every rank must ask, since the answer is broadcast.
        if trainer.is_global_zero and not self.path:
            with protecting(self._inputs):
                self.path = _save(self._text, folder)
            if Path(self.path).name != "config.yaml":
                print(f"Left config.yaml as it is, and saved this run's config in {redacted(self.path)}")

    def save_beside(self, checkpoint: str) -> str:
        """Save it again under a checkpoint's name, and return where."""
        with protecting(self._inputs):
            return _save(self._text, os.path.dirname(checkpoint), Path(checkpoint).stem)


def _save(text: str, folder: str, stem: str = "config") -> str:
    names = chain([f"{stem}.yaml"], (f"{stem}_{number}.yaml" for number in count(1)))
    if parse_url(folder):  # A store keeps no marks, so nothing is replaced there.
        store: Any = get_filesystem(folder)
        url = next(url for name in names if not store.exists(url := f"{folder.rstrip('/')}/{name}"))
        store.makedirs(folder, exist_ok=True)
        store.pipe_file(url, text.encode())
        return url
    path = next(path for name in names if not objection_to(path := Path(folder, name)))
    with writing(path, "--trainer.default_root_dir") as unfinished:
        unfinished.write_text(text, encoding="utf-8")
    return str(path)
