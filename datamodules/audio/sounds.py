"""What the DataModules of sound share."""

from dataclasses import dataclass
from typing import ClassVar

from datamodules.columns import Column
from datamodules.columns.audio.column import AudioColumn
from datamodules.columns.audio.options import AudioOptions, check_audio
from datamodules.core import RowsDataModule

AUDIO = "audio"
"""The key of the column."""


@dataclass(kw_only=True, eq=False, repr=False)
class SoundDataModule(AudioOptions, RowsDataModule):
    """Rows that each have a clip."""

    audio_column: str | None = None
    """The column that holds the sounds, or their file names from `data_dir` on. In folders and shards, their ending.
    By default, the only one that holds files or has a name such as `audio` or `audio_filepath`."""
    batch_size: int = 32
    """The clips in each device's batch."""

    naming_options: ClassVar = {AUDIO: "audio_column"}
    set_by_pretrained = "preprocessing"

    def check_options(self) -> None:
        super().check_options()
        check_audio(self)

    def new_columns(self) -> dict[str, Column]:
        return {AUDIO: AudioColumn.taking(self, self.setting_of(AUDIO), name=self.audio_column)}

    @property
    def sound_column(self) -> AudioColumn:
        """What reads the clips."""
        column = self.placed_columns[AUDIO]
        assert isinstance(column, AudioColumn)
        return column

    @property
    def skipped_audio(self) -> list[str]:
        """The clips that `on_bad_audio` has left out of the splits used so far."""
        return sorted(self.sound_column.skipped)

    def found_sample_rate(self) -> int:
        """Return what `sample_rate` reads as when it is not given."""
        return self.sound_column.rate
