"""Open a JSON object of captions as rows, an image each: COCO's, Karpathy's, or one with the images' names as keys."""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.errors import OptionError
from datamodules.rows.fields import ANY_SUFFIX, WantedFiles
from datamodules.rows.name_starts import Place, Starts
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request, Rows
from datamodules.rows.split_column import own_rows
from datamodules.rows.table_rows import read_table
from datamodules.rows.tables.json_records import holds_a_list
from datamodules.rows.tables.opening import Frame
from datamodules.storage.files import reading
from datamodules.storage.listing import Suffixes
from datamodules.storage.patterns import find_paths, is_paths
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.text_files import format_of, open_text, refuse_pointer
from datamodules.storage.virtual import real_name

_FORMAT = " COCO's captions are JSON with `images` and `annotations`, each of which has an `image_id` and a `caption`."


def coco_rows(given: Given, request: Request, train: Rows | None) -> Rows | None:
    """Read a split's file, or return None if it is no such object. The images' other fields are columns."""
    file, *others = find_paths(given.value, given.option, request.root) if is_paths(given.value) else [Path()]
    kind = next(wanted.kind for wanted in request.fields.values() if isinstance(wanted, WantedFiles))
    if format_of(file) != ".json" or not (columns := _columns(file, kind.suffixes)):
        return None
    if others:
        raise OptionError(f"`{given.option}` names {file}, a JSON object of captions, and other files. Give only one.")
    table = own_rows(_Images(columns, str(file)), given, request)
    suffixes = next((own.kind.suffixes for own in request.fields.values() if isinstance(own, WantedFiles)), ANY_SUFFIX)
    names, near = list(map(str, columns["file_name"])), file.absolute().parent
    tops = [near, *[near.parent] * (near.name.lower() == "annotations")]
    starts = Starts(names, suffixes, [near], request, given.split)
    start = starts.choose(_places(file, [request.root], names), _places(file, tops, names), table.origin)
    root = start.finder.root if start else request.root
    rows = Rows(fields={}, origin=table.origin, place=table.describe, shards=[real_name(file)])
    read_table(rows, table, request.fields, replace(request, root=root), given.split, train)
    return rows


class _Images(Frame):
    def place(self, row: int, line: bool = True) -> str:
        return f"{self.origin}, image {self._table['id'][row] if 'id' in self.names else row + 1}"


def _places(file: Path, tops: list[Path], names: list[str]) -> Iterator[Place]:
    """COCO has the images of annotations/captions_val2017.json in val2017/, and exports have them beside the file."""
    part = file.name.partition(".")[0].rpartition("_")[2]
    return ((folder, names) for top in tops for folder in (top / part, top / "images" / part, top, top / "images"))


def _columns(file: Path, suffixes: Suffixes) -> dict[str, list[Any]] | None:
    refuse_pointer(file)
    if holds_a_list(file):
        return None
    with Snapshot.of(file), open_text(file, long_lines=True) as (text, _):
        content = text.read().lstrip()
    with reading(
        file, _FORMAT * ('"annotations"' in content or ('"images"' in content and '"sentences"' not in content))
    ):
        found, end = json.JSONDecoder().raw_decode(content)  # In JSON Lines, that is the first record.
        if not isinstance(found, dict):
            return None
        if next(iter(found), "").lower().endswith(suffixes):
            if content[end:].strip():
                raise ValueError("it has several JSON objects. Join them into one")
            return {"file_name": list(found), "caption": list(found.values())}
        if not (isinstance(images := found.get("images"), list) and images and isinstance(images[0], dict)):
            return None
        if "sentences" in images[0]:
            return _karpathys(images)
        captions: dict[str, list[str]] = {str(image["id"]): [] for image in images}  # An id may be 7 here, "7" there.
        if len(captions) < len(images):
            raise ValueError("two of its images have one id")
        for number, note in enumerate(found.get("annotations") or ()):
            if "caption" not in note or str(note["image_id"]) not in captions:
                lacks = "a listed image" if "caption" in note else "a caption"
                raise ValueError(f"annotation {note.get('id', number)} does not have {lacks}")
            captions[str(note["image_id"])].append(note["caption"])
        columns = {name: [image.get(name) for image in images] for name in images[0]}
        names = [image["file_name"] for image in images]
    return columns | {"id": list(captions), "file_name": names, "caption": list(captions.values())}


def _karpathys(images: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """His file of COCO has each image's folder in `filepath`."""
    others = (name for name in images[0] if name not in ("filepath", "filename", "sentences"))
    return {name: [image.get(name) for image in images] for name in others} | {
        "file_name": [posixpath.join(image.get("filepath", ""), image["filename"]) for image in images],
        "caption": [[sentence["raw"] for sentence in image["sentences"]] for image in images],
    }
