"""What the baselines ask of the Trainer's DataModule. Each protocol is optional, unless a method says otherwise."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from lightning.pytorch import LightningDataModule, LightningModule

from datamodules.index import Floats


@runtime_checkable
class NamesLoaders(Protocol):
    """Has several loaders for evaluation, under whose names the metrics are logged."""

    def loader_names(self, name: str) -> list[str] | None:
        """Name each "val" or "test" loader."""


@runtime_checkable
class MeasuresTargets(Protocol):
    """Knows the scale of a regression's targets."""

    def target_statistics(self) -> tuple[Floats, Floats]:
        """Return each target's mean and standard deviation on the train split."""


class Invertible(Protocol):
    """A scaling of named tensors."""

    def invert(self, tensors: Mapping[str, torch.Tensor], batch: Any, /) -> dict[str, torch.Tensor]:
        """Return those of this batch in their own units."""


@runtime_checkable
class Standardizes(Protocol):
    """May scale its labels, which predictions undo."""

    @property
    def standardizer(self) -> Invertible | None:
        """The scaling, or None if there is none."""


class SavesTokenizer(Protocol):
    """What `save_pretrained` needs."""

    def save_tokenizer(self, folder: str | Path) -> None:
        """Write the tokenizer as transformers does."""


class NamesTargets(Protocol):
    """What a classifier's `save_pretrained` needs."""

    @property
    def label_names(self) -> list[str] | None:
        """The names of a regression's targets."""

    @property
    def predicted_classes(self) -> list[str] | None:
        """The class of each of the model's outputs."""


class NamesOutputs(NamesTargets, SavesTokenizer, Protocol):
    """What a text classifier's `save_pretrained` needs."""


def data_of(model: LightningModule) -> LightningDataModule | None:
    """Return the DataModule of the model's Trainer, or None if that was given loaders."""
    return model.trainer.datamodule  # type: ignore[attr-defined]
