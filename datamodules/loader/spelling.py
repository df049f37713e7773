"""How a model of speech spells a transcript: in bytes, in the characters of a CTC head, or in Whisper's tokens."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import OptionError, StoreError
from datamodules.extras import optional
from datamodules.index import Ints
from datamodules.storage.outputs import writing_into

_ENGLISH_END = 50256
"""The end token of the Whisper models that know English alone. The others have one more token before it."""
_APOSTROPHES = "\u2018\u2019\u02bc"
_SPOKEN_SIGNS = "#%&@"
"""Unicode calls them punctuation, but they stand for words."""


def spoken(text: str, kept: frozenset[str] = frozenset()) -> str:
    """Return the text without punctuation, but for what is `kept`. A dash or a slash becomes a space."""
    return text.translate({ord(character): _spoken(character, kept) for character in set(text) - kept})


def _spoken(character: str, kept: frozenset[str]) -> str:
    if character in _APOSTROPHES:
        return "'" if "'" in kept else ""
    if (category := unicodedata.category(character)) == "Pd" or character in "/\\":
        return " "
    return "" if category.startswith("P") else character


class Spelling:
    """Spells in UTF-8 bytes, and is the base class."""

    name = "bytes"
    """What messages call it."""
    size = 257
    blank = 256
    """The id by which a CTC model says nothing. No label has it."""
    unknown: int | None = None
    """The id of a character that the vocabulary lacks."""
    prefix: Sequence[int] = ()
    """What a decoder is given before it writes. Labels start with all but the first, which the model adds itself."""
    most_labels: int | None = None
    meaning = digest = "bytes"
    """Hashes of what each id stands for, and of all that affects the labels."""

    def labels(self, texts: list[str]) -> list[np.ndarray]:
        """Return the labels of each text. Two threads may call it at once."""
        return [np.frombuffer(text.encode(), np.uint8) for text in texts]

    def text(self, ids: list[int]) -> str:
        """Return the text of labels, without special tokens."""
        return bytes(token for token in ids if token != self.blank).decode(errors="replace")

    def frames(self, samples: Ints) -> Ints | None:
        """Return how many labels a CTC model can give for clips of these lengths, if that is known."""
        return None

    def save(self, folder: str | Path) -> None:
        """Write the tokenizer as transformers does."""
        raise OptionError("The labels are bytes, so there is no tokenizer to save. Set `preprocessing`.")


class _ModelSpelling(Spelling):
    def __init__(self, tokenizer: Any, name: str, config: Any) -> None:
        self._tokenizer, self.name, self._config, self.size = tokenizer, name, config, len(tokenizer)
        self.meaning = _hashed(tokenizer.get_vocab())

    def save(self, folder: str | Path) -> None:
        with writing_into(folder, "folder") as unfinished:
            self._tokenizer.save_pretrained(unfinished)


class _Characters(_ModelSpelling):
    """That of wav2vec2 and its kin. Texts are spelled as `spoken`, and in the vocabulary's case if it has only one."""

    def __init__(self, tokenizer: Any, name: str, config: Any) -> None:
        super().__init__(tokenizer, name, config)
        self.blank, self.unknown = tokenizer.pad_token_id, tokenizer.unk_token_id
        letters = "".join(token for token in tokenizer.get_vocab() if len(token) == 1)
        self._folded = str.upper if letters.isupper() else str.lower if letters.islower() else str
        self._kept = frozenset(letters + _SPOKEN_SIGNS)
        marks = {token for token in tokenizer.get_vocab() if len(token) > 1} - set(tokenizer.all_special_tokens)
        self._around_marks = re.compile(f"({'|'.join(map(re.escape, [str(tokenizer.unk_token), *sorted(marks)]))})")
        self.digest = _hashed([self.meaning, tokenizer.special_tokens_map, tokenizer.do_lower_case])

    def labels(self, texts: list[str]) -> list[np.ndarray]:
        return [np.array(ids, np.int32) for ids in self._tokenizer(list(map(self._spellable, texts))).input_ids]

    def text(self, ids: list[int]) -> str:
        special = set(self._tokenizer.all_special_ids) - {self.unknown, self._tokenizer.word_delimiter_token_id}
        kept = [token for token in ids if token not in special]
        return self._tokenizer.decode(kept, group_tokens=False, clean_up_tokenization_spaces=False)

    def frames(self, samples: Ints) -> Ints | None:
        if not hasattr(self._config, "conv_stride"):
            return None
        for kernel, stride in zip(self._config.conv_kernel, self._config.conv_stride, strict=True):
            samples = (samples - kernel) // stride + 1
        return samples

    def _spellable(self, text: str) -> str:
        """Tokens such as [UNK] or [noise] keep their case and their brackets."""
        parts = self._around_marks.split(text)
        parts[::2] = (spoken(self._folded(part), self._kept) for part in parts[::2])
        words = re.split(r"\s+", "".join(parts))
        return " ".join(word if self._kept.issuperset(word) else unicodedata.normalize("NFC", word) for word in words)


