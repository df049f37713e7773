"""Index a tar shard in WebDataset's layout, where the files of one sample share their name up to its first full stop.

A cache entry has `index.npz`, with these arrays:

- `blocks` and `sizes`: where each sample's file starts, in blocks of 512 bytes, and its size, or 0 if it has none.
  Further fields of files have `blocks1`, `sizes1` and so on;
- `digests`: a hash of the bytes of each sample's first file, or 0;
- `names`: the first field's file names, each followed by a zero byte;
- for each column of `ShardLayout`, `codes_<column>`: the place of each sample's value among the distinct ones;
- `values`: JSON with the texts and values that columns read, a list under each name;
- `facts`: JSON with the distinct values, a digest, and what the shard holds besides.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from datamodules import limits
from datamodules.errors import DataError, OptionError, StoreError
from datamodules.rows.fields import ANY_SUFFIX, WantedFiles
from datamodules.rows.sidecars import ending_of, parsed, values_in
from datamodules.rows.tables.cells import numbered
from datamodules.storage.archives import packed_limit
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import content_key, digest
from datamodules.storage.files import reading
from datamodules.storage.inventory import cache_folder
from datamodules.storage.listing import is_clutter
from datamodules.storage.path_array import Paths
from datamodules.storage.ranged import streamed
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.tars import BLOCK, Member, members, plain_tar

SHARDS_FOLDER = cache_folder("shards", "indexes of shards")
VERSION = 3
_LARGEST_EMPTY = 1 << 20  # A longer run of zeros is the room for a download that never came.


class ShardLayout(NamedTuple):
    """What to read of each sample."""

    files: Sequence[WantedFiles]
    """The first of them makes a sample."""
    columns: Mapping[str, tuple[str, ...]]
    """For `labels`, and perhaps `group_by` and `stratify_by`, the names: `cls`, or `json.label` for one in JSON."""
    values: Sequence[str] = ()
    """Such names that columns read."""

    def key(self) -> str:
        """Return a digest of all that an index depends on, besides its shard."""
        files = [(wanted.endings, wanted.kind.suffixes) for wanted in self.files]
        return cache_key(VERSION, files, sorted(self.columns.items()), self.values)


def shard_index(path: Path, layout: ShardLayout, cache_root: Path) -> Path:
    """Return the cache entry of a shard's index, which takes one pass over the shard to make."""
    seen = Snapshot.of(path)
    entry = cache_root / SHARDS_FOLDER / f"tar-{cache_key(seen.key(), layout.key())}"
    return cached_folder(entry, partial(_index, path, layout, cache_root), made_from=seen)


def load_index(entry: Path, *names: str) -> list[Any]:
    """Return these parts of an index."""
    with reading(entry), np.load(entry / "index.npz") as saved:
        return [json.loads(saved[name].tobytes()) if name in ("facts", "values") else saved[name] for name in names]


