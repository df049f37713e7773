"""Sound: clips with labels, and speech with transcripts."""

from datamodules.audio.classification import AudioDataModule
from datamodules.audio.speech import SpeechDataModule

__all__ = ["AudioDataModule", "SpeechDataModule"]
