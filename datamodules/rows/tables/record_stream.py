"""Read JSON, JSON Lines, Parquet, Arrow and tables in memory as a stream of dicts, in bounded memory."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from datamodules.rows.tables.arrow_file import ARROW_SUFFIXES, ArrowFile
from datamodules.rows.tables.json_records import ListReader, holds_a_list, records_in_lines
from datamodules.rows.tables.names import folded
from datamodules.rows.tables.parquet import ParquetFile
from datamodules.rows.tables.reader import PARQUET_SUFFIXES
from datamodules.rules import refuse
from datamodules.storage.files import reading
from datamodules.storage.snapshot import NO_FILES, Snapshot
from datamodules.storage.text_files import format_of, open_text, refuse_pointer

JSON_SUFFIXES = ".json", ".jsonl", ".ndjson"
_ROWS_AT_ONCE = 256

Record = dict[str, Any]


def library_of(given: Any) -> str | None:
    """Name the library whose table this is, without importing any."""
    kinds = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table", "datasets": "Dataset"}
    return next(
        (lib for lib, kind in kinds.items() if isinstance(given, getattr(sys.modules.get(lib), kind, ()))), None
    )


def as_stored(dataset: Any, origin: str, columns: list[str] | None = None) -> Any:
    """Return a `datasets.Dataset` that gives its rows as Arrow tables."""
    if dataset.format["type"] == "custom":
        refuse(
            f"The Dataset {origin} would be read without its `with_transform`. Apply that with `map`, or remove it "
            "with `with_format(None)`."
        )
    return dataset.with_format("arrow", columns=columns)


def holds_records(path: Path) -> bool:
    """Whether `Records` can read a file of this name."""
    return format_of(path) in JSON_SUFFIXES or path.suffix.lower() in (*PARQUET_SUFFIXES, *ARROW_SUFFIXES)


def value_of(record: Mapping[str, Any], name: str, missing: Any = None) -> Any:
    """Return a field, or `missing`. Its name may be in another letter case, or be a path such as `meta.text`."""
    if name in record:
        return record[name]
    if len(found := [key for key in record if folded(key) == folded(name)]) == 1:
        return record[found[0]]
    first, _, rest = name.partition(".")
    inner = value_of(record, first) if rest else None
    return value_of(inner, rest, missing) if isinstance(inner, Mapping) else missing


class Records:
    """The records of one file, or of one table in memory, which messages call `origin`."""

    def __init__(self, given: Any, origin: str = "") -> None:
        self.path: Path | None = cast(Path, given) if isinstance(given, os.PathLike) else None
        self.origin, self._given = origin or str(given), given
        self.snapshot = Snapshot.of(self.path) if self.path else NO_FILES
        self._is_json = self.path is not None and format_of(self.path) in JSON_SUFFIXES
        self.noun = "line" if self._is_json else "row"
        self.share_read: Callable[[], float] = lambda: 0.0
        """How far reading has come, from 0 to 1."""

    def place(self, number: int) -> str:
        """Name a record in a message."""
        return f"{self.origin}, {self.noun} {number}"

    def read(self, field: str | None = None) -> Iterator[tuple[int, Any]]:
        """Yield each record with its number, from 1. Given a `field`, others may be left out."""
        if self._is_json:
            return self._json()
        return enumerate(chain.from_iterable(map(_records_in, self._batches(field))), 1)

    def class_names(self, field: str) -> list[str] | None:
        """Return the names that a field's numbers stand for, if it is a ClassLabel."""
        if library_of(self._given) == "datasets":
            return getattr(value_of(self._given.features, field), "names", None)
        if not self.path or self._is_json or not holds_records(self.path):
            return None
        with self.snapshot, reading(self.origin):
            file = (ParquetFile if self.path.suffix.lower() in PARQUET_SUFFIXES else ArrowFile)(self.path)
            return value_of({name: file.class_names(name) for name in file.features}, field)

    def _json(self) -> Iterator[tuple[int, Any]]:
        assert self.path
        refuse_pointer(self.path)
        with self.snapshot:
            is_list = holds_a_list(path := self.path)
            with open_text(path, long_lines=is_list) as (text, tell):
                size, self.noun = max(path.stat().st_size, 1), "record" if is_list else "line"
                self.share_read = lambda: tell() / size
                yield from ListReader(text, path) if is_list else records_in_lines(text, path)

    def _batches(self, field: str | None) -> Iterator[Any]:
        with self.snapshot, reading(self.origin):
            done, (batches, rows) = 0, self._from_file(field) if self.path else self._from_memory(field)
            self.share_read = lambda: done / rows if rows else 0.0
            for batch in batches:
                done += len(batch)
                yield batch

    def _from_file(self, field: str | None) -> tuple[Iterable[Any], int]:
        assert self.path
        if self.path.suffix.lower() in PARQUET_SUFFIXES:
            parquet = ParquetFile(self.path)
            return parquet.batches(_holding(field, parquet.schema.names)), parquet.metadata.num_rows
        file = ArrowFile(self.path)
        stored = file.batches(_holding(field, file.schema.names))
        return (own.slice(row, _ROWS_AT_ONCE) for own in stored for row in range(0, len(own), _ROWS_AT_ONCE)), file.rows

    def _from_memory(self, field: str | None) -> tuple[Iterable[Any], int]:
        table, library = self._given, library_of(self._given)
        if library == "datasets":
            chosen = as_stored(table, self.origin, _holding(field, table.column_names))
            return chosen.iter(_ROWS_AT_ONCE), len(table)
        if library == "pandas":
            table = table[_holding(field, list(table.columns))]
            return (table.iloc[row : row + _ROWS_AT_ONCE] for row in range(0, len(table), _ROWS_AT_ONCE)), len(table)
        table = table.to_arrow() if library == "polars" else table
        return table.select(_holding(field, table.column_names)).to_batches(_ROWS_AT_ONCE), len(table)


