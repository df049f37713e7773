"""Serve files that are each one sample. A file is read when a batch needs it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.array_files import ArrayStore, Opening, npy_files, open_arrays
from datamodules.columns.arrays.read.arrays import Array, Arrays, LazyArray, as_samples, read_ahead, stacked
from datamodules.columns.arrays.read.cube_file import is_cube
from datamodules.columns.arrays.read.store import Cast, SampleStore, Survey
from datamodules.columns.arrays.read.whole_cube import WholeCube, check_layout
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.loader import Identities
from datamodules.rows.file_contents import StampedFiles
from datamodules.rows.tables.names import Kind
from datamodules.rows.tables.partitions import file_key, file_names
from datamodules.storage.reads import Read, at_hand, fetch_all
from datamodules.storage.scratch import scratch_folder
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.virtual import VirtualPath, is_remote, whole_file

_FETCHED_AT_ONCE = 16


class _Whole(NamedTuple):
    """One file's array, as a single row."""

    row: np.ndarray
    layout: str


class _Files:
    """Opens any of the files, in any process. A folder of arrays counts as one."""

    def __init__(self, paths: list[Path], keeps_nan: bool, bare: str | None) -> None:
        self.paths, self._keeps_nan, self._bare = [path.absolute() for path in paths], keeps_nan, bare
        self.are_folders = np.array([path.is_dir() for path in paths])
        inside = [npy_files(p) if is_folder else [p] for p, is_folder in zip(self.paths, self.are_folders, strict=True)]
        self.snapshot = Snapshot([file for files in inside for file in files])
        self._bounds = np.cumsum([0, *map(len, inside)])
        self.served: dict[str, _InFiles] = {}
        """The arrays that batches read."""

    def reads(self, numbers: Ints) -> list[Read]:
        """Return what opening these will ask a store for."""
        paths: list[Any] = [self.paths[number] for number in numbers[~self.are_folders[numbers]].tolist()]
        return [path.span() for path in paths if is_remote(path)]

    @contextmanager
    def opened(self, number: int) -> Iterator[ArrayStore]:
        """Give a file's arrays for the block. One from a store is copied for that long, since libraries need a file."""
        path, stamped = self.paths[number], range(*self._bounds[number : number + 2])
        with Snapshot.joined([self.snapshot.only(own) for own in stamped]), ExitStack() as held:
            if not isinstance(path, VirtualPath) or self.are_folders[number]:
                yield self._store(path, held)
                return
            (copy := held.enter_context(scratch_folder()) / path.name).write_bytes(whole_file(path))
            try:
                yield self._store(copy, held)
            except DataError as error:
                raise type(error)(str(error).replace(str(copy), str(path))) from error

    def each(self, numbers: Ints, kinds: Mapping[str, Kind]) -> Iterator[tuple[Path, list[_Whole]]]:
        """Read some arrays of each of these."""
        for start in range(0, len(numbers), _FETCHED_AT_ONCE):
            some = numbers[start : start + _FETCHED_AT_ONCE]
            fetched = fetch_all(self.reads(some))
            for number in some.tolist():
                with at_hand(fetched), self.opened(number) as store:
                    wholes = [_whole(store, name, kind) for name, kind in kinds.items()]
                yield self.paths[number], wholes

    def _store(self, path: Path, held: ExitStack) -> ArrayStore:
        if is_cube(path):
            return WholeCube(path)
        return open_arrays(path, partial(bool, self._keeps_nan), self._bare, Opening(held=held))


def _whole(store: ArrayStore, name: str, kind: Kind) -> _Whole:
    own = store.find(name, "path")
    values = store.times(own) if kind is Kind.TIMES and isinstance(store, WholeCube) else store.stored(own)
    if isinstance(values, LazyArray):
        values = values.take(np.arange(len(values)), 0)
    row = store.checked(own, values[None] if hasattr(values, "shape") else [values], kind)
    return _Whole(np.asarray(row), store.layout(own) if isinstance(store, WholeCube) else "")


