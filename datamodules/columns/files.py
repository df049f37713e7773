"""A column of files of any kind, which a function decodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from tqdm import tqdm

from datamodules.checks import declared, is_plain
from datamodules.columns.column import Column
from datamodules.errors import DataError, DataModuleError, OptionError
from datamodules.index import Ints, Keys, Ticket, as_array
from datamodules.index.windows import StoredOrder
from datamodules.loader import Recipe, Source, Split, as_numpy, transform_each
from datamodules.rows import FileKind, Files, WantedFiles
from datamodules.rows.fields import ANY_SUFFIX
from datamodules.storage.neighbours import joined
from datamodules.storage.reads import IN_FLIGHT, Read, fetching


@dataclass(eq=False)
class FileColumn(Column):
    """Files that `decode` turns into arrays. A batch is one tensor, or a list of them if their shapes differ.

    For a new medium, subclass it: state its `suffixes`, and define `read`, and perhaps `fit` and `batch`.
    """

    name: str | None = None
    """A table's column that names or holds the files. In folders and shards, the files' ending, such as `nii.gz`."""

    _: KW_ONLY

    decode: Callable[[bytes], Any] | None = None
    """A function from a file's bytes to an array or a tensor."""

    train_transform: Callable[..., Any] | None = declared(None, missed="in training")
    """A function of each training sample's array. The global generators are seeded for each sample."""

    eval_transform: Callable[..., Any] | None = None
    """The same for validation, test and prediction."""

    noun: ClassVar[str] = "file"
    """What messages call one file. A table's column of that name is found by default."""

    suffixes: ClassVar[Sequence[str]] = ANY_SUFFIX
    """Those of the files to read, such as `(".wav", ".flac")`. By default, any."""

    _fitted = None
    """A worker's copy of `fitted`."""

    @property
    def fitted(self) -> Any:
        """What `fit` returned, or what a loaded checkpoint kept of that."""
        return self.fixed().get("fitted") if "setting" in vars(self) else self._fitted

    def read(self, content: bytes) -> Any:
        """Return one file as an array or a tensor. An error that it raises is reported with the file's name."""
        assert self.decode is not None
        return self.decode(content)

    def fit(self, samples: Iterator[np.ndarray]) -> Any:
        """Return what `batch` needs to know of the train split, such as a mean, as numbers, text, lists or dicts.

        It gets each training sample once, as `read` gives it. A checkpoint keeps the result, and then it does not run.
        """
        return None

    def batch(self, samples: list[np.ndarray], keys: Keys, training: bool) -> Any:
        """Join samples into a tensor, or a dict of tensors. Take all randomness from `keys`, a seed for each sample."""
        tensors = list(map(torch.from_numpy, samples))
        return torch.stack(tensors) if len({tensor.shape for tensor in tensors}) == 1 else tensors

    def check_options(self) -> None:
        super().check_options()
        if type(self).read is FileColumn.read:
            self.require("decode", self.decode is not None, "a function from a file's bytes to an array")
        else:
            self.refuse("decode", "its own `read` decodes the files")

    def wanted(self) -> WantedFiles:
        suffixes = [self.suffixes] if isinstance(self.suffixes, str) else self.suffixes
        dotted = tuple(suffix and f".{suffix.lower().lstrip('.')}" for suffix in suffixes)
        return WantedFiles(self.name, FileKind(self.noun, dotted), "name")

    def open(self, field: Files, train: Source | None) -> "DecodedFiles":
        return DecodedFiles(field, self.for_workers().read)

    def recipe(self, split: Split, training: bool) -> Recipe:
        column = self.for_workers()
        column._fitted = self.fitted
        return _FileRecipe(split.source, column, training)

    def fixed(self) -> dict[str, Any]:
        return {} if type(self).fit is FileColumn.fit else {"fitted": self.setting.fixed.fitted("fitted", self._fit)}

    def runs_user_code(self) -> bool:
        return True

    def _fit(self, train: Split) -> Any:
        assert isinstance(train.source, DecodedFiles)
        samples = tqdm(train.source.each(as_array(train.indices)), "Fitting", len(train), delay=2, unit=" files")
        return _as_plain(self.fit(iter(samples)), f"{type(self).__name__}.fit")


class DecodedFiles(Source):
    """Reads a list of arrays."""

    def __init__(self, files: Files, decode: Callable[[bytes], Any]) -> None:
        self.files, self._decode = files, decode
        self.reads_remotely, self.block_starts = files.is_remote, files.block_starts
        self.file_suffixes = files.kind.suffixes

    def __len__(self) -> int:
        return len(self.files)

    def read(self, indices: Ints) -> list[np.ndarray]:
        return list(map(self._one, indices.tolist()))

    def each(self, indices: Ints) -> Iterator[np.ndarray]:
        """Yield these samples, and fetch several at a time from a store."""
        for first in range(0, len(indices), IN_FLIGHT):
            some = indices[first : first + IN_FLIGHT]
            yield from map(fetching(self._one, joined(self.remote_reads(some))), some.tolist())

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return self.files.reads(indices) if self.reads_remotely else ()

    def stored_order(self) -> StoredOrder | None:
        return self.files.stored_order()

    def fingerprint(self) -> dict[str, str]:
        return self.files.fingerprint()

    def describe(self, index: int) -> str:
        return self.files.describe(index)

    def files_of(self, index: int) -> list[str]:
        return [self.describe(index)]

    def compared_sample(self, index: int) -> np.ndarray:
        return self._one(index)

    def measured_rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        return rows[None]

    def _one(self, index: int) -> np.ndarray:
        try:
            return _as_sample(self._decode(self.files.content(index)))
        except DataModuleError:
            raise
        except Exception as error:  # A user's decoder can raise anything.
            raise DataError(f"Cannot read {self.describe(index)}: {type(error).__name__}: {error}") from error


class _FileRecipe(Recipe):
    def __init__(self, source: Source, column: FileColumn, training: bool) -> None:
        super().__init__(source, None)
        self._column, self._training = column, training

    def batch(self, ticket: Ticket) -> Any:
        column, samples = self._column, self.source.read(ticket.indices)
        if (transform := column.train_transform if self._training else column.eval_transform) is not None:
            done = transform_each(
                samples, ticket.keys, transform, lambda n: self.source.describe(int(ticket.indices[n]))
            )
            samples = list(map(_as_sample, done))
        return column.batch(samples, ticket.keys, self._training)


def _as_sample(decoded: Any) -> np.ndarray:
    """Return an array that torch can take, and that a transform may change in place."""
    if (array := as_numpy(decoded)).dtype.kind not in "biufc":
        raise TypeError(f"a sample must be an array of numbers, not {repr(decoded)[:60]}")
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _as_plain(value: Any, origin: str) -> Any:
    """Return a value as a checkpoint holds it, so that a run sees the same before and after a restart."""
    if isinstance(value, dict):
        return {_as_plain(key, origin): _as_plain(item, origin) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return _as_plain(value.tolist(), origin)
    if isinstance(value, list | tuple):
        return [_as_plain(item, origin) for item in value]
    if isinstance(value, float) and math.isnan(value):
        raise DataError(f"{origin} returned NaN, which would reach every batch. Look for NaN in the training files.")
    if not is_plain(value):
        raise OptionError(f"{origin} must return numbers, text, arrays, lists or dicts, not {type(value).__name__}.")
    return value
