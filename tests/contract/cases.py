"""Every DataModule, on small data. One line here runs the whole contract on a new one."""

from functools import partial

import datamodules as dm
from tests.audio import cases as audio
from tests.generic import cases as generic
from tests.graphs import cases as graphs
from tests.science import cases as science
from tests.support.datasets import Numbers, add_noise
from tests.text import cases as text
from tests.vision import cases as vision

CASES = {
    **audio.CASES,
    **generic.CASES,
    **graphs.CASES,
    **science.CASES,
    **text.CASES,
    **vision.CASES,
    "Dataset": lambda root: partial(
        dm.DatasetDataModule, train=Numbers(113), test=Numbers(25), train_transform=add_noise
    ),
    # Each class has 27 samples to train on, so none is left over, and the last step has three runs.
    "Dataset in runs": lambda root: partial(
        dm.DatasetDataModule,
        train=Numbers(210, classes=7),
        test=Numbers(25),
        train_transform=add_noise,
        samples_per_class=3,
    ),
    "Dataset by length": lambda root: partial(
        dm.DatasetDataModule,
        train=Numbers(113),
        test=Numbers(25),
        train_transform=add_noise,
        lengths=[number * 37 % 50 for number in range(113)],
        group_by_length=True,
    ),
}
