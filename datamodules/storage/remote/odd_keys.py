"""Give each of a bucket's keys the path that it has in a local copy, where `a//b.jpg` and `a/./b.jpg` are `a/b.jpg`."""

import os
import posixpath
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from datamodules.errors import StoreError
from datamodules.storage.catalogue import Catalogue
from datamodules.storage.remote.obstore_requests import is_odd


def files_of(listed: Iterable[tuple[str, int, int]], root: str, folder: str) -> tuple[Catalogue, dict[str, str]]:
    """Return the files of a folder's keys, sizes and versions, and the key of each file whose path is not its key."""
    odd: list[tuple[str, int, int]] = []

    def plain() -> Iterator[tuple[str, int, int]]:
        for row in listed:
            if is_odd(row[0]):
                odd.append(row)
            else:
                yield row

    files, keys, added = Catalogue.of(plain(), 2), dict[str, str](), dict[str, list[int]]()
    for key, *numbers in odd:
        if not (path := posixpath.normpath(key.lstrip("/"))).startswith(f"{folder}/".lstrip("/")) or is_odd(path):
            if numbers[0]:
                warnings.warn(f"{root}/{key} is left out, since its key leads out of {root}/{folder}.", stacklevel=2)
        elif not (other := files.find(path) or added.get(path)):
            keys[path], added[path] = key, numbers
        elif other != numbers:
            raise StoreError(
                f"{root} has different objects at {key!r} and {keys.get(path, path)!r}, which would be one file in a "
                "local copy. Rename or remove one."
            )
    if added:
        more = Catalogue.of(((path, *numbers) for path, numbers in added.items()), 2)
        order = np.argsort(paths := np.concatenate([files.keys, more.keys]))
        files = Catalogue(paths[order], np.concatenate([files.rows, more.rows])[order])
    # Some tools mark a folder by an empty object of its name.
    marks = [at for at in np.flatnonzero(files.rows[:, 0] == 0) if files.has_folder(os.fsdecode(files.keys[at]))]
    return Catalogue(np.delete(files.keys, marks), np.delete(files.rows, marks, 0)) if marks else files, keys
