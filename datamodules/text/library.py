"""Open a text DataModule's corpora and tokenizer, each once and only when it is needed."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from datamodules.errors import MissingDataError
from datamodules.text.read.corpora import Corpus, Tokenising, corpus_exists, find_corpus, largest_id
from datamodules.text.read.token_file import IndexedFile
from datamodules.text.read.tokenizers import Tokenizer, TrainedTokenizer
from datamodules.text.vocabulary import Role, Vocabulary


@dataclass(eq=False)
class Library:
    """The corpora of all splits, and the vocabulary that they share. The fields are as the user gave them."""

    paths: list[Path]
    data_dir: Path
    data_dir_given: bool
    cache: Path
    by_sentence: bool
    tokenizer_name: str | Path | None
    given_size: int | None
    given_eod: int | None
    _corpora: dict[Path, Corpus] = field(default_factory=dict)
    _files: dict[Path, list[IndexedFile]] = field(default_factory=dict)

    def files(self, path: Path) -> list[IndexedFile]:
        """Return a corpus's token files: its Megatron pairs, then its raw text as one more."""
        if path not in self._files:
            corpus = self.corpus(path)
            files = [IndexedFile(prefix) for prefix in corpus.prefixes]
            if corpus.texts and self.tokenizer:
                how = Tokenising(self.tokenizer, self.by_sentence, None if self.by_sentence else self.eod_token)
                files.append(how.cached(corpus, self.cache))
            self._files[path] = files
        return self._files[path]

    def is_open(self, path: Path) -> bool:
        """Whether `files` has the corpus at hand."""
        return path in self._files

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The one that was named; else bytes if there is raw text; else None."""
        if self.tokenizer_name is not None:
            return TrainedTokenizer(self.tokenizer_name)
        if not any(self.corpus(path).texts for path in self.paths):
            return None
        if self.unexplained:
            warnings.warn(
                f"There is no `tokenizer`, so raw text is read as bytes, beside the ids of {self.unexplained[0]}. "
                "Give the tokenizer that wrote that corpus, or one id may mean two things.",
                stacklevel=2,
            )
        return Tokenizer()

    @cached_property
    def eod_token(self) -> int | None:
        """The id that ends a document, if one is known."""
        return self.tokenizer.eod_token if self.given_eod is None and self.tokenizer else self.given_eod

    @cached_property
    def unexplained(self) -> list[Path]:
        """The Megatron pairs that no tokenizer describes."""
        if self.tokenizer_name is not None:
            return []
        return [prefix for path in self.paths for prefix in self.corpus(path).prefixes]

    def vocabulary(self, roles: Sequence[Role]) -> Vocabulary:
        """Return the vocabulary. If neither the user nor a tokenizer gives its size, that takes reading every id."""
        sizes = [self.tokenizer.size if self.tokenizer else 0]
        if self.given_size is None:
            sizes += [largest_id(IndexedFile(prefix), self.cache) + 1 for prefix in self.unexplained]
        return Vocabulary(self.tokenizer, max(sizes), self.given_size, self.eod_token, roles)

    def corpus(self, path: Path) -> Corpus:
        """Return the files at a path, which is looked for in the working folder and then in `data_dir`."""
        if path not in self._corpora:
            # With a `data_dir`, "." names that folder: the working folder would always be found first.
            here = self.data_dir if self.data_dir_given and path == Path() else path
            places = dict.fromkeys([here, self.data_dir / path])
            found = list(filter(corpus_exists, places))
            if not found:
                raise MissingDataError(
                    f"The corpus {' does not exist, and '.join(map(str, places))} does not exist, as a file, a folder "
                    "or a .bin and .idx pair."
                )
            if self.data_dir_given and len({place.resolve() for place in found}) > 1:
                warnings.warn(f"Reading {path} in the working folder, and not {found[1]}.", stacklevel=2)
            self._corpora[path] = find_corpus(found[0])
        return self._corpora[path]
