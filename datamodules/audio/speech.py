"""Speech with transcripts."""

from dataclasses import dataclass
from typing import ClassVar

from numpy.typing import ArrayLike

from datamodules.audio.sounds import AUDIO, SoundDataModule
from datamodules.columns import Column
from datamodules.columns.tokens.transcripts import TranscriptColumn, TranscriptOptions
from datamodules.core import as_list

TEXT = "text"
"""The key of the column."""


@dataclass(kw_only=True, eq=False, repr=False)
class SpeechDataModule(TranscriptOptions, SoundDataModule):
    """Speech with transcripts, from a table, a NeMo manifest, Parquet, folders or tar shards."""

    text_columns: list[str] | str | None = None
    """The column of transcripts. By default, `text`, `sentence`, `transcript`, `transcription`, `normalized_text` or
    `txt`."""

    naming_options: ClassVar = {AUDIO: "audio_column", TEXT: "text_columns"}
    inapplicable: ClassVar = {"duration": "a clip is never cut while its transcript stays whole"}

    def check_options(self) -> None:
        super().check_options()
        self.require("text_columns", self.text_columns is None or len(as_list(self.text_columns)) == 1, "one column")

    def new_columns(self) -> dict[str, Column]:
        return super().new_columns() | {
            TEXT: TranscriptColumn.taking(self, self.setting_of(TEXT), name=self.text_columns)
        }

    @property
    def transcript_column(self) -> TranscriptColumn:
        """What turns the transcripts into labels."""
        column = self.placed_columns[TEXT]
        assert isinstance(column, TranscriptColumn)
        return column

    def decode(self, ids: ArrayLike) -> str:
        """Return the text of one row of labels, without special tokens."""
        return self.transcript_column.decode(ids)
