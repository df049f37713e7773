"""Read the images of many tar shards, through one index that a node's ranks share.

Its cache entry joins those of the shards. `places.bin` has two uint32 for each sample, as `blocks` and `sizes`, and
`<column>.bin` an int64: the place of its value in `facts.json`.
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

from datamodules.index import Ints, run_starts
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.eviction import require_room
from datamodules.storage.files import ProcessHandle, reading
from datamodules.storage.paths import Paths
from datamodules.storage.reads import Read, side_by_side
from datamodules.storage.shares import own_first
from datamodules.storage.snapshot import Snapshot, stamp
from datamodules.storage.tars import BLOCK, COMPRESSED_TARS, plain_tar
from datamodules.storage.virtual import is_remote
from datamodules.columns.image.jpeg import open_picture
from datamodules.columns.image.pictures import Picture
from datamodules.rows.shard_index import VERSION, Wanted, load_index, shard_index
from datamodules.vision.read.table_rows import Rows

CLASS_FIELD = ("cls",)
"""By WebDataset's custom, it holds a class number, which is kept even if lower ones do not occur."""
_SHARDS_AT_ONCE = 8
_PLAIN_NUMBER = re.compile(r'\["?(0|[1-9]\d{0,5})"?\]')
CLASS_NUMBER = re.compile(r'\["\+?0*(\d{1,6})(\.0*)?"\]')
"""Only in a `.cls` file are `7`, `07` and `7.0` sure to be the same."""


class Shards(Rows):
    """The samples of each shard in turn, in the order in which their images are stored."""

    def __init__(self, paths: Sequence[Path], wanted: Wanted, cache_root: Path) -> None:
        self.paths, self._wanted, self._cache_root = [path.absolute() for path in paths], wanted, cache_root
        self._seen = Snapshot(self.paths)
        self._version = cache_key(VERSION, self._seen.key(), wanted.images, sorted(wanted.columns.items()))
        entry = cache_root / "shards" / f"joined-{self._version}"
        packed = [path for path in self.paths if path.name.lower().endswith(COMPRESSED_TARS)]
        advice = "A compressed tar cannot be read in place. Raise the limit, or store the shards as plain .tar."
        require_room(entry, sum(stamp(path)[0] for path in packed), f"Unpacking {len(packed):,} shards", advice)
        opener = partial(plain_tar, cache_root=cache_root)
        with self._seen:
            self._files = list(side_by_side(opener, self.paths, _SHARDS_AT_ONCE if packed else 1))
        self.reads_remotely = any(file.is_remote for file in self._files)
        self._folder, self._handle = cached_folder(entry, self._join, made_from=self._seen), ProcessHandle()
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
        shard, last = self._shard_of(index), self._last_names
        if last[0] != shard:
            (text,) = load_index(self._index_of(shard), "names")
            last = self._last_names = shard, Paths(text, np.append(0, np.flatnonzero(text == 0) + 1))
        return f"{self.paths[shard]}/{last[1][index - self._starts[shard]]}"

    def open(self, index: int) -> Picture:
        block, size = self._places()[index].tolist()
        if not size:
            raise ValueError("its image is missing or empty")
        picture = open_picture(self._files[self._shard_of(index)].read(block * BLOCK, block * BLOCK + size))
        self.warn_of(index, picture.doubts)
        return picture

    def image_reads(self, indices: Ints) -> Sequence[Read]:
        files = map(self._files.__getitem__, (self._starts.searchsorted(indices, "right") - 1).tolist())
        places = zip(files, self._places()[indices].tolist(), strict=True)
        return [file.span(block * BLOCK, block * BLOCK + size) for file, (block, size) in places if file.is_remote]

    def snapshot(self, indices: Ints) -> Snapshot:
        return self._seen

    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        return cache_key(self._version, hashlib.sha256(indices.tobytes()).hexdigest())

    def fingerprint(self) -> dict[str, str]:
        return {"file names and sizes": self.facts["digest"]}

    def _shard_of(self, index: int) -> int:
        return int(self._starts.searchsorted(index, "right")) - 1

    def _places(self) -> np.ndarray:
        return self._handle.get(lambda: self._mapped("places.bin", np.uint32, (len(self), 2)))

    def _mapped(self, name: str, dtype: Any, shape: Any) -> np.ndarray:
        with reading(self._folder / name):
            return np.asarray(np.memmap(self._folder / name, dtype, "r", shape=shape))

    def _index_of(self, shard: int) -> Path:
        with self._seen.only(shard):
            return shard_index(self.paths[shard], self._wanted, self._cache_root)

    def _join(self, folder: Path) -> None:
        numbers = own_first(range(len(self.paths)))
        made = side_by_side(self._index_of, numbers, _SHARDS_AT_ONCE if any(map(is_remote, self.paths)) else 1)
        held = dict(
            zip(numbers, tqdm(made, "Indexing", len(numbers), delay=2, mininterval=1, unit=" shards"), strict=True)
        )
        entries = [held[number] for number in sorted(held)]
        noted, spelled = [], {column: set[str]() for column in self._wanted.columns}
        for entry in entries:
            noted += load_index(entry, "facts")
            for column, values in noted[-1].pop("values").items():
                spelled[column].update(values)
        with (folder / "places.bin").open("wb") as file:
            for entry in entries:
                file.write(np.stack(load_index(entry, "blocks", "sizes"), 1).data)
        facts = {
            "counts": [own["count"] for own in noted],
            "digest": cache_key(*(own["digest"] for own in noted)),
            "fields": noted[0]["fields"],
            "values": {
                name: _join_column(name, fields == CLASS_FIELD, entries, spelled[name], folder)
                for name, fields in self._wanted.columns.items()
            },
        }
        for kind in "imageless", "strays":
            named = [f"{path}/{name}" for path, own in zip(self.paths, noted, strict=True) for name in own[kind][1:]]
            facts[kind] = [sum(own[kind][0] for own in noted), *named[:1]]
        (folder / "facts.json").write_text(json.dumps(facts))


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
