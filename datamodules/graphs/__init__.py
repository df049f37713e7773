"""Graphs, as PyTorch Geometric's `Batch`."""

from datamodules.graphs.given import GraphDataModule, GridMeshDataModule
from datamodules.graphs.tu import TUGraphDataModule

__all__ = ["GraphDataModule", "GridMeshDataModule", "TUGraphDataModule"]
