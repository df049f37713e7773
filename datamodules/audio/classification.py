"""Sounds with labels."""

from dataclasses import dataclass

from datamodules.audio.sounds import SoundDataModule
from datamodules.core import LabelOptions, check_labels


@dataclass(kw_only=True, eq=False, repr=False)
class AudioDataModule(LabelOptions, SoundDataModule):
    """Sounds with a class, several tags or numbers to predict, from class folders, a table, Parquet or tar shards."""

    baseline = "datamodules.models.AudioClassifier"
    labels_are = "needed"
    linked_to_model = ("num_classes", "task", "num_outputs", "sample_rate")

    def check_options(self) -> None:
        super().check_options()
        check_labels(self)
