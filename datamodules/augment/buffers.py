"""Output buffers that are used again once nothing refers to them."""

import math
import weakref
from collections import deque

import numpy as np

_SPARES = 8


class BufferPool:
    """Hands out arrays of one type. Fresh memory would cost more in page faults than a batch costs to make.

    A buffer comes back only when its array, with every view and tensor made from it, has been
    collected, so a batch that a user keeps is never overwritten.
    """

    def __init__(self, dtype: type[np.generic] = np.float32) -> None:
        self._dtype = dtype
        self._spare: deque[memoryview] = deque(maxlen=_SPARES)

    def __reduce__(self) -> tuple[type, tuple[type]]:
        return BufferPool, (self._dtype,)

    def take(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return an array with arbitrary content."""
        count = math.prod(shape)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < count:
            memory = np.empty(count, self._dtype).data
        # Views refer to the nearest array whose base is not an array. The memoryview makes that `lease`.
        lease = np.frombuffer(memory, self._dtype, count)
        weakref.finalize(lease, self._spare.append, memory).atexit = False
        return lease.reshape(shape)
