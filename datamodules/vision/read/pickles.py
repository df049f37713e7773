"""Read pickles of plain values and arrays without running code from them."""

import pickle
from pathlib import Path
from typing import Any

from datamodules.errors import DataError

_ALLOWED = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *(
        (f"numpy.{core}.{module}", name)
        for core in ("core", "_core")
        for module, name in [("multiarray", "_reconstruct"), ("multiarray", "scalar"), ("numeric", "_frombuffer")]
    ),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it names the code {module}.{name}, and loading data never runs code")
        return super().find_class(module, name)


def load_pickle(path: Path) -> Any:
    """Load a pickle that holds only containers, numbers, text and NumPy arrays."""
    with path.open("rb") as file:
        try:
            return _ArrayUnpickler(file, encoding="latin1").load()
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise DataError(f"Cannot read {path}: {error}. Replace it with a good copy.") from error