def _records_in(batch: Any) -> list[Record]:
    if library_of(batch) == "pandas":  # Not through Arrow, which would give the dicts of all rows one type.
        rows = batch.astype(object).where(batch.notna(), None).to_dict("records")
        return [{str(name): _from_pandas(value) for name, value in row.items()} for row in rows]
    records = batch.to_pylist()
    for column in batch.schema:
        if column.type.num_fields or _is_json_text(column.type):
            for record in records:
                record[column.name] = _from_arrow(record[column.name], column.type)
    return records


def _from_arrow(value: Any, kind: Any) -> Any:
    """Parse what is stored as JSON, and drop the nulls by which Arrow fills in the keys that only other rows have."""
    if isinstance(value, dict) and kind.num_fields:
        return {key: _from_arrow(inner, kind[key].type) for key, inner in value.items() if inner is not None}
    if isinstance(value, list) and (item := getattr(kind, "value_type", None)) is not None:
        return [_from_arrow(inner, item) for inner in value]
    return json.loads(value) if isinstance(value, str) and _is_json_text(kind) else value


def _is_json_text(kind: Any) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.json"


def _from_pandas(value: Any, filled: bool = False) -> Any:
    """An array in a cell came from Arrow, so the dicts in it have been `filled` with None."""
    if isinstance(value, dict):
        return {key: _from_pandas(inner, filled) for key, inner in value.items() if inner is not None or not filled}
    if isinstance(value, np.ndarray):
        value, filled = value.tolist(), True
    return [_from_pandas(inner, filled) for inner in value] if isinstance(value, list) else value


def _holding(field: str | None, names: Sequence[str]) -> list[str]:
    """Return the columns in which `value_of` could find the field, or all if there is none."""
    wanted = () if field is None else (folded(field), folded(field.partition(".")[0]))
    return [name for name in names if folded(str(name)) in wanted] or list(names)
