"""The options of sound, and their checks."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from datamodules.checks import Checked, Found, declared


@dataclass(kw_only=True, eq=False, repr=False)
class AudioOptions(Checked):
    """The options that audio DataModules and `AudioColumn` share."""

    preprocessing: str | Path | None = None
    """A pretrained model of Hugging Face, such as `openai/whisper-tiny`, or its folder. Batches then hold what that
    model takes, at its sample rate."""
    sample_rate: int | None = Found()  # type: ignore[assignment]
    """Samples in each second of a batch. By default, 16,000, or that of `preprocessing`."""
    duration: float | None = None
    """The seconds to take of each clip: a random stretch in training, and the centre in evaluation. A shorter clip is
    padded. By default, clips are whole, and padded to the batch's longest."""

    train_transform: Callable[..., Any] | None = declared(None, missed="in training")
    """A function of each training waveform, a mono float32 array at `sample_rate`. The global generators are seeded
    for each sample."""

    on_bad_audio: Literal["error", "skip", "drop"] = "error"
    """Stop with the name of a file that cannot be read, or with `skip` check all files once and leave those out.
    `drop` is the same."""


def check_audio(options: Checked) -> None:
    """Refuse wrong `AudioOptions`."""
    options.require_whole(1, "sample_rate")
    duration = options.as_given("duration")
    options.require("duration", duration is None or duration > 0, "a number of seconds above 0")
