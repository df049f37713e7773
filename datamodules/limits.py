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
        return f"{self.most:,} {self.unit}".strip()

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
SPARSE_JSON = Limit("a table of JSON with under 1% of its cells filled", 50_000_000, "cells", spares_old_runs=True)

RANGE = Limit("the ranges in one path", 1_000_000, "names")
PACKED_IMAGE = Limit("an image in an archive or a shard", 256 * MIB)
MEMBER = Limit("any other file that is unpacked from an archive into memory", 2 * GIB)
SIDECAR = Limit("a sample's file of labels or text", 16 * MIB)
MEMBER_NAME = Limit("a file's path in an archive or a shard", 4096, "characters")
TAR_HEADER = Limit("a header in a tar", 16 * MIB)
SHARD = Limit("a tar shard", 2048 * GIB)

IMAGE = Limit("an image, a mask or `image_size`", 89_000_000, "pixels")
POLICY = Limit("a `policy` file", 16 * MIB)

SAMPLE_RATE = Limit("the sample rate of a sound file", 2_000_000, "Hz")
CHANNELS = Limit("the channels of a sound file", 256, "channels")
RECORDING = Limit("the length of a sound file", 10_000_000_000, "samples")
CLIP = Limit("what is read at once of a sound, as float32", 2 * GIB)

CONVERSATION = Limit("a conversation, before and after its template", 16_000_000, "characters", spares_old_runs=True)
MESSAGES = Limit("the length of a conversation", 10_000, "messages", spares_old_runs=True)
TOKENIZER_FILE = Limit("a tokenizer's file, or a chat template", 256 * MIB)
FOUND_VOCABULARY = Limit("a vocabulary that a tokenizer or a token file gives", 1 << 24, "ids")

LOADED_ARRAY = Limit("an array that is needed whole in memory", 2 * GIB)
PACKED_ARRAY = Limit("what is read at once from a file of arrays, at 500 times its size", GIB, spares_old_runs=True)
CUBE_PART = Limit("what is read at once from NetCDF or Zarr", 2 * GIB, spares_old_runs=True)
CUBE_AXIS = Limit("a cube's time, or another coordinate", 100_000_000, "values", spares_old_runs=True)
FILLED_STEPS = Limit("the steps that `on_gap: impute` inserts", 50_000_000, "steps")
GRID = Limit("a `grid`", 1 << 28, "points")

CLASSES = Limit("the class numbers of graphs and of HDF5 images", 1_000_000, "classes")
BARE_NODES = Limit("a graph's nodes that have neither features nor edges", 10_000_000, "nodes")
ONE_HOT = Limit("the one-hot features of a TU column of labels", 64 * GIB)
UNUSED_ONE_HOT = Limit("one-hot features that no row of a TU column has", GIB)

BATCH = Limit("one device's batch", 8 * GIB)
SEQUENCE = Limit("`seq_length`", 1 << 24, "tokens")
VOCABULARY = Limit("`vocab_size`", (1 << 31) - 1, "ids")
NGRAM = Limit("`max_ngram`", 100, "words")
STREAM = Limit("`num_samples`", 10**14, "samples")  # Blending is exact while float64 can count well past its end.
VIEWS = Limit("`views`", 1024, "views")
WORKERS = Limit("`num_workers` and `eval_num_workers`", 1024, "workers")
PREFETCH = Limit("`prefetch_factor`", 1024, "batches")
COUNT = Limit("any other whole number in an option, but for seeds", (1 << 63) - 1, "")

OF_OPTIONS = {
    name: limit
    for limit in (SEQUENCE, VOCABULARY, NGRAM, STREAM, VIEWS, WORKERS, PREFETCH)
    for name in limit.what.split("`")[1::2]
}


def check_unpacked(size: int, stored: int, subject: str) -> None:
    """Refuse what a file of `stored` bytes only declares, or holds as one endless run."""
    if size > 500 * stored:
        PACKED_ARRAY.check(size, subject, f"It takes {size:,} bytes. If that is right, store it as an .npy file.")
