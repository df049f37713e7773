"""The source of a labelled table, and the checks on rows that have the same input."""

import warnings
from collections.abc import Sequence

import numpy as np

from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.loader import Source
from datamodules.rows.tables.cells import numbered
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.targets import Targets, regression_strata


class TableRows(Source):
    """A table's inputs, one for each row."""

    quick_groups = True
    inputs: Ints
    """A number for each row's input, which rows that have the same input share."""
    noun: str
    """What messages call an input, such as "an image"."""
    refuses_overlap = False
    """Whether an input in two splits' tables is an error. Published data sets have some, and are hard to edit."""

    def identities(self) -> Sequence[object]:
        """Return what tells each row's input from those of another table."""
        raise NotImplementedError

    def quoted(self, row: int) -> str:
        """Show a row's input in a message."""
        return self.describe(row)

    def label(self, targets: Targets) -> None:
        """Take the table's labels."""
        if targets.task == "multiclass":
            self.labels, self.class_names = targets.values, targets.names
        elif targets.task == "multilabel":
            self.tags, self.class_names, self.targets = targets.values, targets.names, targets.values.astype(np.float32)
        else:
            self.targets = targets.values
            self.strata = regression_strata(targets.values) if self.strata is None else self.strata


def warn_of_conflicts(rows: TableRows, targets: Targets, table: Table) -> None:
    """Warn of rows that give the same input different labels."""
    if rows.inputs.max() + 1 == len(rows):
        return
    firsts = np.unique(rows.inputs, return_index=True)[1][rows.inputs]
    if (differ := np.flatnonzero((targets.values != targets.values[firsts]).reshape(len(rows), -1).any(axis=1))).size:
        warnings.warn(
            f"{len(differ)} rows give {rows.noun} other labels than an earlier row does, such as "
            f"{table.place(int(differ[0]))}. Each row is a sample of its own. To give {rows.noun} several tags, put "
            "them in one cell, and set `label_separator`.",
            stacklevel=2,
        )


def joined(inputs: Ints, groups: np.ndarray | None) -> Ints | None:
    """Number the sets of rows that must stay together, since they share an input or a group."""
    numbers = None if groups is None else np.unique(groups, return_inverse=True)[1]
    if (count := int(inputs.max()) + 1) == len(inputs):
        return numbers
    if numbers is None:
        return inputs
    from scipy.sparse import coo_array, csgraph

    ends = np.array([inputs, numbers + count], np.int32)  # With int64, SciPy 1.11.1 joins everything.
    links = coo_array((np.ones(len(inputs), bool), tuple(ends)), (count + numbers.max() + 1,) * 2)
    return numbered(csgraph.connected_components(links, directed=False)[1][inputs].tolist())[0]


def check_apart(rows: Sequence[TableRows], option: str, table: Table) -> None:
    """Report the inputs that two splits share. The first is from `option`, and the second from `table`."""
    (earlier, later), seen = rows, set(rows[0].identities())
    if shared := [row for row, identity in enumerate(later.identities()) if identity in seen]:
        message = (
            f"{len(shared)} rows have {earlier.noun} that `{option}` has too, such as {table.place(shared[0])}: "
            f"{later.quoted(shared[0])}. Remove them from one of the tables."
        )
        if later.refuses_overlap:
            raise DataError(message)
        warnings.warn(message, stacklevel=2)


def warn_of_shared_groups(groups: Sequence[np.ndarray | None], option: str, origin: str) -> None:
    """Do the same for groups."""
    if groups[0] is not None and groups[1] is not None and (both := set(groups[0].tolist()) & set(groups[1].tolist())):
        first = repr(min(both)).removesuffix(".0")
        warnings.warn(f"{len(both)} groups, such as {first}, lie in both `{option}` and {origin}.", stacklevel=2)
