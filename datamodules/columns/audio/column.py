"""The column of sound."""

from dataclasses import dataclass, field

from datamodules.columns.audio.clips import SOUNDS, Clips
from datamodules.columns.audio.options import AudioOptions, check_audio
from datamodules.columns.audio.recipe import AudioRecipe
from datamodules.columns.column import Column
from datamodules.loader import Source, Split
from datamodules.rows import Files, WantedFiles

_USUAL_RATE = 16000


@dataclass(eq=False)
class AudioColumn(AudioOptions, Column):
    """Sound files, as a dict of mono float32 `input_values` and an `attention_mask`, padded on the right."""

    name: str | None = field(default=None, kw_only=False)
    """A table's column that names or holds the files. In folders and shards, their ending, such as `left.flac`. By
    default, the only one that has sound."""

    def check_options(self) -> None:
        super().check_options()
        check_audio(self)

    def found_sample_rate(self) -> int:
        """Return what `sample_rate` reads as when it is not given."""
        return _USUAL_RATE

    @property
    def rate(self) -> int:
        """The samples in each second of a batch."""
        return int(self.as_given("sample_rate") or self.found_sample_rate())

    def wanted(self) -> WantedFiles:
        return WantedFiles(self.name, SOUNDS, "name", self.on_bad_audio != "error")

    def open(self, field: Files, train: Source | None) -> Clips:
        return Clips(field, self.rate)

    def recipe(self, split: Split, training: bool) -> AudioRecipe:
        assert isinstance(split.source, Clips)
        return AudioRecipe(split.source, round(self.duration * self.rate) if self.duration else None, training)

    def runs_user_code(self) -> bool:
        return self.train_transform is not None
