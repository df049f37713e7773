"""Read the text files of a TU Dortmund graph data set, and form features as PyTorch Geometric does."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules import limits
from datamodules.errors import DataError
from datamodules.graphs.read.ragged import RaggedField
from datamodules.graphs.read.sources import PackedGraphs, check_float32
from datamodules.index import Ints, run_starts
from datamodules.storage.snapshot import Snapshot

REQUIRED = "A", "graph_indicator"
_OPTIONAL = [f"{kind}_{part}" for kind in ("node", "edge", "graph") for part in ("attributes", "labels")]


def read_tu(folder: Path, name: str) -> PackedGraphs:
    """Read `folder/<name>_*.txt`."""
    files = _TUFiles(folder, name)
    with Snapshot.of(*map(files.path, (*REQUIRED, *_OPTIONAL))):
        return _read(files)


def _read(files: "_TUFiles") -> PackedGraphs:
    graph_of = _graph_of_each_node(files)
    node_counts = np.bincount(graph_of)
    edges = _edges(files, graph_of)
    x, edge_attr = _features(files, "node", len(graph_of)), _features(files, "edge", len(edges))
    edges, edge_attr = _simplified(edges, edge_attr, len(graph_of))
    owners = graph_of[edges[:, 0]]
    edge_counts = np.bincount(owners, minlength=len(node_counts))
    edge_index = np.ascontiguousarray(edges.T - run_starts(node_counts)[owners])
    y, class_names = _targets(files, len(node_counts))
    fields = {
        "x": None if x is None else RaggedField(x, node_counts),
        "edge_index": RaggedField(edge_index, edge_counts, axis=1, increments=node_counts),
        "edge_attr": None if edge_attr is None else RaggedField(edge_attr, edge_counts),
        "y": None if y is None else RaggedField(y, np.ones_like(node_counts)),
    }
    present = {key: field for key, field in fields.items() if field}
    source = PackedGraphs(present, node_counts, states_num_nodes=x is None)
    if class_names is not None:
        source.labels, source.class_names = y, class_names
    return source


class _TUFiles(NamedTuple):
    folder: Path
    name: str

    def path(self, part: str) -> Path:
        return self.folder / f"{self.name}_{part}.txt"

    def numbers(self, part: str, rows: int | None = None) -> np.ndarray:
        """Read a file that has a row for each of `rows` nodes, edges or graphs."""
        path = self.path(part)
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise DataError(f"{path} cannot be read as UTF-8 text: {error}.") from error
        try:
            table = _parsed(list(filter(str.strip, lines)))
        except ValueError:
            raise DataError(f"{path}, {_first_fault(lines)}.") from None
        if rows is not None and len(table) != rows:
            kind = part.partition("_")[0]
            counted_in = self.path("A" if kind == "edge" else "graph_indicator").name
            raise DataError(f"{path} has {len(table)} rows for the {rows} {kind}s of {counted_in}.")
        return table

    def floats(self, part: str, rows: int) -> np.ndarray:
        table = self.numbers(part, rows)
        check_float32(table, str(self.path(part)))
        return table.astype(np.float32)

    def integers(self, part: str, rows: int | None = None, columns: int | None = None) -> Ints:
        table = self.numbers(part, rows)
        if columns is not None and len(table) and table.shape[1] != columns:
            raise DataError(f"{self.path(part)} has {table.shape[1]} numbers in a row, and must have {columns}.")
        whole = (np.abs(table) < 2**53) & (table == np.floor(table))
        self.require(part, table, whole.all(1), "these must be whole numbers")
        return table.astype(np.int64).reshape(len(table), columns or table.shape[1])

    def require(self, part: str, table: np.ndarray, holds: np.ndarray | np.bool_, rule: str) -> None:
        if not holds.all():
            row = int(holds.argmin())
            values = ", ".join(f"{value:.15g}" for value in table[row])
            raise DataError(f"{self.path(part)}, row {row + 1}, has {values}, but {rule}.")


def _parsed(lines: list[str]) -> np.ndarray:
    return np.loadtxt(lines, delimiter=",", comments=None, ndmin=2) if lines else np.empty((0, 1))


def _first_fault(lines: list[str]) -> str:
    """Find the line that NumPy refused. Its own message counts rows from 0 or from 1, and without blank ones."""
    width = None
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                found = _parsed([line]).shape[1]
            except ValueError:
                return f"line {number}, has {line[:60]!r}. Write plain numbers with commas between them, and no header"
            if found != (width := width or found):
                return f"line {number}, has {found} numbers, and the lines before it have {width}"
    raise AssertionError("Lines that parse alone to one width parse together.")


def _graph_of_each_node(files: _TUFiles) -> Ints:
    ids = files.integers("graph_indicator", columns=1)
    if not len(ids):
        raise DataError(f"{files.path('graph_indicator')} is empty.")
    steps = np.diff(ids[:, 0], prepend=0)
    holds = (ids[:, 0] >= 1) & (steps >= 0)
    files.require("graph_indicator", ids, holds, "graphs must be numbered from 1, in order")
    return _across_gaps(files, ids[:, 0], steps) if steps.max() > 1 else ids[:, 0] - 1


def _across_gaps(files: _TUFiles, ids: Ints, steps: Ints) -> Ints:
    """Number the graphs when some ids have no node. Such an id is an empty graph, unless the targets skip it too."""
    path, last, used = files.path("graph_indicator"), int(ids[-1]), np.count_nonzero(steps)
    row = int((steps > 1).argmax())
    gaps = f"{path} gives no node to {last - used:,} of the graph ids up to {last}, first before row {row + 1}"
    targets = next((part for part in ("graph_attributes", "graph_labels") if files.path(part).exists()), None)
    rows = len(files.numbers(targets)) if targets else None
    if rows == used:
        warnings.warn(f"{gaps}. Only the other {used:,} have targets, so they are numbered without gaps.", stacklevel=2)
        return np.cumsum(steps > 0) - 1
    if targets and rows != last:
        raise DataError(f"{gaps}. So {files.path(targets).name} must have {last} or {used} rows, but it has {rows}.")
    if not targets and last - used > len(ids):  # One stray number could fill the memory with empty graphs.
        raise DataError(f"{gaps}. That is more empty graphs than there are nodes. Number the graphs without gaps.")
    warnings.warn(f"{gaps}. Each is read as a graph with no nodes, as in PyTorch Geometric.", stacklevel=2)
    return ids - 1


def _edges(files: _TUFiles, graph_of: Ints) -> Ints:
    ids = files.integers("A", columns=2)
    known = ((ids >= 1) & (ids <= len(graph_of))).all(1)
    files.require("A", ids, known, f"the nodes in {files.path('graph_indicator').name} run from 1 to {len(graph_of)}")
    edges = ids - 1
    files.require("A", ids, graph_of[edges[:, 0]] == graph_of[edges[:, 1]], "those nodes are in different graphs")
    return edges


def _features(files: _TUFiles, kind: str, rows: int) -> np.ndarray | None:
    """Return the attributes, followed by each label column one-hot encoded, starting from its smallest value."""
    blocks = []
    if files.path(f"{kind}_attributes").exists():
        blocks.append(files.floats(f"{kind}_attributes", rows))
    if files.path(f"{kind}_labels").exists() and len(labels := files.integers(f"{kind}_labels", rows)):
        _require_room(files.path(f"{kind}_labels"), labels)
        blocks += [column[:, None] == np.arange(column.min(), column.max() + 1) for column in labels.T]
    return np.concatenate(blocks, axis=1, dtype=np.float32) if blocks and rows else None


def _require_room(path: Path, labels: Ints) -> None:
    """Refuse labels whose one-hot features are too large, which a single stray number can make them."""
    for column in labels.T:
        low, high = int(column.min()), int(column.max())
        each, whole, unused = 4 * len(column), limits.ONE_HOT, limits.UNUSED_ONE_HOT  # Bytes for each feature.
        if (size := each * (high - low + 1)) <= unused.most:
            continue
        if size > whole.most or size - each * len(np.unique(column)) > unused.most:
            raise DataError(
                f"{path} has labels from {low} (row {column.argmin() + 1}) to {high} (row {column.argmax() + 1}), "
                f"which take {size / 2**30:,.1f} GiB as one-hot features. The limit is {whole}, and {unused} for "
                "numbers that no row has. Number the labels without gaps, or move them to the attributes."
            )


def _simplified(edges: Ints, features: np.ndarray | None, nodes: int) -> tuple[Ints, np.ndarray | None]:
    """Drop self-loops, sort the edges, and merge repeated ones by adding their features."""
    kept = np.flatnonzero(edges[:, 0] != edges[:, 1])
    keys = edges[kept, 0] * nodes + edges[kept, 1]
    order = keys.argsort(kind="stable")
    kept, firsts = kept[order], np.flatnonzero(np.diff(keys[order], prepend=-1))
    return edges[kept[firsts]], None if features is None else np.add.reduceat(features[kept], firsts)


def _targets(files: _TUFiles, graphs: int) -> tuple[np.ndarray | None, list[str] | None]:
    """Return `y` and, if it holds class numbers, the file's distinct labels in ascending order."""
    if files.path("graph_attributes").exists():
        y = files.floats("graph_attributes", graphs)
        return y[:, 0] if y.shape[1] == 1 else y, None
    if not files.path("graph_labels").exists():
        return None, None
    labels = files.integers("graph_labels", graphs)
    values, numbers = np.unique(labels.ravel(), return_inverse=True)
    if labels.shape[1] > 1:  # A label for each of several tasks, so no one class.
        return numbers.reshape(labels.shape), None
    return numbers, [str(value) for value in values]
