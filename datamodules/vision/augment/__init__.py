"""Whole-batch operations: draw parameters from the samples' keys, then apply them."""
