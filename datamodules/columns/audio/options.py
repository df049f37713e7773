"""The options of sound, and their checks."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from datamodules.checks import Checked, Found, declared, is_number, numbers_in
from datamodules.columns.audio.augment import Amounts


@dataclass(kw_only=True, eq=False, repr=False)
class AudioOptions(Checked):
    """The options that audio DataModules and `AudioColumn` share."""

    preprocessing: str | Path | None = None
    """A pretrained model of Hugging Face, such as `openai/whisper-tiny`, or its folder or URL. Batches then hold what
    that model takes, at its sample rate."""
    sample_rate: int | None = Found()  # type: ignore[assignment]
    """Samples in each second of a batch. By default, 16,000, or that of `preprocessing`."""
    duration: float | None = None
    """The seconds to take of each clip: a random stretch in training, and the centre in evaluation. A shorter clip is
    padded. By default, clips are whole, and padded to the batch's longest."""

    speed: float | list[float] | None = None
    """Play each training clip faster or slower, which shifts its pitch too. `0.1` is from 0.9 to 1.1, and a number
    above 0.5 is up to that factor either way. Two numbers are a range, and more are choices."""
    gain_db: float | list[float] | None = None
    """Make each training clip louder or quieter, by up to this many decibels. Two numbers are a range, and more are
    choices. It is undone if `preprocessing` normalises each clip, as wav2vec2's does."""
    train_transform: Callable[..., Any] | None = declared(None, missed="in training")
    """A function of each training waveform, a mono float32 array, after `speed` and `gain_db`. It also gets the sample
    rate if it takes that. The global generators are seeded for each sample."""
    eval_transform: Callable[..., Any] | None = None
    """The same for validation, test and prediction."""
    spec_augment: bool | float = False
    """Mask two bands of frequencies and two spans of time in each training clip. A number is the strength, up to 4,
    and true is 1."""

    on_bad_audio: Literal["error", "skip", "drop"] = "error"
    """Stop with the name of a file that cannot be read, or with `skip` check all files once and leave those out.
    `drop` is the same."""


def check_audio(options: Checked) -> None:
    """Refuse wrong `AudioOptions`."""
    options.require_whole(1, "sample_rate")
    duration = options.as_given("duration")
    options.require("duration", duration is None or duration > 0, "a number of seconds above 0")
    gains, speeds = gains_of(options), speeds_of(options)
    lists = "or a list: the least and the most, or three or more to choose from"
    options.require("gain_db", _is_within(gains, -120, 120), f"a number of decibels from 0 to 120, {lists}")
    options.require("speed", _is_within(speeds, 0.25, 4), f"a share such as 0.1, a factor up to 4, {lists}")
    options.require("spec_augment", 0 <= options.as_given("spec_augment") <= 4, "true, or a strength from 0 to 4")


def gains_of(options: Checked) -> Amounts | None:
    """Return the decibels that `gain_db` stands for."""
    given = options.as_given("gain_db")
    return _amounts((-given, given) if is_number(given) else given)


def speeds_of(options: Checked) -> Amounts | None:
    """Return the factors that `speed` stands for."""
    if is_number(given := options.as_given("speed")):
        given = (1 - given, 1 + given) if given <= 0.5 else sorted((given, 1 / given))
    return _amounts(given)


def _amounts(given: Any) -> Amounts | None:
    if given is None:
        return None
    return Amounts(() if (numbers := numbers_in(given)) is None else tuple(numbers.tolist()))


def _is_within(amounts: Amounts | None, least: float, most: float) -> bool:
    if amounts is None:
        return True
    values = amounts.values
    return (
        bool(values) and least <= min(values) and max(values) <= most and (len(values) != 2 or values[0] <= values[1])
    )
