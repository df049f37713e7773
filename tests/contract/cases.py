"""Every DataModule, on small data. One line here runs the whole contract on a new one."""

from functools import partial

import datamodules as dm
from tests.graphs import cases as graphs
from tests.science import cases as science
from tests.support import files
from tests.support.datasets import Numbers, add_noise
from tests.text import cases as text

CASES = {
    **graphs.CASES,
    **science.CASES,
    **text.CASES,
    "CIFAR10": lambda root: partial(dm.CIFAR10DataModule, data_dir=files.write_cifar10(root), download=False, cutout=8),
    "Digits": lambda root: partial(dm.DigitsDataModule, max_samples=101, test_split=0.1),
    "Dataset": lambda root: partial(
        dm.DatasetDataModule, train=Numbers(113), test=Numbers(25), train_transform=add_noise
    ),
}
