"""Find the files of a kind by their first bytes, where their names do not tell."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from datamodules.storage.reads import side_by_side
from datamodules.storage.virtual import VirtualPath, inside, is_file, is_remote

_HEAD = 32
_MOST_IN_A_STORE = 32
_OTHER_KINDS = (
    *(".txt", ".md", ".json", ".jsonl", ".xml", ".xmp", ".csv", ".tsv", ".yaml", ".yml", ".cls", ".ini", ".db", ".py"),
    *(".npy", ".npz", ".pt", ".pkl", ".mat", ".h5", ".pdf", ".mp4", ".mov", ".wav", ".zip", ".tar", ".gz"),
    *(".bak", ".thm", ".ovr", ".msk"),  # Backups, thumbnails, and GDAL's overviews and masks.
)


def starting_with(signature: bytes, root: Path, paths: Sequence[str]) -> list[str]:
    """Return the files whose first bytes match a regular expression. Those with a well-known suffix are not read.

    A store's listing is not cached, so only a few files of each suffix are read there, and they stand for the rest.
    """
    paths = [path for path in paths if not path.lower().endswith(_OTHER_KINDS)]

    def matches(path: str) -> bool:
        return re.match(signature, _head(inside(root, path)), re.DOTALL) is not None

    if not isinstance(root, VirtualPath):
        return list(filter(matches, paths))
    by_suffix = defaultdict(list)
    for path in paths:
        by_suffix[os.path.splitext(path)[1]].append(path)
    probed = list(islice(filter(None, chain(*zip_longest(*by_suffix.values()))), _MOST_IN_A_STORE))
    found = dict(zip(probed, side_by_side(matches, probed, len(probed) if is_remote(root) else 1), strict=True))
    suffixes = {os.path.splitext(path)[1] for path in probed if found[path]}
    return [path for path in paths if found.get(path, os.path.splitext(path)[1] in suffixes)]


def _head(file: Any) -> bytes:
    if not is_file(file):
        return b""
    try:
        if isinstance(file, VirtualPath):
            return file.span(0, min(_HEAD, file.stat().st_size)).fetch()
        with open(file, "rb", buffering=0) as opened:
            return opened.read(_HEAD)
    except (OSError, ValueError):  # Nothing says that it is data.
        return b""
