"""Texts, or pairs of texts, that a table labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from datamodules.columns.tokens.column import HoldsTextColumn, TextColumn, TokenisedTexts, check_text_names
from datamodules.columns.tokens.options import TokenizerOptions, check_tokenizer
from datamodules.core import (
    BaseDataModule,
    LabelledRows,
    LabelOptions,
    Predictions,
    PredictionTable,
    Split,
    as_list,
    check_labels,
    held,
)
from datamodules.core.trained import Trained
from datamodules.index import as_array
from datamodules.loader import Passages, Recipe, Source
from datamodules.rows import Texts, check_paths, table_rows
from datamodules.rows.tables.opening import ALLOWED, is_table


@dataclass(kw_only=True, eq=False, repr=False)
class TextClassificationDataModule(LabelOptions, TokenizerOptions, HoldsTextColumn, BaseDataModule):
    """Texts or pairs with a class, several tags or numbers to predict, from a table."""

    text_columns: list[str] | str | None = None
    """The column of text, or the two of a pair. By default, those with a usual name, such as `text` or `sentence1`."""
    batch_size: int = 32
    """The texts in each device's batch."""

    baseline: ClassVar[str | None] = "datamodules.models.TextClassifier"
    linked_to_model: ClassVar[tuple[str, ...]] = ("num_classes", "task", "num_outputs", "vocab_size", "seq_length")
    may_have_blocks: ClassVar[bool] = True
    may_have_lengths: ClassVar[bool] = True
    set_by_pretrained: ClassVar[str | None] = "tokenizer"
    most_useful_workers: ClassVar[int] = TextColumn.most_useful_workers

    def check_options(self) -> None:
        super().check_options()
        check_tokenizer(self)
        check_paths(self, is_table, ALLOWED)
        check_labels(self)
        check_text_names(self, "text_columns")
        are_apart = set(as_list(self.text_columns)).isdisjoint(as_list(self.labels))
        self.require("text_columns", are_apart, "other columns than `labels`")

    @held
    def token_column(self) -> TextColumn:
        """What turns the texts into tokens."""
        return TextColumn.taking(self, self.column_setting(), name=self.text_columns)

    @held
    def labelled_rows(self) -> LabelledRows:
        return LabelledRows(self, table_rows, {"text": self.token_column.wanted()._replace(option="text_columns")})

    @property
    def inspected_with(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.token_column.inspected_with

    @property
    def input_shape(self) -> None:
        return None

    def open_source(self, name: str) -> Source | None:
        if (rows := self.labelled_rows.of(name)) is None:
            return None
        texts = rows.fields["text"]
        assert isinstance(texts, Texts)
        return rows.label(self.token_column.open(texts, None))

    def splits_named(self, name: str) -> list[Split]:
        splits = super().splits_named(name)
        for split in splits:
            if (name, split) not in self._readable:
                self._readable[name, split] = self.token_column.readable(split, name)
        return [self._readable[name, split] for split in splits]

    def recipe(self, split: Split, training: bool) -> Recipe:
        return self.token_column.recipe(split, training)

    def fixed_in_training(self, has_begun: bool) -> dict[str, Any]:
        return super().fixed_in_training(has_begun) | (self.token_column.fixed() if has_begun else {})

    def check_trained(self, trained: Trained) -> None:
        self.token_column.check_trained(trained.values)

    def missing_split_advice(self, name: str) -> str:
        other = "`test_path`" if name == "predict" else f"`{name}_path` to a table with labels"
        return f"{super().missing_split_advice(name)} For other texts, set {other}."

    def shown_sample(self, split: Split, sample: Any) -> Passages:
        shown = self.token_column.shown(sample)
        label, names = sample["labels"], self.class_names
        if names:
            label = ", ".join(names[n] for n in (label.nonzero()[:, 0] if label.ndim else label[None]).tolist())
        return Passages(shown, label=[(label if names else ", ".join(f"{v:g}" for v in label.tolist()), True)])

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """Put each row's text before its predictions."""
        columns, indices = super().prediction_columns(split, predictions, output), as_array(split.indices).tolist()
        texts = _texts(split).texts.cells.values()
        shown = {name: [column[n] for n in indices] for name, column in zip(("text", "text_pair"), texts, strict=False)}
        return columns if "index" in columns or shown.keys() & columns.keys() else shown | columns

    @held
    def _readable(self) -> dict[tuple[str, Split], Split]:
        return {}


def _texts(split: Split) -> TokenisedTexts:
    assert isinstance(split.source, TokenisedTexts)
    return split.source
