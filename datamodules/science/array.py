"""A DataModule for named arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.errors import OptionError
from datamodules.science.options import are_names
from datamodules.science.read.array_files import ArrayStore, open_arrays, readers_of
from datamodules.science.read.arrays import is_in_file
from datamodules.science.stored import StoredDataModule
from datamodules.tables.store import Store


@dataclass(kw_only=True, eq=False, repr=False)
class ArrayDataModule(StoredDataModule):
    """Arrays in memory, or in a .npz, .npy, .mat, HDF5 or .pt file, or in a folder of .npy files."""

    arrays: dict[str, Any] | None = None
    """In place of `path`: arrays, tensors or lists by name, whose first axis counts the samples."""
    grid: bool | list[str] = False
    """Make a sample of each point of a grid. List its coordinates, or give true if they are the inputs. All other
    arrays are fields on it."""

    def check_options(self) -> None:
        super().check_options()
        if (self.arrays is None) == (self.path is None):
            raise OptionError("ArrayDataModule needs either `arrays` or `path`.")
        if self.arrays is not None:
            self.require("arrays", isinstance(self.arrays, Mapping) and are_names(list(self.arrays)), "a dict by name")
        self.require("grid", isinstance(self.grid, bool) or are_names(self.grid), "true, false or a list of names")
        if self.horizon:
            self.refuse("grid", "with `horizon`, a sample is a whole step")

    @property
    def most_useful_workers(self) -> int:  # type: ignore[override]
        """Threads pay only while a batch waits for a file."""
        source = self._train_source()
        return 2 * any(map(is_in_file, [*source.inputs.values(), *source.outputs.values()]))

    def _open_store(self, path: Path | None) -> Store:
        return ArrayStore(readers_of(self.arrays or {}), "`arrays`") if path is None else open_arrays(path)

    def _coordinates(self, inputs: Sequence[str]) -> Sequence[str]:
        return inputs if self.grid is True else self.grid or ()
