"""Some rows of a table, as a table of their own."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.class_labels import ClassLabel
from datamodules.rows.tables.loaded import marked_pieces
from datamodules.rows.tables.reader import Table
from datamodules.storage.digest import digest


class SomeRows(Table):
    """The rows that `marks` marks, which are those of `split`, without the column `hidden`."""

    def __init__(self, whole: Table, marks: np.ndarray, split: str, hidden: str | None = None) -> None:
        self.whole, self.marks, self._numbers = whole, marks, np.flatnonzero(marks)
        self.origin, self.files, self.rows = f"{whole.origin} (its {split} rows)", whole.files, len(self._numbers)
        self.names, self.unnamed = [name for name in whole.names if name != hidden], whole.unnamed
        self.snapshot = whole.snapshot.for_part(digest(self._numbers))

    @contextmanager
    def columns(self, names: list[str], spills: bool = False) -> Iterator[dict[str, Cells]]:
        with self.snapshot, self.whole.columns(names, spills) as columns:
            yield {name: self._own(column) for name, column in columns.items()}

    def place(self, row: int, line: bool = True) -> str:
        return self.whole.place(int(self._numbers[row]), line)

    def pieces(self, name: str) -> Iterator[Any]:
        return marked_pieces(lambda: self.whole.pieces(name), self.marks)

    def unquoted_nas(self, column: Cells) -> np.ndarray:
        if not (marked := column.matches("NA")).any():
            return marked
        with self.whole.columns([column.name]) as columns:
            return self.whole.unquoted_nas(columns[column.name])[self.marks]

    def some_cells(self) -> dict[str, list[Any]]:
        return self.whole.some_cells()

    def zone_of(self, name: str) -> str | None:
        return self.whole.zone_of(name)

    def take_as_text(self, names: Collection[str], with_lists: Collection[str] = ()) -> None:
        self.whole.take_as_text(names, with_lists)

    def check_computed(self, name: str, way_out: str = "") -> None:
        self.whole.check_computed(name, way_out)

    def class_names(self, name: str) -> list[str] | None:
        return self.whole.class_names(name)

    def lists_classes(self, name: str) -> bool:
        return self.whole.lists_classes(name)

    def holds_files(self, name: str) -> bool:
        return self.whole.holds_files(name)

    def declares_categories(self, name: str) -> bool:
        return self.whole.declares_categories(name)

    def _fill(self, database: Any, scratch: Path, names: list[str], direct: Collection[str] = ()) -> dict[str, str]:
        raise NotImplementedError("The whole table loads the columns.")

    def _own(self, column: Cells) -> Cells:
        if not (label := column.class_label):
            return replace(column.only(self.marks), place=self.describe)
        counts, names = zip(*label.parts, strict=True)
        own = [int(self.marks[start:end].sum()) for start, end in pairwise([0, *accumulate(counts)])]
        return ClassLabel(self._own(label.stored), list(zip(own, names, strict=True))).named()
