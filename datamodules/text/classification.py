"""Texts, or pairs of texts, that a table labels."""

import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from tqdm import tqdm

from datamodules.columns.tokens.token_rows import TokenRows, cached_rows
from datamodules.core import (
    LabelledRows,
    LabelOptions,
    Predictions,
    PredictionTable,
    Split,
    TokenCounts,
    as_list,
    check_labels,
    held,
)
from datamodules.errors import DataError, OptionError
from datamodules.index import Ints, Ticket, as_array
from datamodules.loader import Passages, Recipe, Source
from datamodules.rows import Texts, WantedTexts, check_paths, table_rows
from datamodules.rows.tables.sources import ALLOWED, is_table
from datamodules.storage.cache import cache_key
from datamodules.storage.snapshot import NO_FILES
from datamodules.text.examples import Examples, ExamplesDataModule
from datamodules.text.read.tokenising import bundles, overlapped

_VERSION = 1
_USUAL_COLUMNS = (
    *(["sentence1", "sentence2"], ["premise", "hypothesis"], ["question1", "question2"], ["text1", "text2"]),
    *(["question", "sentence"], ["text", "text_pair"], ["text"], ["sentence"]),
)


class TokenisedTexts(Examples):
    """A text or a pair in each row."""

    def __init__(self, rows: TokenRows, limit: int, pad: int, texts: Texts, types: bool) -> None:
        super().__init__(rows, limit, pad)
        self.texts, self._types = texts, types

    def compared_sample(self, index: int) -> str:
        return self.texts.identity(index)

    def describe(self, index: int) -> str:
        return f"{self.texts.origin}, row {index + 1}"

    def read(self, indices: Ints) -> dict[str, np.ndarray]:
        out = self.padded(indices, as_labels=False)
        return {"input_ids": out[0], "attention_mask": out[1]} | ({"token_type_ids": out[2]} if self._types else {})


class _LabelledRecipe(Recipe):
    def batch(self, ticket: Ticket) -> dict[str, torch.Tensor]:
        batch = self.source.read(ticket.indices)
        if self.targets is not None:
            batch["labels"] = self.targets.take(ticket.indices, 0)
        return {name: torch.from_numpy(values) for name, values in batch.items()}


