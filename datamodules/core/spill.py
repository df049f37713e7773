"""Keep a model's predictions in a nameless file once they are large, so that they need not fit in memory."""

import io
import math
import mmap
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from datamodules.index import Ints
from datamodules.loader.tensors import map_tensors

HELD_AT_MOST = 1 << 25
"""Bytes of tensors that stay in memory."""
_CELLS_AT_ONCE = 1 << 18
_Place = tuple[int, torch.dtype, tuple[int, ...]]
_maps: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


class Spill:
    """Batches in order, which are first appended and then read. Their tensors may wait in a file in `folder`.

    The rest of such a batch is pickled, since an object for each would keep the heap from reusing the freed memory.
    """

    def __init__(self, folder: Path) -> None:
        self.size = 0
        """The bytes of the tensors."""
        self._folder, self._can_spill = folder, True
        self._pickles, self._pickled = io.BytesIO(), 0
        self._held: list[Any] = []

    def __len__(self) -> int:
        return self._pickled + len(self._held)

    def append(self, batch: Any) -> None:
        """Add a batch whose tensors are on the CPU."""
        self._held.append(map_tensors(batch, self._counted))
        while self._held and self.size > HELD_AT_MOST and self._can_spill:
            try:
                _Pickler(self._pickles, self._stored).dump(self._held[0])
            except (OSError, pickle.PicklingError, AttributeError, TypeError):
                self._can_spill = False  # If they are to be saved, saving names the cause.
            else:
                del self._held[0]
                self._pickled += 1

    def __iter__(self) -> Iterator[Any]:
        pickles = io.BytesIO(self._pickles.getvalue())
        for _ in range(self._pickled):
            yield _Unpickler(pickles, self._loaded).load()
        yield from self._held

    def joined(self) -> torch.Tensor | list[Any]:
        """Concatenate tensors that allow it; keep anything else as a list of batches, without those that are None."""
        batches = [batch for batch in self if batch is not None]
        shapes = {batch.shape[1:] if isinstance(batch, torch.Tensor) and batch.ndim else None for batch in batches}
        if len(shapes) != 1 or None in shapes:
            return batches
        if self._held or not all(_is_plain(batch) and batch.dtype == batches[0].dtype for batch in batches):
            return torch.cat(batches)
        return self._loaded((0, batches[0].dtype, (sum(map(len, batches)), *batches[0].shape[1:])))

    def _counted(self, tensor: torch.Tensor) -> torch.Tensor:
        self.size += tensor.nbytes if _is_plain(tensor) else 0
        return tensor

    @cached_property
    def _file(self) -> IO[bytes]:
        self._folder.mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _stored(self, tensor: torch.Tensor) -> _Place:
        start = self._file.seek(-self._file.tell() % tensor.element_size(), io.SEEK_CUR)
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
        flat.view(tensor.shape).copy_(tensor.detach())
        rest = flat.view(torch.uint8).numpy().data
        while rest:
            rest = rest[self._file.write(rest) :]
        return start, tensor.dtype, tuple(tensor.shape)

    @cached_property
    def _content(self) -> mmap.mmap | bytearray:
        try:
            _maps.add(content := mmap.mmap(self._file.fileno(), 0))
        except OSError:  # Some network file systems cannot map a file.
            self._file.seek(0)
            return bytearray(self._file.read())
        return content

    def _loaded(self, place: _Place) -> torch.Tensor:
        start, dtype, shape = place
        if not (count := math.prod(shape)):
            return torch.empty(shape, dtype=dtype)
        return torch.frombuffer(self._content, dtype=dtype, count=count, offset=start).view(shape)


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], store: Callable[[torch.Tensor], _Place]) -> None:
        super().__init__(file)
        self._store = store

    def persistent_id(self, part: Any) -> _Place | None:
        return self._store(part) if _is_plain(part) else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], load: Callable[[_Place], torch.Tensor]) -> None:
        super().__init__(file)
        self._load = load

    def persistent_load(self, place: _Place) -> torch.Tensor:
        return self._load(place)


def row_blocks(count: int, width: int) -> Iterator[Ints]:
    """Yield the numbers of so many rows, a block at a time. What was read of a `Spill` leaves memory after each."""
    step = max(_CELLS_AT_ONCE // max(width, 1), 1)
    for start in range(0, count, step):
        yield np.arange(start, min(start + step, count))
        release_pages()


def release_pages() -> None:
    """Let go of what has been read from the files. It is read again if it is needed."""
    for own in _maps if hasattr(mmap, "MADV_DONTNEED") else ():
        own.madvise(mmap.MADV_DONTNEED)


def _is_plain(part: Any) -> bool:
    return type(part) is torch.Tensor and part.layout == torch.strided and not (part.is_nested or part.is_quantized)
