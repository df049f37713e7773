"""Read the files of many tar shards, through one index that a node's ranks share.

Its cache entry joins those of the shards. `places.bin` has two uint32 for each sample, as `blocks` and `sizes`,
`digests.bin` a uint64, and `<column>.bin` an int64: the place of its value in `facts.json`.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from datamodules.errors import DataError
from datamodules.index import Ints, Keys, run_starts
from datamodules.index.windows import StoredOrder
from datamodules.loader import Identities
from datamodules.rows.fields import FileKind, Files
from datamodules.rows.shard_index import SHARDS_FOLDER, ShardLayout, load_index, shard_index
from datamodules.storage.archives import TAR_HEADERS, packed_limit
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.eviction import require_room
from datamodules.storage.extents import Extent
from datamodules.storage.files import ProcessHandle, reading
from datamodules.storage.path_array import Paths
from datamodules.storage.reads import Read, side_by_side
from datamodules.storage.shares import own_first
from datamodules.storage.snapshot import Snapshot, stamp
from datamodules.storage.tars import BLOCK, COMPRESSED_TARS, plain_tar
from datamodules.storage.virtual import is_remote

CLASS_FIELD = ("cls",)
"""By WebDataset's custom, it holds a class number, which is kept even if lower ones do not occur."""
_SHARDS_AT_ONCE = 8
_PLAIN_NUMBER = re.compile(r'\["?(0|[1-9]\d{0,5})"?\]')
CLASS_NUMBER = re.compile(r'\["\+?0*(\d{1,6})(\.0*)?"\]')
"""Only in a `.cls` file are `7`, `07` and `7.0` sure to be the same."""


