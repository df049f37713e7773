"""Let a table's column `split` choose the splits, as the subfolders `train/`, `val/` and `test/` do."""

import numpy as np

from datamodules.rows.fields import WantedFiles
from datamodules.rows.layout import SPLIT_FOLDERS, names_samples_of_a_split
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request
from datamodules.rows.tables.cells import trimmed
from datamodules.rows.tables.names import folded
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.some_rows import SomeRows
from datamodules.rules import as_refusals, is_old_run

SPLIT = "split"
_SPLIT_OF = {name: split for split, names in SPLIT_FOLDERS.items() for name in names}
_SPLIT_OF |= {"restval": "train", "dev": "val"}


def own_rows(table: Table, given: Given, request: Request) -> Table:
    """Return the split's rows of a training table that has such a column, and report its other splits."""
    if not (given.split == "train" or given.by_column) or not (name := _unused_column(table, request)):
        return table
    if request.on_other_split is None or not (marks := _marks(table, name)):
        return table
    for split in marks.keys() - {"train"}:
        request.on_other_split(given._replace(split=split, by_column=True))
    return SomeRows(table, marks[given.split], given.split, hidden=name)


def _unused_column(table: Table, request: Request) -> str | None:
    named = [*request.labels, request.group_by, request.stratify_by, request.id_column]
    for wanted in request.fields.values():
        named += [wanted.name] if isinstance(wanted, WantedFiles) else wanted.names
    if SPLIT in map(folded, filter(None, named)):
        return None
    return next((name for name in table.names if folded(name) == SPLIT and not table.holds_files(name)), None)


def _marks(table: Table, name: str) -> dict[str, np.ndarray]:
    """Mark each split's rows, if the column names the training split and another. Old runs did not read it."""
    table.take_as_text([name])
    with table.columns([name]) as columns:
        codes, values = columns[name].distinct(f"lower({trimmed(columns[name].key)})")
        splits = [_SPLIT_OF.get(value, "") for value in values]
        others = (value for value, split in zip(values, splits, strict=True) if split != "train")
        if "train" not in splits or not any(map(names_samples_of_a_split, others)) or is_old_run():
            return {}
        marks = {split: np.array([own == split for own in splits])[codes] for split in splits}
        if "" in marks:
            fault = (
                "is not train, val or test. Correct it, or remove the row. To cut the splits anew, rename the column"
            )
            with as_refusals(lambda: True):
                columns[name].refuse(marks[""], fault)
    return marks
