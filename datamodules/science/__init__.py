"""Named arrays, tables and collocation points."""

from datamodules.science.array import ArrayDataModule
from datamodules.science.collocation import CollocationDataModule
from datamodules.science.table import TableDataModule

__all__ = ["ArrayDataModule", "CollocationDataModule", "TableDataModule"]
