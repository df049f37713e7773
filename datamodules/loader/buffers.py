"""A pool of output arrays for batches, each reused once nothing refers to it."""

import math
import weakref
from collections import deque
from functools import partial

import numpy as np

from datamodules.loader.pinning import pinned_array

_SPARES = 8
_CACHE_LINE = 64


class BufferPool:
    """Hands out reusable arrays of one dtype. Page faults on fresh memory would cost more than making the batch.

    A buffer returns to the pool only when its array, with every view and tensor made from it, has been
    garbage-collected, so a batch that a user keeps is never overwritten. While a loader that pins makes a batch, the
    arrays are pinned ones from torch's pool instead.
    """

    def __init__(self, dtype: type[np.generic] = np.float32) -> None:
        self._dtype = dtype
        self._spare: deque[memoryview] = deque(maxlen=_SPARES)
        self._lent: dict[int, object] = {}

    def __reduce__(self) -> tuple[type, tuple[type]]:
        return BufferPool, (self._dtype,)

    def take(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return an uninitialised array. It is aligned to a cache line, which makes it faster to write."""
        if (array := pinned_array(shape, self._dtype)) is not None:
            return array
        count = math.prod(shape)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < count:
            room = np.empty(count + _CACHE_LINE, self._dtype)
            memory = room[-room.ctypes.data % _CACHE_LINE // room.itemsize :].data
        # A NumPy view keeps alive the nearest array whose base is not an array. Building `lease` on a memoryview makes
        # it that array, so it lives as long as any view does.
        lease = np.frombuffer(memory, self._dtype, count)
        self._lent[id(memory)] = weakref.ref(lease, partial(_give_back, self._lent, self._spare, memory))
        return lease.reshape(shape)


def _give_back(lent: dict[int, object], spare: deque[memoryview], memory: memoryview, _: object) -> None:
    del lent[id(memory)]
    spare.append(memory)
