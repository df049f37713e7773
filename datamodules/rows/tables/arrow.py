"""What the tables whose columns have types share: Parquet files, Arrow files and data frames."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from datamodules.extras import optional
from datamodules.rows.tables.cells import NUMBER_TYPE
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.totals import likely_totals, refuse_totals


class ArrowTable(Table):
    """A table whose columns have types. Hugging Face's also say which hold images, and name their classes."""

    schema: Any
    features: dict[str, Any]

    def arrow(self, names: list[str]) -> Any:
        """Return these columns as an Arrow table."""
        raise NotImplementedError

    def class_names(self, name: str) -> list[str] | None:
        feature = self.features.get(name) or {}
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return list(map(str, feature["names"])) if feature.get("_type") == "ClassLabel" else None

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

    def _describe(self, schema: Any) -> None:
        self.schema = schema
        self.unnamed = [name for name in schema.names if name.startswith("__index_level_")]
        self.names = [name for name in schema.names if name not in self.unnamed]
        self.features = (
            json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        )

    def _fill(self, database: Any, scratch: Path, names: list[str]) -> dict[str, str]:
        keys = {name: f"c{number}" for number, name in enumerate(names)}
        database.register("given", without_halves(self.arrow(names).rename_columns(list(keys.values()))))
        database.execute("CREATE TABLE cells AS FROM given")
        database.unregister("given")
        types = {key: kind for key, kind, *_ in database.execute("DESCRIBE cells").fetchall()}
        texts = [key for key, kind in types.items() if kind == "VARCHAR"]
        if texts and (numbers := [key for key, kind in types.items() if NUMBER_TYPE.fullmatch(kind)]):
            refuse_totals(database, likely_totals(texts, f"concat({', '.join(texts)})"), numbers, self.place)
        return keys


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