class _Whisper(_ModelSpelling):
    def __init__(self, tokenizer: Any, name: str, config: Any) -> None:
        super().__init__(tokenizer, name, config)
        self.prefix, self._end = list(tokenizer.prefix_tokens), tokenizer.eos_token_id
        self.most_labels = getattr(config, "max_target_positions", 448)
        self._pieces = tokenizer.backend_tokenizer
        self._pieces.no_truncation()
        self._pieces.no_padding()
        self.digest = _hashed([self._pieces.to_str(), self.prefix])

    def labels(self, texts: list[str]) -> list[np.ndarray]:
        encodings = self._pieces.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array([*self.prefix[1:], *own.ids, self._end], np.int32) for own in encodings]

    def text(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()


def load_spelling(given: Any, option: str, language: str | None = None, locate: Callable[[Any], Any] = str) -> Spelling:
    """Load the spelling of a model or a tokenizer. None gives bytes. No hub code is run.

    `locate` turns what was `given` into a name on the Hub, or a folder on this machine.
    """
    if given is None:
        if language is not None:
            raise OptionError("`language` is for Whisper. Name such a model in `preprocessing`, or leave it out.")
        return Spelling()
    transformers, config = optional("transformers", "pretrained"), None
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(place := locate(given), trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes an empty one from a config alone.
            raise ValueError("it has no vocabulary")
    except StoreError:
        raise
    except Exception as error:  # The libraries raise nothing narrower.
        raise OptionError(
            f"`{option}` is {given}, from which no tokenizer can be loaded: {' '.join(str(error).split())[:200]}. "
            "If the model was never trained on transcripts, set `tokenizer` to one that was, such as "
            "facebook/wav2vec2-base-960h, or to the folder of a saved Wav2Vec2CTCTokenizer."
        ) from error
    with suppress(OSError, ValueError):  # A processor may be saved without its model.
        config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
    if isinstance(tokenizer, transformers.WhisperTokenizer):
        _set_language(tokenizer, language, str(given))
        return _Whisper(tokenizer, str(given), config)
    if not isinstance(tokenizer, transformers.Wav2Vec2CTCTokenizer):
        raise OptionError(
            f"`{option}` is {given}, which has a {type(tokenizer).__name__}. Transcripts need the tokenizer of "
            "Whisper, or that of wav2vec2, which HuBERT and WavLM have too."
        )
    if language is not None:
        raise OptionError(f"`language` is for Whisper, and {given} has no tokens for it. Leave it out.")
    return _Characters(tokenizer, str(given), config)


def _set_language(tokenizer: Any, language: str | None, name: str) -> None:
    if language is None:
        return
    if tokenizer.eos_token_id == _ENGLISH_END:  # It has the tokens of languages, but was trained without them.
        if language.lower() not in ("en", "english"):
            raise OptionError(f"`language` is {language!r}, but {name} knows only English.")
        return
    with suppress(ValueError):
        tokenizer.set_prefix_tokens(language=language, task="transcribe")
        if tokenizer.prefix_tokens[1] < tokenizer.convert_tokens_to_ids("<|translate|>"):
            return
    raise OptionError(f"`language` is {language!r}, which {name} does not know. Give a code or a name, such as en.")


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
