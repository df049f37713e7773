"""The options of all that turns whole examples into tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from datamodules.checks import Checked, Found, declared
from datamodules.columns.tokens.loading import TOKENIZERS, is_tokenizer


@dataclass(kw_only=True, eq=False, repr=False)
class TokenizerOptions:
    """The tokenizer, and the length of a row."""

    tokenizer: str | Path | None = declared(None, own_check=True)
    """A Hugging Face name, or the folder of a saved tokenizer; from Python also a tokenizer. By default, text is read
    as bytes."""

    seq_length: int | None = Found()  # type: ignore[assignment]
    """The most tokens in a row. By default, the tokenizer's limit, else 512, and 2,048 for bytes."""

    on_too_long: Literal["error", "truncate", "drop"] | None = None
    """What to do with a longer text. `truncate` keeps its start, and of a pair cuts the longer one first. By default
    they are cut and counted, and more than a tenth of a table is an error. To predict, they are always cut."""


def check_tokenizer(options: Checked) -> None:
    """Refuse wrong `TokenizerOptions`."""
    tokenizer, length = options.as_given("tokenizer"), options.as_given("seq_length")
    options.require("tokenizer", tokenizer is None or is_tokenizer(tokenizer), TOKENIZERS)
    options.require("seq_length", length is None or length >= 2, "a whole number from 2 up")
