"""Rows that are parts of recordings: read their `offset` and `duration`, and tell them apart."""

from collections.abc import Mapping, Sequence

import numpy as np

from datamodules.errors import DataError
from datamodules.index import Ints, Keys, hashes, row_hashes
from datamodules.index.texts import numbered
from datamodules.loader import Identities
from datamodules.rows.fields import Files, Wanted, WantedFiles
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.names import Kind, folded, listed
from datamodules.rows.tables.reader import Table
from datamodules.storage.digest import digest

OFFSET, DURATION = "offset", "duration"
IN_SIDECARS = f"json.{OFFSET}", f"json.{DURATION}"
_STARTS = "onset", "start", "start_time", "begin", "begin_time"
_ENDS = "end", "end_time", "stop", "stop_time"
_CHANNELS = "channel", "channel_selector"
_RENAME = f"Give each part its start as `{OFFSET}` and its length as `{DURATION}`, in seconds."


def may_have_parts(fields: Mapping[str, Wanted]) -> bool:
    """Whether any of these is a field of recordings."""
    return any(isinstance(wanted, WantedFiles) and wanted.kind.has_parts for wanted in fields.values())


def is_manifest(table: Table) -> bool:
    """Whether a table names its files as NeMo's manifests do."""
    return table.has("audio_filepath")


def part_columns(table: Table, taken: Sequence[str]) -> dict[str, str]:
    """Find the columns of `offset` and `duration`. An `offset` that is `taken` for something else is none."""
    found = {}
    for role, in_sidecars in zip((OFFSET, DURATION), IN_SIDECARS, strict=True):
        if len(names := [name for name in table.names if folded(name) in (role, in_sidecars)]) > 1:
            raise DataError(f"{table.origin} has the columns {listed(names)}. Spell `{role}` alike in all rows.")
        if names and (role == DURATION or folded(names[0]) not in map(folded, taken)):
            found[role] = names[0]
    return found


def read_parts(table: Table, columns: Mapping[str, Cells]) -> np.ndarray | None:
    """Return each row's offset and duration, from what `part_columns` found. With no offset, rows are whole files."""
    if OFFSET not in columns or np.isnan(offsets := _seconds(columns[OFFSET])).all():
        return None
    columns[OFFSET].refuse(offsets < 0, "is negative. Give the seconds from the start of the recording")
    durations = np.full(len(offsets), np.nan)
    if DURATION in columns:
        durations = _seconds(columns[DURATION])
        columns[DURATION].refuse(durations <= 0, "is not above zero. Give seconds, or leave it out to read to the end")
    elif others := list(filter(table.has, (*_STARTS, *_ENDS))):  # Beside an onset, the offset is the end.
        raise DataError(f"{table.origin} has `{OFFSET}` and {others[0]!r}, but no `{DURATION}`. {_RENAME}")
    return np.stack([np.nan_to_num(offsets) + 0.0, durations], axis=1)


def noted_durations(table: Table, columns: Mapping[str, Cells]) -> np.ndarray | None:
    """Return what a manifest of whole files says of their lengths. NeMo would cut the files to that."""
    return columns[DURATION].plain_numbers if DURATION in columns and is_manifest(table) else None


def check_whole(table: Table, files: Files) -> None:
    """Refuse rows that give parts in other columns, and would each get the whole recording."""
    start, end = (next(filter(table.has, names), None) for names in (_STARTS, (*_ENDS, DURATION)))
    if start and end and (numbers := files.numbers()) is not None and numbers.max() + 1 < len(numbers):
        raise DataError(
            f"{table.origin} names {files.kind.one} in several rows, with {start!r} and {end!r}, which are not read. "
            f"{_RENAME} If rows are whole files, rename {start!r}."
        )


def check_channels(table: Table, files: Files) -> None:
    """Refuse rows that name different channels of one file, and would each get the mix of all."""
    names = list(filter(table.has, _CHANNELS))
    if not names or (numbers := files.numbers()) is None or numbers.max() + 1 == len(numbers):
        return
    firsts = np.unique(numbers, return_index=True)[1][numbers]
    table.take_as_text(names := [table.find(name, "path") for name in names])
    with table.columns(names) as columns:
        for name in names:
            channels = numbered(columns[name].spelled())[0]
            for row in np.flatnonzero(channels != channels[firsts])[:1].tolist():
                raise DataError(
                    f"{table.describe(row)} names the {files.kind.noun} of an earlier row with another {name!r}, which "
                    "is not read: all channels are mixed. Write each channel to a file of its own, and name those. If "
                    f"the mix is meant, rename {name!r}."
                )


def _seconds(column: Cells) -> np.ndarray:
    """Read numbers, with NaN for an empty cell."""
    seconds = np.full(len(column), np.nan)
    filled = ~(np.isnan(column.plain_numbers) if column.stored_as_numbers else column.matches("|NA"))
    if filled.any():
        column.refuse(filled & column.matches("(?i)true|false"), "is not a number of seconds")
        seconds[filled] = column.only(filled).read(Kind.NUMBERS, False)
    return seconds


def part_numbers(recordings: Ints, parts: np.ndarray) -> Ints:
    """Number the rows so that those with the same part of the same recording share a number."""
    return np.unique(hashes(row_hashes(0, parts), recordings), return_inverse=True)[1]


class PartIdentities(Identities):
    """Parts are copies if they overlap, which digests cannot show. These tell only those that are just the same.

    `keeps_recordings` asks that a cut keep all parts of a recording together, if there are enough recordings.
    """

    def __init__(self, files: Files, keeps_recordings: bool) -> None:
        assert files.parts is not None
        self.whole, self.parts, self.keeps_recordings = files.identities(), files.parts, keeps_recordings
        self.files = np.arange(len(files)) if (numbers := files.numbers()) is None else numbers
        """A number that rows share if they name the same file."""

    def digests(self, indices: Ints) -> Keys:
        _, firsts, places = np.unique(self.files[indices], return_index=True, return_inverse=True)
        rows, order = np.unique(indices[firsts], return_inverse=True)
        files, parts = self.whole.digests(rows)[order][places], self.parts[indices]
        is_whole = (parts[:, 0] == 0) & np.isnan(parts[:, 1])
        return np.where(is_whole | (files == 0), files, hashes(row_hashes(0, parts), files.view(np.int64)))

    def version(self) -> str | None:
        version = self.whole.version()
        return version and f"{version}-{digest(self.parts)}"
