"""The options of all that turns whole examples into tokens."""

from dataclasses import dataclass
from pathlib import Path

from datamodules.checks import Checked, declared
from datamodules.columns.tokens.loading import TOKENIZERS, is_tokenizer


@dataclass(kw_only=True, eq=False, repr=False)
class TokenizerOptions:
    """The tokenizer, and the length of a row."""

    tokenizer: str | Path | None = declared(None, own_check=True)
    """A Hugging Face name, or the folder of a saved tokenizer; from Python also a tokenizer. By default, text is read
    as bytes."""

    seq_length: int = 512
    """The most tokens in a row. Longer texts are cut, with a warning; of a pair, the longer one first."""


def check_tokenizer(options: Checked) -> None:
    """Refuse wrong `TokenizerOptions`."""
    tokenizer, length = options.as_given("tokenizer"), options.as_given("seq_length")
    options.require("tokenizer", tokenizer is None or is_tokenizer(tokenizer), TOKENIZERS)
    options.require("seq_length", 2 <= length <= 2**24, "from 2 to 2^24")
