"""Make one row of all the rows that have the same file, with all their texts."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from datamodules.errors import DataError
from datamodules.index import Ints, Keys, by_first_place, joined_groups
from datamodules.index.windows import StoredOrder
from datamodules.loader import Identities, Source
from datamodules.rows.copies import find_copies
from datamodules.rows.fields import Files, TextLists
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.rows import Rows
from datamodules.rows.text_lists import place_among
from datamodules.storage.cache import cache_key
from datamodules.storage.digest import digest
from datamodules.storage.path_array import Paths
from datamodules.storage.reads import Read
from datamodules.storage.snapshot import Snapshot


def merged(rows: Rows, by_bytes: bool, cache_root: Path) -> Rows:
    """Return a row for each file that has a text, in the order in which they first come.

    The rows have a field of files and then one of `TextLists`. With `by_bytes`, a file's copies count as that file.
    """
    (files_key, files), (texts_key, lists) = rows.fields.items()
    assert isinstance(files, Files)
    assert isinstance(lists, TextLists)
    if not lists.texts:
        raise DataError(f"{rows.origin} has no text for any {files.kind.noun}. To predict on it, use `test_path`.")
    kept = np.unique(lists.owners)
    numbers = np.arange(len(files)) if (known := files.numbers()) is None else known
    _count_textless(rows, files, kept, numbers)
    samples = by_first_place(numbers[kept])
    if by_bytes:
        samples = _with_copies(samples, _taken(files, kept[_firsts(samples)]), cache_root)
    firsts = _firsts(samples)
    chosen = kept[firsts]
    return replace(
        rows,
        fields={
            files_key: _taken(files, chosen),
            texts_key: _gathered(lists, samples[kept.searchsorted(lists.owners)]),
        },
        place=partial(place_among, rows.place, chosen),
        ids=rows.ids and rows.ids._replace(values=rows.ids.values[chosen]),
        groups=None if rows.groups is None else joined_groups(rows.groups[kept], samples)[firsts],
        strata=None if rows.strata is None else rows.strata[chosen],
    )


def _count_textless(rows: Rows, files: Files, kept: Ints, numbers: Ints) -> None:
    if not (lost := np.setdiff1d(np.arange(len(files)), kept)).size:
        return
    bare, noun = lost[~np.isin(numbers[lost], numbers[kept])], files.kind.noun
    if bare.size:
        count, first = len(np.unique(numbers[bare])), files.describe(int(bare[0]))
        fault = f"{count:,} {noun}s of {rows.origin}, such as {first}, have no caption, and are left out."
        warnings.warn(fault, stacklevel=2)
    if (empty := np.setdiff1d(lost, bare)).size:
        fault = f"{len(empty):,} captions, such as {rows.place(int(empty[0]))}, are empty, and are left out."
        warnings.warn(f"{fault} Their {noun}s have others.", stacklevel=2)


def _firsts(samples: Ints) -> Ints:
    return np.unique(samples, return_index=True)[1]


def _with_copies(samples: Ints, files: Files, cache_root: Path) -> Ints:
    """Number the samples anew, so that those whose files have the same bytes share a number."""
    (copies,) = find_copies([_Compared(files)], cache_root)
    numbers = np.arange(len(files))
    numbers[copies.indices] = len(files) + copies.sets
    return by_first_place(numbers)[samples]


def _gathered(lists: TextLists, owners: Ints) -> TextLists:
    """Put each sample's texts side by side. One that it has twice counts once."""
    order, first_of = owners.argsort(kind="stable"), dict[tuple[int, str], int]()
    for number, owner in zip(order.tolist(), owners[order].tolist(), strict=True):
        first_of.setdefault((owner, lists.texts[number]), number)
    kept = np.fromiter(first_of.values(), np.int64)
    place = partial(place_among, lists.place, kept)
    return TextLists([text for _, text in first_of], owners[kept], lists.origin, place)


def _taken(files: Files, rows: Ints) -> Files:
    if len(rows) == len(files):
        return files
    if isinstance(files, FolderFiles):
        return FolderFiles(files.root, Paths.of(map(files.name, rows.tolist())), files.kind)
    return _Some(files, rows)


class _Compared(Source):
    def __init__(self, files: Files) -> None:
        self._files, self.identities = files, files.identities()

    def __len__(self) -> int:
        return len(self._files)

    def read(self, indices: Ints) -> list[bytes]:
        return list(map(self._files.content, indices.tolist()))


class _Some(Files):
    """Some rows of shards or of a table that holds its files, numbered from 0. `rows` are ascending."""

    def __init__(self, files: Files, rows: Ints) -> None:
        self._files, self._rows, self.kind, self.is_remote = files, rows, files.kind, files.is_remote
        self.block_starts = None if files.block_starts is None else self._starts_among(files.block_starts)

    def __len__(self) -> int:
        return len(self._rows)

    def content(self, index: int) -> bytes:
        return self._files.content(int(self._rows[index]))

    def name(self, row: int) -> str:
        return self._files.name(int(self._rows[row]))

    def describe(self, index: int) -> str:
        return self._files.describe(int(self._rows[index]))

    def fingerprint(self) -> dict[str, str]:
        return self._files.fingerprint() | {"rows": digest(self._rows)}

    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        return cache_key(self._files.version(self._rows[indices], snapshot), digest(indices))

    def snapshot(self, indices: Ints) -> Snapshot:
        return self._files.snapshot(self._rows[indices])

    def reads(self, indices: Ints) -> Sequence[Read]:
        return self._files.reads(self._rows[indices])

    def stored_order(self) -> StoredOrder | None:
        return (stored := self._files.stored_order()) and StoredOrder(self._starts_among(stored.starts))

    def in_order(self, indices: Ints) -> Files:
        files = self._files.in_order(self._rows[indices])
        return self if files is self._files else _Some(files, self._rows)

    def identities(self) -> Identities:
        return _SomeIdentities(self._files.identities().digests, self._rows)

    def _starts_among(self, starts: Ints) -> Ints:
        return np.setdiff1d(self._rows.searchsorted(starts), len(self))


class _SomeIdentities(Identities):
    def __init__(self, digests: Callable[[Ints], Keys], rows: Ints) -> None:
        self._digests, self._rows = digests, rows

    def digests(self, indices: Ints) -> Keys:
        return self._digests(self._rows[indices])
