"""Exact and fast PyTorch Lightning DataModules."""

from datamodules import audio, graphs, science, text, vision
from datamodules.audio import *  # noqa: F403
from datamodules.columns import Column
from datamodules.columns.arrays.column import TableColumns
from datamodules.columns.audio.column import AudioColumn
from datamodules.columns.files import FileColumn
from datamodules.columns.image.column import ImageColumn
from datamodules.columns.image.image_array import ImageArray
from datamodules.columns.tokens.column import TextColumn
from datamodules.core import BaseDataModule, Split
from datamodules.errors import DataError, DataModuleError, MissingDataError, OptionError, StoreError
from datamodules.generic.combined import CombinedDataModule
from datamodules.generic.dataset import DatasetDataModule
from datamodules.generic.records import RecordsDataModule
from datamodules.graphs import *  # noqa: F403
from datamodules.index import Ticket, holdout_split, kfold_split
from datamodules.loader import (
    BalancedSampler,
    CUDAPrefetcher,
    LoaderWrapper,
    Recipe,
    Source,
    StratifiedSampler,
    TimedLoader,
    is_wrapped,
    unwrap,
)
from datamodules.science import *  # noqa: F403
from datamodules.text import *  # noqa: F403
from datamodules.vision import *  # noqa: F403
from datamodules.vision.images import ImageDataModule

__all__ = [
    "AudioColumn",
    "BalancedSampler",
    "BaseDataModule",
    "CUDAPrefetcher",
    "Column",
    "CombinedDataModule",
    "DataError",
    "DataModuleError",
    "DatasetDataModule",
    "FileColumn",
    "ImageArray",
    "ImageColumn",
    "ImageDataModule",
    "LoaderWrapper",
    "MissingDataError",
    "OptionError",
    "Recipe",
    "RecordsDataModule",
    "Source",
    "Split",
    "StoreError",
    "StratifiedSampler",
    "TableColumns",
    "TextColumn",
    "Ticket",
    "TimedLoader",
    "holdout_split",
    "is_wrapped",
    "kfold_split",
    "unwrap",
]
__all__ += audio.__all__ + graphs.__all__ + science.__all__ + text.__all__ + vision.__all__

DATAMODULE_NAMES = [
    name
    for name in dict.fromkeys([*vision.__all__, *__all__])
    if name.endswith("DataModule") and name not in ("BaseDataModule", "ImageDataModule")
]
"""Those that the command line takes by name. The two that are left out are only for subclassing."""
