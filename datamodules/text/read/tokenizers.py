"""Turn text into ids and back: as bytes, or with a tokenizer of the `tokenizers` library."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import DataError, MissingDataError
from datamodules.extras import optional

_END_OF_DOCUMENT = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
_CJK_LEAD_BYTES = bytes(range(0xE3, 0xEA))  # Chinese and Japanese have no spaces, so each character is a word.
# Byte-level vocabularies spell the bytes up to a space as the characters from U+0100 on.
_SPELLED_WORD_STARTS = (*(chr(0x100 + byte) for byte in b" \t\n\r"), *_CJK_LEAD_BYTES.decode("latin-1"))


class Tokenizer:
    """The byte tokenizer, and the base class. Each UTF-8 byte is its own id, and the id 256 ends a document."""

    digest = "bytes"
    """A hash of everything that affects the ids."""

    def __init__(self) -> None:
        self.size = 257
        self.special = {_END_OF_DOCUMENT[0]: 256}
        """The ids of the special tokens, by name."""

    @property
    def eod_token(self) -> int | None:
        """The special token that ends a document, if one has a usual name."""
        return next((self.special[name] for name in _END_OF_DOCUMENT if name in self.special), None)

    def find(self, token: str) -> int | None:
        """Return the id of the token with this exact spelling, or None."""
        return self.special.get(token)

    def encode(self, texts: list[str]) -> Sequence[Any]:
        """Return each text's ids, without adding special tokens."""
        return [np.frombuffer(text.encode(), np.uint8) for text in texts]

    def decode(self, ids: list[int]) -> str:
        """Return the text, special tokens included."""
        end = _END_OF_DOCUMENT[0].encode()
        return b"".join(end if token == 256 else bytes([token]) for token in ids).decode(errors="replace")

    def word_starts(self) -> NDArray[np.bool_]:
        """Return for each id whether it begins a word."""
        return np.isin(np.arange(self.size), list(b" \t\n\r" + _CJK_LEAD_BYTES))


class TrainedTokenizer(Tokenizer):
    """A `tokenizer.json`, from a path or from the Hugging Face Hub."""

    def __init__(self, name: str | Path) -> None:
        self._inner = _load(name)
        self._inner.no_truncation()
        self._inner.no_padding()
        if getattr(self._inner.model, "dropout", None):
            self._inner.model.dropout = None
        self.size = max(self._inner.get_vocab().values(), default=-1) + 1
        added = self._inner.get_added_tokens_decoder()
        self.special = {token.content: number for number, token in added.items() if token.special}
        self._name = name

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        return hashlib.sha256(self._inner.to_str().encode()).hexdigest()

    def find(self, token: str) -> int | None:
        return self._inner.token_to_id(token)

    def encode(self, texts: list[str]) -> Sequence[Any]:
        try:
            encodings = self._inner.encode_batch(texts, add_special_tokens=False)
        except Exception as error:  # The library raises nothing narrower.
            raise DataError(f"The `tokenizer` {self._name} cannot encode the text: {error}") from error
        return [np.array(encoding.ids, np.uint32) for encoding in encodings]

    def decode(self, ids: list[int]) -> str:
        return self._inner.decode(ids, skip_special_tokens=False)

    def word_starts(self) -> NDArray[np.bool_]:
        tokens = [self._inner.id_to_token(number) or "" for number in range(self.size)]
        settings = json.loads(self._inner.to_str())
        if inside := settings["model"].get("continuing_subword_prefix"):
            return np.array([not token.startswith(inside) for token in tokens])
        if '"ByteLevel"' in json.dumps([settings["pre_tokenizer"], settings["decoder"]]):
            return np.array([token.startswith(_SPELLED_WORD_STARTS) for token in tokens])
        if any(token.startswith("\u2581") for token in tokens):
            return np.array([token.startswith("\u2581") or "\u3000" <= token[:1] <= "\u9fff" for token in tokens])
        return np.ones(self.size, bool)


def _load(name: str | Path) -> Any:
    library, path = optional("tokenizers", "text").Tokenizer, Path(name).expanduser()
    if (path / "tokenizer.json").is_file():
        path /= "tokenizer.json"
    if path.is_file():
        try:
            return library.from_file(str(path))
        except Exception as error:
            raise DataError(f"`tokenizer` is {path}, which is not a tokenizer.json: {error}.") from error
    if isinstance(name, Path) or path.is_absolute() or name.startswith(".") or name.endswith(".json"):
        raise MissingDataError(f"`tokenizer` is {path}, and there is no tokenizer.json there.")
    try:
        return library.from_pretrained(name)
    except Exception as error:
        raise MissingDataError(
            f"`tokenizer` is {name}, which is not a file and could not be fetched from the Hugging Face Hub "
            f"({type(error).__name__}). Check the name and the connection, or give the path of a tokenizer.json."
        ) from error
