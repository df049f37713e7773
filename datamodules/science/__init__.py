"""Named arrays, tables and collocation points."""

from datamodules.science.array import ArrayDataModule
from datamodules.science.collocation import CollocationDataModule

__all__ = ["ArrayDataModule", "CollocationDataModule"]
