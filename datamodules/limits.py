"""The largest size that a file or an option may ask for. The manual's table of limits lists each one."""

from typing import NamedTuple, NoReturn

from datamodules.errors import RefusalError
from datamodules.rules import refuse

MIB, GIB = 1 << 20, 1 << 30


class Limit(NamedTuple):
    """A size that is checked before the memory or the time for it is taken."""

    what: str
    """Such as "a line of a text file"."""
    most: int
    unit: str = "bytes"
    spares_old_runs: bool = False
    """Whether an earlier release went past it, so that a run which began there only gets a warning."""

    def __str__(self) -> str:
        for size, name in (GIB, "GiB"), (MIB, "MiB"):
            if self.unit == "bytes" and self.most % size == 0:
                return f"{self.most // size} {name}"
        return f"{self.most:,} {self.unit}"

    def check(self, size: int, subject: str, way_out: str = "") -> None:
        """Refuse a size over the limit. `subject` names the file or option, as in "Line 3 of a.csv"."""
        if size > self.most and self.spares_old_runs:
            refuse(self._message(subject, way_out))
        elif size > self.most:
            self.passed(subject, way_out)

    def passed(self, subject: str, way_out: str = "") -> NoReturn:
        """Raise for something that is known to be over the limit."""
        raise RefusalError(self._message(subject, way_out)) from None

    def require(self, size: int) -> None:
        """Raise a plain `ValueError`, for a caller that names the file and may skip it."""
        if size > self.most:
            raise ValueError(f"it is too large: the limit for {self.what} is {self}")

    def _message(self, subject: str, way_out: str) -> str:
        return f"{subject} is too large: the limit for {self.what} is {self}. {way_out}".strip()


LINE = Limit("a line of a text file, a row of a CSV file, or a record of JSON", 64 * MIB, spares_old_runs=True)
ROW_LINES = Limit("a row of a CSV file, with the line breaks in its cells", 4_000_000, "lines")
CELL = Limit("a cell of a table", 64 * MIB, spares_old_runs=True)
COLUMNS = Limit("the width of a table", 100_000, "columns", spares_old_runs=True)
PACKED_COLUMN = Limit(
    "a column of one row group or batch that unpacks to 1,000 times its file's size", 256 * MIB, spares_old_runs=True
)
PACKED_ROWS = Limit(
    "a Parquet or Arrow file with less than a bit for each row", 100_000_000, "rows", spares_old_runs=True
)
WORKBOOK = Limit("an unpacked workbook", 2 * GIB, spares_old_runs=True)
SHEET = Limit("a sheet, from its first cell in use to its last", 50_000_000, "cells", spares_old_runs=True)
SPARSE_SHEET = Limit("a sheet with under 1% of its cells filled", 5_000_000, "cells", spares_old_runs=True)
CONVERSATION = Limit("a conversation", 64 * MIB)
PACKED_IMAGE = Limit("an image in an archive or a shard", 256 * MIB)
MEMBER = Limit("any other file that is unpacked from an archive into memory", 2 * GIB)
SIDECAR = Limit("a sample's file of labels or text", 16 * MIB)
TAR_HEADER = Limit("a header in a tar", 16 * MIB)
SHARD = Limit("a tar shard", 2048 * GIB)
LOADED_ARRAY = Limit("an array that is needed whole in memory", 2 * GIB)
GRID = Limit("a `grid`", 1 << 28, "points")
RANGE = Limit("the ranges in one path", 1_000_000, "names")
