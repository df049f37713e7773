"""Seed the global random generators temporarily, so that user code that draws from them is reproducible."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

_thread = threading.local()


def leave_generators_alone() -> None:
    """Turn seeding off in this worker thread. It shares the generators with the model, whose draws it would disturb."""
    _thread.hands_off = True


def _seed(key: int) -> None:
    random.seed(key)
    np.random.seed(key & 0xFFFFFFFF)  # noqa: NPY002
    # torch.manual_seed would also reseed every GPU.
    torch.default_generator.manual_seed(key)


@contextmanager
def borrowed_generators() -> Iterator[Callable[[int], None]]:
    """Yield a function that seeds Python's, NumPy's and torch's generators; put their states back afterwards."""
    if getattr(_thread, "hands_off", False):
        yield lambda key: None
        return
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    try:
        yield _seed
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
        torch.set_rng_state(cpu)


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """Run the block with the global generators seeded by `key`, and put their states back afterwards."""
    with borrowed_generators() as seed:
        seed(key)
        yield
