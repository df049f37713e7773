"""A DataModule for named arrays."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from datamodules.checks import declared
from datamodules.columns.arrays.options import are_names
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.array_files import ArrayStore, readers_of
from datamodules.columns.arrays.read.arrays import is_in_file
from datamodules.columns.arrays.read.cube_file import is_cube
from datamodules.columns.arrays.read.cubes import CubeStore
from datamodules.columns.arrays.read.date_arrays import dates_in_memory
from datamodules.columns.arrays.read.several_files import files_in, open_files
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.core.trained import FixedValues
from datamodules.errors import DataError, OptionError
from datamodules.rows import Given, check_paths
from datamodules.rows.split_column import SPLIT, name_splits
from datamodules.rules import refuse
from datamodules.science.stored import StoredDataModule
from datamodules.storage.patterns import find_paths, is_paths


@dataclass(kw_only=True, eq=False, repr=False)
class ArrayDataModule(StoredDataModule):
    """Arrays in memory, in .npz, .npy, .mat, HDF5, .pt, NetCDF or Zarr files, or in a folder of .npy files."""

    arrays: dict[str, Any] | None = declared(None, missed="never", replaces=("path",))
    """In place of `path`: arrays, tensors or lists by name, whose first axis counts the samples."""
    grid: bool | list[str] = False
    """Make a sample of each point of a grid. List its coordinates, or give true if they are the inputs. All other
    arrays are fields on it."""
    missing: Literal["error", "keep"] | None = None
    """What NaN or infinity in an array does. By default it is an `error`, but a cube's missing cells are kept, and
    `on_gap: impute` fills other NaN, unless it is in `future_inputs`."""

    def check_options(self) -> None:
        super().check_options()
        only_evaluates = self.val_path is not None or self.test_path is not None
        if (self.arrays is None) == (self.path is None) and not (self.path is None and only_evaluates):
            raise OptionError("ArrayDataModule needs either `arrays` or `path`.")
        check_paths(self, is_paths, "a path, a pattern or a list of those", has_other_data=self.arrays is not None)
        if self.arrays is not None:
            self.require("arrays", len(self.arrays) > 0, "a dict by name")
            self.require("each_file", self.each_file in (None, "part"), "unset, since `arrays` are in no files")
        if self.each_file in ("series", "sample"):
            self.refuse("grid", f"it makes samples of one file's points, and `each_file` is {self.each_file}")
        self.require("grid", isinstance(self.grid, bool) or are_names(self.grid), "true, false or a list of names")
        if self.horizon:
            self.refuse("grid", "with `horizon`, a sample is a whole step")

    @property
    def most_useful_workers(self) -> int:  # type: ignore[override]
        """Threads pay only while a batch waits for a file."""
        is_first = self.predict_on == "future" and self._reader.train is None  # Then `path` may have no window.
        names = *["predict"] * is_first, "train", "predict", "test", "val"
        source = next(source for name in names for source in self.opened_sources(name))
        assert isinstance(source, ArraySource)
        return 2 if any(map(is_in_file, [*source.inputs.values(), *source.outputs.values()])) else 0

    def _given(self, split: str) -> Given | None:
        in_memory = split == "train" and self.arrays is not None
        return Given(split, "arrays", self.arrays) if in_memory else super()._given(split)

    def _plan(self) -> Plan:
        coordinates = () if isinstance(self.grid, bool) else self.grid
        keeps_nan = self.missing == "keep"
        return replace(super()._plan(), grid=coordinates, inputs_are_grid=self.grid is True, keeps_nan=keeps_nan)

    def _open_store(self, given: Given, expected: Sequence[str]) -> SampleStore:
        store = self._store_of(given, expected)
        if self._may_choose_splits(given) and store.has(SPLIT) and _names_splits(store):
            refuse(
                f"{store.origin} has an array `split` that marks samples to hold out, and arrays are not parted by it. "
                "Give those as `val_path` or `test_path`, or use `TableDataModule`. To cut the splits anew, rename it."
            )
        return store

    def _store_of(self, given: Given, expected: Sequence[str]) -> SampleStore:
        store: SampleStore
        if given.option == "arrays":
            store = ArrayStore(readers_of(given.value), "`arrays`", self._keeps_nan)
            store.date_names = dates_in_memory(given.value) if self.time_by is None else ()
            return store
        paths = files_in(find_paths(given.value, given.option, self.data_root), plan := self._reader.plan, expected)
        if any(map(is_cube, paths)):
            self.require("missing", self.missing != "error", "keep, since a cube's missing cells stay NaN")
            self.refuse("grid", "a sample of a NetCDF or Zarr file is a whole step in time")
        plan = replace(plan, name_parts=self._reader.name_parts())
        store = open_files(paths, plan, expected, self._keeps_nan, keeps_chunks=not self.shuffle_window)
        store.cache_root = self.cache_root
        if isinstance(store, CubeStore):
            store.trained_on = partial(_trained_on, self.fixed_values)
        return store

    def _keeps_nan(self) -> bool:
        if self.on_gap == "impute" and self.missing is None:  # It is filled later.
            return True
        return self.fixed_values.default("missing", self.missing, lambda: "error") == "keep"


def _trained_on(fixed: FixedValues, names: list[str]) -> list[str]:
    """A run that took a grid's placeholder for an input keeps it."""
    return fixed.derived("inputs", lambda run: [n for n in names if n in (run.get("schema") or {}).get("inputs", ())])


def _names_splits(store: SampleStore) -> bool:
    with suppress(DataError):  # Then it holds no names.
        return name_splits([value.strip().lower() for value in map(str, store.group_names(store.find(SPLIT, "path")))])
    return False
