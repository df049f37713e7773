"""Keep Parquet and Arrow files within the limits. A few bytes of either can stand for any number of rows and values."""

from typing import Any

import numpy as np

from datamodules import limits
from datamodules.extras import optional

TOO_WIDE = "Store a row's numbers as one column of lists in Parquet, or as arrays for ArrayDataModule."
_TOO_LONG = "Shorten it, or give its content as a file that the cell names."
_RATIO = 1000
_ROWS_IN_A_BYTE = 8


def check_shape(origin: str, size: int, rows: int, columns: int) -> None:
    """Check what a file of `size` bytes declares."""
    limits.COLUMNS.check(columns, f"{origin}, with {columns:,} columns,", TOO_WIDE)
    if rows > _ROWS_IN_A_BYTE * size:
        way_out = "If the file is sound, save it as several."
        limits.PACKED_ROWS.check(rows, f"{origin}, whose {size:,} bytes stand for {rows:,} rows,", way_out)


def check_column(subject: str, size: int, unpacked: int) -> None:
    """Check the bytes that are unpacked at once from a file of `size` bytes."""
    if unpacked > _RATIO * size:
        way_out = "Look for a cell that is far too long. If there is none, save fewer rows in each row group or batch."
        limits.PACKED_COLUMN.check(unpacked, f"{subject}, which unpacks to {unpacked:,} bytes,", way_out)


def check_footer(metadata: Any, names: list[str], origin: str, size: int) -> list[tuple[int, str]]:
    """Check what a Parquet file declares of these columns.

    Return the row groups and columns in which a dictionary could hide too much, since it holds each text only once.
    """
    wanted, schema, doubtful = set(names), metadata.schema, []
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    for leaf in range(len(schema)):
        path = schema.column(leaf).path
        if (name := path if path in wanted else path.partition(".")[0]) not in wanted:
            continue
        subject, is_text = f"The column {name!r} of {origin}", schema.column(leaf).logical_type.type == "STRING"
        for number, group in enumerate(groups):
            chunk = group.column(leaf)
            unpacked, values = chunk.total_uncompressed_size, chunk.num_values
            if is_text or chunk.physical_type != "BYTE_ARRAY":  # Not a file, such as a long recording.
                mean = max(unpacked, values) // max(group.num_rows, 1)
                limits.CELL.check(mean, f"A cell in the column {name!r} of {origin}", _TOO_LONG)
            check_column(subject, size, max(unpacked, values))
            could_hide = unpacked * values > max(_RATIO * size, limits.PACKED_COLUMN.most)
            if could_hide and chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                doubtful.append((number, path))
    return doubtful


def check_cells(rows: Any, origin: str, size: int, first: int = 0) -> None:
    """Check an Arrow table or batch that has been read, from its file's row `first`, before it is copied or decoded."""
    types, compute = optional("pyarrow", "tables").types, optional("pyarrow.compute", "tables")
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        is_text = types.is_string(column.type) or types.is_large_string(column.type)
        if is_text and column.nbytes > limits.CELL.most:
            longest = compute.max(lengths := compute.binary_length(column))
            row = first + compute.index(lengths, longest).as_py() + 1
            limits.CELL.check(longest.as_py() or 0, f"The cell in {origin}, row {row}, column {name!r},", _TOO_LONG)
        elif not is_text and not types.is_primitive(column.type):
            decoded = sum(map(_decoded_size, getattr(column, "chunks", [column])))
            check_column(f"The column {name!r} of {origin}", size, decoded)


def _decoded_size(array: Any) -> int:
    """Return the bytes that an array's texts and files will take, where it holds each once and refers to it."""
    pyarrow, compute, kind = optional("pyarrow", "tables"), optional("pyarrow.compute", "tables"), array.type
    if pyarrow.types.is_struct(kind):
        return sum(map(_decoded_size, array.flatten()))
    if isinstance(array, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        return _decoded_size(array.values)
    if str(kind) in ("string_view", "binary_view"):  # Each cell has 16 bytes, which start with its length.
        return int(np.frombuffer(array.buffers()[1] or b"", "<i4")[4 * array.offset :: 4][: len(array)].sum())
    if pyarrow.types.is_dictionary(kind) and str(kind.value_type).endswith(("string", "binary")):
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    return 0
