"""Graphs, as PyTorch Geometric's `Batch`."""

__all__: list[str] = []
