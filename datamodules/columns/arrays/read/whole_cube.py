"""Read the variables of a NetCDF or Zarr file whole, as those of one sample."""

from functools import partial
from pathlib import Path
from typing import Any

from datamodules.columns.arrays.read.array_files import ArrayStore
from datamodules.columns.arrays.read.cube_checks import CubeFilePart, check_size, differs_from, layout_of
from datamodules.columns.arrays.read.cube_file import CubeFile, open_cube
from datamodules.columns.arrays.read.cube_grids import placeholders
from datamodules.columns.arrays.read.cubes import CubeStore
from datamodules.errors import DataError
from datamodules.rows.tables.names import Kind
from datamodules.storage.files import reading


class WholeCube(ArrayStore):
    """Missing cells stay NaN."""

    noun = "variable"

    def __init__(self, path: Path) -> None:
        with reading(path):
            file = CubeFile(path, keeps_chunks=True)
            with file.snapshot, open_cube(path) as dataset:
                file.dtypes = {str(name): own.dtype.newbyteorder("=") for name, own in dataset.variables.items()}
                self._part = CubeFilePart(str(path), file, dataset)
        super().__init__({name: partial(self._read, name) for name in file.dtypes}, str(path), lambda: True)

    @property
    def default_names(self) -> list[str]:
        """The numbers, less the coordinates, their bounds and the projection."""
        variables = list((dataset := self._part.dataset).variables.items())
        others = {own.attrs.get(key) for _, own in variables for key in ("bounds", "climatology")}
        others.update(placeholders(variables))
        return [
            str(name) for name, own in dataset.data_vars.items() if own.dtype.kind in "biufc" and name not in others
        ]

    def times(self, name: str) -> Any:
        """Return a variable of times. Each file may count them from another date."""
        store = CubeStore([self._part.file.path], name)
        return store.load(dict.fromkeys(store.default_names[:1], Kind.NUMBERS) | {name: Kind.TIMES})[name]

    def layout(self, name: str) -> str:
        """Return a variable's axes and units."""
        return layout_of(name, self._part, "")

    def _read(self, name: str) -> Any:
        check_size(name, self._part, "")
        return self._part.file.read(name, self._part.dataset.variables[name].dims)


def check_layout(name: str, layout: str, origin: str, known: str, known_origin: str) -> None:
    """Refuse a variable whose axes or units are not as in another file. Plain arrays have an empty layout."""
    if layout and known and differs_from(layout, known):
        raise DataError(
            f"{name!r} is stored as {layout} in {origin}, but as {known} in {known_origin}. Convert or turn it to "
            "match."
        )
