"""Turn text into ids and back: as bytes, or with a tokenizer of the `tokenizers` library."""

import hashlib
import json
import os
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.columns.tokens.loading import local_tokenizer
from datamodules.errors import DataError, MissingDataError
from datamodules.extras import optional
from datamodules.storage.files import reading

_CONFIG = "tokenizer_config.json"
TOKENIZERS = "a Hugging Face name or a path, or from Python a fast tokenizer"
_END_OF_DOCUMENT = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")
MASKING_TOKENS = {
    "mask_token": ("[MASK]", "<mask>"),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "pad_token": ("[PAD]", "<pad>"),
}
"""The special tokens of BERT and RoBERTa: the name that a tokenizer declares each by, and its usual spellings."""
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

    def declared(self, name: str) -> str | None:
        """Return the spelling of the token that the tokenizer's settings call `name`, such as "eos_token"."""
        return None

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
    """A `tokenizer.json` from a path or from the Hugging Face Hub, or a copy of a tokenizer object."""

    def __init__(self, name: Any) -> None:
        if isinstance(name, str | os.PathLike):
            self._inner, self._file = _load(local_tokenizer(name))
        else:
            original = getattr(name, "backend_tokenizer", name)
            self._inner, self._file = type(original).from_str(original.to_str()), None
            self._inner.encode_special_tokens = original.encode_special_tokens
            vars(self)["_settings"] = dict(getattr(name, "special_tokens_map", {}))
        self._inner.no_truncation()
        self._inner.no_padding()
        if getattr(self._inner.model, "dropout", None):
            self._inner.model.dropout = None
        self.size = max(self._inner.get_vocab().values(), default=-1) + 1
        added = self._inner.get_added_tokens_decoder()
        self.special = {token.content: number for number, token in added.items() if token.special}
        self._name = name_of(name)

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        settings = self._inner.to_str() + "split" * self._inner.encode_special_tokens
        return hashlib.sha256(settings.encode()).hexdigest()

    @cached_property
    def meaning(self) -> str:
        """A hash of what each id stands for. Added tokens do not count, nor how the library writes its file."""
        vocabulary = json.dumps(self._inner.get_vocab(with_added_tokens=False), sort_keys=True)
        return hashlib.sha256(vocabulary.encode()).hexdigest()[:16]

    def require_meaning(self, saved: str | None) -> None:
        """Refuse a checkpoint's `meaning`, if it has one, unless it is the same."""
        if saved is not None and saved != self.meaning:
            raise DataError(
                f"The `tokenizer` {self._name} has other ids than the checkpoint's. Give the one it was trained with."
            )

    def declared(self, name: str) -> str | None:
        value = self._settings.get(name)
        token = value.get("content") if isinstance(value, dict) else value
        if not token or not isinstance(token, str):
            return None
        if self.find(token) is None:
            warnings.warn(
                f"The `tokenizer` {self._name} declares the {name} {token}, which its tokenizer.json lacks, so that is "
                "ignored. Save the tokenizer again with transformers.",
                stacklevel=2,
            )
            return None
        return token

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What transformers would read: the older of its two files counts only beside an old form of the newer."""
        config = self._read_settings(_CONFIG)
        return config if "added_tokens_decoder" in config else config | self._read_settings("special_tokens_map.json")

    def _read_settings(self, file_name: str) -> dict[str, Any]:
        if self._file is None:
            path = _fetched(str(self._name), file_name)
        else:  # The settings in a folder describe its tokenizer.json, and no other file.
            path = self._file.with_name(file_name) if self._file.name == "tokenizer.json" else None
        if path is None or not path.exists():
            return {}
        with reading(path):
            return {**json.loads(path.read_bytes())}

    def find(self, token: str) -> int | None:
        return self._inner.token_to_id(token)

    def encode(self, texts: list[str]) -> Sequence[Any]:
        return [np.array(encoding.ids, np.uint32) for encoding in self.encodings(texts)]

    def encodings(self, texts: Sequence[Any], framed: bool = False, offsets: bool = False) -> list[Any]:
        """Return the library's result for each text or pair. If `framed`, it adds the special tokens of an input."""
        try:
            encode = self._inner.encode_batch if offsets else self._inner.encode_batch_fast
            return encode(texts, add_special_tokens=framed)
        except Exception as error:  # The library raises nothing narrower.
            raise DataError(f"The `tokenizer` {self._name} cannot encode the text: {error}") from error

    def cut_to(self, length: int) -> "TrainedTokenizer":
        """Return a copy that shortens what it encodes, the longer text of a pair first."""
        cutting = TrainedTokenizer(self._inner)
        cutting._inner.enable_truncation(length)
        return cutting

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


def is_tokenizer(given: Any) -> bool:
    """Whether this is a name, a path, or a tokenizer of `tokenizers` or of transformers that is built on one."""
    if isinstance(given, str | Path):
        return bool(given)
    return hasattr(getattr(given, "backend_tokenizer", given), "encode_batch_fast")


def name_of(given: Any) -> str:
    """Name a tokenizer in a message."""
    return str(
        given if isinstance(given, str | os.PathLike) else getattr(given, "name_or_path", "") or "that was given"
    )


def _fetched(name: str, file_name: str) -> Path | None:
    """Return a file of the revision that tokenizer.json just came from, or None if the Hub has none."""
    hub, errors = optional("huggingface_hub", "text"), optional("huggingface_hub.utils", "text")
    if (cached := hub.try_to_load_from_cache(name, file_name)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hub.hf_hub_download(name, file_name))
    except (OSError, errors.EntryNotFoundError) as error:
        absent = isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError)
        if file_name == _CONFIG and not absent:
            warnings.warn(
                f"Cannot fetch the {_CONFIG} of {name} ({type(error).__name__}), so its special tokens are guessed "
                "by their spelling. Check the connection, or give the tokenizer's folder.",
                stacklevel=2,
            )
        return None


def _load(name: str | Path) -> tuple[Any, Path | None]:
    """Return the tokenizer, and its file unless it is from the Hub."""
    library, path = optional("tokenizers", "text").Tokenizer, Path(name).expanduser()
    if (path / "tokenizer.json").is_file():
        path /= "tokenizer.json"
    if path.is_file():
        try:
            return library.from_file(str(path)), path.absolute()
        except Exception as error:
            raise DataError(f"`tokenizer` is {path}, which is not a tokenizer.json: {error}.") from error
    if isinstance(name, Path) or path.is_absolute() or name.startswith(".") or name.endswith(".json"):
        raise MissingDataError(f"`tokenizer` is {path}, and there is no tokenizer.json there.")
    try:
        return library.from_pretrained(name), None
    except Exception as error:
        raise MissingDataError(
            f"`tokenizer` is {name}, which is not a file and could not be fetched from the Hugging Face Hub "
            f"({type(error).__name__}). Check the name and the connection, or give the path of a tokenizer.json."
        ) from error
