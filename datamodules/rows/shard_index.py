"""Index a tar shard in WebDataset's layout, where the files of one sample share their name up to its first full stop.

A cache entry has `index.npz`, with these arrays:

- `blocks` and `sizes`: where each sample's image starts, in blocks of 512 bytes, and its size, or 0 if it has none;
- `names`: the images' names, each followed by a zero byte;
- for each column of `Wanted`, `codes_<column>`: the place of each sample's value among the distinct ones;
- `facts`: JSON with those values, a digest, and what the shard holds besides.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from datamodules.errors import DataError, OptionError, StoreError
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import digest
from datamodules.storage.files import reading
from datamodules.storage.listing import IMAGE_SUFFIXES, is_clutter
from datamodules.storage.paths import Paths
from datamodules.storage.ranged import streamed
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.tars import BLOCK, Member, members, plain_tar
from datamodules.rows.tables.cells import numbered
from datamodules.rows.tables.records import value_of

VERSION = 1
_LARGEST_LABEL = 1 << 24
_LARGEST_NUMBER = 2**32 - 1


class Wanted(NamedTuple):
    """What to read of each sample."""

    images: tuple[str, ...]
    """The endings that its image may have, or none for any that names an image format."""
    columns: Mapping[str, tuple[str, ...]]
    """For `labels`, and perhaps `group_by` and `stratify_by`, the fields: `cls`, or `json.label` for one in JSON."""


def shard_index(path: Path, wanted: Wanted, cache_root: Path) -> Path:
    """Return the cache entry of a shard's index, which takes one pass over the shard to make."""
    seen = Snapshot.of(path)
    key = cache_key(VERSION, seen.key(), wanted.images, sorted(wanted.columns.items()))
    return cached_folder(
        cache_root / "shards" / f"tar-{key}", partial(_index, path, wanted, cache_root), made_from=seen
    )


def load_index(entry: Path, *names: str) -> list[Any]:
    """Return these parts of an index."""
    with reading(entry), np.load(entry / "index.npz") as saved:
        return [json.loads(saved[name].tobytes()) if name == "facts" else saved[name] for name in names]


def save_index(folder: Path, images: list[Member], cells: Mapping[str, list[str]], facts: dict[str, Any]) -> None:
    """Write an index. `cells` has, for each column, each sample's values as a JSON list."""
    places = np.array([(image.start // BLOCK, image.size) for image in images], np.uint32)
    arrays: dict[str, Any] = {"blocks": places[:, 0], "sizes": places[:, 1]}
    arrays["names"] = Paths.of(image.name for image in images).text
    facts = facts | {"count": len(images), "digest": digest(arrays["names"]) + digest(arrays["sizes"]), "values": {}}
    for column, values in cells.items():
        codes, facts["values"][column] = numbered(values)
        arrays[f"codes_{column}"] = codes.astype(np.uint32)
    np.savez_compressed(folder / "index.npz", facts=np.frombuffer(json.dumps(facts).encode(), np.uint8), **arrays)


def _index(path: Path, wanted: Wanted, cache_root: Path, folder: Path) -> None:
    fields = list(dict.fromkeys(field for own in wanted.columns.values() for field in own))
    plain = plain_tar(path, cache_root)
    with reading(path), streamed(plain.path) as file:
        shard = _Samples(path, wanted.images, fields)
        for member in members(file):
            shard.add(member, file)
    if not shard.images:
        raise DataError(
            f"{path} holds no image{''.join(f' that ends in .{ending}' for ending in wanted.images[:1])}. Its files "
            f"end in: {', '.join(list(shard.endings)[:9]) or 'nothing'}. `image_column` names the images' ending."
        )
    imageless = [key for key in shard.values if key not in shard.images]
    images = shard.images | {key: Member(key, 0, 0) for key in imageless}
    cells = {
        column: [json.dumps([shard.values.get(key, {}).get(field) for field in own]) for key in images]
        for column, own in wanted.columns.items()
    }
    strays = [name for key, name in shard.first_names.items() if key not in images]
    facts = {"imageless": [len(imageless), *imageless[:1]], "strays": [len(strays), *strays[:1]]}
    save_index(folder, list(images.values()), cells, facts | {"fields": list(shard.endings)[:50]})


class _Samples:
    """Gathers a shard's files by sample, in whatever order they come."""

    def __init__(self, path: Path, image_endings: tuple[str, ...], fields: list[str]) -> None:
        self._path, self._image_endings, self._fields = path, image_endings, fields
        self._seen: set[tuple[str, str]] = set()
        self.images: dict[str, Member] = {}
        self.values: dict[str, dict[str, Any]] = defaultdict(dict)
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
        is_first, is_json = ending not in self.endings, f".{ending}".endswith(".json")
        self.endings[ending] = None
        if ending in self._image_endings or (not self._image_endings and name.lower().endswith(IMAGE_SUFFIXES)):
            self._add_image(key, member)
        elif own := [field for field in self._fields if field.lower() == ending]:
            content = self._json(member, file) if is_json else self._text(member, file).strip()
            self.values[key] |= dict.fromkeys(own, content)
        if is_json and (own := [field for field in self._fields if field.lower().startswith(f"{ending}.")]):
            content = self._json(member, file)
            if not isinstance(content, dict):
                raise DataError(f"{self._path}/{member.name} is not a JSON object, so it has no {own[0]!r}.")
            self.values[key] |= {field: value_of(content, field[len(ending) + 1 :]) for field in own}
        if is_json and is_first and ending == "json":
            self._note_fields(member, file)

    def _add_image(self, key: str, member: Member) -> None:
        if (first := self.images.setdefault(key, member)) is not member:
            raise OptionError(
                f"{self._path} has two images for one sample, {first.name} and {member.name}. Set `image_column` to "
                "the ending of the one to read. A sample's name ends at its first full stop."
            )
        if max(member.size, member.start // BLOCK) > _LARGEST_NUMBER:
            raise DataError(f"{self._path}/{member.name} is over the limits of 4 GiB an image and 2 TiB a shard.")

    def _note_fields(self, member: Member, file: BinaryIO) -> None:
        try:
            self.endings |= {f"json.{name}": None for name in self._json(member, file).keys()}  # noqa: SIM118
        except StoreError:
            raise
        except (DataError, AttributeError):  # It matters only if it is asked for.
            return

    def _text(self, member: Member, file: BinaryIO) -> str:
        with reading(f"{self._path}/{member.name}"):
            if member.size > _LARGEST_LABEL:
                raise ValueError("it is over the limit of 16 MiB for a file of labels")
            file.seek(member.start)
            try:
                return file.read(member.size).decode("utf-8-sig")
            except UnicodeDecodeError:
                raise ValueError("it is not UTF-8 text, and labels are read only from text and JSON") from None

    def _json(self, member: Member, file: BinaryIO) -> Any:
        text = self._text(member, file)
        with reading(f"{self._path}/{member.name} as JSON"):
            return json.loads(text)
