"""Datasets as users write them. They are top-level so that spawned workers can import them."""

import os
import random
import signal
import time

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

SKEW = (0.70, 0.20, 0.07, 0.03)


def skewed_labels(size):
    labels = np.repeat(np.arange(4), np.rint(np.array(SKEW) * size).astype(int))
    return np.random.default_rng(0).permutation(labels)


class Numbers(Dataset):
    """Sample i is ([i + offset], its label)."""

    def __init__(self, size: int = 100, offset: int = 0, classes: int = 4):
        self.values = torch.arange(size, dtype=torch.float32)[:, None] + offset
        self.targets = [index % classes for index in range(size)]
        self._reads = []

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        self._reads.append(index)
        return self.values[index], self.targets[index]


class Skewed(Numbers):
    def __init__(self, size=1000):
        super().__init__(size)
        self.targets = skewed_labels(size).tolist()


class Noisy(Numbers):
    def __getitem__(self, index):
        return add_noise(self.values[index]), self.targets[index]


class Faulty(Numbers):
    def __init__(self, fault):
        super().__init__(40)
        self.fault = fault

    def __getitem__(self, index):
        if index == 17:
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "hang":
                time.sleep(3)
            raise KeyError("bad row")
        return super().__getitem__(index)


class Counter(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(range(self.size))


class SelfSharding(Counter):
    def __iter__(self):
        worker = get_worker_info()
        return iter(range(worker.id, self.size, worker.num_workers) if worker else range(self.size))


def add_noise(value):
    """Append a draw from each global generator."""
    draws = [torch.rand(1, dtype=torch.float32).item(), random.random(), np.random.rand()]  # noqa: NPY002
    return torch.cat([value, torch.tensor(draws, dtype=torch.float32)])
