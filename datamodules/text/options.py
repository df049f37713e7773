"""The options that the four text DataModules share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from datamodules.checks import declared
from datamodules.columns.tokens.loading import TOKENIZERS, is_tokenizer
from datamodules.core import BaseDataModule, as_list, is_number, is_whole, numbers_in
from datamodules.errors import OptionError
from datamodules.rows.tables.records import library_of
from datamodules.text.read.bare_file import TOKEN_DTYPES

CUT = ("train", "val", "test")

_DEFAULT_SPLITS = (949, 50, 1)
_MOST_SAMPLES = 10**14  # Blending is exact while float64 can count well past the stream's end.
_LONGEST_SEQUENCE = 2**24
_LARGEST_VOCABULARY = 2**31 - 1


class _Found:
    """An option that, when it is not given, reads as what the tokenizer or the data says. A model can link to it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: "TextOptions | None", owner: type) -> int | None:
        if module is None:
            return None
        given = module.__dict__[self._name]
        # The constructor checks and saves the options before there is a library, and must open no file.
        return (
            given if given is not None or "_library" not in vars(module) else getattr(module, f"_find_{self._name}")()
        )

    def __set__(self, module: "TextOptions", value: int | None) -> None:
        module.__dict__[self._name] = value


@dataclass(kw_only=True, eq=False, repr=False)
class TextOptions(BaseDataModule):
    """Holds the text options as the user gave them, and refuses wrong ones."""

    corpora: list[str | Path] | str | Path | None = declared(None, own_check=True)
    """The text: files of text or records, token files, and folders or patterns of those; from Python also a
    `datasets.Dataset`. A relative path that is not in the working folder is looked for in `data_dir`."""
    val_corpora: list[str | Path] | dict[str, str | Path | list[str | Path]] | str | Path | None = declared(
        None, own_check=True
    )
    """Text to validate on, in place of a share of `corpora`. A dict gives a loader for each of its names."""
    test_corpora: list[str | Path] | dict[str, str | Path | list[str | Path]] | str | Path | None = declared(
        None, own_check=True
    )
    """The same to test on."""
    text_field: str = "text"
    """The field or column that holds the text in JSON, Parquet or a Dataset. It may be nested, as in `meta.body`."""
    token_dtype: Literal["uint8", "uint16", "int16", "uint32", "int32", "int64"] | None = None
    """How a `.bin` file with no `.idx` stores its ids. nanoGPT's are uint16."""
    on_blend_change: Literal["error", "continue"] = "error"
    """With `continue`, a restart may have other `corpora` or `mix_weights`, and each corpus keeps its own place."""
    mix_weights: list[float] | None = declared(None, missed="in training", mixes_sources=True)
    """Each of `corpora`'s share of the samples, in any scale; 0 leaves one out. By default, they are concatenated.
    Evaluation repeats no sample to meet a share, unless `num_samples` gives it a count."""
    splits: list[float] | list[list[float]] | None = None
    """The shares of documents for train, val and test: three numbers, or three for each corpus. By default, 949, 50
    and 1; or all for train if `val_corpora` or `test_corpora` is given."""
    num_samples: list[int | None] | None = None
    """The samples in an epoch of train, val and test, going over the data as often as needed. By default, or for a
    null, one pass."""
    seq_length: int = 512
    """The tokens in each row of `input_ids`."""
    tokenizer: str | Path | None = declared(None, own_check=True)
    """A Hugging Face name, or the path of a `tokenizer.json`; from Python also a tokenizer. By default, raw text is
    read as bytes."""
    vocab_size: int | None = _Found()  # type: ignore[assignment]
    """The number of ids that the model has. By default, the tokenizer's, or one more than the largest in the data,
    plus any special tokens that the objective lacks."""
    eod_token: int | None = _Found()  # type: ignore[assignment]
    """The id that ends a document. By default, the tokenizer's `eos_token`."""

    inapplicable: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("val_split", "test_split", "num_folds"), "text is cut by `splits`"),
        **dict.fromkeys(("classes", "class_weights", "samples_per_class", "stratify"), "text has no classes"),
        "sample_weights": "text is weighted by corpus, with `mix_weights`",
    }
    set_by_pretrained: ClassVar[str | None] = "tokenizer"
    restart_advice: ClassVar[str] = "To go on with other `corpora` or `mix_weights`, set `on_blend_change` to continue."
    may_have_blocks: ClassVar[bool] = True
    shortest_sequence: ClassVar[int] = 1

    def check_options(self) -> None:
        known = self.sampler is None or (isinstance(self.sampler, str) and self.sampler in ("shuffle", "sequential"))
        self.require("sampler", known, "shuffle or sequential for text")
        super().check_options()
        self._check_corpora()
        self._check_shares()
        self._check_tokens()
        self.require("on_blend_change", self.on_blend_change in ("error", "continue"), "error or continue")
        if self.on_blend_change == "continue":
            for name in "max_samples", "max_batches":
                self.refuse(name, "`on_blend_change` needs a stream that goes on. Use `num_samples`")

    def _check_corpora(self) -> None:
        names = "corpora", "val_corpora", "test_corpora"
        for name in names:
            given = getattr(self, name)
            named = name != "corpora" and isinstance(given, Mapping) and all(isinstance(key, str) for key in given)
            lists = list(map(as_list, given.values() if named else [given]))
            listed = lists and all(own and all(map(_is_corpus, own)) for own in lists)
            by_name = "" if name == "corpora" else ", or a dict of those by name"
            allowed = f"a path or a Dataset such as dataset['train'], or a list of them{by_name}"
            self.require(name, given is None or bool(listed), allowed)
        self.require("text_field", isinstance(self.text_field, str) and bool(self.text_field), "the name of a field")
        self.require("token_dtype", self.token_dtype in (None, *TOKEN_DTYPES), f"one of {', '.join(TOKEN_DTYPES)}")
        if all(getattr(self, name) is None for name in names):
            raise OptionError(
                f"{type(self).__name__} needs text: give `corpora`, one or more files, folders or prefixes."
            )
        if self.corpora is None:
            for name in "mix_weights", "splits":
                self.refuse(name, "there are no `corpora`")
        elif self.mix_weights is not None:
            self.require_weights("mix_weights")
            count = len(as_list(self.corpora))
            self.require("mix_weights", len(self.mix_weights) == count, f"a weight for each of {count} `corpora`")

    def _check_shares(self) -> None:
        rows = [numbers_in(row) for row in self._shares()]
        holds = all(row is not None and len(row) == 3 and row.min() >= 0 and row.sum() > 0 for row in rows)
        count = len(as_list(self.corpora))
        allowed = f"three shares, none negative and not all 0, or such a list for each of {count} `corpora`"
        self.require("splits", holds and len(rows) == count, allowed)
        for place, name in (1, "val"), (2, "test"):
            if getattr(self, f"{name}_corpora") is not None:
                unused = not any(row[place] for row in self._shares())
                self.require("splits", unused, f"0 for {name}, since `{name}_corpora` is given")
        if (counts := self.num_samples) is not None:
            holds = isinstance(counts, list | tuple) and len(counts) == 3
            holds = holds and all(n is None or (is_whole(n) and 0 <= n <= _MOST_SAMPLES) for n in counts)
            self.require("num_samples", holds, "three counts up to 10^14, each of which can be null for one pass")

    def _check_tokens(self) -> None:
        self.require_whole(self.shortest_sequence, "seq_length")
        self.require("seq_length", is_whole(self.seq_length) and self.seq_length <= _LONGEST_SEQUENCE, "at most 2^24")
        self.require("tokenizer", self.tokenizer is None or is_tokenizer(self.tokenizer), TOKENIZERS)
        self.require_whole(1, "vocab_size")
        self.require_whole(0, "eod_token")
        size, end = self.as_given("vocab_size") or _LARGEST_VOCABULARY, self.as_given("eod_token") or 0
        self.require("vocab_size", size <= _LARGEST_VOCABULARY, "under 2^31")
        self.require("eod_token", end < size, "under `vocab_size`")

    def _sets(self, option: str) -> dict[str, list[tuple[Path, Any]]]:
        """Return each set that a corpora option names: for each entry its path, and its table if it is in memory."""
        given = getattr(self, option, None)
        sets = {} if given is None else given if isinstance(given, Mapping) else {"": given}
        return {
            name: [
                (Path(f"<{option}{f' {name}' * bool(name)} {n}>"), entry)
                if library_of(entry)
                else (self.locations.path(entry), None)
                for n, entry in enumerate(as_list(entries))
            ]
            for name, entries in sets.items()
        }

    def _shares(self) -> list[Any]:
        """Return the three shares of each of `corpora`."""
        shares: Any = self.splits
        if shares is None:
            shares = _DEFAULT_SPLITS if self.val_corpora is self.test_corpora is None else (1, 0, 0)
        nested = isinstance(shares, list | tuple) and not any(map(is_number, shares))
        return list(shares) if nested else [shares] * len(as_list(self.corpora))


def _is_corpus(entry: Any) -> bool:
    return bool(entry) if isinstance(entry, str | Path) else library_of(entry) is not None
