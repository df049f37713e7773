"""Conversations to tune a language model on."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from datamodules.columns.tokens.chat.encoding import Encoding
from datamodules.columns.tokens.chat.rows import ChatRecipe, Conversations, PackedRows
from datamodules.columns.tokens.chat.template import Template
from datamodules.columns.tokens.display import conversation
from datamodules.core import Split, TokenCounts
from datamodules.core.fingerprint import fingerprint
from datamodules.errors import DataError, MissingDataError
from datamodules.index import as_array
from datamodules.loader import Fingerprint, Passages, Recipe, Source, running
from datamodules.rows import PATH_OPTIONS
from datamodules.rows.tables.sources import ALLOWED, is_table
from datamodules.storage.digest import digest
from datamodules.storage.files import reading
from datamodules.storage.outputs import writing_into
from datamodules.text.examples import ExamplesDataModule


@dataclass(kw_only=True, eq=False, repr=False)
class ChatDataModule(ExamplesDataModule):
    """Conversations in a tokenizer's chat template, with the loss on the assistant's turns."""

    path: Any = None
    """The conversations to train on: a JSON, JSON Lines, CSV or Parquet file, a pattern or list of them, a pandas or
    Polars frame, an Arrow table, or a `datasets.Dataset`."""
    val_path: Any = None
    """Conversations to validate on, in place of a part of `path`."""
    test_path: Any = None
    """Conversations to test on."""
    prompt_column: str | None = None
    """The column of the user's words, if the rows are in none of the usual formats."""
    response_column: str | None = None
    """The column of the assistant's answer to them."""
    chat_template: str | Path | None = None
    """A Jinja template, or the file of one, in place of the tokenizer's."""
    seq_length: int = 2048
    """The most tokens in a row."""
    packing: bool = False
    """Fill each row with as many whole conversations as fit. Batch sizes and caps then count rows."""
    loss_on: Literal["assistant", "all"] = "assistant"
    """Which tokens carry loss: the assistant's turns with their end token, or all."""
    on_too_long: Literal["error", "truncate", "drop"] = "error"
    """What to do with a conversation of more than `seq_length` tokens. `truncate` keeps its start."""
    batch_size: int = 8
    """The rows in each device's batch."""

    baseline: ClassVar[str | None] = "datamodules.models.language.CausalLanguageModel"
    linked_to_model: ClassVar[tuple[str, ...]] = ("vocab_size", "seq_length")
    inapplicable: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("classes", "class_weights", "samples_per_class", "stratify"), "conversations have no classes"
    )

    @property
    def inspected_with(self) -> Mapping[str, Any]:  # type: ignore[override]
        """`inspect` compares single conversations, and is the way to choose a `seq_length`."""
        return {"packing": False, "on_too_long": "drop" if self.on_too_long == "drop" else "truncate"}

    def check_options(self) -> None:
        super().check_options()
        given = {name: getattr(self, name) for name in PATH_OPTIONS.values()}
        for name, value in given.items():
            self.require(name, value is None or is_table(value), ALLOWED)
        self.require("path", any(value is not None for value in given.values()), ALLOWED)
        if self.prompt_column is not None or self.response_column is not None:
            for name in "prompt_column", "response_column":
                self.require(name, isinstance(value := getattr(self, name), str) and bool(value), "a column's name too")
            self.require("response_column", self.response_column != self.prompt_column, "another column")
        template = self.chat_template
        self.require(
            "chat_template", isinstance(template, str | Path | None) and template != "", "a template or a file"
        )
        self.require("loss_on", self.loss_on in ("assistant", "all"), "assistant or all")
        self.require("on_too_long", self.on_too_long in ("error", "truncate", "drop"), "error, truncate or drop")
        if self.packing:
            self.refuse("sample_weights", "with `packing`, a row holds several conversations")

    def apply_options(self) -> None:
        super().apply_options()
        self._described: tuple[Split, Fingerprint] | None = None
        self._packed: dict[str, list[Split]] = {}
        self._has_loaders = False
        vars(self).pop("_given_template", None)
        self._day: str = vars(self).get("_day") or date.today().isoformat()
        """The date for a template that writes one. A checkpoint keeps it, or a restart would find other tokens."""

    @property
    def class_names(self) -> None:
        return None

    def open_source(self, name: str) -> Source | None:
        if name == "predict" or (given := getattr(self, option := PATH_OPTIONS[name])) is None:
            return None
        rows, origins = self._encoding().cached(self.locations.of(given), option, self.data_root)
        source = Conversations(rows, origins, int(self.seq_length), self._pad)
        self._check_lengths(source, option)
        return source

    def cut_splits(self, name: str) -> list[Split]:
        """Split all conversations first, so that the splits do not depend on `seq_length`, and then pack each split."""
        if not self.packing:
            return self._unpacked(name)
        if name not in self._packed:
            packed = (PackedRows(_conversations(split), as_array(split.indices)) for split in self._unpacked(name))
            self._packed[name] = [Split(rows, range(len(rows)), None) for rows in packed]
        return self._packed[name]

    def missing_split_advice(self, name: str) -> str:
        return f"{super().missing_split_advice(name)} Or give `{'val' if name == 'val' else 'test'}_path`."

    def recipe(self, split: Split, training: bool) -> Recipe:
        self._has_loaders = True
        return ChatRecipe(split.source, None)

    def shown_sample(self, split: Split, sample: Any) -> Passages:
        return conversation(sample, self.decode)

    def token_counts(self, name: str) -> TokenCounts:
        (split,) = super().cut_splits(name)
        source, indices = _conversations(split), as_array(split.indices)
        kept = self._kept(source)[indices]
        served = source.lengths[indices] * kept
        return TokenCounts(source.rows.lengths[indices], served, source.targets_kept[indices] * kept, source.limit)

    def fingerprint(self) -> Fingerprint:
        (served,) = self.splits_named("train")
        if self._described is None or self._described[0] is not served:
            found = fingerprint(self, self._unpacked("train")[0] if self.packing else served)
            source = _conversations(self.whole_splits("train")[0])
            found["data"] |= {"packing": self.packing and source.limit, "lengths": digest(source.lengths)}
            found["split"]["rows"] = digest(as_array(served.indices))
            self._described = served, found
        return self._described[1]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state and state | {"day": self._day}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        in_time = running(self.trainer) or not self._has_loaders
        if state_dict and state_dict["day"] != self._day and in_time:
            before, self._day = self._template().texts, state_dict["day"]
            if self._template().texts != before:
                self.apply_options()
        super().load_state_dict(state_dict)

    def save_tokenizer(self, folder: str | Path) -> None:
        """Write the tokenizer as transformers does, with the chat template in use."""
        tokenizer = deepcopy(self._auto_tokenizer)
        tokenizer.chat_template = self._given_template or tokenizer.chat_template
        with writing_into(folder, "folder") as unfinished:
            tokenizer.save_pretrained(unfinished)

    def _template(self) -> Template:
        return Template(self._auto_tokenizer, self._given_template, self._day)

    @cached_property
    def _given_template(self) -> str | None:
        """A file is read once, so that all splits and the saved tokenizer have the same template."""
        text = self.chat_template
        if isinstance(text, Path) or (text and "{" not in text):
            if not (path := self.locations.path(text)).is_file():
                raise MissingDataError(f"`chat_template` is {path}, which is neither a file nor a Jinja template.")
            with reading(path):
                text = path.read_text("utf-8-sig")
        return text

    def _encoding(self) -> Encoding:
        template = self._template()
        key = template.texts, self._auto_tokenizer.special_tokens_map
        columns = (self.prompt_column, self.response_column) if self.prompt_column and self.response_column else None
        return Encoding(self._encoder, template, key, columns, self.loss_on == "all", self.cache_root / "text")

    def _kept(self, source: Conversations) -> np.ndarray:
        fits = source.rows.lengths <= source.limit
        return (source.targets_kept > 0) & (fits | (self.on_too_long == "truncate"))

    def _unpacked(self, name: str) -> list[Split]:
        splits = [s.where(self._kept(_conversations(s))[as_array(s.indices)]) for s in super().cut_splits(name)]
        if not all(map(len, splits)):
            raise DataError(
                f"No conversation of the {name} split has anything to learn within `seq_length`, {self.seq_length} "
                "tokens. Each needs a turn of the assistant's."
            )
        return splits

    def _check_lengths(self, source: Conversations, option: str) -> None:
        lengths, kept = source.rows.lengths, self._kept(source)
        long = lengths > source.limit

        def these(marked: np.ndarray) -> str:
            first = source.describe(int(marked.argmax()))
            return f"{marked.sum():,} of the {len(source):,} conversations in `{option}`, such as {first},"

        over = f"more than `seq_length`, {source.limit:,} tokens"
        if long.any() and self.on_too_long == "error":
            raise DataError(
                f"{these(long)} have {over}. The longest has {lengths.max():,}. Raise `seq_length`, or set "
                "`on_too_long` to truncate or drop."
            )
        too_late = ", and nothing to learn within those" * (self.on_too_long == "truncate")
        for marked, fate in (
            (long & kept, f"have {over}, and are cut to that"),
            (long & ~kept, f"have {over}{too_late}, so they are left out"),
            (~long & ~kept, "have no turn of the assistant's to learn, so they are left out"),
        ):
            if marked.any():
                warnings.warn(f"{these(marked)} {fate}.", stacklevel=2)


def _conversations(split: Split) -> Conversations:
    assert isinstance(split.source, Conversations)
    return split.source
