"""Sound: clips with labels, and speech with transcripts."""

from datamodules.audio.classification import AudioDataModule

__all__ = ["AudioDataModule"]
