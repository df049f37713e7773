"""Open a text DataModule's corpora and tokenizer, each once and only when it is needed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from datamodules import limits
from datamodules.columns.tokens.loading import load_tokenizer
from datamodules.columns.tokens.tokenizers import MASKING_TOKENS, Tokenizer
from datamodules.errors import DataError, MissingDataError, RefusalError
from datamodules.rows.tables.record_stream import Records
from datamodules.rules import judged_by, refuse
from datamodules.storage.cache import cache_key
from datamodules.storage.reads import side_by_side
from datamodules.storage.virtual import is_remote, joined
from datamodules.text.read.bare_file import open_bare
from datamodules.text.read.corpora import Corpus, corpus_exists, find_corpus, largest_id
from datamodules.text.read.raw_parts import RawText
from datamodules.text.read.token_file import IndexedFile, pair_of
from datamodules.text.read.tokenising import Tokenising
from datamodules.text.vocabulary import Role, Vocabulary, first_known

_REMOTE_AT_ONCE = 16


@dataclass(eq=False)
class Library:
    """The corpora of all splits, and the vocabulary that they share. The fields are as the user gave them."""

    paths: list[Path]
    data_dir: Path
    data_dir_given: bool
    cache: Path
    by_sentence: bool
    tokenizer_name: Any
    given_size: int | None
    given_eod: int | None
    text_field: str
    token_dtype: str | None
    tables: dict[Path, Any]
    """The corpora that are in memory, each under a path that only names it."""
    is_old_run: Callable[[], bool]
    kept_tokens: dict[str, str] | None = None
    """A checkpoint's `declared_tokens`, which take the place of the tokenizer's."""
    _corpora: dict[Path, Corpus] = field(default_factory=dict, init=False)
    _pairs: dict[Path, IndexedFile] = field(default_factory=dict, init=False)
    _files: dict[Path, list[IndexedFile]] = field(default_factory=dict, init=False)
    _raw_texts: dict[IndexedFile, RawText] = field(default_factory=dict, init=False)

    def files(self, path: Path) -> list[IndexedFile]:
        """Return a corpus's token files: its Megatron pairs, then its raw text as one more."""
        if path not in self._files:
            corpus = self.corpus(path)
            at_once = _REMOTE_AT_ONCE if is_remote(corpus.path) else 1
            files = list(side_by_side(self._pair, corpus.prefixes, at_once))
            if corpus.texts:
                text = RawText(corpus.texts, *self._tokenising().cached(corpus), self._tokenising())
                self._raw_texts[text.file] = text
                files.append(text.file)
            self._files[path] = files
        return self._files[path]

    def jobs(self) -> list[Callable[[], object]]:
        """Return the work of `files` for all corpora, in parts that different processes can do."""
        jobs: list[Callable[[], object]] = []
        for corpus in map(self.corpus, dict.fromkeys(self.paths)):
            jobs += [partial(self._pair, prefix) for prefix in corpus.prefixes]
            jobs += self._tokenising().jobs(corpus) if corpus.texts else []
        return jobs

    def _tokenising(self) -> Tokenising:
        assert self.tokenizer
        end = None if self.by_sentence else self.eod_token
        return Tokenising(self.tokenizer, self.by_sentence, end, self.text_field, self.cache)

    def _pair(self, prefix: Path) -> IndexedFile:
        if prefix not in self._pairs and self._is_bare(prefix):
            self._pairs[prefix] = open_bare(prefix, str(self.token_dtype), self.eod_token, self.cache)
        elif prefix not in self._pairs:
            self._pairs[prefix] = IndexedFile(prefix)
        return self._pairs[prefix]

    def _is_bare(self, prefix: Path) -> bool:
        return self.token_dtype is not None and not pair_of(prefix)[1].exists()

    def raw_text(self, file: IndexedFile) -> RawText | None:
        """Return what one of `files` was made from, unless it was given as it is."""
        return self._raw_texts.get(file)

    def file_keys(self, path: Path) -> dict[str, Path]:
        """Return the files that a corpus was given as, by a digest of their content."""
        keys: dict[str, Path] = {}
        for file in self.files(path):
            keys |= text.file_keys if (text := self.raw_text(file)) else {file.digest: pair_of(file.prefix)[0]}
        return keys

    def digest(self, paths: Sequence[Path]) -> str:
        """Return a digest of these corpora's tokens."""
        return cache_key(*(file.digest for path in paths for file in self.files(path)))

    def is_open(self, path: Path) -> bool:
        """Whether `files` has the corpus at hand."""
        return path in self._files

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The one that was named; else bytes if there is raw text; else None."""
        if self.tokenizer_name is not None:
            return load_tokenizer(self.tokenizer_name)
        if not any(self.corpus(path).texts for path in self.paths):
            return None
        if foreign := next((prefix for prefix in self.unexplained if not self._holds_bytes(prefix)), None):
            refuse(
                f"There is no `tokenizer`, so raw text would be read as bytes beside the ids of {foreign}, and one id "
                "would mean two things. Give the `tokenizer` that wrote that corpus.",
                self.is_old_run,
            )
        return Tokenizer()

    def _holds_bytes(self, prefix: Path) -> bool:
        """Whether a Megatron pair has the ids that raw text gets: bytes, and the next id at the end of a document."""
        if self._is_bare(prefix):
            return False
        file, end = self._pair(prefix), Tokenizer().size - 1
        return file.ends_documents_with(end) and largest_id(file, self.cache) == end

    @cached_property
    def eod_token(self) -> int | None:
        """The id that ends a document, if one is known."""
        if self.given_eod is not None or not self.tokenizer:
            return self.given_eod
        declared = self.declared_tokens.get("eos_token")
        return self.tokenizer.eod_token if declared is None else self.tokenizer.find(declared)

    @cached_property
    def declared_tokens(self) -> dict[str, str]:
        """The special tokens in use that the tokenizer declares, and that their usual spellings would not find."""
        if self.tokenizer_name is None or not (tokenizer := self.tokenizer):
            return {}
        if self.kept_tokens is not None:
            return self.kept_tokens
        guesses = {"eos_token": tokenizer.eod_token}
        # One without a mask token was not made for masking, and often pads with the token that ends a document.
        masks = first_known(tokenizer, MASKING_TOKENS["mask_token"]) is not None
        if self.by_sentence and (masks or self._declared(tokenizer, "mask_token")):
            guesses |= {name: first_known(tokenizer, role) for name, role in MASKING_TOKENS.items()}
        tokens = {name: self._declared(tokenizer, name) for name in guesses}
        found = {name: token for name, token in tokens.items() if token and tokenizer.find(token) != guesses[name]}
        if "eos_token" in found and self._pairs_end_with(tokenizer.eod_token):
            del found["eos_token"]
        return found

    def _declared(self, tokenizer: Tokenizer, name: str) -> str | None:
        """Return a declared token. That it cannot be found matters only if it is used."""
        try:
            with judged_by(self.is_old_run):
                return tokenizer.declared(name)
        except RefusalError:
            if name == "eos_token" and (self.by_sentence or self.given_eod is not None):
                return None
            raise

    def _pairs_end_with(self, token: int | None) -> bool:
        """Whether the first Megatron pair ends its documents so, as one that a base model's tokenizer wrote does."""
        for path in self.paths:
            with suppress(DataError, MissingDataError):  # The stage that reads this corpus reports it.
                if token is not None and (prefixes := [p for p in self.corpus(path).prefixes if not self._is_bare(p)]):
                    return self._pair(prefixes[0]).ends_documents_with(token)
        return False

    @cached_property
    def unexplained(self) -> list[Path]:
        """The Megatron pairs that no tokenizer describes."""
        if self.tokenizer_name is not None:
            return []
        return [prefix for path in self.paths for prefix in self.corpus(path).prefixes]

    def vocabulary(self, roles: Sequence[Role]) -> Vocabulary:
        """Return the vocabulary. If neither the user nor a tokenizer gives its size, that takes reading every id."""
        sizes = {f"The `tokenizer` {self.tokenizer.name}": self.tokenizer.size} if self.tokenizer else {}
        if self.given_size is None:
            for prefix in self.unexplained:
                sizes[f"{prefix}.bin"] = largest_id(self._pair(prefix), self.cache) + 1
            for holder, size in (sizes | {"`eod_token`": (self.eod_token or 0) + 1}).items():
                if size > limits.FOUND_VOCABULARY.most:
                    raise DataError(
                        f"{holder} has the id {size - 1:,}, and a vocabulary that is not given may have at most "
                        f"{limits.FOUND_VOCABULARY}. Mend the id, or give `vocab_size` if it is meant."
                    )
        # A checkpoint that found its tokens by spelling has an id for each that it missed, and its model must fit.
        spellings = [MASKING_TOKENS[name] for name in self.declared_tokens if name in MASKING_TOKENS]
        spare = sum(first_known(self.tokenizer, role) is None for role in spellings)
        return Vocabulary(self.tokenizer, max(sizes.values(), default=0), self.given_size, self.eod_token, roles, spare)

    def corpus(self, path: Path) -> Corpus:
        """Return the files at a path, which is looked for in the working folder and then in `data_dir`."""
        if path in self.tables:
            return Corpus(path, [], [Records(self.tables[path], str(path))])
        if path not in self._corpora:
            # With a `data_dir`, "." names that folder: the working folder would always be found first.
            here = self.data_dir if self.data_dir_given and path == Path() else path
            places = dict.fromkeys([here, joined(self.data_dir, path)])
            found = list(filter(corpus_exists, places))
            if not found:
                raise MissingDataError(
                    f"The corpus {' does not exist, and '.join(map(str, places))} does not exist, as a file, a folder "
                    "or a .bin and .idx pair, and matches no file."
                )
            with judged_by(self.is_old_run):
                if self.data_dir_given and len({place.resolve() for place in found}) > 1:
                    refuse(f"The corpus {path} is in the working folder and in `data_dir`. Give its absolute path.")
                self._corpora[path] = find_corpus(found[0], self.text_field)
        return self._corpora[path]
