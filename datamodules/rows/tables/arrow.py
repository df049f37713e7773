"""What the tables whose columns have types share: Parquet files, Arrow files and data frames."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.extras import optional
from datamodules.rows.tables.cells import NUMBER_TYPE
from datamodules.rows.tables.loaded import Parts, create_table, pieces_in
from datamodules.rows.tables.reader import Direct, Table
from datamodules.rows.tables.totals import amounts, likely_totals, may_name_totals, refuse_totals

_WHOLE_TYPES = {"int8": "TINYINT", "int16": "SMALLINT", "int32": "INTEGER", "int64": "BIGINT"}
_SQL_TYPES = {"halffloat": "FLOAT", "float": "FLOAT", "double": "DOUBLE"} | _WHOLE_TYPES
_SQL_TYPES |= {f"u{kind}": f"U{name}" for kind, name in _WHOLE_TYPES.items()}


class ArrowTable(Table):
    """A table whose columns have types. Hugging Face's also say which hold images, and name their classes."""

    schema: Any
    features: dict[str, Any]

    def parts_of(self, names: list[str]) -> Parts:
        """Get ready to read these columns, or some of them at a time."""
        raise NotImplementedError

    def class_names(self, name: str) -> list[str] | None:
        feature = self.features.get(name) or {}
        while isinstance(feature, list) or "feature" in feature:
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        return list(map(str, feature["names"])) if feature.get("_type") == "ClassLabel" else None

    def lists_classes(self, name: str) -> bool:
        return bool(self.class_names(name)) and "list" in str(self.schema.field(name).type)

    def holds_files(self, name: str) -> bool:
        types, kind = optional("pyarrow", "tables").types, self.schema.field(name).type
        return kind.get_field_index("bytes") >= 0 if types.is_struct(kind) else "binary" in str(kind)

    def _nested(self) -> dict[str, list[Any]]:
        """Start `some_cells` with the columns of lists, records and files, which give none."""
        is_nested = optional("pyarrow", "tables").types.is_nested
        return {own.name: [] for own in self.schema if is_nested(own.type) or "binary" in str(own.type)}

    def _cells_in(self, rows: Any) -> dict[str, list[Any]]:
        """Give `some_cells` from the first rows."""
        cells = self._nested()
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            with suppress(ValueError, OverflowError):  # Python has no such date.
                cells[name] = [] if name in cells else [cell for cell in column.to_pylist() if cell is not None]
        return cells

    def zone_of(self, name: str) -> str | None:
        return getattr(self.schema.field(name).type, "tz", None)

    def _describe(self, schema: Any) -> None:
        self.schema = schema
        self.unnamed = [name for name in schema.names if name.startswith("__index_level_")]
        self.names = [name for name in schema.names if name not in self.unnamed]
        self.features = (
            json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        )

    def _direct(self, names: list[str], with_texts: bool) -> Direct:
        parts, kinds = self.parts_of(names), dict(zip(self.schema.names, self.schema.types, strict=True))
        types = {name: kind for name in names if (kind := _direct_type(kinds[name]))}
        for name in (name for name in names if with_texts and _is_text(kinds[name])):
            if not any(may_name_totals(piece) for part in parts([name]) for piece in pieces_in(part, 0)):
                types[name] = "VARCHAR"
        return Direct(types, self.rows, lambda some: map(without_halves, parts(some)))

    def _fill(self, database: Any, scratch: Path, names: list[str], direct: Collection[str] = ()) -> dict[str, str]:
        keys, parts = {n: f"c{number}" for number, n in enumerate(names) if n not in direct}, self.parts_of(names)

        def renamed() -> Iterator[Any]:
            pyarrow = optional("pyarrow", "tables")
            for part in parts(list(keys)) if self.rows else [self.schema.empty_table().select(list(keys))]:
                yield without_halves(pyarrow.table(part.columns, names=list(keys.values())))

        def read(name: str) -> np.ndarray:
            return np.concatenate([np.asarray(part.column(0), float) for part in parts([name])])

        create_table(database, "cells", renamed())
        types = {key: kind for key, kind, *_ in database.execute("DESCRIBE cells").fetchall()}
        if texts := [key for key, kind in types.items() if kind == "VARCHAR"]:
            kinds = dict(zip(self.schema.names, self.schema.types, strict=True))
            plain = [name for name in names if name in direct and str(kinds[name]) in _SQL_TYPES]
            numbers = [key for key, kind in types.items() if NUMBER_TYPE.fullmatch(kind)]
            if plain or numbers:
                columns = chain(map(read, plain), (amounts(database, key) for key in numbers))
                refuse_totals(database, likely_totals(texts, f"concat({', '.join(texts)})"), columns, self.place)
        return keys


def _is_text(kind: Any) -> bool:
    is_coded = optional("pyarrow", "tables").types.is_dictionary(kind)
    return str(kind.value_type if is_coded else kind) in ("string", "large_string")


def _direct_type(kind: Any) -> str | None:
    """Return SQL's name for a type of numbers, or of lists of those."""
    types = optional("pyarrow", "tables").types
    if not (types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)):
        return _SQL_TYPES.get(str(kind))
    inner = "BOOLEAN" if types.is_boolean(kind.value_type) else _direct_type(kind.value_type)
    return inner and f"{inner}[{getattr(kind, 'list_size', '')}]"


def without_halves(rows: Any) -> Any:
    """Return an Arrow table with float32 in place of float16, which DuckDB lacks. That keeps each value."""
    if not any("halffloat" in str(getattr(kind, "storage_type", kind)) for kind in rows.schema.types):
        return rows
    return rows.cast(optional("pyarrow", "tables").schema(map(_widened, rows.schema)))


def _widened(field: Any) -> Any:
    pyarrow, kind = optional("pyarrow", "tables"), field.type
    kind = getattr(kind, "storage_type", kind)
    if "halffloat" not in str(kind):
        return field
    if pyarrow.types.is_struct(kind):
        return field.with_type(pyarrow.struct(map(_widened, kind)))
    if hasattr(kind, "value_field"):
        return field.with_type(pyarrow.large_list(_widened(kind.value_field)))
    return field.with_type(pyarrow.float32()) if pyarrow.types.is_float16(kind) else field
