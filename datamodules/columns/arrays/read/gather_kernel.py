"""Copy windows out of steps in memory. Importing numba is slow, so this module is imported on first use."""

from datamodules.index import Ints
from datamodules.loader.compiling import kernel
from datamodules.loader.intrinsics import LINE, copy_bytes, copy_line

_SHORT = 4096  # Up to so many bytes, a call of `memcpy` takes a fifth longer than a loop.


@kernel()
def copy_windows(target: int, addresses: Ints, indices: Ints, count: int, step: int, size: int) -> None:
    """Write a window of `size` bytes for each address and index. An address has `count`, `step` bytes apart."""
    for index in indices:
        if not 0 <= index < count:
            raise IndexError("There is no window of that number.")
    for address in addresses:
        for index in indices:
            source = address + index * step
            if LINE <= size <= _SHORT:
                for at in range(0, size - LINE, LINE):
                    copy_line(target + at, source + at)
                copy_line(target + size - LINE, source + size - LINE)
            else:
                copy_bytes(target, source, size)
            target += size
