"""A column of files of any kind, which a function decodes."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import torch
from tqdm import tqdm

from datamodules.checks import declared, is_plain
from datamodules.columns.column import Column
from datamodules.errors import DataError, DataModuleError, OptionError
from datamodules.index import Ints, Keys, Ticket, as_array, derive, hashes
from datamodules.index.windows import StoredOrder
from datamodules.loader import Recipe, Source, Split, as_numpy, transform_each
from datamodules.rows import FileKind, Files, WantedFiles
from datamodules.rows.fields import ANY_SUFFIX
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.files import save_array
from datamodules.storage.inventory import cache_folder
from datamodules.storage.neighbours import joined
from datamodules.storage.reads import IN_FLIGHT, Read, fetching

_FOLDER = cache_folder("files", "lists of the files that cannot be decoded")
_VERSION = 1

Result = TypeVar("Result")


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

    on_bad_file: Literal["error", "skip", "drop"] = "error"
    """Stop with the name of a file that cannot be read, or with `skip` check all files once and leave those out.
    `drop` is the same."""

    inspected_with: ClassVar[Mapping[str, Any]] = {"on_bad_file": "error"}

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

    @property
    def skipped(self) -> list[str]:
        """The files that `on_bad_file` has left out of the splits used so far."""
        return sorted(self._skipped)

    def read(self, content: bytes) -> Any:
        """Return one file as an array or a tensor. An error that it raises is reported with the file's name."""
        assert self.decode is not None
        return self.decode(content)

    def read_in_training(self, content: bytes, key: int) -> Any:
        """Return a part of one file, such as a clip of a video, chosen by the seed `key`. By default, as `read`."""
        return self.read(content)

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
        kind = FileKind(self.noun, dotted, skip_option="on_bad_file")
        return WantedFiles(self.name, kind, "name", self.on_bad_file != "error")

    def open(self, field: Files, train: Source | None) -> "DecodedFiles":
        return DecodedFiles(field, self.for_workers())

    def readable(self, split: Split, name: str) -> Split:
        source, indices = split.source, as_array(split.indices)
        assert isinstance(source, DecodedFiles)
        if self.on_bad_file == "error" or not (faults := self._faults(source, indices)):
            return split
        first = next(iter(faults.values()))
        if len(faults) == len(split):
            raise DataError(f"No {self.noun} of the {name} split can be read, such as {first}")
        warnings.warn(
            f"Skipped {len(faults):,} of the {len(split):,} {name} {self.noun}s as unreadable, which the column's "
            f"`skipped` lists, such as {first}",
            stacklevel=2,
        )
        self._skipped.update(map(source.describe, faults))
        return split.where(~np.isin(indices, list(faults)))

    def recipe(self, split: Split, training: bool) -> Recipe:
        column = self.for_workers()
        column._fitted = self.fitted
        assert isinstance(split.source, DecodedFiles)
        return _FileRecipe(split.source, column, training)

    def fixed(self) -> dict[str, Any]:
        return {} if type(self).fit is FileColumn.fit else {"fitted": self.setting.fixed.fitted("fitted", self._fit)}

    def runs_user_code(self) -> bool:
        return True

    @cached_property
    def _skipped(self) -> set[str]:
        return set()

    def _faults(self, source: "DecodedFiles", indices: Ints) -> dict[int, str]:
        """Find which of these files cannot be read. The cache notes those, and only they are tried again."""
        # Without a cap, a check of all the files serves every split and fold.
        checked = indices if self.setting.is_capped else np.arange(len(source))
        seen, reader = source.files.snapshot(checked), self.decode or type(self)
        key = cache_key(_VERSION, source.files.version(checked, seen), getattr(reader, "__qualname__", ""))

        def check(folder: Path) -> None:
            faults = tqdm(source.each(checked, source.fault), "Checking", len(checked), delay=2, unit=" files")
            save_array(folder / "bad.npy", checked[[bool(fault) for fault in faults]])

        folder = cached_folder(self.setting.cache_root / _FOLDER / key, check, made_from=seen)
        bad = np.intersect1d(np.load(folder / "bad.npy"), indices)
        return {index: why for index, why in zip(bad.tolist(), source.each(bad, source.fault), strict=True) if why}

    def _fit(self, train: Split) -> Any:
        assert isinstance(train.source, DecodedFiles)
        each = train.source.each(as_array(train.indices), train.source.sample)
        samples = tqdm(each, "Fitting", len(train), delay=2, unit=" files")
        return _as_plain(self.fit(iter(samples)), f"{type(self).__name__}.fit")


class _Unreadable(DataError):
    """One file is missing, or cannot be decoded."""


class DecodedFiles(Source):
    """Reads a list of arrays."""

    def __init__(self, files: Files, column: FileColumn) -> None:
        self.files, self._column = files, column
        self.reads_remotely, self.block_starts = files.is_remote, files.block_starts
        self.file_suffixes = files.kind.suffixes

    def __len__(self) -> int:
        return len(self.files)

    def read(self, indices: Ints) -> list[np.ndarray]:
        return list(map(self.sample, indices.tolist()))

    def sample(self, index: int, key: int | None = None) -> np.ndarray:
        """Return one sample, or with its seed, what training takes of it."""
        try:
            content, column = self.files.content(index), self._column
            return _as_sample(column.read(content) if key is None else column.read_in_training(content, key))
        except DataModuleError:
            raise
        except Exception as error:  # A user's decoder can raise anything.
            reason = f"{type(error).__name__}: {error}".rstrip(".")
            raise _Unreadable(
                f"Cannot read {self.describe(index)}: {reason}. To go on without it, set `on_bad_file` to skip."
            ) from error

    def fault(self, index: int) -> str:
        """Name a file with the reason why it cannot be read, or return nothing if it can."""
        try:
            self.sample(index)
        except _Unreadable as error:
            return f"{self.describe(index)}: {type(error.__cause__).__name__}: {error.__cause__}"
        return ""

    def each(self, indices: Ints, read: Callable[[int], Result]) -> Iterator[Result]:
        """Yield what `read` gives for each of these, and fetch several at a time from a store."""
        for first in range(0, len(indices), IN_FLIGHT):
            some = indices[first : first + IN_FLIGHT]
            yield from map(fetching(read, joined(self.remote_reads(some))), some.tolist())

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
        return self.sample(index)

    def measured_rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        return rows[None]


class _FileRecipe(Recipe):
    def __init__(self, source: DecodedFiles, column: FileColumn, training: bool) -> None:
        super().__init__(source, None)
        self._files, self._column, self._training = source, column, training

    def batch(self, ticket: Ticket) -> Any:
        column, seeds = self._column, hashes(derive("read"), ticket.keys.view(np.int64)).tolist()
        samples = list(map(self._files.sample, ticket.indices.tolist(), seeds if self._training else repeat(None)))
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