class _InFiles(LazyArray):
    """An array of which each file has a row. All must be like the first file's."""

    least_read = 1 << 19

    def __init__(self, files: _Files, name: str, kind: Kind) -> None:
        self._files, self._name, self._kind = files, name, kind
        _, (first,) = next(files.each(np.zeros(1, np.int64), {name: kind}))
        self.shape, self.dtype = (len(files.paths), *first.row.shape[1:]), first.row.dtype.newbyteorder("=")
        self.layout, self.reads_remotely = first.layout, any(map(is_remote, files.paths))

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return self._files.reads(indices)

    def loaded(self) -> Array:
        """Read all rows, in a type that holds them all."""
        each = self._files.each(np.arange(len(self)), {self._name: self._kind})
        return stacked({str(path): whole.row for path, (whole,) in each}, self._name)

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        batch, key, served = read_ahead.get(), (self._files, indices.tobytes()), self._files.served
        if batch is not None and key not in batch and served.get(self._name) is self:
            batch[key] = self._taken(list(served.values()), indices)
        ahead = batch.get(key, {}) if batch else {}
        return ahead.pop(self) if self in ahead else self._taken([self], indices)[self]

    def _taken(self, arrays: list["_InFiles"], indices: Ints) -> dict["_InFiles", np.ndarray]:
        rows = {own: np.empty((len(indices), *own.shape[1:]), own.dtype) for own in arrays}
        for place, (path, wholes) in enumerate(self._files.each(indices, {own._name: own._kind for own in arrays})):
            for own, whole in zip(arrays, wholes, strict=True):
                rows[own][place] = own._checked(*whole, path)
        return rows

    def _checked(self, row: np.ndarray, layout: str, path: Path) -> np.ndarray:
        first = self._files.paths[0]
        is_rounded = row.dtype.kind == self.dtype.kind and row.dtype.kind in "fc" and self.dtype.itemsize > 2
        if row.shape[1:] != self.shape[1:] or not (is_rounded or np.can_cast(row.dtype, self.dtype)):
            raise DataError(
                f"{self._name!r} is {self.dtype} of shape {self.shape[1:]} in {first}, but {row.dtype} of shape "
                f"{row.shape[1:]} in {path}. Each file is a sample of a batch, so save them all alike. For meshes "
                "of unlike sizes, set `each_file` to series without `horizon`: a sample is then a point, and whole "
                "files are held out."
            )
        check_layout(self._name, layout, str(path), self.layout, str(first))
        return row[0]


class SampleFiles(SampleStore):
    """The first file shows the names, shapes and types. Only what decides the splits is read from all of them."""

    file_key: str

    def __init__(self, paths: list[Path], keeps_nan: bool, bare: str | None) -> None:
        self._files, self._file_names = _Files(paths, keeps_nan, bare), np.array(file_names(paths), object)
        self.origin = f"{paths[0]}" + f" (the first of {len(paths)} files)" * (len(paths) > 1)
        with self._files.opened(0) as first:
            self.noun, self._default_names, self.file_key = first.noun, first.default_names, file_key(first.names)
            self.names, self._has_classes = [*first.names, self.file_key], False
        self.snapshot = None if is_cube(paths[0]) else self._files.snapshot

    @property
    def default_names(self) -> list[str]:
        return self._default_names

    def files(self) -> list[Path]:
        return self._files.paths

    def place(self, row: int) -> str:
        return str(self._files.paths[row])

    def identities(self) -> Identities | None:
        files = self._files
        return None if files.are_folders.any() else StampedFiles.of(files.paths, files.snapshot)

    def surveyed(self, plan: Plan, spelled: Mapping[str, str], cast: Cast) -> AbstractContextManager[Survey]:
        self._has_classes, layouts = bool(plan.task or plan.stratify_by), {}
        for name in (*plan.inputs, *plan.labels) if self.noun == WholeCube.noun else ():
            layouts[name] = _InFiles(self._files, spelled[name], Kind.EITHER).layout
            if plan.known:
                check_layout(name, layouts[name], self.origin, plan.known.layouts.get(name, ""), plan.known.origin)
        return nullcontext(Survey(layouts=layouts))

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        return {name: self._array(name, kind) for name, kind in kinds.items()}

    def _array(self, name: str, kind: Kind) -> Array:
        if name == self.file_key:
            return as_samples(self._file_names, f"{name!r}, the name of each file,", kind)
        array = _InFiles(self._files, name, kind)
        cuts = kind > Kind.EITHER or array.dtype.kind in "UO" or (kind is Kind.EITHER and self._has_classes)
        if cuts and math.prod(array.shape[1:]) == 1:
            return array.loaded()
        if kind <= Kind.EITHER:
            self._files.served[name] = array
        return array
