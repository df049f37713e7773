"""Read each sound file's header once, into the cache."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from datamodules.columns.audio.read.formats import check_all, read_header
from datamodules.columns.audio.read.header import UNREAD, Header
from datamodules.errors import DataModuleError
from datamodules.index import Ints
from datamodules.rows import Files
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.extents import Extent
from datamodules.storage.files import reading, save_array
from datamodules.storage.inventory import cache_folder
from datamodules.storage.neighbours import joined
from datamodules.storage.path_array import FilesIn
from datamodules.storage.reads import IN_FLIGHT, fetching, side_by_side
from datamodules.storage.snapshot import NO_FILES
from datamodules.storage.virtual import SMALL

_FOLDER = cache_folder("audio", "headers of sound files, and indexes of long MP3s")
_VERSION = 1
_TINY = 1 << 16
_RUN, _THREADS, _CHECKS_IN_FLIGHT = 64, 4, 16
_BAD = Header(UNREAD, 0, 0, 0)


def cached_headers(files: Files, rows: Ints, checks: bool, cache_root: Path) -> tuple[Ints, Path]:
    """Return the fields of each row's `Header`, which are zeros for a bad file, and their entry in the cache.

    With `checks`, the files are decoded too.
    """
    seen = files.snapshot(rows)
    # The version of a few loose files would read them whole, at each start.
    version = seen.key() if isinstance(seen.paths, FilesIn) else files.version(rows, seen)

    def build(folder: Path) -> None:
        save_array(folder / "headers.npy", _headers(files, rows, checks))

    entry = cached_folder(cache_root / _FOLDER / cache_key(_VERSION, version, checks), build, made_from=seen)
    with reading(entry):
        headers = np.asarray(np.load(entry / "headers.npy", "c"))
    # A fault such as a denied permission can pass and leave the file as it was, so bad files are tried again.
    if len(bad := np.flatnonzero(headers[:, 0] == UNREAD)):
        headers[bad] = _headers(files, rows[bad], checks)
    return headers, entry


def header_of(files: Files, row: int, checks: bool) -> Header:
    """Read one. An `OSError` or a `ValueError` says why the file is bad."""
    extent = files.extent(row)
    if extent is None or _comes_whole(extent, checks):
        extent = Extent.of(files.content(row))
    header = read_header(extent)
    if checks:
        check_all(extent, header)
    return header


def cached_packet_starts(find: Callable[[], Ints], headers: Path, number: int) -> Ints:
    """Return what `find` does, which reads a whole MP3. `headers` is the entry that has this file under `number`."""
    entry = headers.with_name(f"packets-{cache_key(headers.name, number)}")
    held = cached_folder(entry, lambda folder: save_array(folder / "starts.npy", find()), made_from=NO_FILES)
    with reading(held):
        return np.asarray(np.load(held / "starts.npy", "r"))


def _headers(files: Files, rows: Ints, checks: bool) -> Ints:
    def one(row: int) -> Header:
        try:
            return header_of(files, row, checks)
        except DataModuleError:
            raise
        except (OSError, ValueError):
            return _BAD

    headers = np.zeros((len(rows), len(_BAD)), np.int64)
    stored = files.stored_order()
    order = (
        np.arange(len(rows)) if stored is None or stored.indices is None else stored.indices.argsort()[rows].argsort()
    )
    found, task = _each(one, files, rows[order], checks), "Checking audio" if checks else "Reading audio's headers"
    for place, header in zip(order, tqdm(found, task, len(rows), delay=2, mininterval=1, unit=" files"), strict=True):
        headers[place] = header
    return headers


def _each(work: Callable[[int], Header], files: Files, rows: Ints, checks: bool) -> Iterator[Header]:
    """A disk gets a few requests at a time too, since it may be slow or far away."""

    def of_run(run: Ints) -> list[Header]:
        if not files.is_remote:
            return list(map(work, run.tolist()))
        whole = run[[_is_fetched_whole(files, row, checks) for row in run.tolist()]]
        served = fetching(work, joined(files.reads(whole)))
        at_once = (_CHECKS_IN_FLIGHT if checks else IN_FLIGHT) // _THREADS
        return list(side_by_side(served, run.tolist(), min(len(run) - len(whole), at_once)))

    runs = [rows[first : first + _RUN] for first in range(0, len(rows), _RUN)]
    return chain.from_iterable(side_by_side(of_run, runs, _THREADS if files.block_starts is None else 1))


def _is_fetched_whole(files: Files, row: int, checks: bool) -> bool:
    try:
        return (extent := files.extent(row)) is None or _comes_whole(extent, checks)
    except (OSError, ValueError):  # Its reader will meet that too.
        return False


def _comes_whole(extent: Extent, checks: bool) -> bool:
    """Small neighbours in a store share a request, and only a whole file is held against a zip's checksum."""
    return extent.is_packed and extent.size <= (SMALL if checks else _TINY)
