"""Read files from worker processes and name them in errors, and write a file whole or not at all."""

import io
import lzma
import os
import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import DataError, DataModuleError, OutOfMemoryError
from datamodules.storage.scratch import scratch_folder
from datamodules.storage.snapshot import NO_FILES, Snapshot

_DAMAGE = OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, OverflowError


@contextmanager
def reading(what: object, advice: str = "") -> Iterator[None]:
    """Turn whatever goes wrong in the block into a `DataError` that names `what`, which is usually a path."""
    try:
        yield
    except pickle.UnpicklingError as error:
        raise DataError(f"Cannot read {what}: it is damaged, or holds more than tensors and plain values.") from error
    except MemoryError as error:
        raise OutOfMemoryError.of(what) from error
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, DataModuleError) and (not advice or str(what) in str(error)):
            raise
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise DataError(f"Cannot read {what}: {cause}.{advice}") from error


@contextmanager
def parsing(what: object) -> Iterator[None]:
    """The same for a file of a published data set, of which the user can get another copy. It must not change."""
    seen = Snapshot.of(what) if isinstance(what, Path) and os.path.isfile(what) else NO_FILES
    with seen, reading(what, " Replace it with a good copy."):
        yield


@contextmanager
def replacing(path: Path, put_in_place: Callable[[Path, Path], object] = os.replace) -> Iterator[Path]:
    """Yield a path to write to, whose file takes the place of `path` only once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as scratch:
        yield scratch / path.name
        put_in_place(scratch / path.name, path)


def save_array(path: Path, array: np.ndarray) -> None:
    """Write a `.npy` file. Given the path itself, `np.save` can miss that the disk is full."""
    np.save(saved := io.BytesIO(), array)
    path.write_bytes(saved.getbuffer())


class ProcessHandle:
    """An open file, of which each process gets its own: it is opened again after a fork, and is not pickled."""

    _opened: tuple[int, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def get(self, open_file: Callable[[], Any]) -> Any:
        """Return what `open_file` gave in this process, calling it on first use."""
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), open_file()
        return self._opened[1]