class Shards:
    """The samples of each shard in turn, in the order in which their files are stored."""

    def __init__(self, paths: Sequence[Path], layout: ShardLayout, cache_root: Path) -> None:
        self.paths, self._layout, self._cache_root = [path.absolute() for path in paths], layout, cache_root
        self.seen = Snapshot(self.paths)
        self.version = cache_key(self.seen.key(), layout.key())
        entry = cache_root / SHARDS_FOLDER / f"joined-{self.version}"
        packed = [path for path in self.paths if path.name.lower().endswith(COMPRESSED_TARS)]
        advice = "A compressed tar cannot be read in place. Raise the limit, or store the shards as plain .tar."
        require_room(entry, sum(stamp(path)[0] for path in packed), f"Unpacking {len(packed):,} shards", advice)
        opener = partial(plain_tar, cache_root=cache_root)
        with self.seen:
            self._files = list(side_by_side(opener, self.paths, _SHARDS_AT_ONCE if packed else 1))
        self.is_remote = any(file.is_remote for file in self._files)
        self._folder = cached_folder(entry, self._join, made_from=self.seen)
        with reading(entry):
            self.facts: dict[str, Any] = json.loads((entry / "facts.json").read_bytes())
            """Each shard's `counts`, each column's distinct `values`, and what `shard_index` noted."""
        self._starts = run_starts(np.array([*self.facts["counts"], 0], np.int64))
        self._last_names: tuple[int, Any] = -1, None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def codes(self, column: str) -> Ints:
        """Return the place of each sample's value among the column's `values`."""
        return self._mapped(f"{column}.bin", np.int64, len(self))

    def describe(self, index: int) -> str:
        """Name a sample in a message."""
        return f"{self.paths[self._shard_of(index)]}/{self.name(index)}"

    def name(self, index: int) -> str:
        """Return the path of a sample's first file inside its shard."""
        shard, last = self._shard_of(index), self._last_names
        if last[0] != shard:
            (text,) = load_index(self._index_of(shard), "names")
            last = self._last_names = shard, Paths(text, np.append(0, np.flatnonzero(text == 0) + 1))
        return last[1][index - self._starts[shard]]

    def values(self) -> dict[str, list[Any]]:
        """Return each sample's value under each name that a column reads."""
        parts = [load_index(self._index_of(shard), "values")[0] for shard in range(len(self.paths))]
        return {name: [value for part in parts for value in part[name]] for name in self._layout.values}

    def places(self, field: int) -> np.ndarray:
        """Return the first block and the size of each sample's file in this field."""
        return self._mapped(f"places{field or ''}.bin", np.uint32, (len(self), 2))

    def digests(self) -> Keys:
        """Return a hash of each sample's first file."""
        return self._mapped("digests.bin", np.uint64, len(self))

    def read(self, index: int, block: int, size: int) -> bytes:
        """Return some bytes of a sample's shard."""
        return self._files[self._shard_of(index)].read(block * BLOCK, block * BLOCK + size)

    def extent(self, index: int, block: int, size: int) -> Extent:
        """Return what reads ranges of those."""
        return self._files[self._shard_of(index)].extent(block * BLOCK, size)

    def spans(self, indices: Ints, places: np.ndarray, rooms: Ints) -> Sequence[Read]:
        """Return what reading those would ask a store for."""
        files = map(self._files.__getitem__, (self._starts.searchsorted(indices, "right") - 1).tolist())
        each = zip(files, places.tolist(), rooms.tolist(), strict=True)
        return [file.member(at * BLOCK, at * BLOCK + size, room) for file, (at, size), room in each if file.is_remote]

    def stored_order(self) -> StoredOrder:
        """Say where the shards begin. An empty one changes nothing."""
        return StoredOrder(np.unique(self._starts)[:-1])

    def _shard_of(self, index: int) -> int:
        return int(self._starts.searchsorted(index, "right")) - 1

    def _mapped(self, name: str, dtype: Any, shape: Any) -> np.ndarray:
        with reading(self._folder / name):
            return np.asarray(np.memmap(self._folder / name, dtype, "r", shape=shape))

    def _index_of(self, shard: int) -> Path:
        with self.seen.only(shard):
            return shard_index(self.paths[shard], self._layout, self._cache_root)

    def _join(self, folder: Path) -> None:
        numbers = own_first(range(len(self.paths)))
        made = side_by_side(self._index_of, numbers, _SHARDS_AT_ONCE if any(map(is_remote, self.paths)) else 1)
        held = dict(
            zip(numbers, tqdm(made, "Indexing", len(numbers), delay=2, mininterval=1, unit=" shards"), strict=True)
        )
        entries = [held[number] for number in sorted(held)]
        noted, spelled = [], {column: set[str]() for column in self._layout.columns}
        for entry in entries:
            noted += load_index(entry, "facts")
            for column, values in noted[-1].pop("values").items():
                spelled[column].update(values)
        if not (filled := [own for own in noted if own["count"]]):
            others = f", and so are the other {len(noted) - 1:,} shards" * (len(noted) > 1)
            raise DataError(f"{self.paths[0]} is empty{others}.")
        entries = [entry for entry, own in zip(entries, noted, strict=True) if own["count"]]
        fields = range(len(self._layout.files))
        for mark in (field or "" for field in fields):
            with (folder / f"places{mark}.bin").open("wb") as file:
                for entry in entries:
                    file.write(np.stack(load_index(entry, f"blocks{mark}", f"sizes{mark}"), 1).data)
        with (folder / "digests.bin").open("wb") as file:
            file.writelines(load_index(entry, "digests")[0].data for entry in entries)
        facts = {
            "counts": [own["count"] for own in noted],
            "digest": cache_key(*(own["digest"] for own in filled)),
            "fields": filled[0]["fields"],
            "values": {
                name: _join_column(name, names == CLASS_FIELD, entries, spelled[name], folder)
                for name, names in self._layout.columns.items()
            },
        }
        for kind in *(f"lacking{field}" for field in fields), "strays":
            named = [f"{path}/{name}" for path, own in zip(self.paths, noted, strict=True) for name in own[kind][1:]]
            facts[kind] = [sum(own[kind][0] for own in noted), *named[:1]]
        (folder / "facts.json").write_text(json.dumps(facts))