@dataclass(kw_only=True, eq=False, repr=False)
class TextClassificationDataModule(LabelOptions, ExamplesDataModule):
    """Texts or pairs with a class, several tags or numbers to predict, from a table."""

    text_columns: list[str] | str | None = None
    """The column of text, or the two of a pair. By default, those with a usual name, such as `text` or `sentence1`."""
    seq_length: int = 512
    """The most tokens in a row. Longer texts are cut, with a warning; of a pair, the longer one first."""
    batch_size: int = 32
    """The texts in each device's batch."""

    baseline: ClassVar[str | None] = "datamodules.models.TextClassifier"
    linked_to_model: ClassVar[tuple[str, ...]] = ("num_classes", "task", "num_outputs", "vocab_size", "seq_length")

    def check_options(self) -> None:
        super().check_options()
        check_paths(self, is_table, ALLOWED)
        check_labels(self)
        names = as_list(self.text_columns)
        sound = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        holds = self.text_columns is None or (sound and 1 <= len(set(names)) == len(names) <= 2)
        self.require("text_columns", holds, "one column, or two for a pair")
        self.require("text_columns", not set(names) & set(as_list(self.labels)), "other columns than `labels`")

    @held
    def labelled_rows(self) -> LabelledRows:
        wanted = WantedTexts(as_list(self.text_columns), "text_columns", _USUAL_COLUMNS)
        return LabelledRows(self, table_rows, {"text": wanted})

    def open_source(self, name: str) -> Source | None:
        if (rows := self.labelled_rows.of(name)) is None:
            return None
        texts = rows.fields["text"]
        assert isinstance(texts, Texts)
        return rows.label(self._tokenised(texts))

    def recipe(self, split: Split, training: bool) -> Recipe:
        return _LabelledRecipe(split.source, split.source_labels)

    def missing_split_advice(self, name: str) -> str:
        other = "`test_path`" if name == "predict" else f"`{name}_path` to a table with labels"
        return f"{super().missing_split_advice(name)} For other texts, set {other}."

    def shown_sample(self, split: Split, sample: Any) -> Passages:
        shown = Passages(input=[(self.decode(sample["input_ids"][sample["attention_mask"].bool()]), False)])
        label, names = sample["labels"], self.class_names
        if names:
            label = ", ".join(names[n] for n in (label.nonzero()[:, 0] if label.ndim else label[None]).tolist())
        return Passages(shown, label=[(label if names else ", ".join(f"{v:g}" for v in label.tolist()), True)])

    def token_counts(self, name: str) -> TokenCounts:
        (split,) = self.splits_named(name)
        source, indices = _texts(split), as_array(split.indices)
        return TokenCounts(_whole_lengths(source.rows)[indices], source.lengths[indices], None, source.limit)

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """Put each row's text before its predictions."""
        columns, indices = super().prediction_columns(split, predictions, output), as_array(split.indices).tolist()
        texts = _texts(split).texts.cells.values()
        shown = {name: [column[n] for n in indices] for name, column in zip(("text", "text_pair"), texts, strict=False)}
        return columns if "index" in columns or shown.keys() & columns.keys() else shown | columns

    def _tokenised(self, texts: Texts) -> TokenisedTexts:
        cells = list(texts.cells.values())
        limit, summary, pair = int(self.seq_length), hashlib.sha256(), len(cells) == 2
        if limit < (least := self._auto_tokenizer.num_special_tokens_to_add(pair) + len(cells)):
            raise OptionError(f"`seq_length` must be {least} or more, to hold the tokenizer's special tokens and text.")
        for text in (text.encode() for column in cells for text in column):
            summary.update(len(text).to_bytes(8, "little") + text)
        key = cache_key(_VERSION, summary.hexdigest(), pair, self._encoder.digest, limit)
        rows = cached_rows(self.cache_root / "text" / f"texts-{key}", partial(self._tokenise, cells), NO_FILES)
        if not rows.lengths.all():
            raise DataError(f"{texts.place(int(rows.lengths.argmin()))} has no text that the `tokenizer` can read.")
        if cut := rows.facts["cut"]:
            warnings.warn(
                f"{len(cut):,} of {len(rows):,} rows, such as {texts.place(cut[0][0])}, have more than `seq_length`, "
                f"{limit:,} tokens, and are cut to that. The longest has {_whole_lengths(rows).max():,}.",
                stacklevel=2,
            )
        types = pair and (self.tokenizer is None or "token_type_ids" in self._auto_tokenizer.model_input_names)
        return TokenisedTexts(rows, limit, self._pad, texts, types)

    def _tokenise(self, cells: list[list[str]], facts: dict[str, Any]) -> Iterator[np.ndarray]:
        """Yield each row's ids, and list under `cut` each row that was too long, with its whole length."""
        whole, limit = self._encoder, int(self.seq_length)
        cutting, facts["cut"] = whole.cut_to(limit), []

        def encoded(rows: list[tuple[str, ...]]) -> list[tuple[np.ndarray, int]]:
            texts = [row if len(row) == 2 else row[0] for row in rows]
            encodings = whole.encodings(texts, framed=True)
            lengths = list(map(len, encodings))
            long = [number for number, length in enumerate(lengths) if length > limit]
            for number, short in zip(long, cutting.encodings([texts[n] for n in long], framed=True), strict=True):
                encodings[number] = short
            ids = (np.array(e.ids, np.int32) ^ -np.array(e.type_ids, bool).astype(np.int32) for e in encodings)
            return list(zip(ids, lengths, strict=True))

        rows = tqdm(zip(*cells, strict=True), "Tokenising", len(cells[0]), unit=" texts", delay=1)
        found = (row for bundle in overlapped(encoded, bundles(rows, lambda row: sum(map(len, row)))) for row in bundle)
        for number, (ids, length) in enumerate(found):
            if length > limit:
                facts["cut"].append((number, length))
            yield ids


def _whole_lengths(rows: TokenRows) -> Ints:
    lengths = rows.lengths
    for row, length in rows.facts["cut"]:
        lengths[row] = length
    return lengths


def _texts(split: Split) -> TokenisedTexts:
    assert isinstance(split.source, TokenisedTexts)
    return split.source
