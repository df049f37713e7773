"""Seed or preserve the generators that a user's code holds itself, which global seeding does not reach."""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from datamodules.generators import borrowed_generators
from datamodules.generators.reachable import reachable

# Threads share a transform and so its generators. They take turns, under a lock for each process: a forked worker
# would wait for ever on one that a thread of its parent held.
_turns: dict[int, Any] = {}


def own_seeding(holder: Any) -> Callable[[int], AbstractContextManager[None]] | None:
    """Return the like of `seeded` for the albumentations transforms that a function or object holds, if any."""
    if "albumentations" not in sys.modules:
        return None
    owners = [part for part in reachable(holder) if is_albumentations(part) and hasattr(part, "py_random")]
    return partial(_seeded_owners, owners) if owners else None


def is_albumentations(transform: Any) -> bool:
    """Whether this is a transform or Compose of albumentations, which is never imported here."""
    return callable(transform) and any(str(k.__module__).startswith("albumentations.") for k in type(transform).__mro__)


@contextmanager
def _seeded_owners(owners: list[Any], key: int) -> Iterator[None]:
    # Not `set_random_seed`, which gives every step the same draws, so that two flips would always come together.
    shared = np.random.default_rng(key), random.Random(f"albumentations {key}")
    with _turns.setdefault(os.getpid(), threading.RLock()):
        before = [(owner.random_generator, owner.py_random) for owner in owners]
        try:
            for owner in owners:
                owner.set_random_state(*shared)
            yield
        finally:
            for owner, generators in zip(owners, before, strict=True):
                owner.random_generator, owner.py_random = generators


@contextmanager
def trial_runs(transform: Any) -> Iterator[Callable[[int, Any], Any]]:
    """Yield a function of a key and an input, to try a transform with. No generator has moved afterwards."""
    seeding = own_seeding(transform) or nullcontext
    with ExitStack() as stack:
        for part in reachable(transform):
            if isinstance(part, np.random.Generator):
                stack.callback(setattr, part.bit_generator, "state", part.bit_generator.state)
            elif isinstance(part, np.random.RandomState | torch.Generator):
                stack.callback(part.set_state, part.get_state())  # type: ignore[arg-type]
            elif type(part) is random.Random:
                stack.callback(part.setstate, part.getstate())
        seed = stack.enter_context(borrowed_generators())
        stack.enter_context(np.errstate(all="ignore"))

        def run(key: int, given: Any) -> Any:
            seed(key)
            with seeding(key):
                return transform(given)

        yield run