class ShardFiles(Files):
    """One field of files in the shards."""

    def __init__(self, shards: Shards, field: int, kind: FileKind) -> None:
        self._shards, self._field, self._handle = shards, field, ProcessHandle()
        self.kind, self.is_remote = kind, shards.is_remote
        self._limit = packed_limit(kind.suffixes[0])

    def __len__(self) -> int:
        return len(self._shards)

    def content(self, index: int) -> bytes:
        block, size = self._places()[index].tolist()
        if not size:
            raise ValueError(f"its {self.kind.noun} is missing or empty")
        self._limit.require(size)
        return self._shards.read(index, block, size)

    def extent(self, index: int) -> Extent | None:
        block, size = self._places()[index].tolist()
        return self._shards.extent(index, block, size) if size else None

    def name(self, row: int) -> str:
        return self._shards.name(row)

    def describe(self, index: int) -> str:
        sample = self._shards.describe(index)
        return f"the {self.kind.noun} beside {sample}" if self._field else sample

    def fingerprint(self) -> dict[str, str]:
        return {"file names and sizes": self._shards.facts["digest"]}

    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        return cache_key(self._shards.version, self._field, hashlib.sha256(indices.tobytes()).hexdigest())

    def snapshot(self, indices: Ints) -> Snapshot:
        return self._shards.seen

    def reads(self, indices: Ints) -> Sequence[Read]:
        places = self._places()
        indices = indices[places[indices, 1] <= self._limit.most]
        blocks, sizes = places[indices].T.astype(np.int64)
        rooms = sizes + TAR_HEADERS
        if not self._field:  # A sample's other files lie beside its first. At a shard's end, go by the one before.
            after, before = (places[:, 0][(indices + step) % len(places)] for step in (1, -1))
            rooms = np.maximum(rooms, BLOCK * np.where(after > blocks, after - blocks, blocks - before))
        return self._shards.spans(indices, places[indices], rooms)

    def stored_order(self) -> StoredOrder:
        return self._shards.stored_order()

    def identities(self) -> Identities:
        return _FirstFiles(self._shards)

    def _places(self) -> np.ndarray:
        return self._handle.get(lambda: self._shards.places(self._field))


class _FirstFiles(Identities):
    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def digests(self, indices: Ints) -> Keys:
        return self._shards.digests()[indices]

    def version(self) -> str:
        return self._shards.version


def _join_column(column: str, is_cls: bool, entries: list[Path], spelled: set[str], folder: Path) -> dict[str, Any]:
    """Write the column's codes, and return its values, how often each comes, and a sample that has it.

    They are sorted as classes are, so that the codes can usually serve as the labels, with no copy in each process.
    """
    number = CLASS_NUMBER if is_cls else _PLAIN_NUMBER
    numbers = {value: int(found[1]) for value in spelled if (found := number.fullmatch(value))}
    if are_numbers := len(numbers) == len(spelled):
        values = [f"[{n}]" for n in (range(max(numbers.values()) + 1) if is_cls else sorted(set(numbers.values())))]
    else:
        values = sorted(spelled, key=lambda value: [str(item) for item in json.loads(value)])
    places = {value: place for place, value in enumerate(values)}
    places = {value: places[f"[{n}]"] for value, n in numbers.items()} if are_numbers else places
    counts, examples, start = np.zeros(len(values), np.int64), np.zeros(len(values), np.int64), 0
    with (folder / f"{column}.bin").open("wb") as file:
        for entry in entries:
            facts, own = load_index(entry, "facts", f"codes_{column}")
            codes = np.fromiter(map(places.__getitem__, facts["values"][column]), np.int64)[own]
            file.write(codes.data)
            present, firsts, repeats = np.unique(codes, return_index=True, return_counts=True)
            examples[present] = np.where(counts[present], examples[present], start + firsts)
            counts[present] += repeats
            start += len(codes)
    return {
        "spelled": values,
        "counts": counts.tolist(),
        "examples": examples.tolist(),
        "are_classes": are_numbers and is_cls,
    }