def save_index(
    folder: Path,
    files: Sequence[list[Member]],
    digests: Sequence[int],
    cells: Mapping[str, list[str]],
    facts: dict[str, Any],
    values: Mapping[str, list[Any]] | None = None,
) -> None:
    """Write an index. `cells` has, for each column, each sample's values as a JSON list."""
    arrays: dict[str, Any] = {"names": Paths.of(member.name for member in files[0]).text}
    arrays["digests"] = np.array(digests, np.uint64)
    summary = digest(arrays["names"])
    for number, own in enumerate(files):
        places = np.array([(member.start // BLOCK, min(member.size, 2**32 - 1)) for member in own], np.uint32)
        places = places.reshape(-1, 2)
        arrays |= {f"blocks{number or ''}": places[:, 0], f"sizes{number or ''}": places[:, 1]}
        summary += digest(places[:, 1])
    facts = facts | {"count": len(files[0]), "digest": summary, "values": {}}
    for column, spelled in cells.items():
        codes, facts["values"][column] = numbered(spelled)
        arrays[f"codes_{column}"] = codes.astype(np.uint32)
    for name, content in ("facts", facts), ("values", values or {}):
        arrays[name] = np.frombuffer(json.dumps(content).encode(), np.uint8)
    np.savez_compressed(folder / "index.npz", **arrays)


def _index(path: Path, layout: ShardLayout, cache_root: Path, folder: Path) -> None:
    plain = plain_tar(path, cache_root)
    with reading(path), streamed(plain.path) as file:
        shard = _ShardSamples(path, layout)
        for member in members(file):
            shard.add(member, file)
        is_empty = not shard.endings and file.tell() <= _LARGEST_EMPTY
    for wanted, found in zip(layout.files, shard.files, strict=True):
        if not found and not is_empty:
            ends = f" that ends in .{wanted.endings[0]}" if wanted.endings else ""
            raise DataError(
                f"{path} holds no {wanted.kind.noun}{ends}. Its files end in: "
                f"{', '.join(list(shard.endings)[:9]) or 'nothing'}. `{wanted.option}` names the {wanted.kind.noun}s' "
                "ending."
            )
    keys = dict.fromkeys(chain(*shard.files, shard.values))
    files = [[found.get(key) or Member(key, 0, 0) for key in keys] for found in shard.files]
    cells = {
        column: [json.dumps([shard.values.get(key, {}).get(name) for name in names]) for key in keys]
        for column, names in layout.columns.items()
    }
    noted = {f"lacking{n}": [key for key in keys if key not in found] for n, found in enumerate(shard.files)}
    noted["strays"] = [name for key, name in shard.first_names.items() if key not in keys]
    facts: dict[str, Any] = {kind: [len(names), *names[:1]] for kind, names in noted.items()}
    values = {name: [shard.values.get(key, {}).get(name) for key in keys] for name in layout.values}
    digests = [shard.digests.get(key, 0) for key in keys]
    save_index(folder, files, digests, cells, facts | {"fields": list(shard.endings)[:50]}, values)


class _ShardSamples:
    """Gathers a shard's files by sample, in whatever order they come."""

    def __init__(self, path: Path, layout: ShardLayout) -> None:
        self._path, self._wanted = path, layout.files
        self._names = list(dict.fromkeys([*(n for names in layout.columns.values() for n in names), *layout.values]))
        self._value_endings = set(map(ending_of, self._names))
        self._by_ending = {ending: n for n, wanted in enumerate(layout.files) for ending in wanted.endings}
        self._limits = [packed_limit(wanted.kind.suffixes[0]) for wanted in layout.files]
        self._seen: set[tuple[str, str]] = set()
        self.files: list[dict[str, Member]] = [{} for _ in layout.files]
        self.values: dict[str, dict[str, Any]] = defaultdict(dict)
        self.digests: dict[str, int] = {}
        self.first_names: dict[str, str] = {}
        self.endings: dict[str, None] = {}
        """Those of its files, and the fields of its first JSON file, for messages."""

    def add(self, member: Member, file: BinaryIO) -> None:
        """Take in one file."""
        folder, slash, name = member.name.rpartition("/")
        if is_clutter(member.name) or (name.startswith("__") and name.endswith("__")):
            return
        stem, _, ending = name.partition(".")
        key, ending = folder + slash + stem, ending.lower()
        if (key, ending) in self._seen:
            raise DataError(f"{self._path} holds {member.name} twice. Give each sample a name of its own.")
        self._seen.add((key, ending))
        self.first_names.setdefault(key, member.name)
        is_first = ending not in self.endings
        self.endings[ending] = None
        for number in self._fields_of(ending):
            self._add_file(number, key, member)
            if number == 0 and member.size <= self._limits[0].most:
                self.digests[key] = content_key(_content(member, file))
        if ending in self._value_endings:
            read, place = partial(_content, member, file), f"{self._path}/{member.name}"
            self.values[key] |= values_in(ending, self._names, member.size, read, place)
        if is_first and ending == "json":
            self._note_fields(member, file)

    def _fields_of(self, ending: str) -> list[int]:
        """Number the fields that name this ending, or else those that take any file of its suffix."""
        if ending in self._by_ending:
            return [number for number, wanted in enumerate(self._wanted) if ending in wanted.endings]
        return [
            number
            for number, wanted in enumerate(self._wanted)
            if not wanted.endings
            and f".{ending}".endswith(wanted.kind.suffixes)
            and not (wanted.kind.suffixes == ANY_SUFFIX and ending in self._value_endings)
        ]

    def _add_file(self, number: int, key: str, member: Member) -> None:
        wanted = self._wanted[number]
        if (first := self.files[number].setdefault(key, member)) is not member:
            raise OptionError(
                f"{self._path} has two {wanted.kind.noun}s for one sample, {first.name} and {member.name}. Set "
                f"`{wanted.option}` to the ending of the one to read. A sample's name ends at its first full stop."
            )
        if member.start >= limits.SHARD.most:
            limits.SHARD.passed(str(self._path), "Cut it into several.")
        if not wanted.skips and member.size > self._limits[number].most:
            way_out = f"Make it smaller, or remove it.{wanted.kind.or_skip()}"
            self._limits[number].passed(f"{self._path}/{member.name}", way_out)

    def _note_fields(self, member: Member, file: BinaryIO) -> None:
        try:
            content = parsed("json", member.size, partial(_content, member, file), member.name)
        except StoreError:
            raise
        except DataError:  # It matters only if it is asked for.
            return
        if isinstance(content, dict):
            self.endings |= {f"json.{name}": None for name in content}


def _content(member: Member, file: BinaryIO) -> bytes:
    file.seek(member.start)
    return file.read(member.size)
